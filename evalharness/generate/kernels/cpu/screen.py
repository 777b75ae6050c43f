"""The output head for greedy rows, which need only their highest logit.

A product in 8 bits, at twice bfloat16's rate, gives each logit an upper bound. The panels whose
bound reaches the highest logit, usually under 2% of them, are then multiplied as ever. So the token
is the very one that the whole product gives.

With x = x' + dx and w = w' + dw, where x' and w' are what 8 bits hold,
x.w - x'.w' = x.dw + dx.w', which is at most |x| |dw| + |dx| |w'|.
"""

import numpy as np
import torch
from numba import int64, prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inner, parallel_kernel, scratch
from evalharness.generate.kernels.cpu.shares import claim, share_out
from evalharness.generate.kernels.cpu.tiles import ROWS, multiply_tile, prefetch_pace, six, spaced
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    fma,
    higher,
    keep_first,
    largest,
    load,
    load_integers,
    load_part,
    splat,
    store,
)

LARGEST, OFFSET = 127, 128  # of a signed byte; and what makes a weight's unsigned, as VNNI needs
SUM_ERROR = 2.0**-21  # of |x| |w| for each input: over what float32 loses in both products' sums
MARGIN = 1.01  # for the rounding of the bound's own terms
LOGIT_ERROR = 2.0**-7  # over what rounding to bfloat16 may add to a logit
LONGEST = 1e15  # a vector that is longer, or not finite, gets no bound
BREAK_EVEN = 0.2  # the share of the head that may have to be multiplied after all
SCALE, LENGTH, ERROR, SHIFT = range(4)  # the terms of an output or a row; only rows have a shift


