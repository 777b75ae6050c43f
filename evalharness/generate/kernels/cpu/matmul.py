"""Products with weights that are packed in panels of 64 outputs.

Decoding reads every weight from memory once a step. Fetching the next panel while this one is
multiplied hides that read, which oneDNN leaves exposed.
"""

import numpy as np
from numba import int64, prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inlined, inner, parallel_kernel, scratch
from evalharness.generate.kernels.cpu.shares import UNITS_PER_THREAD, claim, share_out
from evalharness.generate.kernels.cpu.tiles import ROWS, multiply_tile, prefetch_pace, spaced
from evalharness.generate.kernels.cpu.vectors import LANES, load, splat, store_first

# A block of `x` passes over each panel in turn. It fills half of a 1 MB L2 cache, unless that is
# too few rows to repay reading the weights again.
BLOCK_BYTES, BLOCK_ROWS = 2**19, 32 * ROWS
SLICE = 512  # words of a panel at a time: this slice and the next take 256 KB of the L2 cache


@inner
def multiply_panel(
    x: ndarray, first: int, end: int, panels: ndarray, panel: int, bias: ndarray, out: ndarray
) -> None:
    _multiply_panel(
        x, first, end, panels, panel, bias, scratch(end - first, LANES, np.float32), out
    )


@inlined
def _multiply_panel(
    x: ndarray,
    first: int,
    end: int,
    panels: ndarray,
    panel: int,
    bias: ndarray,
    sums: ndarray,
    out: ndarray,
) -> None:
    depth, width, column = panels.shape[1], out.shape[1], panel * LANES
    shift = load(bias, column) if len(bias) else splat(0)
    slices, pace = (depth + SLICE - 1) // SLICE, prefetch_pace(end - first)
    for part in range(slices):
        k = depth * part // slices
        words, at = depth * (part + 1) // slices - k, (panel * depth + k) * LANES
        ahead = at + words * LANES
        for row in range(first, end, ROWS):
            count, kept = min(ROWS, end - row), (row - first) * LANES if slices > 1 else 0
            multiply_tile(
                x, spaced(row * depth + k, depth), count, words, panels, at, LANES,
                panels, ahead, pace, sums, kept, LANES, part > 0,
            )  # fmt: skip
            ahead += words * pace
            for i in range(row, row + count if part == slices - 1 else 0):
                result = load(sums, kept + (i - row) * LANES) + shift
                store_first(out, i * width + column, result, width - column)


@inner
def _multiply_share(
    shares: ndarray,
    thread: int,
    blocks: int,
    cuts: int,
    x: ndarray,
    panels: ndarray,
    bias: ndarray,
    out: ndarray,
) -> None:
    tiles = (len(x) + ROWS - 1) // ROWS
    sums = scratch((tiles // max(blocks, 1) + 1) * ROWS, LANES, np.float32)
    while True:
        unit = claim(shares, thread)
        if unit < 0:
            return
        block, panel = divmod(unit // cuts, len(panels))
        run, runs = block * cuts + unit % cuts, blocks * cuts
        first, end = tiles * run // runs * ROWS, tiles * (run + 1) // runs * ROWS
        _multiply_panel(x, first, min(end, len(x)), panels, panel, bias, sums, out)


@parallel_kernel
def multiply(
    threads: int,
    x: ndarray,  # [tokens, inputs]
    panels: ndarray,  # [outputs / LANES, words, LANES]
    bias: ndarray,  # [outputs], with room after it for a whole vector; or empty
    out: ndarray,
) -> None:
    blocks = min((x.nbytes - 1) // BLOCK_BYTES, (len(x) - 1) // BLOCK_ROWS) + 1
    # Few panels are cut by rows too, so that every thread has its share.
    wanted = (threads * UNITS_PER_THREAD + len(panels) - 1) // len(panels)
    cuts = max(1, min(wanted, len(x) // (2 * ROWS)) // max(blocks, 1))
    shares = share_out(blocks * len(panels) * cuts, threads)
    for thread in prange(threads):
        _multiply_share(shares, int64(thread), blocks, cuts, x, panels, bias, out)
