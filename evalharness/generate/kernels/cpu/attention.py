"""Paged attention for prefill, decoding and drafts alike, with a running softmax from page to page.

Every query takes its pages in order, each with its tokens in the order of their positions. So its
bits are the same whoever shares the step. A page holds its keys as a panel of words, like a
weight, so both products are made of tiles.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inlined, inner, parallel_kernel, scratch
from evalharness.generate.kernels.cpu.shares import claim, share_out
from evalharness.generate.kernels.cpu.tiles import (
    LINE,
    ROWS,
    multiply_tile,
    multiply_unpacked_tile,
    prefetch_pace,
    six,
    spaced,
)
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    drop_first,
    exp,
    keep_first,
    largest,
    load,
    per_word_of,
    prefetch_line,
    splat,
    store,
    total,
)
from evalharness.generate.pages import PAGE

BLOCK = 8 * ROWS  # queries that visit each page together, while it is in the L1 cache
NO_WINDOW = 2**40
LOWEST = -3e38  # a finite start for the highest score
assert PAGE == LANES


class Plan(NamedTuple):
    blocks: ndarray  # as `plan_visits` gives them
    visits: ndarray
    positions: ndarray
    token_starts: ndarray
    page_starts: ndarray
    pages: ndarray
    ancestors: ndarray
    scale: float  # of the scores
    window: int


class _Softmax(NamedTuple):
    """A block of queries' online softmax, over the pages so far."""

    starts: ndarray  # [queries], in words
    visible: ndarray  # [queries], the end of the positions that each may see
    tops: ndarray  # [queries], its highest score
    masses: ndarray  # [queries, LANES], its sum of weights, lane by lane
    mixed: ndarray  # [queries, head_dim], its weighted sum of values
    scores: ndarray  # [ROWS, PAGE]
    weights: ndarray  # [ROWS, PAGE]


@inlined
def _weigh_tile(
    tile: int, count: int, seen: int, scale: float, window: int, softmax: _Softmax
) -> None:
    """Scores into weights. A new highest score rescales what the earlier pages added."""
    _, visible, tops, masses, mixed, scores, weights = softmax
    width = mixed.shape[1]
    for q in range(tile, tile + count):
        logits = load(scores, (q - tile) * PAGE) * splat(scale)
        if visible[q] - seen < PAGE:
            logits = keep_first(logits, visible[q] - seen, -np.inf)
        if visible[q] - window > seen:
            logits = drop_first(logits, visible[q] - window - seen, -np.inf)
        top = largest(logits)
        if top > tops[q]:
            shrink, tops[q] = exp(splat(tops[q] - top)), top
            store(masses, q * LANES, load(masses, q * LANES) * shrink)
            for i in range(q * width, (q + 1) * width, LANES):
                store(mixed, i, load(mixed, i) * shrink)
        chances = exp(logits - splat(tops[q]))
        store(masses, q * LANES, load(masses, q * LANES) + chances)
        store(weights, (q - tile) * PAGE, chances)


