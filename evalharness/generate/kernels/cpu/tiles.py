"""The inner loop of every product: up to six rows times a panel of 64 columns, in registers."""

from typing import Any

from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inlined
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    add_products,
    load_paired,
    load_words,
    prefetch_line,
)

ROWS = 6  # their sums fill 24 of AVX-512's 32 registers
LINE = 16  # words


@inlined
def multiply_tile(
    x: ndarray,
    starts: tuple[int, ...],  # of the rows, in words
    count: int,  # of the rows that matter
    depth: int,  # words
    panel: ndarray,
    at: int,
    unpacked_stride: int,  # of a panel whose words are yet to be paired, or 0
    upcoming: ndarray,  # memory to fetch meanwhile
    ahead: int,
    pace: int,  # its words for each of ours
    sums: tuple[Any, ...],
) -> tuple[Any, ...]:
    s0, s1, s2, s3, s4, s5 = sums
    for k in range(depth):
        prefetch_line(upcoming, ahead + k * pace)
        if pace > LINE:
            for line in range(LINE, LANES, LINE):
                prefetch_line(upcoming, ahead + k * pace + line)
        if unpacked_stride:
            row = load_paired(panel, at, k, unpacked_stride)
        else:
            row = load_words(panel, at + k * LANES)
        s0 = add_products(x, starts[0] + k, row, s0)
        s1 = add_products(x, starts[1] + k, row, s1)
        s2 = add_products(x, starts[2] + k, row, s2)
        if count > ROWS // 2:
            s3 = add_products(x, starts[3] + k, row, s3)
            s4 = add_products(x, starts[4] + k, row, s4)
            s5 = add_products(x, starts[5] + k, row, s5)
    return s0, s1, s2, s3, s4, s5
