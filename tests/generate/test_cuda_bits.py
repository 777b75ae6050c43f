"""The Triton kernels give a row the same bits, whatever else the step holds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.pages import cache_slots
from evalharness.generate.step import Chunk, decode_step, prefill_step
from tests.generate.backends import fast_kernels, one_layer
from tests.generate.models import DEVICE
from tests.generate.test_kernels import ON_GPU, assert_close, on_device, random, scattered_rows
from tests.generate.trees import with_trees

SHAPE = one_layer(1024, 3072, 16, 8, 128) if ON_GPU else one_layer(64, 64, 6, 1, 16)
[MIXER] = SHAPE.attentions


@pytest.fixture
def kernels():
    """In float32, the interpreter shows a change of order that rounding to 16 bits would hide."""
    torch.manual_seed(0)
    dtype = torch.bfloat16 if ON_GPU else torch.float32
    return fast_kernels("triton", SHAPE, torch.device(DEVICE), dtype)


def twin(kernels):
    return Kernels(kernels.shape, kernels.device, kernels.dtype)


def random_cache(kernels, rows):
    cache = kernels.new_cache(1 + max(max(row.pages) for row in rows))[0]
    for stored in cache:
        stored.normal_()
    return cache


def attend(kernels, step, queries, cache, mixer=MIXER):
    batch = on_device(step)
    ours, theirs = (k.attention(mixer, batch)(queries, cache) for k in (kernels, twin(kernels)))
    assert_close(ours, theirs)
    return ours


def queries_for(kernels, tokens):
    return 2 * random(kernels, tokens, MIXER.heads, MIXER.head_dim)


@pytest.mark.parametrize(
    ("outputs", "inputs"), [(1024, 3072), (4096, 1024), (49155, 1024)] if ON_GPU else [(40, 1024)]
)
def test_a_product_of_any_number_of_tokens(kernels, outputs, inputs):
    counts = (1, 17, 64, 128, 500, 1024, 8192) if ON_GPU else (1, 65, 130)
    x, weight = random(kernels, max(counts), inputs), random(kernels, outputs, inputs)
    linear = kernels.prepare(weight, random(kernels, outputs))

    whole = kernels.linear(x, linear)

    assert_close(whole, twin(kernels).linear(x, linear))
    for count in counts[:-1]:
        assert torch.equal(kernels.linear(x[-count:], linear), whole[-count:])


def test_an_experts_product_beside_any_others(kernels):
    x, weights = random(kernels, 400, 48), random(kernels, 3, 40, 48)

    def product(rows, *ends):
        ends = torch.tensor(ends, dtype=torch.int32, device=DEVICE)
        return kernels.grouped_linear(rows, weights, ends)

    whole = product(x, 65, 65, 400)

    assert_close(whole[:65], x[:65] @ weights[0].T)
    assert_close(whole[65:], x[65:] @ weights[2].T)
    assert torch.equal(product(x[64:67], 1, 1, 3), whole[64:67])


@pytest.mark.parametrize(("length", "window"), [(9, None), (266, None), (2700, None), (600, 300)])
def test_attention_in_prefill_and_in_decoding(kernels, monkeypatch, length, window):
    rows, mixer = scattered_rows([length, 70]), replace(MIXER, window=window)
    cache, queries = random_cache(kernels, rows), queries_for(kernels, 5)
    with monkeypatch.context() as patch:  # As in a large prefill, one program takes all segments.
        patch.setattr("evalharness.generate.kernels.cuda.attention_plan.PARTS_BYTES", 0)
        step = prefill_step([Chunk(rows[1], 68, 70), Chunk(rows[0], length - 3, length)])
        prefilled = attend(kernels, step, queries, cache, mixer)

    alone = attend(kernels, decode_step(rows[:1], 1), queries[4:], cache, mixer)
    rows[0].cached -= 2
    together = attend(kernels, decode_step(rows, 3), queries[[2, 1, 0]], cache, mixer)

    assert torch.equal(alone, prefilled[4:])
    assert torch.equal(together[:2], prefilled[[2, 1]])


@pytest.mark.parametrize(("root", "window"), [(3, None), (253, None), (260, 100), (70, 3)])
def test_a_draft_attends_as_its_path_would_have(kernels, root, window):
    [row], mixer = scattered_rows([root + 8]), replace(MIXER, window=window)
    cache, queries = random_cache(kernels, [row]), queries_for(kernels, 8)
    row.cached, path = root, [0, 2, 3, 5, 6]
    step = decode_step([row], 1)
    tree = replace(step, batch=with_trees(step.batch, [[0, 0, 2, 1, 3, 5, None]]))

    drafted = attend(kernels, tree, queries, cache, mixer)

    sources, targets = (cache_slots(row.pages, root + np.array(at)) for at in (path, range(5)))
    step = prefill_step([Chunk(row, root, root + 5)], dict(zip(targets, sources, strict=True)))
    twin(kernels).copying(on_device(step))(cache)
    assert torch.equal(drafted[path], attend(kernels, step, queries[path], cache, mixer))


def test_a_shared_prefix_is_read_once_and_changes_no_bit(kernels):
    rows = scattered_rows([515, 600])
    rows[1].pages[:8] = rows[0].pages[:8]
    cache, queries, step = (
        random_cache(kernels, rows),
        queries_for(kernels, 2),
        decode_step(rows, 2),
    )

    together = attend(kernels, step, queries, cache)

    for row, query, result in zip(rows, queries, together, strict=True):
        assert torch.equal(attend(kernels, decode_step([row], 1), query[None], cache)[0], result)
    # Each row's last 8 keys are its own.
    assert kernels.attention(MIXER, on_device(step)).keys_read() == 600 - 8


def test_a_rows_cache_is_read_once_for_all_its_drafts(kernels):
    rows = scattered_rows([40, 50, 30])
    for row in rows:
        row.cached -= 7
    step = decode_step(rows, 3)
    step = replace(step, batch=with_trees(step.batch, [[0] * 4, [0] * 7, [0] * 2]))
    mixer = replace(MIXER, heads=2 * MIXER.kv_heads)
    queries = random(kernels, 16, mixer.heads, mixer.head_dim)

    attend(kernels, step, queries, random_cache(kernels, rows), mixer)

    assert kernels.attention(mixer, on_device(step)).keys_read() == 40 + 50 + 30 - 3 * (6 + 8)


def test_the_older_attention(kernels):
    older = fast_kernels("older", SHAPE, kernels.device, kernels.dtype)
    rows = scattered_rows([65, 1, 300])
    cache, chunks = random_cache(kernels, rows), [Chunk(rows[0], 60, 65), Chunk(rows[2], 299, 300)]
    for mixer in (MIXER, replace(MIXER, window=65)):
        attend(older, decode_step(rows, 4), queries_for(kernels, 4), cache, mixer)
        attend(older, prefill_step(chunks), queries_for(kernels, 6), cache, mixer)


def test_a_sink_takes_its_share_of_the_softmax(kernels):
    rows = scattered_rows([40])
    cache, batch = random_cache(kernels, rows), on_device(decode_step(rows, 1))
    plan, queries = kernels.attention(MIXER, batch), 0 * queries_for(kernels, 1)
    sinks = torch.full([MIXER.heads], np.log(120), device=DEVICE)
    assert_close(4 * plan(queries, cache, sinks), plan(queries, cache))


def test_log_probabilities_over_an_odd_vocabulary(kernels):
    logits, targets = 9 * random(kernels, 3, 4099), torch.tensor([0, 4098, 7], device=DEVICE)
    logits[0, 1:9], logits[2, 5] = -torch.inf, torch.nan

    ours = kernels.log_probabilities(logits, targets)

    expected = logits.float().log_softmax(1)[range(3), targets]
    torch.testing.assert_close(ours, expected, equal_nan=True)
    assert kernels.log_probabilities(logits[1:2].clone(), targets[1:2].clone()) == ours[1]
