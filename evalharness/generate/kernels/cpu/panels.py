"""Weights as the panels that `matmul` reads: for each 64 outputs, their words side by side."""

import numpy as np
from numba import int32, prange, uint64
from numpy import ndarray
from torch import Tensor

from evalharness.generate.kernels.cpu.buffers import array_of
from evalharness.generate.kernels.cpu.jit import inlined, inner, parallel_kernel
from evalharness.generate.kernels.cpu.vectors import LANES
from evalharness.generate.kernels.mxfp4 import GROUP

LINE = 16  # words in a cache line


def as_panels(words: Tensor) -> Tensor:
    """[..., outputs, words] as [..., outputs / LANES, words, LANES]. Bytes may stand for words."""
    rows = array_of(words).reshape(-1, LANES, words.shape[-1])
    # Not numpy's huge pages, which took a virtual machine four times as long to touch.
    panels = words.new_empty(len(rows), words.shape[-1], LANES)
    _transpose(rows, array_of(panels))
    return panels.unflatten(0, (*words.shape[:-2], -1))


def rows_of(panels: Tensor, outputs: Tensor) -> Tensor:
    """[outputs, words]"""
    return panels[outputs // LANES, :, outputs % LANES].contiguous()


@parallel_kernel
def _transpose(rows: ndarray, panels: ndarray) -> None:
    for panel in prange(len(rows)):
        for first in range(0, LANES, LINE):
            for word in range(rows.shape[2]):
                for i in range(LINE):
                    lane = uint64(first + i)
                    panels[panel, word, lane] = rows[panel, lane, word]


@inlined
def _bfloat16(code: int, exponent: int) -> np.int32:
    """The bits of an MXFP4 weight. Magnitudes from 1.0 up are laid out as a float's are."""
    size = int32(code & 7)
    bits = int32(max(int32(exponent - 1), int32(0)) << 7) + int32(size << 6 if size > 1 else 0)
    return int32(int32(bits if size else 0) | int32((code & 8) << 12))


@inner
def unpack(pairs: ndarray, exponents: ndarray, panel: ndarray) -> None:
    """A panel of MXFP4 as one of bfloat16, or of float32 if it has twice the words."""
    for word in range(len(pairs)):
        codes, shared = pairs[word], exponents[word // (GROUP // 2)]
        if len(panel) == len(pairs):
            both = panel[word]
            for i in range(len(codes)):
                both[i] = _bfloat16(codes[i], shared[i]) | _bfloat16(codes[i] >> 4, shared[i]) << 16
        else:
            for half in range(2):
                for i in range(len(codes)):
                    panel[2 * word + half, i] = _bfloat16(codes[i] >> 4 * half, shared[i]) << 16
