"""Sampling noise as a pure function of a request's seed, the position and the token.

These work on int64 in numpy, torch and numba alike; products wrap.
"""

from typing import Any

STRIDE = -0x61C8864680B583EB  # 2^64 over the golden ratio, as in SplitMix64
UNIFORM_BITS = 31
BELOW_ONE = 1 - 2.0**-24  # the largest float32 under 1


def scramble(x: Any) -> Any:
    """SplitMix64's finaliser. The masks make the shifts of signed numbers logical."""
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return x ^ ((x >> 31) & 0x1FFFFFFFF)


def position_keys(seeds: Any, positions: Any) -> Any:
    return scramble(scramble(seeds) + positions * STRIDE)


def token_bits(key: Any, token: Any) -> Any:
    """A uniform draw from 0 to 2^UNIFORM_BITS - 1."""
    return scramble(key + token * STRIDE) & (2**UNIFORM_BITS - 1)
