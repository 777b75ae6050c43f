"""Products with weights, each of whose sums is ordered by the weight's shape alone.

cuBLAS chooses its order by the number of tokens too. Here that number chooses only the tile of
results that a program computes. No tile has under 64 rows, so all use one kind of instruction.

A weight with few outputs makes too few tiles to fill a card, so its inputs are cut into parts,
whose sums are added in order. With few tokens each part has a program; with many, one takes all.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.language import constexpr, tensor

from evalharness.generate.kernels.cuda import overlap
from evalharness.generate.kernels.cuda.card import Card

BAND = constexpr(8)  # tiles of tokens that run together, so that their inputs stay in the L2 cache
PREFETCHES = constexpr(2048)  # for each program, of 32 weights each


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, int]:
        sizes = {"ROWS": self.rows, "COLUMNS": self.columns}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages}


# Largest first. The others take at most 96 KB of shared memory, which any card has.
LARGEST = Tile(128, 256, 8, 3)
TILES = (Tile(128, 128, 8, 3), Tile(64, 128, 4, 4), Tile(64, 64, 4, 6), Tile(64, 32, 4, 8))
FLOAT32_TILE = Tile(64, 32, 4, 3)  # without tensor cores


def parts_of(outputs: int, inputs: int) -> int:
    """As many as give one token about 128 programs, with at least 512 inputs each."""
    fitting = (n for n in (4, 2) if n * outputs <= 4096 and inputs >= n * 512)
    return next((n for n in fitting if inputs % (n * 64) == 0), 1)


class Products:
    def __init__(self, card: Card, device: torch.device, dtype: torch.dtype) -> None:
        self._card = card
        self._tiles = (FLOAT32_TILE,) if dtype == torch.float32 else TILES
        self._depth = 128 // dtype.itemsize
        self._enough = card.multiprocessors * 2 // 3  # programs
        self._tile = lru_cache(self._best_tile)  # A prefill is bound by the host's time.
        # For each tile, the parts that are done. The last one sets it to zero again.
        self._arrivals = torch.zeros(self._enough, dtype=torch.int32, device=device)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        tokens, (outputs, inputs) = len(x), weight.shape
        parts = parts_of(outputs, inputs)
        tile = self._tile(tokens, outputs, parts)
        tiles = cdiv(tokens, tile.rows) * cdiv(outputs, tile.columns)
        apart = parts > 1 and tiles < self._enough
        out = x.new_empty(tokens, outputs)
        sums = x.new_empty(parts, tokens, outputs, dtype=torch.float32) if apart else None
        linear[tiles, parts if apart else 1](
            *(x.contiguous(), weight, bias, out, sums, self._arrivals, tokens, outputs, inputs),
            PARTS=parts,
            DEPTH=self._depth,
            RAGGED=inputs % self._depth > 0,
            **tile.options,
            **self._card.overlap,
        )
        return out

    def grouped(self, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        tokens, (groups, outputs, inputs) = len(x), weights.shape
        tile = next(t for t in self._tiles if t.rows <= max(64, tokens // groups))
        out = x.new_empty(tokens, outputs)
        grouped[cdiv(outputs, tile.columns), tokens // tile.rows + min(groups, tokens)](
            *(x.contiguous(), weights, out, ends, outputs, inputs),
            GROUPS=groups,
            BLOCK=next_power_of_2(groups),
            DEPTH=self._depth,
            RAGGED=inputs % self._depth > 0,
            **tile.options,
            **self._card.overlap,
        )
        return out

    def _best_tile(self, tokens: int, outputs: int, parts: int) -> Tile:
        """The largest that fills the card."""
        # It has no registers for a total of parts, and its few waves must be nearly full.
        if self._tiles is TILES and parts == 1 and self._card.shared_memory >= 150_000:
            programs = cdiv(tokens, LARGEST.rows) * cdiv(outputs, LARGEST.columns)
            if tokens > 64 and -programs % self._card.multiprocessors <= programs / 6:
                return LARGEST
        for tile in self._tiles:
            programs = cdiv(tokens, tile.rows) * cdiv(outputs, tile.columns)
            if tile.columns <= 64:  # Larger tiles would lose more in passing their sums on.
                programs *= parts
            if programs >= self._enough and (tile.rows == 64 or tokens > 64):
                break
        return tile


@triton.jit
def _sum(
    x: tensor,  # [rows, 1], each row's first input
    weight: tensor,  # [1, columns]
    in_rows: tensor,
    in_columns: tensor,
    inputs: tensor,
    PARTS: constexpr,
    DEPTH: constexpr,
    RAGGED: constexpr,  # whether the last step has fewer inputs
) -> tensor:
    channels = tl.arange(0, DEPTH)
    x, weight = x + channels[None, :], weight + channels[:, None]
    total = tl.zeros([x.shape[0], weight.shape[1]], tl.float32)
    part = tl.zeros([x.shape[0], weight.shape[1]], tl.float32)
    # With a way round the loop, Triton 3.6's ptxas makes each product wait for the one before.
    steps = tl.maximum(tl.cdiv(inputs, DEPTH), 1)
    part_end = steps // PARTS
    for step in range(0, steps):
        left = inputs - step * DEPTH if RAGGED else DEPTH
        some_x = tl.load(x, in_rows & (channels[None, :] < left), 0)
        some_weights = tl.load(weight, in_columns & (channels[:, None] < left), 0)
        part = tl.dot(some_x, some_weights, part, input_precision="ieee")
        x, weight = x + DEPTH, weight + DEPTH
        if PARTS > 1:  # noqa: SIM102 (decided when compiling)
            if step + 1 == part_end:
                part_end += steps // PARTS
                total += part
                part = tl.zeros_like(part)
    return total if PARTS > 1 else part


@triton.jit
def _biased(total: tensor, bias: tensor, at: tensor, inside: tensor) -> tensor:
    if bias is not None:
        total += tl.load(bias + at, inside, 0).to(tl.float32)
    return total


@triton.jit(do_not_specialize=["tokens"])
def linear(
    x: tensor,
    weight: tensor,
    bias: tensor,  # or None
    out: tensor,
    sums: tensor,  # [PARTS, tokens, outputs] if each part has its own program, or else None
    arrivals: tensor,
    tokens: tensor,
    outputs: tensor,
    inputs: tensor,
    PARTS: constexpr,
    DEPTH: constexpr,
    RAGGED: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a tile, or a tile and part."""
    tile, in_band = tl.program_id(0), BAND * tl.cdiv(outputs, COLUMNS)
    band = tile // in_band * BAND
    height = tl.minimum(tl.cdiv(tokens, ROWS) - band, BAND)
    first_row = (band + tile % in_band % height) * ROWS
    first_column = tile % in_band // height * COLUMNS
    count = inputs
    if sums is not None:
        count = inputs // (PARTS * DEPTH) * DEPTH
        x, weight = x + tl.program_id(1) * count, weight + tl.program_id(1) * count
    if OVERLAP:  # noqa: SIM102
        if first_row == 0:
            spots, each = tl.arange(0, PREFETCHES), PREFETCHES // COLUMNS
            ahead = tl.minimum(first_column + spots // each, outputs - 1).to(tl.int64) * inputs
            overlap.prefetch(weight + ahead + tl.minimum(spots % each * 32, count - 1))
    overlap.wait(OVERLAP, SHORT=False)

    rows = (first_row + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns = (first_column + tl.arange(0, COLUMNS))[None, :]
    x, weight = x + rows * inputs, weight + columns.to(tl.int64) * inputs
    in_rows, in_columns = rows < tokens, columns < outputs
    inside, out = in_rows & in_columns, out + rows * outputs + columns
    if sums is None:
        total = _sum(x, weight, in_rows, in_columns, count, PARTS, DEPTH, RAGGED)
        tl.store(out, _biased(total, bias, columns, in_columns), inside)
    else:
        sums += rows * outputs + columns
        own = _sum(x, weight, in_rows, in_columns, count, 1, DEPTH, RAGGED)
        tl.store(sums + tl.program_id(1) * tokens * outputs, own, inside)
        tl.debug_barrier()  # One thread counts the arrival, once all have stored.
        if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") == PARTS - 1:
            total = tl.zeros([ROWS, COLUMNS], tl.float32)
            for part in tl.static_range(PARTS):
                total += tl.load(sums + part * tokens * outputs, inside, 0, cache_modifier=".cg")
            tl.store(out, _biased(total, bias, columns, in_columns), inside)
            tl.store(arrivals + tile, 0)


@triton.jit
def grouped(
    x: tensor,
    weights: tensor,  # [GROUPS, outputs, inputs]
    out: tensor,
    ends: tensor,  # of each group's rows
    outputs: tensor,
    inputs: tensor,
    GROUPS: constexpr,
    BLOCK: constexpr,
    DEPTH: constexpr,
    RAGGED: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a tile of one group's rows. There are more than can be needed."""
    overlap.wait(OVERLAP, SHORT=False)
    tile, groups = tl.program_id(1), tl.arange(0, BLOCK)
    starts = tl.load(ends + groups - 1, (groups > 0) & (groups < GROUPS), 0)
    tiles = tl.cdiv(tl.load(ends + groups, groups < GROUPS, 0) - starts, ROWS)
    earlier = tl.cumsum(tiles, 0) <= tile
    group = tl.sum(earlier.to(tl.int32))
    if group < GROUPS:
        first_row = tl.load(ends + group - 1, group > 0, 0)
        first_row += (tile - tl.sum(tl.where(earlier, tiles, 0))) * ROWS
        rows = (first_row + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        columns = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        in_rows, in_columns = rows < tl.load(ends + group), columns < outputs
        weight = weights + (group * outputs + columns).to(tl.int64) * inputs
        total = _sum(x + rows * inputs, weight, in_rows, in_columns, inputs, 1, DEPTH, RAGGED)
        tl.store(out + rows * outputs + columns, total, in_rows & in_columns)
