"""Gated DeltaNet in one pass: a state leaves memory once, and returns once, for all its updates.

A head's matrix lies as [value_dim / LANES, key_dim, LANES], so that a block of its columns stays
in the first-level cache between being read and being updated.
"""

import math

import numpy as np
from numba import prange
from numpy import ndarray

from evalharness.checkpoint.architecture import DeltaNet
from evalharness.generate.kernels.cpu.jit import inlined, parallel_kernel
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    drop_first,
    exp,
    fma,
    load,
    prefetch_line,
    splat,
    store,
    total,
)
from evalharness.generate.kernels.plain_delta import L2_EPS
from evalharness.generate.updates import NONE, ZEROS

LINE = 16  # float32s in a cache line


def scratch_size(shape: DeltaNet) -> int:
    """A thread's matrix, its convolved inputs, and its tail."""
    return shape.key_dim * shape.value_dim + shape.taps * (2 * shape.key_dim + shape.value_dim)


@inlined
def _silu(x):  # type: ignore[no-untyped-def]
    return x / (splat(1) + exp(splat(0) - x))


@inlined
def _squares(x: ndarray, start: int, count: int) -> float:
    sums = splat(0)
    for i in range(start, start + count, LANES):
        sums = fma(load(x, i), load(x, i), sums)
    return total(sums)


@inlined
def _scale(x: ndarray, start: int, count: int, factor: float) -> None:
    for i in range(start, start + count, LANES):
        store(x, i, load(x, i) * splat(factor))


@inlined
def _copy(source: ndarray, start: int, target: ndarray, to: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, to + i, load(source, start + i))


@inlined
def _update(
    old: ndarray,
    source: int,
    new: ndarray,
    target: int,
    own: ndarray,
    query: int,  # the offset in `own`; the key follows it
    value: int,  # the offset of a block of the value, which what is recalled replaces
    key_dim: int,
    decay: float,
    strength: float,
) -> None:
    key = np.uint64(query + key_dim)
    even, odd = splat(0), splat(0)
    for i in range(0, key_dim, 2):
        even = fma(load(old, source + i * LANES), splat(own[key + np.uint64(i)]), even)
        odd = fma(load(old, source + (i + 1) * LANES), splat(own[key + np.uint64(i + 1)]), odd)
    change = (load(own, value) - (even + odd) * splat(decay)) * splat(strength)
    recalled = splat(0)
    for i in range(key_dim):
        for line in range(0, LANES, LINE):
            prefetch_line(old, source + (key_dim + i) * LANES + line)
        kept = load(old, source + i * LANES) * splat(decay)
        row = fma(splat(own[key + np.uint64(i)]), change, kept)
        store(new, target + i * LANES, row)
        recalled = fma(row, splat(own[np.uint64(query + i)]), recalled)
    store(own, value, recalled)


@inlined
def _run(
    x: ndarray,
    key_heads: int,
    head: int,
    convolution: ndarray,
    rate: float,
    step_bias: float,
    norm: ndarray,
    eps: float,
    updates: ndarray,
    matrices: ndarray,
    tails: ndarray,
    own: ndarray,
    out: ndarray,
) -> None:
    heads, taps, channels = convolution.shape
    value_dim = len(norm)
    key_dim = (channels - value_dim) // 2
    size, tail_size, width = key_dim * value_dim, (taps - 1) * channels, heads * value_dim
    query, key, value, tail = size, size + key_dim, size + 2 * key_dim, size + channels
    # Where this head's parts lie in a row of `x`.
    queries, keyed = head // (heads // key_heads) * key_dim, key_heads * key_dim
    values = 2 * keyed + head * value_dim
    strengths = 2 * (keyed + width) + head

    old, source = own, 0
    for update in range(len(updates)):
        token, loaded, stored = updates[update, 0], updates[update, 1], updates[update, 2]
        if loaded == ZEROS:
            for i in range(0, len(own), LANES):
                store(own, i, splat(0))
            old, source = own, 0
        elif loaded != NONE:
            old, source = matrices, (loaded * heads + head) * size
            _copy(tails, (loaded * heads + head) * tail_size, own, tail, tail_size)

        row = token * x.shape[1]
        for i in range(0, channels, LANES):
            column = queries + i if i < key_dim else queries + keyed + i - key_dim
            later = load(x, row + (column if i < 2 * key_dim else values + i - 2 * key_dim))
            weight = ((head + 1) * taps - 1) * channels + i
            mixed = later * load(convolution, weight)
            for age in range(1, taps):
                at = tail + tail_size - age * channels + i
                earlier = load(own, at)
                store(own, at, later)
                mixed = fma(earlier, load(convolution, weight - age * channels), mixed)
                later = earlier
            store(own, query + i, _silu(mixed))
        for at, factor in ((query, key_dim**-0.5), (key, 1.0)):
            _scale(own, at, key_dim, factor / math.sqrt(_squares(own, at, key_dim) + L2_EPS))
        strength = 1 / (1 + math.exp(-_element(x, row + strengths)))
        step = _element(x, row + strengths + heads) + step_bias
        decay = math.exp(-rate * (max(step, 0) + math.log1p(math.exp(-abs(step)))))

        new, target = own, 0
        if stored != NONE:
            new, target = matrices, (stored * heads + head) * size
            _copy(own, tail, tails, (stored * heads + head) * tail_size, tail_size)
        for i in range(0, value_dim, LANES):
            blocks = old, source + i * key_dim, new, target + i * key_dim
            _update(*blocks, own, query, value + i, key_dim, decay, strength)
        old, source = new, target

        scale = splat(1 / math.sqrt(_squares(own, value, value_dim) / value_dim + eps))
        for i in range(0, value_dim, LANES):
            gate = _silu(load(x, row + values + width + i))
            normed = load(own, value + i) * scale * load(norm, i)
            store(out, token * width + head * value_dim + i, normed * gate)


@inlined
def _element(x: ndarray, offset: int) -> float:
    """Read as the end of a vector, which stays within its row."""
    return total(drop_first(load(x, offset + 1 - LANES), LANES - 1, 0))


@parallel_kernel
def delta_rule(
    x: ndarray,
    key_heads: int,
    convolution: ndarray,
    rates: ndarray,
    step_bias: ndarray,
    norm: ndarray,
    eps: float,
    updates: ndarray,
    starts: ndarray,
    matrices: ndarray,  # flat
    tails: ndarray,
    scratch: ndarray,  # [threads, `scratch_size`]
    out: ndarray,
) -> None:
    """Threads split the heads before the runs, whose lengths differ."""
    heads = len(rates)
    across = min(len(scratch), heads)
    turns = len(scratch) // across
    for thread in prange(turns * across):
        turn, part = divmod(np.int64(thread), across)
        for run in range(turn, len(starts) - 1, turns):
            for head in range(part * heads // across, (part + 1) * heads // across):
                _run(
                    x, key_heads, head, convolution, rates[head], step_bias[head], norm, eps,
                    updates[starts[run] : starts[run + 1]], matrices, tails, scratch[thread], out,
                )  # fmt: skip
