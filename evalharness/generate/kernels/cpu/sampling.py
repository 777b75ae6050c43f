"""Penalties, greedy choice and Gumbel-max sampling, in a few passes over each row of logits."""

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
    where_at_least,
)
from evalharness.generate.noise import BELOW_ONE, UNIFORM_BITS, scramble, token_bits

register_jitable(scramble)
register_jitable(token_bits)


@inner
def _penalize(
    logits: ndarray,
    known: ndarray,
    drafts: ndarray,
    prompt_length: int,
    presence: float,
    frequency: float,
    repetition: float,
) -> None:
    counts = np.zeros(len(logits), np.int32)  # -1 once a token has been penalized
    end = len(known)
    for draft in drafts:
        end += draft >= 0
    for at in range(prompt_length, end):
        counts[known[at] if at < len(known) else drafts[at - len(known)]] += 1
    for at in range(prompt_length if repetition == 1 else 0, end):
        token = known[at] if at < len(known) else drafts[at - len(known)]
        x, count = logits[token], np.float32(counts[token])
        if count >= 0:
            x = (x / repetition if x > 0 else x * repetition) - frequency * count
            logits[token] = x - presence if count > 0 else x
            counts[token] = -1


@parallel_kernel
def penalize(
    logits: ndarray,
    history: ndarray,
    history_rows: ndarray,
    positions: ndarray,
    drafts: ndarray,
    presences: ndarray,
    frequencies: ndarray,
    repetitions: ndarray,
    prompt_lengths: ndarray,
    out: ndarray,
) -> None:
    vocab = logits.shape[1]
    for row in prange(len(logits)):
        for i in range(0, vocab, LANES):
            store(out[row], i, load(logits[row], i))
        presence, frequency, repetition = presences[row], frequencies[row], repetitions[row]
        if presence != 0 or frequency != 0 or repetition != 1:
            tokens = history[history_rows[row], : positions[row] + 1]
            start = int(prompt_lengths[row])
            _penalize(out[row], tokens, drafts[row], start, presence, frequency, repetition)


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
    rates, waits = np.empty(len(logits), np.float32), np.empty(LANES, np.float32)
    sums = splat(0)
    for i in range(0, len(logits), LANES):
        vector, lanes = load(logits, i), splat(0)
        if largest(vector) >= floor:
            lanes = where_at_least(vector, floor, exp((vector - splat(top)) / splat(temperature)))
        store(rates, i, lanes)
        sums = sums + lanes
    mass = total(sums)

    # Tokens this unlikely can't reach the nucleus even all together.
    winner, ruled_out = 0, 0.5 * (1 - top_p) * mass / len(logits)
    while True:
        soonest, winning_rate = np.inf, np.float32(1)
        for block in range(0, len(logits), LANES):
            if largest(load(rates, block)) <= ruled_out:
                continue
            for lane in range(LANES):
                waits[lane] = token_bits(key, block + lane)
            # A wait is at least its uniform draw over its rate, which spares nearly every block.
            bound = splat(min(soonest * 1.001, 1e20) * 2.0**UNIFORM_BITS)
            if largest(load(rates, block) * bound - load(waits, 0)) < 0:
                continue
            for token in range(block, block + LANES):
                uniform = min((token_bits(key, token) + 0.5) * 2.0**-UNIFORM_BITS, BELOW_ONE)
                if uniform < soonest * rates[token] and rates[token] > ruled_out:
                    wait = -math.log1p(-uniform) / rates[token]
                    if wait < soonest:
                        soonest, winner, winning_rate = wait, token, rates[token]
        sums, higher = splat(0), np.nextafter(winning_rate, np.float32(np.inf))
        for i in range(0, len(logits) if top_p < 1 else 0, LANES):
            sums = sums + where_at_least(load(rates, i), higher, load(rates, i))
        if not (total(sums) > 0 and total(sums) >= top_p * mass):
            return winner
        # A winner outside the nucleus rules out itself and all below it; the rest race again.
        ruled_out = winning_rate


@parallel_kernel
def draw(
    logits: ndarray,
    top: ndarray,
    floor: ndarray,
    keys: ndarray,
    temperatures: ndarray,
    top_ps: ndarray,
    tokens: ndarray,
) -> None:
    for row in prange(len(logits)):
        temperature, top_p = float(temperatures[row]), np.float64(top_ps[row])
        if temperature > 0:
            tokens[row] = _draw(logits[row], top[row], floor[row], keys[row], temperature, top_p)
