"""On the CPU, a row's bits depend on the row alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from evalharness.generate.kernels.cpu import kernels as cpu
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.pages import PAGE
from evalharness.generate.step import Chunk, Step, decode_step, prefill_step
from tests.generate.backends import one_layer
from tests.generate.models import DEVICE
from tests.generate.test_kernels import (
    assert_close,
    filled_caches,
    on_device,
    random,
    scattered_rows,
)
from tests.generate.trees import with_trees

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="these are the CPU's kernels")
SHAPE = one_layer(128, 128, 6, 2, 128)
MIXER = SHAPE.layers[0].mixer


@pytest.fixture(params=[torch.bfloat16, torch.float32], ids=["bfloat16", "float32"])
def twins(request, monkeypatch):
    monkeypatch.setattr(cpu, "cpu_has", lambda feature: False)  # as without AMX
    torch.manual_seed(0)
    arguments = SHAPE, torch.device("cpu"), request.param
    return cpu.CpuKernels(*arguments), Kernels(*arguments)


def attend(kernels, mixer, batch, queries, cache):
    return kernels.attention(mixer, on_device(Step(batch, [], None)))(queries, cache).clone()


@pytest.mark.parametrize("window", [None, 3, 70])
def test_a_draft_attends_as_if_its_path_had_been_prefilled(twins, window):
    mixer, roots = replace(MIXER, window=window), [0, 61, 63, 130, 190]
    bushy = [0, 0, 1, 2, 2, 0, 5, 3, 7, 6, 10, 8, 12, 0, 9, 15, 16, 4, 18]
    parents = [[0, 0, 2], bushy, [0, 0, 2, None], [], [0, 1, 2]]
    rows = scattered_rows([root + 20 for root in roots])
    for row, root in zip(rows, roots, strict=True):
        row.cached = root
    batch = with_trees(decode_step(rows, len(rows)).batch, parents)
    cache, plain_cache = filled_caches(twins, len(batch.pages))
    queries = 2 * random(twins[0], len(batch.positions), mixer.heads, mixer.head_dim)

    ours = attend(twins[0], mixer, batch, queries, cache)

    assert_close(ours, attend(twins[1], mixer, batch, queries, plain_cache))
    paths = batch.ancestors.reshape(len(queries), -1)
    for row, first, end in zip(rows, batch.token_starts, batch.token_starts[1:], strict=False):
        for token in range(first, end):
            position, kept = batch.positions[token], type(cache)(*(c.clone() for c in cache))
            for at, node in zip(range(row.cached, position + 1), paths[token], strict=False):
                page, offset = divmod(batch.cache_slots[first + node], PAGE)
                for new, old in zip(kept, cache, strict=True):
                    new[row.pages[at // PAGE], :, at % PAGE] = old[page, :, offset]
            alone = prefill_step([Chunk(row, position, position + 1)]).batch
            assert torch.equal(
                attend(twins[0], mixer, alone, queries[[token]], kept)[0], ours[token]
            )


@pytest.mark.parametrize("window", [None, 100])
def test_rows_that_share_pages_attend_as_they_do_alone(twins, window):
    mixer, rows = replace(MIXER, window=window), scattered_rows([*range(330, 200, -3), 5, 400])
    pages = sum(len(row.pages) for row in rows)
    for i, row in enumerate(rows[:-2]):
        row.pages[:3] = [*rows[0].pages[:2], rows[i // 5 * 5].pages[2]]
    cache, _ = filled_caches(twins, pages)
    queries = 2 * random(twins[0], len(rows), mixer.heads, mixer.head_dim)

    together = attend(twins[0], mixer, decode_step(rows, len(rows)).batch, queries, cache)

    for i, row in enumerate(rows):
        prefill = prefill_step([Chunk(row, row.cached - 4, row.length)]).batch
        alone = attend(twins[0], mixer, prefill, queries[[i] * 5], cache)
        assert torch.equal(alone[-1], together[i])


def test_a_shared_page_is_visited_once_for_a_block_of_rows():
    rows = scattered_rows([130] * 4)
    for row in rows:
        row.pages[:2] = rows[0].pages[:2]
    batch = decode_step(rows, 4).batch
    arrays = batch.positions, batch.token_starts, batch.page_starts, batch.pages

    _, visits = cpu.plan_visits(*arrays, np.zeros((4, 0), np.int64), 2**40, 16, 100)

    assert sorted(visits[:, 0]) == sorted(set(batch.pages))


@pytest.mark.parametrize("amx", [False, True])
def test_a_product_depends_on_neither_the_batch_nor_the_threads(twins, monkeypatch, amx):
    if amx and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bfloat16 here")
    monkeypatch.setattr(cpu, "cpu_has", lambda feature: amx)
    kernels = cpu.CpuKernels(SHAPE, twins[0].device, twins[0].dtype)
    x, weight, bias = (random(kernels, *size) for size in [(203, 1088), (131, 1088), (131,)])
    linear = kernels.prepare(weight, bias)

    whole = kernels.linear(x, linear).clone()

    assert_close(whole, twins[1].linear(x, twins[1].prepare(weight, bias)))
    for threads, count in enumerate([1, 2, 4, 5, 7, 65], 1):
        kernels._team.size = threads
        assert torch.equal(kernels.linear(x[-count:], linear), whole[-count:])


needs_vnni = pytest.mark.skipif(not cpu.MULTIPLIES_BYTES, reason="the screen needs VNNI")


@needs_vnni
def test_the_screened_head_keeps_the_highest_logit_and_its_ties(twins):
    kernels = twins[0]
    weight = random(kernels, 8003, 128) + 1
    # Near twins, closer than 8 bits can tell apart, and exact ones.
    weight[4000:4020] = weight[100:120] + 0.01 * random(kernels, 20, 128)
    weight[:5] = weight[[8000, 8001, 8002, 7000, 6000]]
    x = weight[[*range(100, 120), 8000, 8001, 8002, 7000, 6000, *range(5)]] - 1
    x[25], x[26], x[27, 3], x[28, 5], x[29, 7] = -1, 0, torch.nan, torch.inf, 300
    head = kernels.prepare(weight, None)
    whole = kernels.linear(x, head).clone()

    screened = kernels.highest_of_linear(x, head)

    assert (whole[25] < 0).all()  # below the zeros that pad the last panel
    for ours, theirs in zip(kernels.highest(screened), kernels.highest(whole), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert screened[:25].isinf().float().mean() > 0.9
    other = kernels.prepare(-weight, None)
    expected = kernels.linear(x[:5], other).argmax(1)
    assert torch.equal(kernels.highest_of_linear(x[:5], other).argmax(1), expected)


@needs_vnni
@pytest.mark.parametrize("value", [1.0, torch.nan])
def test_a_screen_that_rules_nothing_out_is_dropped(twins, value):
    kernels, x = twins[0], random(twins[0], 30, 128)
    head = kernels.prepare(torch.full((128, 128), value, dtype=kernels.dtype), None)

    logits = kernels.highest_of_linear(x, head).clone()

    assert not kernels._screen.pays
    torch.testing.assert_close(logits, kernels.linear(x, head), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("columns", [12, 43])
def test_torch_gives_rope_and_likelihoods_the_bits_of_the_row_alone(twins, columns):
    angles = torch.arange(0, 131072, 997)[:, None] * torch.rand(columns)
    logits, targets = 4 * random(twins[0], 9, 4099), torch.arange(9)
    for function in (torch.cos, torch.sin):
        assert torch.equal(torch.stack([function(row.clone()) for row in angles]), function(angles))
    alone = [twins[0].log_probabilities(logits[[i]], targets[[i]]) for i in range(9)]
    assert torch.equal(torch.cat(alone), twins[0].log_probabilities(logits, targets))
