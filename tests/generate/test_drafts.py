"""Drafts: the rule's twins, what they gain and cost, and the check on a card's first use."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.drafts import QWEN3, Trace, replay
from evalharness.generate.draft_budget import GPU_COSTS
from evalharness.generate.draft_check import ALWAYS, drafts_fault
from evalharness.generate.draft_rule import COUNT_BITS, LEARNED_AT_ONCE, MOST_COUNT
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.groups import groups
from evalharness.generate.kernels.plain import History, Kernels
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.loop import Loop
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sampling_table import SamplingTable, sampling_table
from evalharness.generate.sequences import Sequence
from tests.generate.backends import fast_kernels, one_layer
from tests.generate.models import DEVICE, engine_for, penalized_requests

SHAPE = one_layer(64, 64, 2, 2, 64, vocab=128)


@pytest.fixture(params=["numba", "triton"] if DEVICE == "cpu" else ["triton"])
def twins(request):
    settings = SHAPE, torch.device(DEVICE), torch.float32
    return fast_kernels(request.param, *settings), Kernels(*settings)


def tensor(values, dtype=torch.long):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def grow(kernels, counts, text, learned=0, most=8, least=0.0):
    texts = Texts(tensor([text], torch.int32), tensor([5]), tensor([learned]))
    wanted = Wanted(*tensor([[0], [len(text) - 1], [most]]), tensor([least], torch.float64))
    trees = Trees.empty(wanted.slots, 8)
    kernels.draft(counts, texts, wanted, trees)
    trees = trees._replace(chances=(100 * trees.chances).round())
    return [each[0].tolist() for each in (*trees, texts.learned)]


def empty_counts():
    return Counts.empty(2**18, torch.device(DEVICE))


def test_the_twins_count_and_draft_alike(twins):
    # Digits, rare tokens, and more followers of one token than a bucket holds.
    text = [t for after in (15, 16, 2000, 3, 4, 150_000, 16, 6, 7, 8, 16) for t in (9, after)]
    outcomes = []
    for kernels in twins:
        counts = empty_counts()
        trees = [grow(kernels, counts, [*text, 9])]
        totals = counts.table[:, 0]
        totals |= (totals != 0) * MOST_COUNT  # The next count halves its bucket.
        trees.append(grow(kernels, counts, [*text, 9, 16], learned=len(text) + 1, most=3))
        trees.append(grow(kernels, counts, [*text, 9], learned=len(text) + 1, least=0.2))
        outcomes.append((trees, counts.table))
    (ours, our_table), (theirs, their_table) = outcomes
    assert ours == theirs
    assert [size for *_, size, _ in theirs][:2] == [8, 3]
    assert torch.equal(our_table, their_table)
    assert (their_table[:, 1:] >> COUNT_BITS).unique().tolist() == sorted({0, *text})


def test_a_loop_is_drafted_as_a_chain_and_a_long_prompt_is_learned_in_parts():
    kernels = fast_kernels(
        "numba" if DEVICE == "cpu" else "triton", SHAPE, tensor([]).device, torch.float32
    )
    tokens, depths, *_, size, learned = grow(kernels, empty_counts(), [1, 2, 3] * 30, least=0.9)
    assert (tokens, depths, size) == ([3, 1, 2, 3, 1, 2, 3, 1], list(range(8)), 8)
    assert learned == LEARNED_AT_ONCE


def test_a_path_moves_over_its_own_sources(twins):
    fast, _ = twins
    [cache] = fast.new_cache(3)
    for stored in cache:
        stored.copy_(torch.arange(stored.numel()).view(stored.shape))
    before = [stored.clone() for stored in cache]
    fast.moving(tensor([[126, 128, 129, 129]]), tensor([[126, 127, 128, 128]]))(cache)
    for stored, old in zip(cache, before, strict=True):
        old[1, :, 63], old[2, :, 0] = old[2, :, 0].clone(), old[2, :, 1].clone()
        assert torch.equal(stored, old)


def test_penalties_count_drafts_as_they_count_history(twins):
    request = Request([0, 0], 1, sampling=Sampling(0, 0, 1, 0, 0.5, 0.25, 1.5))
    table = SamplingTable(*torch.from_numpy(sampling_table([request], 1)).to(DEVICE)[:, :1])
    logits, text = torch.randn(1, 128, device=DEVICE), tensor([[1, 2, 3, 3, 2, 9]], torch.int32)
    expected = twins[1].penalize(logits, History(text, tensor([0]), tensor([4])), table)
    history, drafts = History(text, tensor([0]), tensor([2])), tensor([[3, 2, -1]], torch.int32)
    for kernels in twins:
        torch.testing.assert_close(kernels.penalize(logits, history, table, drafts), expected)


def test_rows_are_grouped_by_the_prefix_that_saves_most():
    rows = [[1, 2], [1, 3, 4, 5, 6], [1, 3, 4, 5, 7], [8, 9], [8, 10, 11], [8, 10, 12], [8, 13]]
    lengths = np.array([len(row) for row in rows])
    firsts, shared = groups(np.concatenate(rows), np.cumsum([0, *lengths]), lengths - 1)
    assert (firsts.tolist(), shared.tolist()) == ([0, 1, 1, 3, 3, 3, 3], [0, 4, 4, 1, 1, 1, 1])


def test_a_whole_batch_of_nested_prefixes_is_grouped():
    """As when one long text is asked about at ever greater lengths."""
    lengths = np.arange(1, 1001)
    pages = np.concatenate([np.arange(length) for length in lengths])
    firsts, shared = groups(pages, np.cumsum([0, *lengths]), lengths)
    assert (firsts[499:].tolist(), shared[499:].tolist()) == ([499] * 501, [500] * 501)


class SmallTable(GraphRunner):
    draft_buckets = 2**18


def phrases(rows, length, prompt=2000):
    """Text in which every row draws on the same few phrases."""
    rng = np.random.default_rng(0)
    known = rng.integers(1000, 50_000, (12, 4))
    texts = known[rng.integers(len(known), size=(rows, (prompt + length) // 4))].reshape(rows, -1)
    return [Trace(text[:prompt], text[prompt:]) for text in texts.tolist()]


def noise(rows, length, prompt=200):
    texts = np.random.default_rng(0).integers(50_000, size=(rows, prompt + length))
    return [Trace(text[:prompt], text[prompt:]) for text in texts.tolist()]


def test_a_tree_covers_several_continuations():
    """A phrase's first token is one of 12, and the other three follow from it."""
    passes = replay(phrases(8, 200, prompt=100), SmallTable, ALWAYS)
    assert passes.tokens_a_step() > 4


