"""The experts' product with MXFP4 weights, which are unpacked in registers."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from evalharness.generate.kernels.mxfp4 import GROUP, Packed

# One size for any batch, so that a row's sums keep their order.
ROWS, COLUMNS, DEPTH = 64, 64, 64


def packed_linear(x: Tensor, weights: Packed, ends: Tensor) -> Tensor:
    experts, outputs, _ = weights.pairs.shape
    out = x.new_empty(len(x), outputs)
    tiles = len(x) // ROWS + min(experts, len(x))  # at most, as each expert's last may be short
    _multiply[triton.cdiv(outputs, COLUMNS), tiles](
        x, *weights, ends, out, experts, triton.next_power_of_2(experts), outputs, x.shape[1],
        GROUP, ROWS, COLUMNS, DEPTH,
    )  # fmt: skip
    return out


@triton.jit
def _widened(codes: tensor, exponents: tensor) -> tensor:
    """As float32. Magnitudes from 1.0 up are laid out as a float's are."""
    size = codes & 7
    bits = (tl.maximum(exponents - 1, 0) << 23) + tl.where(size > 1, size << 22, 0)
    return (tl.where(size > 0, bits, 0) | (codes & 8) << 28).to(tl.float32, bitcast=True)


@triton.jit
def _multiply(
    x: tensor,
    pairs: tensor,
    exponents: tensor,
    ends: tensor,
    out: tensor,
    EXPERTS: constexpr,
    BLOCK: constexpr,
    OUTPUTS: constexpr,
    INPUTS: constexpr,
    GROUP: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    DEPTH: constexpr,
) -> None:
    """One program a tile of one expert's rows, and block of outputs."""
    each, tile = tl.arange(0, BLOCK), tl.program_id(1)
    stops = tl.load(ends + each, each < EXPERTS, 0)
    starts = tl.load(ends + each - 1, (each > 0) & (each < EXPERTS), 0)
    tiles = (stops - starts + ROWS - 1) // ROWS
    tiles_so_far = tl.cumsum(tiles, 0)
    expert = tl.sum((tiles_so_far <= tile).to(tl.int32))
    if expert >= EXPERTS:
        return
    first = tl.sum(tl.where(each == expert, starts + (tile - tiles_so_far + tiles) * ROWS, 0))
    rows = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    real_rows = rows < tl.load(ends + expert)
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    weight_rows = (expert.to(tl.int64) * OUTPUTS + columns)[:, None]

    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        inputs = (start + tl.arange(0, DEPTH))[None, :]
        left = tl.load(x + rows * INPUTS + inputs, real_rows & (inputs < INPUTS), 0)
        at = (start // 2 + tl.arange(0, DEPTH // 2))[None, :]
        inside = (columns[:, None] < OUTPUTS) & (at < INPUTS // 2)
        codes = tl.load(pairs + weight_rows * (INPUTS // 2) + at, inside, 0).to(tl.int32)
        shared = exponents + weight_rows * (INPUTS // GROUP) + at // (GROUP // 2)
        shared = tl.load(shared, inside, 0).to(tl.int32)
        right = tl.interleave(_widened(codes, shared), _widened(codes >> 4, shared))
        total = tl.dot(left, tl.trans(right.to(left.dtype)), total, input_precision="ieee")
    tl.store(
        out + rows * OUTPUTS + columns[None, :], total, real_rows & (columns[None, :] < OUTPUTS)
    )
