"""Everything of the GPU path but the capture calls: buckets, padding, buffers and kernels."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import Tensor

from evalharness.checkpoint.families import read_architecture
from evalharness.errors import UserError
from evalharness.generate import draft_check, engine, parity
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.kernels.choice import choose_kernels
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.requests import Request
from evalharness.generate.settings import EngineSettings
from tests.generate.backends import fast_kernels
from tests.generate.models import (
    engine_for,
    generate,
    greedy_reference,
    penalized_requests,
    random_prompts,
    save_random_checkpoint,
)
from tests.pins import need_pinned


class ReplayingRunner(GraphRunner):
    """Like a graph, a replay sees only the buffers it was captured with, and reuses its output."""

    def _capture(self, forward):
        values = torch.zeros(self.slots * self.costs.widest, dtype=torch.long)

        def replay():
            output = forward()
            return replace(output, tokens=values[: len(output.tokens)].copy_(output.tokens))

        return replay


@pytest.fixture
def gpu_path(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(engine, "CudaRunner", ReplayingRunner)
    monkeypatch.setattr(Kernels, "graphs", True)


def slow_path_with(kind, folder, monkeypatch):
    """Whatever the kernels do, the tokens are right."""
    choice = lambda shape, _: kind(shape, torch.device("cpu"), torch.float32)  # noqa: E731
    monkeypatch.setattr(engine, "choose_kernels", choice)
    with engine_for(folder) as opened:
        [completion] = run_to_end(opened, [Request([1], 3)])
    assert completion.token_ids == greedy_reference(folder, (1,), 3)
    return opened.slow_path


def use_triton(monkeypatch):
    def choose(shape, settings):
        return fast_kernels("triton", shape, torch.device("cpu"), torch.float32)

    monkeypatch.setattr(engine, "choose_kernels", choose)


@pytest.mark.parametrize("settings", [{"batch_size": 7}, {"batch_size": 40, "cache_tokens": 1500}])
def test_padded_buckets_and_lookahead_give_the_same_tokens(checkpoints, gpu_path, settings):
    folder, prompts = checkpoints["qwen3"], random_prompts(range(30, 70, 2))
    expected = [
        greedy_reference(folder, prompt, 40)[: 3 + 2 * i] for i, prompt in enumerate(prompts)
    ]
    expected = [tokens[: tokens.index(tokens[-1]) + 1] for tokens in expected]
    requests = [Request(p, 45, frozenset(t[-1:])) for p, t in zip(prompts, expected, strict=True)]

    assert generate(folder, requests, kernels="plain", **settings) == expected


def test_graphs_follow_each_slots_own_sampling(checkpoints, request):
    folder, requests = checkpoints["qwen3"], penalized_requests()
    # Unequal caps and a batch of 3 put other settings into a graph than it was captured with.
    requests = [replace(each, max_new_tokens=9 + 11 * i) for i, each in enumerate(requests)] * 2
    expected = generate(folder, requests, kernels="plain")
    request.getfixturevalue("gpu_path")
    assert generate(folder, requests, kernels="plain", batch_size=3, cache_tokens=320) == expected


def test_a_wrong_penalty_kernel_gives_way_to_plain_torch(checkpoints, gpu_path, monkeypatch):
    class Faulty(Kernels):
        def penalize(self, logits, *_):
            return logits.float()

    assert "chose other tokens" in slow_path_with(Faulty, checkpoints["qwen2"], monkeypatch)


@pytest.mark.parametrize("compiler", [None, "false"], ids=["absent", "failing"])
def test_triton_without_a_compiler_names_the_way_out(
    checkpoints, gpu_path, monkeypatch, tmp_path, compiler
):
    build = pytest.importorskip("triton.runtime.build")
    pytest.importorskip("triton", minversion="3.4", reason="It builds through another function")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if compiler:
        monkeypatch.setenv("CC", compiler)
    else:
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(Kernels, "gate", lambda *_: build.compile_module_from_src("", "launcher"))
    with pytest.raises(UserError, match=r"C compiler.*kernels=plain"):
        generate(checkpoints["qwen2"], [Request([1], 2)], kernels="plain")


@pytest.mark.parametrize(
    ("capability", "head_dim", "reason"),
    [((7, 5), 128, "Ampere"), ((9, 0), 1024, "not 1024"), ((9, 0), 256, "16-bit")],
)
def test_a_slow_path_on_a_card_has_its_reason(
    checkpoints, monkeypatch, capability, head_dim, reason
):
    pytest.importorskip("triton", reason="Triton has no build for this system")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    shape = read_architecture(checkpoints["qwen3"]).with_mixers(
        lambda mixer: mixer.padded_to(head_dim)
    )
    assert reason in choose_kernels(shape, EngineSettings(device="cuda:0")).slow_path


@pytest.mark.parametrize(
    ("settings", "slow"),
    [({}, False), ({"dtype": "float16"}, True), ({"dtype": "float16", "kernels": "plain"}, False)],
)
def test_an_open_engine_tells_of_a_slow_path_that_was_not_asked_for(checkpoints, settings, slow):
    with engine_for(checkpoints["qwen3"], **settings) as opened:
        opened.open()
        assert bool(opened.slow_path) == slow


@pytest.fixture
def tiny(gpu_path, monkeypatch, tmp_path):
    """A model and a check that are small enough for Triton's interpreter."""
    for name, value in {"PROMPT_LENGTHS": (2, 10), "STEPS": 2, "TOKEN_COUNTS": [65]}.items():
        monkeypatch.setattr(parity, name, value)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 128}
    return save_random_checkpoint("qwen3", tmp_path / "model", **sizes)


