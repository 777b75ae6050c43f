"""How a step's attention is shared out among programs. No choice made here changes a result.

The step's tokens are cut into tiles. An item of work is some of a tile's tokens and some of their
keys, and gives one part of those tokens' softmaxes. Part 0 covers the leading segments, as many as
still leave every program enough items, and each later segment is a part of its own. An item's
tokens are one row's, or a whole group's for the segments that its rows share.

The plan is made on the device, since with drafts the host does not know the positions.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.language import constexpr, tensor

from evalharness.checkpoint.architecture import Attention
from evalharness.generate.kernels.cuda.attention import (
    ITEM,
    PAGE,
    RECENT,
    SEGMENT,
    attend,
    finish,
    segment_of,
    segment_start,
)
from evalharness.generate.kernels.cuda.card import Card
from evalharness.generate.kernels.plain import LayerCache
from evalharness.generate.step import Batch

PARTS_BYTES = 2**27  # If a step's parts would take more, part 0 covers more segments.
RESIDENT = 2  # programs on a multiprocessor
LEADS_IN_A_SHARE = 3  # Longer items would leave programs idle at the end.


class Tile(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int  # Triton spends every other one on the page's number.

    @classmethod
    def of(cls, shape: Attention, dtype: torch.dtype, card: Card) -> "Tile":
        """It must not depend on the batch. Two float32 mixes of values have to fit in registers."""
        sharing, dim = next_power_of_2(shape.heads // shape.kv_heads), shape.head_dim
        if dtype == torch.float32:
            return cls(max(16, sharing), 32 if dim <= 64 else 16, 4 if dim <= 128 else 8, 1)
        if dim <= 128:  # Two programs must fit in a multiprocessor's shared memory.
            room = card.shared_memory
            return cls(
                max(64, sharing), 64 if room > 230_000 else 32, 4, 5 if room > 160_000 else 3
            )
        return cls(max(32, sharing), 8192 // dim, 4 if dim <= 256 else 8, 5)


class PlannedAttention:
    """Made once for a step, and called in each layer of one shape."""

    def __init__(
        self,
        shape: Attention,
        batch: Batch[Tensor],
        context: int,
        dtype: torch.dtype,
        card: Card,
        crowded: bool = False,  # as in a large step: many segments an item, many items a program
    ) -> None:
        self._shape, self._batch, self._card = shape, batch, card
        self._tile = Tile.of(shape, dtype, card)
        tokens, rows = len(batch.positions), len(batch.token_starts) - 1
        in_tile = self._tile.queries // next_power_of_2(shape.heads // shape.kv_heads)
        tiles = cdiv(tokens, in_tile)
        # A row that starts within a tile's stride then ends within the tile, so it is read once.
        stride = in_tile + 1 - batch.width if batch.width <= in_tile else in_tile
        self._lead_room = rows if batch.decoding and batch.width <= in_tile else tiles + rows
        segments = cdiv(min(context, shape.window or context), SEGMENT.value) + 1
        fitting = PARTS_BYTES // (4 * tokens * shape.heads * shape.head_dim)
        self._parts = 1 if crowded else max(1, min(segments, fitting))

        wave = cdiv(RESIDENT * card.multiprocessors, shape.kv_heads)
        programs = 2 if crowded else wave * cdiv(2 * self._lead_room, wave)
        self._programs = min(programs, self._lead_room * self._parts)
        # The rows' pages, over this, are the segments of part 0. Each of a row's tiles reads all.
        pages_a_lead = LEADS_IN_A_SHARE * wave * SEGMENT.value // PAGE.value // cdiv(tiles, rows)

        def ints(*size: int) -> Tensor:
            return batch.positions.new_empty(size, dtype=torch.int32)

        self._items, self._item_counts = ints(self._lead_room * self._parts, ITEM.value), ints(2)
        self._part_counts, self._recent_slots = ints(tokens), ints(tokens, RECENT.value)
        grouped = len(batch.group_firsts) and not shape.window
        plan[cdiv(tokens, stride),](
            *(batch.positions, batch.token_starts, batch.page_starts, batch.pages),
            batch.ancestors if batch.width > 1 else None,
            *((batch.group_firsts, batch.shared_pages) if grouped else (None, None)),
            *(self._items, self._item_counts.zero_(), self._part_counts, self._recent_slots),
            *(tokens, rows, batch.width, self._lead_room, self._parts, max(1, pages_a_lead)),
            window=shape.window,
            TOKENS=in_tile,
            STRIDE=stride,
        )

    def __call__(self, queries: Tensor, cache: LayerCache, sinks: Tensor | None = None) -> Tensor:
        shape, batch, tile = self._shape, self._batch, self._tile
        tokens, heads, dim = queries.shape
        softmaxes = queries.new_empty(self._parts, tokens, heads, 2, dtype=torch.float32)
        mixes = softmaxes.new_empty(self._parts, tokens, heads, dim)
        out = queries.new_empty(tokens, heads * dim)
        sizes = {"SCALE": shape.scale, "HEADS": heads, "KV_HEADS": shape.kv_heads, "DIM": dim}
        attend[shape.kv_heads, self._programs](
            *(queries, *cache, batch.positions, batch.page_starts, batch.pages),
            *(self._items, self._item_counts, softmaxes, mixes, tokens, self._lead_room),
            window=shape.window,
            QUERIES=tile.queries,
            KEYS=tile.keys,
            num_warps=tile.warps,
            num_stages=tile.stages,
            **sizes,
            **self._card.overlap,
        )
        block = 512 // dim  # four channels a thread
        finish[tokens, cdiv(heads, block)](
            *(queries, *cache, sinks, self._part_counts, self._recent_slots, softmaxes, mixes, out),
            BLOCK=block,
            **sizes,
            **self._card.overlap,
        )
        return out

    def keys_read(self) -> int:
        """By `attend`, for each key head. It waits for the device."""
        leads, others = self._item_counts.tolist()
        items = torch.cat([self._items[:leads], self._items[self._lead_room :][:others]])
        return int((items[:, 4] - items[:, 3]).sum())


@triton.jit
def _span(labels: tensor, numbers: tensor) -> tuple[tensor, tensor]:
    """For each lane, the least and the most of the numbers with its label."""
    alike = labels[:, None] == labels[None, :]
    least = tl.min(tl.where(alike, numbers[None, :], 2**30), 1)
    return least, tl.max(tl.where(alike, numbers[None, :], -1), 1)


@triton.jit
def _reserve(counter: tensor, counts: tensor) -> tensor:
    """The first of so many places for each lane."""
    return tl.atomic_add(counter, tl.sum(counts), sem="relaxed") + tl.cumsum(counts, 0) - counts


@triton.jit(
    do_not_specialize=["tokens", "rows", "width", "lead_room", "parts", "pages_a_lead", "window"]
)
def plan(
    positions: tensor,
    token_starts: tensor,
    page_starts: tensor,
    pages: tensor,
    ancestors: tensor,  # or None
    group_firsts: tensor,  # or None
    shared_pages: tensor,
    items: tensor,
    item_counts: tensor,  # zeros
    part_counts: tensor,
    recent_slots: tensor,
    tokens: tensor,
    rows: tensor,
    width: tensor,
    lead_room: tensor,
    parts: tensor,  # the most that a token may have
    pages_a_lead: tensor,
    window: tensor,  # or None
    TOKENS: constexpr,
    STRIDE: constexpr,  # between tiles, which overlap if they take whole rows
) -> None:
    """One program a tile. Lanes past the last token repeat it, and write nothing."""
    lane = tl.program_id(0) * STRIDE + tl.arange(0, TOKENS)
    token, inside = tl.minimum(lane, tokens - 1), lane < tokens
    position = tl.load(positions + token).to(tl.int32)
    row = tl.zeros([TOKENS], tl.int32)
    span = rows
    while span > 1:  # A binary search.
        half = span // 2
        row = tl.where(tl.load(token_starts + row + half) <= token, row + half, row)
        span -= half
    if STRIDE < TOKENS:
        inside &= tl.load(token_starts + row) // STRIDE == tl.program_id(0)

    behind = RECENT - 1 - tl.arange(0, RECENT)[None, :]
    place = position[:, None] - behind
    seen = place >= 0
    if window is not None:
        seen &= behind < window
    if ancestors is not None:
        root = tl.load(positions + tl.load(token_starts + row)).to(tl.int32)[:, None]
        node = tl.load(ancestors + token[:, None] * width + place - root, place > root, 0)
        place = tl.minimum(place, root) + node.to(tl.int32)
    page = tl.load(pages + tl.load(page_starts + row)[:, None] + place // PAGE, seen, 0)
    recent = recent_slots + token[:, None] * RECENT + tl.arange(0, RECENT)[None, :]
    tl.store(recent, tl.where(seen, page * PAGE + place % PAGE, -1), inside[:, None])

    # What the tile's tokens of each row see, and of that, the segments of its whole group.
    row_first, row_last = _span(row, token)
    lowest, highest = _span(row, position)
    start, stop = tl.zeros([TOKENS], tl.int32), highest + 1 - RECENT
    if window is not None:
        start = tl.maximum(lowest + 1 - window, 0)
    first_segment = segment_of(start)
    segments = tl.where(stop > start, segment_of(stop - 1) + 1 - first_segment, 0)
    group_first, group_last, common = row_first, row_last, tl.zeros([TOKENS], tl.int32)
    if group_firsts is not None:
        group_first, group_last = _span(tl.load(group_firsts + row, inside, -1), token)
        common = segment_of(tl.load(shared_pages + row).to(tl.int32) * PAGE)

    lead = tl.maximum(tl.load(page_starts + rows).to(tl.int32) // pages_a_lead, 1)
    lead = tl.min(tl.where(common > 0, tl.minimum(common, lead), lead))
    lead = tl.maximum(lead, tl.max(segments) + 1 - parts)
    count = tl.where(segments > 0, tl.maximum(segments - lead, 0) + 1, 0)
    shared = tl.maximum(common + 1 - lead, 0)
    tl.store(part_counts + token, count, inside)

    # An item is written by its first token.
    first_part, end_part = (
        tl.where(lane == group_first, 0, shared),
        (inside & (lane == row_first)) * count,
    )
    leading = ((first_part == 0) & (end_part > 0)).to(tl.int32)
    lead_index = _reserve(item_counts, leading)
    later = tl.maximum(first_part, 1)
    later_index = lead_room + _reserve(item_counts + 1, tl.maximum(end_part - later, 0)) - later
    for part in range(0, tl.max(end_part)):
        item = items + tl.where(part == 0, lead_index, later_index + part) * ITEM
        writes, together = (part >= first_part) & (part < end_part), part < shared
        end = first_segment + lead + part
        first_key = tl.where(part == 0, start, segment_start(end - 1))
        end_key = tl.where(together, segment_start(end), tl.minimum(segment_start(end), stop))
        tl.store(item, token, writes)
        tl.store(item + 1, tl.where(together, group_last, row_last) + 1, writes)
        tl.store(item + 2, row, writes)
        tl.store(item + 3, first_key, writes)
        tl.store(item + 4, end_key, writes)
        tl.store(item + 5, part, writes)
