"""Penalties, likelihoods, and Gumbel-max sampling with top-p by rejection, which needs no sort."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from evalharness.generate import noise

STRIDE = constexpr(noise.STRIDE)
UNIFORM_RANGE = constexpr(2**noise.UNIFORM_BITS)
BELOW_ONE = constexpr(noise.BELOW_ONE)


# Where a table's columns start depends on its rows, and each alignment would be compiled anew.
@triton.jit(
    do_not_specialize=["history_width", "presences", "frequencies", "repetitions", "prompt_lengths"]
)
def penalize(
    logits: tensor,
    counts: tensor,  # zeros before the counting launch
    out: tensor,  # a float32 copy of the logits
    history: tensor,
    history_rows: tensor,
    positions: tensor,
    history_width: tensor,
    presences: tensor,
    frequencies: tensor,
    repetitions: tensor,
    prompt_lengths: tensor,
    drafts: tensor,  # or None
    DRAFTS: constexpr,
    VOCAB: constexpr,
    COUNTING: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a row. It visits the row's tokens, and a repeated one writes the same again."""
    row = tl.program_id(0)
    presence, frequency = tl.load(presences + row), tl.load(frequencies + row)
    repetition = tl.load(repetitions + row)
    prompt_length = tl.load(prompt_lengths + row).to(tl.int32)
    penalized = (presence != 0) | (frequency != 0) | (repetition != 1)
    start = tl.where(repetition != 1, 0, prompt_length)
    end = tl.where(penalized, tl.load(positions + row).to(tl.int32) + 1, 0)
    history += tl.load(history_rows + row) * history_width
    for base in range(start, tl.where(penalized, end + DRAFTS, 0), BLOCK):
        at = base + tl.arange(0, BLOCK)
        tokens = tl.load(history + at, at < end, -1)
        if drafts is not None:
            drafted = (at >= end) & (at < end + DRAFTS)
            tokens = tl.maximum(tokens, tl.load(drafts + row * DRAFTS + at - end, drafted, -1))
        inside, cells = tokens >= 0, row.to(tl.int64) * VOCAB + tokens
        if COUNTING:
            tl.atomic_add(counts + cells, 1, inside & (at >= prompt_length), sem="relaxed")
        else:
            count = tl.load(counts + cells, inside, 0).to(tl.float32)
            x = tl.load(logits + cells, inside, 0).to(tl.float32)
            x = tl.where(x > 0, x / repetition, x * repetition)
            tl.store(
                out + cells, x - frequency * count - tl.where(count > 0, presence, 0.0), inside
            )


@triton.jit
def _waits(key: tensor, tokens: tensor) -> tensor:
    """Unit exponentials from the bits of `noise.token_bits`, which Triton cannot call."""
    x = key + tokens.to(tl.int64) * STRIDE
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    bits = ((x ^ (x >> 31)) & (UNIFORM_RANGE - 1)).to(tl.int32)
    u = tl.minimum((bits.to(tl.float32) + 0.5) * (1 / UNIFORM_RANGE), BELOW_ONE)
    return tl.where(u < 0.01, u * (1 + u * (0.5 + u / 3)), -tl.log(1 - u))


@triton.jit
def _rates(
    logits: tensor,
    tokens: tensor,
    top: tensor,
    floor: tensor,
    inverse_temperature: tensor,
    VOCAB: constexpr,
) -> tensor:
    x = tl.load(logits + tokens, tokens < VOCAB, float("-inf")).to(tl.float32)
    return tl.where(x >= floor, tl.exp((x - top) * inverse_temperature), 0.0)


@triton.jit
def _total(masses: tensor) -> tensor:
    """In fixed point, where order is of no account.

    A float sum's order follows the logits' dtype, which another row's penalty changes.
    """
    return tl.sum((masses * 2.0**40).to(tl.int64)).to(tl.float32)


@triton.jit(do_not_specialize=["temperatures", "top_ps"])
def draw(
    logits: tensor,
    tops: tensor,
    floors: tensor,
    keys: tensor,
    out: tensor,
    temperatures: tensor,
    top_ps: tensor,
    VOCAB: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a row. A winner outside the nucleus rules out itself and all below it."""
    row = tl.program_id(0)
    logits += row.to(tl.int64) * VOCAB
    top, floor, key = tl.load(tops + row), tl.load(floors + row), tl.load(keys + row)
    temperature, top_p = tl.load(temperatures + row), tl.load(top_ps + row)
    inverse_temperature = 1 / tl.where(temperature > 0, temperature, 1.0)
    lanes = tl.arange(0, BLOCK)
    winner, ruled_out = 0, 0.0
    racing = (temperature > 0).to(tl.int32)
    while racing == 1:
        speeds, leaders = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
        leader_rates, masses = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for base in tl.range(0, VOCAB, BLOCK, num_stages=3):
            rates = _rates(logits, base + lanes, top, floor, inverse_temperature, VOCAB)
            speed = tl.where(rates > ruled_out, rates / _waits(key, base + lanes), 0.0)
            ahead = speed > speeds
            speeds, leaders = tl.where(ahead, speed, speeds), tl.where(ahead, base + lanes, leaders)
            leader_rates, masses = tl.where(ahead, rates, leader_rates), masses + rates
        winner = tl.min(tl.where(speeds == tl.max(speeds), leaders, VOCAB))
        ruled_out = tl.max(tl.where(leaders == winner, leader_rates, 0.0))
        racing = 0
        if top_p < 1:
            higher = tl.zeros([BLOCK], tl.float32)
            for base in tl.range(0, VOCAB, BLOCK, num_stages=3):
                rates = _rates(logits, base + lanes, top, floor, inverse_temperature, VOCAB)
                higher += tl.where(rates > ruled_out, rates, 0.0)
            above = _total(higher)
            outside = (above > 0) & (above >= top_p * _total(masses)) & (ruled_out > 0)
            racing = outside.to(tl.int32)
    tl.store(out + row, winner)


@triton.jit(do_not_specialize=["targets"])
def log_probability(
    logits: tensor, targets: tensor, out: tensor, VOCAB: constexpr, BLOCK: constexpr
) -> None:
    """One program a row."""
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    logits += row.to(tl.int64) * VOCAB
    tops, masses = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    for base in tl.range(0, VOCAB, BLOCK, num_stages=3):
        x = tl.load(logits + base + lanes, base + lanes < VOCAB, float("-inf")).to(tl.float32)
        new_tops = tl.maximum(tops, x)
        tops, masses = new_tops, masses * tl.exp(tops - new_tops) + tl.exp(x - new_tops)
    top, target = tl.max(tops), tl.load(logits + tl.load(targets + row)).to(tl.float32)
    tl.store(out + row, target - top - tl.log(tl.sum(masses * tl.exp(tops - top))))
