"""Top-p sampling by rejection, which needs no sort."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from evalharness.generate import noise

STRIDE = constexpr(noise.STRIDE)
UNIFORM_RANGE = constexpr(2**noise.UNIFORM_BITS)
BELOW_ONE = constexpr(noise.BELOW_ONE)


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
    logits: tensor, tokens: tensor, top: tensor, floor: tensor, coldness: tensor, VOCAB: constexpr
) -> tensor:
    x = tl.load(logits + tokens, tokens < VOCAB, float("-inf")).to(tl.float32)
    return tl.where(x >= floor, tl.exp((x - top) * coldness), 0.0)


@triton.jit
def draw(
    logits: tensor,
    tops: tensor,
    floors: tensor,
    keys: tensor,
    out: tensor,
    coldness: tensor,  # 1 / temperature
    top_p: tensor,
    VOCAB: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a row. A winner outside the nucleus rules out itself and all below it."""
    row = tl.program_id(0)
    logits += row.to(tl.int64) * VOCAB
    top, floor, key = tl.load(tops + row), tl.load(floors + row), tl.load(keys + row)
    lanes = tl.arange(0, BLOCK)
    winner, ruled_out, racing = 0, 0.0, 1
    while racing == 1:
        speeds, leaders = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
        leader_rates, masses = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for base in tl.range(0, VOCAB, BLOCK, num_stages=3):
            rates = _rates(logits, base + lanes, top, floor, coldness, VOCAB)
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
                rates = _rates(logits, base + lanes, top, floor, coldness, VOCAB)
                higher += tl.where(rates > ruled_out, rates, 0.0)
            above = tl.sum(higher)
            racing = ((above > 0) & (above >= top_p * tl.sum(masses)) & (ruled_out > 0)).to(
                tl.int32
            )
    tl.store(out + row, winner)