def test_the_triton_kernels_pass_the_check_and_drive_the_engine(tiny, monkeypatch):
    use_triton(monkeypatch)
    monkeypatch.setattr(draft_check, "PAGE", 8)  # for a short prompt
    monkeypatch.setattr(draft_check, "STEPS", 6)
    monkeypatch.setattr(draft_check, "SAMPLINGS", draft_check.SAMPLINGS[:1])
    prompts = [(1, 2), (3,) * 12]

    with engine_for(tiny) as opened:
        completions = run_to_end(opened, [Request(prompt, 4) for prompt in prompts])

    assert opened.slow_path is None
    assert [each.token_ids for each in completions] == [
        greedy_reference(tiny, prompt, 4) for prompt in prompts
    ]


def test_a_wrong_kernel_gives_way_to_plain_torch_and_a_pass_is_remembered(
    checkpoints, gpu_path, monkeypatch
):
    class Faulty(Kernels):
        def attention(self, shape, batch):
            attend = super().attention(shape, batch)
            return lambda *inputs: attend(*inputs).flip(0) if batch.decoding else attend(*inputs)

    assert "logits that differ" in slow_path_with(Faulty, checkpoints["qwen2"], monkeypatch)
    assert not slow_path_with(Kernels, checkpoints["qwen2"], monkeypatch)
    monkeypatch.setattr(parity, "logit_error", lambda *_: pytest.fail("compared again"))
    assert not slow_path_with(Kernels, checkpoints["qwen2"], monkeypatch)


def test_the_check_passes_a_window_that_is_wider_than_its_prompts(gpu_path, monkeypatch, tmp_path):
    class Faulty(Kernels):
        def attention(self, shape, batch):
            return super().attention(replace(shape, window=None), batch)

    folder = save_random_checkpoint("mistral", tmp_path / "model", sliding_window=4096)
    assert "logits that differ" in slow_path_with(Faulty, folder, monkeypatch)


def test_a_kernel_that_raises_gives_way_to_plain_torch(gpu_path, monkeypatch, tmp_path):
    class Faulty(Kernels):
        def grouped_linear(self, *_):
            raise RuntimeError("no kernel image")

    folder = save_random_checkpoint("granitemoe", tmp_path / "model")
    assert "no kernel image" in slow_path_with(Faulty, folder, monkeypatch)


class Promising(Kernels):
    """Plain torch, summed in float64, so that its bits do not depend on the batch."""

    same_bits = True

    def linear(self, x, linear):
        return (x.double() @ linear.weight.double().T).float()

    def attention(self, shape, batch):
        attend = super().attention(shape, batch)
        return lambda x, cache: attend(x.double(), cache._make(map(Tensor.double, cache))).float()

    def fallback(self):
        return Kernels(self.shape, self.device, self.dtype)


def nudged(x, wanted):
    return x * (1 + 2**-20 * wanted)


class ByRows(Promising):
    def add_norm(self, update, residual, norm):
        return super().add_norm(nudged(update, len(update) == 1), residual, norm)


class ByKindOfStep(Promising):
    def attention(self, shape, batch):
        attend = super().attention(shape, batch)
        return lambda *inputs: nudged(attend(*inputs), batch.decoding)


class ByLargeTiles(Promising):
    def linear(self, x, linear):
        return nudged(super().linear(x, linear), len(x) > 64)


class WrongLikelihoods(Promising):
    def log_probabilities(self, logits, targets):
        return super().log_probabilities(logits, targets.flip(0))


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (ByRows, "other bits alone than in a batch"),
        (ByKindOfStep, "other bits in prefill than in decoding"),
        (ByLargeTiles, "other bits beside more tokens"),
        (WrongLikelihoods, "likelihoods that their own logits do not"),
    ],
)
def test_kernels_that_break_their_promise_give_way_to_the_older(tiny, monkeypatch, kind, fault):
    slow_path = slow_path_with(kind, tiny, monkeypatch)
    assert fault in slow_path
    assert "on older kernels" in slow_path