def test_a_graph_takes_more_tokens_where_drafts_are_accepted():
    assert replay(phrases(16, 200), SmallTable).fed.mean() > 3


def test_a_graphs_tokens_go_to_the_rows_whose_drafts_are_likely():
    class Two(SmallTable):
        def launch(self, step, keep_logits):
            if step.width > 1:
                step = replace(step, drafts=step.drafts._replace(tokens=2 * len(step.sequences)))
            return super().launch(step, keep_logits)

    looping = Trace([1, 2, 3] * 20, [1, 2, 3] * 40)
    passes = replay([looping, *noise(3, 120, prompt=60)], Two, ALWAYS)
    assert passes.fed[passes.steps == 5].tolist().count(1) == 3
    assert passes.kept[(passes.steps == 5) & (passes.traces == 0)] == 5


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("kind", [Runner, SmallTable])
def test_drafts_that_are_never_right_cost_under_3_percent(kind, rows):
    def cost(passes, costs=kind.costs):
        drafting = np.bincount(passes.steps, passes.fed > 1) > 0
        reads = passes.contexts * (costs.cache_read + (passes.fed - 1) * costs.cache_reuse)
        products = passes.fed.sum() + len(drafting) * costs.weight_read
        others = reads.sum() * QWEN3.cache_values_per_token + drafting.sum() * costs.drafting
        return products * QWEN3.parameters_used(1) + others

    traces = noise(rows, 400)
    plain = replay(traces, kind, GPU_COSTS._replace(widest=1))
    assert cost(replay(traces, kind)) < 1.03 * cost(plain)


@pytest.fixture(scope="module")
def model(checkpoints):
    with engine_for(checkpoints["llama"], dtype="bfloat16") as engine:
        return engine.open()


def test_the_first_use_check_passes_sound_kernels_and_finds_a_lost_move(model, monkeypatch):
    def fault():
        with closing(SmallTable(model, slots=2, pages=8)) as runner:
            return drafts_fault(runner)

    assert fault() is None
    monkeypatch.setattr(model.kernels, "moving", lambda *_: lambda cache: None)
    assert "other logits" in fault()


@pytest.mark.skipif(DEVICE != "cpu", reason="a card's capture itself shows this")
def test_a_step_with_drafts_reads_no_value_on_the_host(model, monkeypatch):
    """Nor may a shape depend on one. The CPU's kernels read their arrays unseen."""
    monkeypatch.setattr(model.kernels, "graphs", True)
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            masked = "index" in str(operation) and "torch.bool" in str(
                [
                    getattr(index, "dtype", None)
                    for index in (args[1] if isinstance(args[1], list) else [])
                ]
            )
            seen.add("mask" if masked else operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    class Watched(SmallTable):
        def _verify(self, *arguments):
            with Watch():
                return super()._verify(*arguments)

    requests = [replace(each, max_new_tokens=4) for each in penalized_requests()]
    runner = Watched(model, slots=5, pages=20)
    Loop(runner, costs=ALWAYS).run([Sequence(i, each, 999) for i, each in enumerate(requests)])
    assert "gather" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "equal", "mask", "_unique2", "lift_fresh"}
