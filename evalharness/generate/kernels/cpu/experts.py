"""Routing tokens to experts, the experts' products, and the weighted sum of their results.

Every sum runs in an order that its token alone decides.
"""

import numpy as np
from numba import int64, prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inner, parallel_kernel
from evalharness.generate.kernels.cpu.matmul import multiply_panel
from evalharness.generate.kernels.cpu.panels import unpack
from evalharness.generate.kernels.cpu.shares import claim, share_out
from evalharness.generate.kernels.cpu.vectors import LANES, fma, load, splat, store


@inner
def _choose(
    logits: ndarray, count: int, renormalized: bool, chosen: ndarray, weights: ndarray
) -> None:
    """The highest logits, the first of equal ones first. Even NaNs give experts that exist."""
    scores = np.empty(len(logits), np.float32)
    for i in range(0, len(logits), LANES):
        store(scores, i, load(logits, i))
    for expert in range(count):
        rank = min(expert, len(chosen))
        while rank and scores[expert] > scores[chosen[rank - 1]]:
            if rank < len(chosen):
                chosen[rank] = chosen[rank - 1]
            rank -= 1
        if rank < len(chosen):
            chosen[rank] = expert
    top, mass = scores[chosen[0]], 0.0
    for i in range(len(chosen) if renormalized else count):
        mass += np.exp(scores[chosen[i] if renormalized else i] - top)
    for rank in range(len(chosen)):
        weights[rank] = np.exp(scores[chosen[rank]] - top) / mass


@inner
def _place(places: ndarray, ends: ndarray) -> None:
    """A counting sort, which turns each chosen expert into a row among that expert's."""
    for expert in range(len(ends)):
        ends[expert] = 0
    for expert in places:
        ends[expert] += 1
    start = 0
    for expert in range(len(ends)):
        ends[expert], start = start, start + ends[expert]
    for i, expert in enumerate(places):
        places[i] = ends[expert]
        ends[expert] += 1


@parallel_kernel
def route(
    x: ndarray,
    logits: ndarray,  # [tokens, whole vectors]
    renormalized: bool,
    grouped: ndarray,
    ends: ndarray,
    places: ndarray,
    weights: ndarray,
) -> None:
    tokens, width = x.shape
    for token in prange(tokens):
        _choose(logits[token], len(ends), renormalized, places[token], weights[token])
    _place(places.reshape(-1), ends)
    for token in prange(tokens):
        for rank in range(places.shape[1]):
            for i in range(0, width, LANES):
                store(grouped, places[token, rank] * width + i, load(x, token * width + i))


@inner
def _with_rows(ends: ndarray) -> ndarray:
    """Each expert that has rows, with its first and its end."""
    used, count, first = np.empty((len(ends), 3), np.int64), 0, 0
    for expert, end in enumerate(ends):
        used[count, 0], used[count, 1], used[count, 2] = expert, first, end
        count, first = count + (end > first), end
    return used[:count]


@inner
def _multiply_share(
    shares: ndarray,
    thread: int,
    used: ndarray,
    x: ndarray,
    panels: ndarray,
    no_bias: ndarray,
    out: ndarray,
) -> None:
    while True:
        unit = claim(shares, thread)
        if unit < 0:
            return
        expert, first, end = used[unit // panels.shape[1]]
        multiply_panel(x, first, end, panels[expert], unit % panels.shape[1], no_bias, out)


@parallel_kernel
def multiply(
    threads: int,
    x: ndarray,  # [rows, inputs], expert by expert
    panels: ndarray,  # [experts, outputs / LANES, words, LANES]
    ends: ndarray,
    no_bias: ndarray,
    out: ndarray,
) -> None:
    used = _with_rows(ends)
    shares = share_out(len(used) * panels.shape[1], threads)
    for thread in prange(threads):
        _multiply_share(shares, int64(thread), used, x, panels, no_bias, out)


@inner
def _multiply_packed_share(
    shares: ndarray,
    thread: int,
    used: ndarray,
    x: ndarray,
    pairs: ndarray,
    exponents: ndarray,
    no_bias: ndarray,
    out: ndarray,
) -> None:
    """Each panel is unpacked into the thread's own cache."""
    unpacked = np.empty((1, x.shape[1] * x.itemsize // 4, LANES), np.int32)
    product = np.empty((len(x), LANES), out.dtype)
    while True:
        unit = claim(shares, thread)
        if unit < 0:
            return
        (expert, first, end), panel = used[unit // pairs.shape[1]], unit % pairs.shape[1]
        unpack(pairs[expert, panel], exponents[expert, panel], unpacked[0])
        multiply_panel(x, first, end, unpacked, int64(0), no_bias, product)
        for row in range(first, end):
            store(out, row * out.shape[1] + panel * LANES, load(product, row * LANES))


@parallel_kernel
def multiply_packed(
    threads: int,
    x: ndarray,
    pairs: ndarray,
    exponents: ndarray,
    ends: ndarray,
    no_bias: ndarray,
    out: ndarray,
) -> None:
    used = _with_rows(ends)
    shares = share_out(len(used) * pairs.shape[1], threads)
    for thread in prange(threads):
        _multiply_packed_share(shares, int64(thread), used, x, pairs, exponents, no_bias, out)


@parallel_kernel
def combine(x: ndarray, places: ndarray, weights: ndarray, out: ndarray) -> None:
    tokens, width = out.shape
    for token in prange(tokens):
        for i in range(0, width, LANES):
            total = splat(0)
            for rank in range(places.shape[1]):
                row = load(x, places[token, rank] * width + i)
                total = fma(splat(weights[token, rank]), row, total)
            store(out, token * width + i, total)