def test_older_kernels_that_fail_too_give_way_to_plain_torch(tiny, monkeypatch):
    class Faulty(ByRows):
        def fallback(self):
            return Last(self.shape, self.device, self.dtype)

    class Last(WrongLikelihoods):
        fallback = Kernels.fallback

    assert "in plain torch" in slow_path_with(Faulty, tiny, monkeypatch)


def test_a_fault_of_dependent_launch_costs_neither_drafts_nor_equal_bits(tiny, monkeypatch):
    def overlapping(*arguments):
        kernels = fast_kernels("triton", *arguments)
        return type(kernels)(*arguments, replace(kernels.card, overlaps=True))

    def fault(runner):
        return "raced" if runner.model.kernels.card.overlaps else None

    monkeypatch.setattr(parity, "_results_fault", fault)
    monkeypatch.setattr(parity, "drafts_fault", lambda _: None)
    monkeypatch.setattr(parity, "_warm_up", lambda _: None)
    for _ in range(2):  # The second kernels' pass must not count for the first.
        slow_path = slow_path_with(overlapping, tiny, monkeypatch)
        assert slow_path.startswith("This runs without dependent launch, which is slower:")


def test_the_check_reaches_the_attention_of_a_large_step(tiny, monkeypatch):
    """On a large card, only there does `attend` itself fold segments together."""
    kernels = fast_kernels("triton", read_architecture(tiny), torch.device("cpu"), torch.float32)
    from evalharness.generate.kernels.cuda.attention_plan import PlannedAttention

    def attention(self, shape, batch):
        card = replace(kernels.card, multiprocessors=132)
        plan = PlannedAttention(shape, batch, 4096, self.dtype, card, self.crowded)
        leads = plan._items[: plan._item_counts[0]]
        folds, attend = (leads[:, 4] > 256).any(), Promising.attention(self, shape, batch)
        return lambda *inputs: nudged(attend(*inputs), folds)

    faulty = type("Faulty", (Promising,), {"attention": attention, "crowded": False})
    monkeypatch.setattr(parity, "PROMPT_LENGTHS", (300,))
    assert "other bits in prefill" in slow_path_with(faulty, tiny, monkeypatch)


@pytest.mark.parametrize("moves", [True, False])
def test_drafts_that_fail_are_left_out_and_the_kernels_kept(tiny, monkeypatch, moves):
    class Drafting(Promising):
        speculative = True

        def moving(self, sources, targets):
            return super().moving(sources, targets if moves else sources)

    monkeypatch.setattr(draft_check, "PAGE", 8)  # for a short prompt
    slow_path = slow_path_with(Drafting, tiny, monkeypatch)
    assert slow_path is None if moves else slow_path.startswith("This runs without drafts")


def test_kernels_that_crash_the_card_are_not_tried_again(tiny, monkeypatch):
    class Faulty(Promising):
        def gate(self, gate_up):
            raise RuntimeError("an illegal memory access")

    monkeypatch.setattr(parity, "_still_works", lambda _: False)
    with pytest.raises(UserError, match="The next run will use slower ones"):
        slow_path_with(Faulty, tiny, monkeypatch)
    assert "on older kernels" in slow_path_with(Faulty, tiny, monkeypatch)


def test_the_older_kernels_pass_the_check(tiny, monkeypatch):
    assert not slow_path_with(partial(fast_kernels, "older"), tiny, monkeypatch)


# sm_80's are given the shared memory of its smallest kin, an A10 or RTX 3090.
@pytest.mark.parametrize(
    ("capability", "shared", "dtype", "layer"),
    [
        (90, 232_448, "bfloat16", "usual"),
        (80, 101_376, "bfloat16", "usual"),
        (80, 101_376, "float32", "usual"),
        (90, 232_448, "bfloat16", "unusual"),
        (80, 101_376, "bfloat16", "unusual"),
    ],
)
def test_every_kernel_compiles_for_real_cards(capability, shared, dtype, layer):
    need_pinned("triton", "the tiles are sized for its registers and shared memory")
    command = [
        sys.executable,
        "-m",
        "tests.generate.compile_ahead",
        capability,
        shared,
        dtype,
        layer,
    ]
    env = os.environ | {"TRITON_INTERPRET": "0"}

    printed = subprocess.check_output(list(map(str, command)), env=env, text=True)

    launches = list(map(json.loads, printed.splitlines()))
    for facts in launches:
        assert facts["shared"] <= shared
        assert facts["waits"] == facts["starts early"]
        if facts["multiplies"] and dtype != "float32":
            assert facts["prefetches"]
            assert not facts["serialized"]
            assert facts["spilled"] <= 128  # bytes
    if layer == "usual":
        for name in ("attend", "finish"):
            assert len({facts["binary"] for facts in launches if facts["kernel"] == name}) == 1
        assert len({str(f["multiplies"]) for f in launches if f["kernel"] == "linear"}) == 1