@inlined
def _visit(
    queries: ndarray,
    first: int,
    end: int,
    seen: int,
    keys: ndarray,
    values: ndarray,
    here: int,
    following: int,
    scale: float,
    window: int,
    softmax: _Softmax,
) -> None:
    """One head of one page. Its tiles share the prefetching of its values and the next keys."""
    starts, visible, _, _, mixed, scores, weights = softmax
    words, width, per_word = keys.shape[2], mixed.shape[1], per_word_of(values)
    at, row, pace = here * words * PAGE, PAGE // per_word, prefetch_pace(end - first)
    next_keys, own_values = following * words * PAGE, at
    value_pace = (pace * min(PAGE, visible[end - 1] - seen) + PAGE - 1) // PAGE
    for tile in range(first, end, ROWS):
        count, held = min(ROWS, end - tile), 0
        for q in range(tile, tile + count):
            held = max(held, min(PAGE, visible[q] - seen))
        depth = (held + per_word - 1) // per_word
        multiply_tile(
            queries, six(starts, tile), count, words, keys, at, PAGE,
            values, own_values, value_pace, scores, 0, PAGE, False,
        )  # fmt: skip
        _weigh_tile(tile, count, seen, scale, window, softmax)
        for i in range(0, width, LANES):
            multiply_unpacked_tile(
                weights, spaced(0, row), count, depth,
                values, at + i // per_word, words,
                keys, next_keys + i // LANES * depth * pace, pace,
                mixed, tile * width + i, width, True,
            )  # fmt: skip
        # A page that is not full takes too few words to fetch a whole one.
        for word in range(width // LANES * depth * pace, words * pace, LINE):
            prefetch_line(keys, next_keys + word)
        next_keys, own_values = next_keys + words * pace, own_values + words * value_pace


@inner
def _gather_path(
    plan: Plan,
    visit: ndarray,
    kv_head: int,
    keys: ndarray,
    values: ndarray,
    path_keys: ndarray,
    path_values: ndarray,
) -> None:
    """A copy of the visit's page, as it would be had the draft's ancestors been kept."""
    page, seen, token, _, row = visit
    words, width = keys.shape[2], values.shape[3]
    at = (page * keys.shape[1] + kv_head) * PAGE
    for i in range(0, words * PAGE, LANES):
        store(path_keys, i, load(keys, at * words + i))
        store(path_values.view(np.int32), i, load(values.view(np.int32), at * words + i))
    root = plan.positions[plan.token_starts[row]]
    for position in range(max(root + 1, seen), min(plan.positions[token] + 1, seen + PAGE)):
        cached = root + plan.ancestors[token, position - root]
        page, old = plan.pages[plan.page_starts[row] + cached // PAGE], cached % PAGE
        for word in range(words):
            path_keys[0, 0, word, position - seen] = keys[page, kv_head, word, old]
        for i in range(width):
            path_values[0, 0, position - seen, i] = values[page, kv_head, old, i]


@inner
def _attend_share(
    shares: ndarray,
    thread: int,
    plan: Plan,
    queries: ndarray,  # [tokens, heads, head_dim]
    keys: ndarray,  # [pages, kv_heads, words, PAGE]
    values: ndarray,  # [pages, kv_heads, PAGE, head_dim]
    sinks: ndarray,  # [heads], or empty
    out: ndarray,
) -> None:
    """One thread's units of work, each a key head and a block."""
    heads, kv_heads, width, words = queries.shape[1], keys.shape[1], queries.shape[2], keys.shape[2]
    blocks, visits, sharing = plan.blocks, plan.visits, heads // kv_heads
    size = max(BLOCK, sharing) + ROWS  # A short tile reads past its last query.
    starts, visible = np.empty(size, np.int64), np.empty(size, np.int64)
    tops, masses = np.empty(size, np.float32), scratch(size, LANES, np.float32)
    mixed, scores = scratch(size, width, np.float32), scratch(ROWS, PAGE, np.float32)
    weights = scratch(ROWS, PAGE, values.dtype)
    softmax = _Softmax(starts, visible, tops, masses, mixed, scores, weights)
    path_keys = scratch(words, PAGE, keys.dtype).reshape(1, 1, words, PAGE)
    path_values = scratch(PAGE, width, values.dtype).reshape(1, 1, PAGE, width)

    while True:
        unit = claim(shares, thread)
        if unit < 0:
            return
        kv_head, block = divmod(unit, len(blocks) - 1)
        base = blocks[block, 0]
        count = (blocks[block + 1, 0] - base) * sharing
        for q in range(count):
            token, head = base + q // sharing, kv_head * sharing + q % sharing
            starts[q], visible[q] = (token * heads + head) * words, plan.positions[token] + 1
            tops[q] = sinks[head] if len(sinks) else LOWEST
            store(masses, q * LANES, keep_first(splat(1), min(len(sinks), 1), 0))
            for i in range(0, width, LANES):
                store(mixed, q * width + i, splat(0))

        for visit in range(blocks[block, 1], blocks[block + 1, 1]):
            first, end = (visits[visit, 2] - base) * sharing, (visits[visit, 3] - base) * sharing
            here = visits[visit, 0] * kv_heads + kv_head
            following = visits[min(visit + 1, len(visits) - 1), 0] * kv_heads + kv_head
            page_keys, page_values = keys, values
            if visits[visit, 4] >= 0:
                _gather_path(plan, visits[visit], kv_head, keys, values, path_keys, path_values)
                page_keys, page_values, here, following = path_keys, path_values, 0, 0
            _visit(
                queries, first, end, visits[visit, 1], page_keys, page_values, here, following,
                plan.scale, plan.window, softmax,
            )  # fmt: skip

        for q in range(count):
            at, share = starts[q] * per_word_of(out), splat(1 / total(load(masses, q * LANES)))
            for i in range(0, width, LANES):
                store(out, at + i, load(mixed, q * width + i) * share)


@parallel_kernel
def attend(
    threads: int,
    queries: ndarray,
    keys: ndarray,
    values: ndarray,
    sinks: ndarray,
    blocks: ndarray,
    visits: ndarray,
    positions: ndarray,
    token_starts: ndarray,
    page_starts: ndarray,
    pages: ndarray,
    ancestors: ndarray,
    scale: float,
    window: int,
    out: ndarray,
) -> None:
    shares = share_out((len(blocks) - 1) * keys.shape[1], threads)
    for thread in prange(threads):
        plan = Plan(
            blocks, visits, positions, token_starts, page_starts, pages, ancestors, scale, window
        )
        _attend_share(shares, int64(thread), plan, queries, keys, values, sinks, out)
