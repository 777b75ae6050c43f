"""Paged attention: the same two compiled kernels for prefill, decoding and trees of drafts.

A query's sum is ordered by its position alone. Its keys are cut into segments at fixed positions.
`attend` runs an online softmax over each segment, and the segments are folded together from the
first to the last: the leading ones by `attend`, and any others by `finish`. A key that a query may
not see changes no bit, so queries of many tokens, and of rows that share pages, can share a tile.

The last RECENT keys are left to `finish`, which folds them in one by one. Only those can be
drafts, whose places in the cache depend on the tree, so `attend` knows nothing of trees.

Scores are in base 2. A softmax's state is its top score, its mass and its mix of values.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from evalharness.generate import pages
from evalharness.generate.kernels.cuda import overlap

PAGE = constexpr(pages.PAGE)
RECENT = constexpr(8)  # also the deepest that a draft may lie
# Short segments let a few short rows fill the card, and long ones leave less to fold.
SEGMENT, SHORT_SEGMENTS = constexpr(256), constexpr(8)  # Later ones are twice as long.
ITEM = constexpr(6)  # first token, end of the tokens, row, first key, end of the keys, part
LOG2_E = constexpr(1.4426950408889634)
NO_TOP = constexpr(-1e30)  # finite, so that an empty state's weight is never NaN


@triton.jit
def segment_of(position: tensor) -> tensor:
    return tl.minimum(position // SEGMENT, position // (2 * SEGMENT) + SHORT_SEGMENTS // 2)


@triton.jit
def segment_start(segment: tensor) -> tensor:
    return tl.maximum(segment, 2 * segment - SHORT_SEGMENTS) * SEGMENT


@triton.jit
def _fold(
    top: tensor, mass: tensor, mixed: tensor, next_top: tensor, next_mass: tensor, more: tensor
) -> tuple[tensor, tensor, tensor]:
    """The `fma` leaves a compiler no choice of which product to round."""
    new_top = tl.maximum(top, next_top)
    kept, added = tl.exp2(top - new_top), tl.exp2(next_top - new_top)
    mass = tl.fma(mass, kept, next_mass * added)
    return new_top, mass, tl.fma(mixed, tl.broadcast_to(kept, mixed.shape), more * added)


@triton.jit
def _empty(QUERIES: constexpr, DIM: constexpr) -> tuple[tensor, tensor, tensor]:
    top, mass = tl.full([QUERIES, 1], NO_TOP, tl.float32), tl.zeros([QUERIES, 1], tl.float32)
    return top, mass, tl.zeros([QUERIES, DIM], tl.float32)


@triton.jit(do_not_specialize=["tokens", "lead_room", "window"])
def attend(
    queries: tensor,
    keys: tensor,
    values: tensor,
    positions: tensor,
    page_starts: tensor,
    pages: tensor,
    items: tensor,  # those of part 0, and from `lead_room` on the others
    item_counts: tensor,  # of those two kinds
    softmaxes: tensor,  # [parts, tokens, HEADS, 2], each top and mass
    mixes: tensor,  # [parts, tokens, HEADS, DIM]
    tokens: tensor,
    lead_room: tensor,
    window: tensor,  # or None. No constant, since the first-use check narrows it.
    SCALE: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    QUERIES: constexpr,
    KEYS: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a key head and every so many items. It serves all of that head's queries."""
    overlap.wait(OVERLAP, SHORT=False)
    kv_head, leads = tl.program_id(0), tl.load(item_counts)
    lanes, channels = tl.arange(0, QUERIES)[:, None], tl.arange(0, DIM)[None, :]
    offsets = tl.arange(0, KEYS)
    for index in range(tl.program_id(1), leads + tl.load(item_counts + 1), tl.num_programs(1)):
        item = items + tl.where(index < leads, index, index - leads + lead_room) * ITEM
        token = tl.load(item) + lanes // (HEADS // KV_HEADS)
        active = token < tl.load(item + 1)
        query = token * HEADS + kv_head * (HEADS // KV_HEADS) + lanes % (HEADS // KV_HEADS)
        own_queries = tl.load(queries + query * DIM + channels, active, 0)
        position = tl.load(positions + token, active, -1).to(tl.int32)
        row_pages = pages + tl.load(page_starts + tl.load(item + 2))
        start, stop = tl.load(item + 3), tl.load(item + 4)

        top, mass, mixed = _empty(QUERIES, DIM)
        all_top, all_mass, all_mixed = _empty(QUERIES, DIM)
        for step in range(start // KEYS, tl.cdiv(stop, KEYS)):
            first = step * KEYS
            page = tl.load(row_pages + first // PAGE)
            block = ((page * KV_HEADS + kv_head) * PAGE + first % PAGE) * DIM
            within, held = offsets[:, None] * DIM + channels, first + offsets[:, None] < stop
            some_keys = tl.load(keys + block + within, held, 0)
            some_values = tl.load(values + block + within, held, 0)
            scores = tl.dot(own_queries, tl.trans(some_keys), input_precision="ieee")
            # Here, and not after the second product: Triton would not wait for that one to end.
            if (first == segment_start(segment_of(first))) & (first > start):
                all_top, all_mass, all_mixed = _fold(all_top, all_mass, all_mixed, top, mass, mixed)
                top, mass, mixed = _empty(QUERIES, DIM)
            behind = position - first - offsets[None, :]
            visible = behind >= RECENT
            if window is not None:
                visible &= behind < window
            scores = tl.where(visible, scores * (LOG2_E * SCALE), float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
            weights, kept = tl.exp2(scores - new_top), tl.exp2(top - new_top)
            top, mass = new_top, tl.fma(mass, kept, tl.sum(weights, 1, keep_dims=True))
            weights = weights.to(some_values.dtype)
            mixed = tl.dot(weights, some_values, mixed * kept, input_precision="ieee")
        all_top, all_mass, all_mixed = _fold(all_top, all_mass, all_mixed, top, mass, mixed)

        at = tl.load(item + 5) * tokens * HEADS + query
        tl.store(softmaxes + 2 * at, all_top, active)
        tl.store(softmaxes + 2 * at + 1, all_mass, active)
        tl.store(mixes + at * DIM + channels, all_mixed, active)


@triton.jit
def _part(
    softmaxes: tensor, mixes: tensor, at: tensor, exists: tensor, DIM: constexpr
) -> tuple[tensor, tensor, tensor]:
    top, mass = (
        tl.load(softmaxes + 2 * at, exists, NO_TOP),
        tl.load(softmaxes + 2 * at + 1, exists, 0),
    )
    return top, mass, tl.load(mixes + at * DIM + tl.arange(0, DIM)[None, :], exists, 0)


@triton.jit
def finish(
    queries: tensor,
    keys: tensor,
    values: tensor,
    sinks: tensor,  # [HEADS], or None
    part_counts: tensor,  # [tokens]
    recent_slots: tensor,  # [tokens, RECENT]; -1 where there is no key to see
    softmaxes: tensor,
    mixes: tensor,
    out: tensor,
    SCALE: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token and block of heads."""
    overlap.wait(OVERLAP)
    token, stride = tl.program_id(0), tl.num_programs(0) * HEADS
    head = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    query, inside, channels = token * HEADS + head, head < HEADS, tl.arange(0, DIM)[None, :]
    count = tl.load(part_counts + token)
    top, mass, mixed = _part(softmaxes, mixes, query, inside & (count > 0), DIM)
    for base in range(1, count, 8):
        for offset in tl.static_range(8):  # so that their loads are in flight together
            at, exists = (base + offset) * stride + query, inside & (base + offset < count)
            next_top, next_mass, more = _part(softmaxes, mixes, at, exists, DIM)
            top, mass, mixed = _fold(top, mass, mixed, next_top, next_mass, more)

    own_queries = tl.load(queries + query * DIM + channels, inside, 0).to(tl.float32)
    for index in tl.static_range(RECENT):
        slot = tl.load(recent_slots + token * RECENT + index).to(tl.int64)
        seen, kv_head = inside & (slot >= 0), head // (HEADS // KV_HEADS)
        cached = ((slot // PAGE * KV_HEADS + kv_head) * PAGE + slot % PAGE) * DIM + channels
        key = tl.load(keys + cached, seen, 0).to(tl.float32)
        value = tl.load(values + cached, seen, 0).to(tl.float32)
        score = tl.sum(own_queries * key, 1, keep_dims=True) * (LOG2_E * SCALE)
        score = tl.where(seen, score, NO_TOP)
        top, mass, mixed = _fold(top, mass, mixed, score, seen.to(tl.float32), value)
    if sinks is not None:
        sink = tl.load(sinks + head, inside, 0) * LOG2_E
        top, mass, mixed = _fold(top, mass, mixed, sink, 1.0, 0.0)
    tl.store(out + query * DIM + channels, mixed / tl.where(inside, mass, 1.0), inside)