class Screen:
    """A head without a bias, for as long as screening it pays."""

    def __init__(self, panels: ndarray, inputs: int, outputs: int) -> None:
        self.panels, self._outputs = panels, outputs
        # A word holds four weights. torch aligns its memory, and numpy doesn't.
        self._packed = torch.empty(len(panels), inputs // 4, LANES, dtype=torch.int32).numpy()
        self._terms = torch.empty(len(panels), 3, LANES, dtype=torch.float32).numpy()
        _quantize_panels(panels, self._packed, self._terms)
        # Rows' whole products that it has saved, and a start.
        self._credit = 16.0 if (self._terms < LONGEST).all() else 0.0

    @property
    def pays(self) -> bool:
        """Not where logits lie close together, as an untrained model's do."""
        return self._credit > 0

    def multiply(self, threads: int, x: ndarray, out: ndarray) -> None:
        share = _multiply(threads, x, self.panels, self._packed, self._terms, self._outputs, out)
        self._credit += len(x) * (BREAK_EVEN - share)


@inner
def _quantize_panel(panel: ndarray, packed: ndarray, terms: ndarray) -> None:
    inputs, top = 4 * len(packed), splat(1e-15)
    per_word, bits = inputs // len(panel), scratch(4, LANES, np.int32)
    for k in range(inputs):
        weight = load_part(panel, k // per_word * LANES, k % per_word, per_word)
        top = higher(top, higher(weight, splat(0) - weight))
    scale, squares, errors = top / splat(LARGEST), splat(0), splat(0)
    # Adding this leaves the nearest whole number, made unsigned, in the low bits.
    rounder, inverse = splat(1.5 * 2**23 + OFFSET), splat(LARGEST) / top
    for word in range(len(packed)):
        for k in range(4 * word, 4 * word + 4):
            weight = load_part(panel, k // per_word * LANES, k % per_word, per_word)
            rounded = fma(weight, inverse, rounder)
            error = fma(rounder - rounded, scale, weight)
            squares, errors = fma(weight, weight, squares), fma(error, error, errors)
            store(bits, k % 4 * LANES, rounded)
        for i in range(LANES):
            low = bits[0, i] & 255 | (bits[1, i] & 255) << 8
            packed[word, i] = low | (bits[2, i] & 255) << 16 | bits[3, i] << 24
    store(terms, SCALE * LANES, scale)
    store(terms, LENGTH * LANES, squares)
    store(terms, ERROR * LANES, errors)
    for lane in range(LANES):
        error_length = np.sqrt(terms[ERROR, lane])
        terms[LENGTH, lane] = length = np.sqrt(terms[LENGTH, lane]) + error_length
        terms[ERROR, lane] = error_length + SUM_ERROR * inputs * length


@parallel_kernel
def _quantize_panels(panels: ndarray, packed: ndarray, terms: ndarray) -> None:
    for panel in prange(len(panels)):
        _quantize_panel(panels[panel], packed[panel], terms[panel])


@inner
def _quantize_rows(x: ndarray) -> tuple[ndarray, ndarray]:
    """The bytes, and each row's SCALE, LENGTH, ERROR and SHIFT."""
    packed, terms = np.empty(x.shape, np.int8), np.empty((len(x), 4), np.float32)
    values = np.empty(x.shape[1], np.float32)
    for row in range(len(x)):
        top = np.float32(1e-15)
        for i in range(0, len(values), LANES):
            vector = load(x, row * len(values) + i)
            top = max(top, largest(vector), largest(splat(0) - vector))
            store(values, i, vector)
        scale, squares, errors, whole = np.float32(top / LARGEST), 0.0, 0.0, 0
        for i in range(len(values)):
            value = np.float64(values[i])
            packed[row, i] = np.rint(value / scale)
            squares += value**2
            errors += (value - packed[row, i] * np.float64(scale)) ** 2
            whole += packed[row, i]
        terms[row, SCALE], terms[row, SHIFT] = scale, OFFSET * whole
        terms[row, LENGTH], terms[row, ERROR] = MARGIN * squares**0.5, MARGIN * errors**0.5
    return packed, terms


@inner
def _bound_share(
    shares: ndarray,
    thread: int,
    x: ndarray,
    x_terms: ndarray,
    panels: ndarray,
    terms: ndarray,
    outputs: int,
    bounds: ndarray,
) -> None:
    """Each row's bound on the highest logit of each panel."""
    depth, sums, pace = panels.shape[1], scratch(ROWS, LANES, np.float32), prefetch_pace(len(x))
    while True:
        panel = claim(shares, thread)
        if panel < 0:
            return
        at, own = panel * depth * LANES, panel * 3 * LANES
        for first in range(0, len(x), ROWS):
            count, ahead = min(ROWS, len(x) - first), at + depth * (LANES + first // ROWS * pace)
            multiply_tile(
                x, spaced(first * depth, depth), count, depth, panels, at, LANES,
                panels, ahead, pace, sums, 0, LANES, False,
            )  # fmt: skip
            for row in range(first, first + count):
                whole = load_integers(sums, (row - first) * LANES) - splat(x_terms[row, SHIFT])
                bound = whole * load(terms, own + SCALE * LANES) * splat(x_terms[row, SCALE])
                bound = fma(load(terms, own + ERROR * LANES), splat(x_terms[row, LENGTH]), bound)
                bound = fma(load(terms, own + LENGTH * LANES), splat(x_terms[row, ERROR]), bound)
                bounds[panel, row] = largest(keep_first(bound, outputs - panel * LANES, -np.inf))


@inner
def _multiply_rows(
    x: ndarray, rows: ndarray, count: int, panels: ndarray, panel: int, outputs: int, out: ndarray
) -> None:
    depth, sums = panels.shape[1], scratch(ROWS, LANES, np.float32)
    for first in range(0, count, ROWS):
        a, b, c, d, e, f = six(rows, first)
        starts = a * depth, b * depth, c * depth, d * depth, e * depth, f * depth
        multiply_tile(
            x, starts, min(ROWS, count - first), depth, panels, panel * depth * LANES, LANES,
            panels, 0, 0, sums, 0, LANES, False,
        )  # fmt: skip
        for i in range(first, min(first + ROWS, count)):
            logits = keep_first(load(sums, (i - first) * LANES), outputs - panel * LANES, -np.inf)
            store(out, rows[i] * out.shape[1] + panel * LANES, logits)


@inner
def _floor(
    x: ndarray, row: int, bounds: ndarray, panels: ndarray, outputs: int, out: ndarray
) -> float:
    """Start a row. Gives what a logit must reach: the highest of the most promising panel."""
    for i in range(row * out.shape[1], (row + 1) * out.shape[1], LANES):
        store(out, i, splat(-np.inf))
    best = 0
    for panel in range(len(bounds)):
        best = panel if bounds[panel, row] > bounds[best, row] else best
    _multiply_rows(x, np.full(ROWS, row), 1, panels, best, outputs, out)
    top = largest(load(out, row * out.shape[1] + best * LANES))
    return top - LOGIT_ERROR * abs(top) - 1 / LONGEST


@inner
def _multiply_share(
    shares: ndarray,
    thread: int,
    x: ndarray,
    floors: ndarray,
    bounds: ndarray,
    panels: ndarray,
    outputs: int,
    out: ndarray,
) -> int:
    """Gives how many times a row met a panel."""
    rows, multiplied = np.zeros(len(x) + ROWS, np.int64), 0
    while True:
        panel, count = claim(shares, thread), 0
        if panel < 0:
            return multiplied
        for row in range(len(x)):
            if not bounds[panel, row] < floors[row]:
                rows[count], count = row, count + 1
        if count:
            _multiply_rows(x, rows, count, panels, panel, outputs, out)
        multiplied += count


@parallel_kernel
def _multiply(
    threads: int,
    x: ndarray,  # [tokens, inputs]
    panels: ndarray,
    packed: ndarray,
    terms: ndarray,
    outputs: int,
    out: ndarray,  # [tokens, whole vectors]: the logits, or minus infinity if not the highest
) -> float:
    """Gives the share of the whole product that it took."""
    packed_x, x_terms = _quantize_rows(x)
    bounds, floors = np.empty((len(panels), len(x)), np.float32), np.empty(len(x), np.float32)
    shares = share_out(len(panels), threads)
    for thread in prange(threads):
        _bound_share(shares, int64(thread), packed_x, x_terms, packed, terms, outputs, bounds)
    for row in prange(len(x)):
        floor = _floor(x, int64(row), bounds, panels, outputs, out)
        floors[row] = floor if x_terms[row, LENGTH] < LONGEST else -np.inf
    shares, multiplied = share_out(len(panels), threads), 0
    for thread in prange(threads):
        multiplied += _multiply_share(
            shares, int64(thread), x, floors, bounds, panels, outputs, out
        )
    return multiplied / bounds.size
