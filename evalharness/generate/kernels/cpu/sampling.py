"""Greedy choice and sampling in a few passes over each row of logits."""

import math

import numpy as np
from numba import prange
from numba.extending import register_jitable
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inner, parallel_kernel
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    exp,
    largest,
    load,
    splat,
    store,
    total,
)
from evalharness.generate.noise import BELOW_ONE, UNIFORM_BITS, scramble, token_bits

register_jitable(scramble)
register_jitable(token_bits)


@inner
def _highest(logits: ndarray) -> tuple[np.float32, int]:
    top, block, sums = np.float32(-np.inf), 0, splat(0)
    for i in range(0, len(logits), LANES):
        vector = load(logits, i)
        sums = sums + vector
        if largest(vector) > top:
            top, block = largest(vector), i
    if not math.isnan(total(sums)):
        lanes = np.empty(LANES, np.float32)
        store(lanes, 0, load(logits, block))
        for lane in range(LANES):
            if lanes[lane] == top:
                return top, block + lane
    return np.float32(np.nan), 0


@parallel_kernel
def highest(logits: ndarray, top: ndarray, tokens: ndarray) -> None:
    for row in prange(len(logits)):
        top[row], tokens[row] = _highest(logits[row])


@inner
def _draw(
    logits: ndarray, top: float, floor: float, key: int, temperature: float, top_p: float
) -> int:
    tokens, rates = np.empty(len(logits), np.int64), np.empty(len(logits), np.float32)
    lanes, lane_rates = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    count, mass = 0, 0.0
    for i in range(0, len(logits), LANES):
        vector = load(logits, i)
        if largest(vector) >= floor:
            store(lanes, 0, vector)
            store(lane_rates, 0, exp((vector - splat(top)) / splat(temperature)))
            for lane in range(LANES):
                if lanes[lane] >= floor:
                    tokens[count], rates[count] = i + lane, lane_rates[lane]
                    count, mass = count + 1, mass + lane_rates[lane]

    # A winner outside the nucleus rules out itself and all below it; the rest race again.
    winner, ruled_out = 0, 0.0
    while True:
        soonest, winning_rate, above = np.inf, 1.0, 0.0
        for i in range(count):
            uniform = min((token_bits(key, tokens[i]) + 0.5) * 2.0**-UNIFORM_BITS, BELOW_ONE)
            # The wait is at least `uniform / rate`, which spares nearly every logarithm.
            if uniform < soonest * rates[i] and rates[i] > ruled_out:
                wait = -math.log1p(-uniform) / rates[i]
                if wait < soonest:
                    soonest, winner, winning_rate = wait, tokens[i], rates[i]
        for i in range(count if top_p < 1 else 0):
            above += rates[i] if rates[i] > winning_rate else 0.0
        if not (above > 0 and above >= top_p * mass):
            return winner
        ruled_out = winning_rate


@parallel_kernel
def draw(
    logits: ndarray,
    top: ndarray,
    floor: ndarray,
    keys: ndarray,
    temperature: float,
    top_p: float,
    tokens: ndarray,
) -> None:
    for row in prange(len(logits)):
        tokens[row] = _draw(logits[row], top[row], floor[row], keys[row], temperature, top_p)
