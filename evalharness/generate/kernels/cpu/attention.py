"""Paged attention for prefill and decoding alike, four queries of one key head at a time.

A page holds its keys channel by channel, so that one vector is one channel of all its tokens and
both products are sums of scaled vectors, with no sum across lanes.
"""

import numpy as np
from numba import prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    exp,
    fma,
    keep_first,
    kernel,
    largest,
    load,
    maximum,
    parallel_kernel,
    prefetch,
    splat,
    store,
    total,
)
from evalharness.generate.pages import PAGE

TILE = 4
assert PAGE == LANES


@kernel
def _multiply(
    scales: ndarray,  # [TILE, any]
    column: int,
    count: int,
    cache: ndarray,
    start: int,
    stride: int,
    upcoming: ndarray,  # what to fetch meanwhile
    upcoming_start: int,
    out: ndarray,  # [TILE, any]
    out_column: int,
    add: bool,
) -> None:
    """Sum `count` of the cache's vectors, scaled by each row of `scales` from `column` on."""
    width = out.shape[1]
    a = b = c = d = splat(0)
    if add:
        a, b = load(out, out_column), load(out, out_column + width)
        c, d = load(out, out_column + 2 * width), load(out, out_column + 3 * width)
    for i in range(count):
        prefetch(upcoming, upcoming_start + i * stride)
        vector, at = load(cache, start + i * stride), np.uint64(column + i)
        a, b = fma(splat(scales[0, at]), vector, a), fma(splat(scales[1, at]), vector, b)
        c, d = fma(splat(scales[2, at]), vector, c), fma(splat(scales[3, at]), vector, d)
    store(out, out_column, a)
    store(out, out_column + width, b)
    store(out, out_column + 2 * width, c)
    store(out, out_column + 3 * width, d)


@kernel
def _softmax(scores: ndarray, start: int, visible: int, length: int) -> float:
    """Exponentiate a row in place, zero from `visible` to `length`, and give its sum."""
    top = splat(-np.inf)
    for i in range(0, visible, LANES):
        top = maximum(keep_first(load(scores, start + i), visible - i, -np.inf), top)
    top, mass = splat(largest(top)), splat(0)
    for i in range(0, length, LANES):
        weights = keep_first(exp(load(scores, start + i) - top), visible - i, 0)
        store(scores, start + i, weights)
        mass = mass + weights
    return total(mass)


@kernel
def _attend_share(
    thread: int,
    threads: int,
    queries: ndarray,  # [tokens, heads, head_dim]
    keys: ndarray,  # [pages, kv_heads, head_dim, PAGE]
    values: ndarray,  # [pages, kv_heads, PAGE, head_dim]
    positions: ndarray,
    token_starts: ndarray,
    page_starts: ndarray,
    pages: ndarray,
    out: ndarray,
) -> None:
    heads, kv_heads, width = queries.shape[1], keys.shape[1], queries.shape[2]
    sharing, block = heads // kv_heads, PAGE * width
    longest = 0
    for position in positions:
        longest = max(longest, position)
    # The odd 16 floats keep the four rows out of one set of the L1 cache.
    scores = np.empty((TILE, (longest // PAGE + 1) * PAGE + 16), np.float32)
    scaled, mixed = np.empty((TILE, width), np.float32), np.empty((TILE, width), np.float32)
    places, visible = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    masses = np.empty(TILE, np.float32)

    units = (len(token_starts) - 1) * kv_heads
    for unit in range(units):
        row, kv_head = unit // kv_heads, unit % kv_heads
        next_row, next_head = divmod(min(unit + threads, units - 1), kv_heads)
        next_unit = pages[page_starts[next_row]] * kv_heads + next_head
        count = (token_starts[row + 1] - token_starts[row]) * sharing
        for first in range(0, count, TILE):
            if (unit + first // (4 * TILE)) % threads != thread:
                continue
            for q in range(TILE):
                query = min(first + q, count - 1)  # A short tile repeats its last query.
                token = token_starts[row] + query // sharing
                places[q] = (token * heads + kv_head * sharing + query % sharing) * width
                visible[q] = positions[token] + 1
                for i in range(0, width, LANES):
                    store(scaled, q * width + i, load(queries, places[q] + i) * splat(width**-0.5))
            length = visible[TILE - 1]
            first_page, last_page = page_starts[row], page_starts[row] + (length - 1) // PAGE

            # Each page fetches the next: keys, then values, then the next unit's keys.
            for page in range(first_page, last_page + 1):
                at, seen = (pages[page] * kv_heads + kv_head) * block, (page - first_page) * PAGE
                then, then_page = (keys, page + 1) if page < last_page else (values, first_page)
                ahead = (pages[then_page] * kv_heads + kv_head) * block
                _multiply(scaled, 0, width, keys, at, PAGE, then, ahead, scores, seen, False)
            for q in range(TILE):
                masses[q] = _softmax(scores, q * scores.shape[1], visible[q], length)
            for page in range(first_page, last_page + 1):
                at, seen = (pages[page] * kv_heads + kv_head) * block, (page - first_page) * PAGE
                then, ahead = keys, next_unit * block
                if page < last_page:
                    then, ahead = values, (pages[page + 1] * kv_heads + kv_head) * block
                held, add = min(PAGE, length - seen), seen > 0
                for i in range(0, width, LANES):
                    _multiply(
                        scores, seen, held, values, at + i, width, then, ahead + i, mixed, i, add
                    )
            for q in range(TILE):
                for i in range(0, width, LANES):
                    store(out, places[q] + i, load(mixed, q * width + i) / splat(masses[q]))


@parallel_kernel
def attend(
    threads: int,
    queries: ndarray,
    keys: ndarray,
    values: ndarray,
    positions: ndarray,
    token_starts: ndarray,
    page_starts: ndarray,
    pages: ndarray,
    out: ndarray,
) -> None:
    for t in prange(threads):
        _attend_share(
            np.int64(t),
            threads,
            queries,
            keys,
            values,
            positions,
            token_starts,
            page_starts,
            pages,
            out,
        )
