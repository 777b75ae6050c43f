"""Products with weights that are packed in panels of 64 outputs.

Decoding reads every weight from memory once a step. Fetching the next panel while this one is
multiplied hides that read, which oneDNN leaves exposed.
"""

from numba import int64, prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    add_products,
    kernel,
    load,
    parallel_kernel,
    prefetch_line,
    splat,
    store,
)

ROWS = 6  # their sums fill 24 of the 32 registers
BLOCK_WORDS = 2**17  # of `x` at a time: half of a 1 MB L2 cache


@kernel
def _multiply_panel(
    x: ndarray, first: int, end: int, panels: ndarray, panel: int, bias: ndarray, out: ndarray
) -> None:
    depth, width, last = x.shape[1], out.shape[1], end - 1
    start, column = panel * depth * LANES, panel * LANES
    # The passes over this panel share the fetching of the next.
    passes = (end - first + ROWS - 1) // ROWS
    ahead, pace = start + depth * LANES, (LANES + passes - 1) // passes
    for row in range(first, end, ROWS):
        # A short tile repeats its last row.
        r1, r2, r3 = min(row + 1, last), min(row + 2, last), min(row + 3, last)
        r4, r5 = min(row + 4, last), min(row + 5, last)
        s0 = s1 = s2 = s3 = s4 = s5 = load(bias, column) if len(bias) else splat(0)
        for k in range(depth):
            prefetch_line(panels, ahead + k * pace)
            at = start + k * LANES
            s0 = add_products(x, row * depth + k, panels, at, s0)
            s1 = add_products(x, r1 * depth + k, panels, at, s1)
            s2 = add_products(x, r2 * depth + k, panels, at, s2)
            s3 = add_products(x, r3 * depth + k, panels, at, s3)
            s4 = add_products(x, r4 * depth + k, panels, at, s4)
            s5 = add_products(x, r5 * depth + k, panels, at, s5)
        ahead += depth * pace
        store(out, row * width + column, s0)
        store(out, r1 * width + column, s1)
        store(out, r2 * width + column, s2)
        store(out, r3 * width + column, s3)
        store(out, r4 * width + column, s4)
        store(out, r5 * width + column, s5)


@kernel
def _multiply_share(
    thread: int, threads: int, x: ndarray, panels: ndarray, bias: ndarray, out: ndarray
) -> None:
    """A thread's run of tiles, which may start and end within a panel."""
    blocks = (x.size + BLOCK_WORDS - 1) // BLOCK_WORDS
    all_tiles = (len(x) + ROWS - 1) // ROWS
    for block in range(blocks):
        base = all_tiles * block // blocks
        tiles = all_tiles * (block + 1) // blocks - base
        start, stop = (
            tiles * len(panels) * thread // threads,
            tiles * len(panels) * (thread + 1) // threads,
        )
        while start < stop:
            panel, tile = start // tiles, start % tiles
            count = min(tiles - tile, stop - start)
            first = (base + tile) * ROWS
            _multiply_panel(x, first, min(first + count * ROWS, len(x)), panels, panel, bias, out)
            start += count


@parallel_kernel
def multiply(
    threads: int,
    x: ndarray,  # [tokens, words]
    panels: ndarray,  # [outputs / LANES, words, LANES]
    bias: ndarray,  # [outputs], or empty
    out: ndarray,
) -> None:
    for thread in prange(threads):
        _multiply_share(int64(thread), threads, x, panels, bias, out)
