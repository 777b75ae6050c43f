"""Which candidates cannot be best: an exact test by betting, valid however often it looks.

Problems are drawn without replacement, each with a chance in proportion to its weight. Against each
candidate we bet, problem by problem, that whoever led before that problem will outscore it. If the
candidate is in truth the best, no such bet is favourable, so by Ville's inequality a stake ever
grows to 1 / RISK times its size with a chance of at most RISK. That is one game for each candidate,
whatever the number of rivals, so nothing is divided among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RISK = 0.05
# The stake is split among these shares to bet. Large ones suit rare or small differences.
_BETS = np.array([0.05, 0.12, 0.25, 0.45, 0.7, 0.95])
_LAST_LOOK = 2 / 3  # of the problems. A later one saves less than its round costs.


@dataclass(frozen=True)
class Drop:
    after: int  # problems
    leader: int


@dataclass(frozen=True)
class Standing:
    dropped: dict[int, Drop]
    needed: int  # the problems that every other candidate must have answered for the next look


def shuffled(weights: Floats, seed: int) -> NDArray[np.intp]:
    """The order of drawing: exponential clocks ring in it, if their rates are the weights."""
    return np.argsort(np.random.default_rng(seed).exponential(size=len(weights)) / weights)


def standing(
    lows: Sequence[Floats], highs: Sequence[Floats], weights: Floats, first_look: int
) -> Standing:
    """The race from its start, as far as whole rounds go. All is in the order of drawing.

    A candidate's scores so far lie between its `lows` and `highs`, from 0 to 1. They differ where
    a sample has an error, which must neither count against a candidate nor for its rival.
    """
    total = len(weights)
    left = np.cumsum(weights[::-1])[::-1]  # the weight that is unasked before each problem
    alive, dropped = np.arange(len(lows)), dict[int, Drop]()
    stakes = np.zeros((len(lows), len(_BETS)))  # as logarithms
    start, end = 0, first_look
    while len(alive) > 1 and end <= _LAST_LOOK * total:
        if any(len(lows[one]) < end for one in alive.tolist()):
            return Standing(dropped, end)
        low, high = (np.array([own[one][:end] for one in alive.tolist()]) for own in (lows, highs))
        odds = _odds(low, high, weights[:end], left[:end])[:, start:]
        stakes[alive] += np.transpose([np.log1p(bet * (odds - 1)).sum(axis=1) for bet in _BETS])
        beaten = np.logaddexp.reduce(stakes[alive], axis=1) >= np.log(len(_BETS) / RISK)
        leader = int((low @ weights[:end]).argmax())
        beaten &= high @ weights[:end] < low[leader] @ weights[:end]
        dropped |= {int(one): Drop(end, int(alive[leader])) for one in alive[beaten]}
        alive = alive[~beaten]
        # Each round loads the weights again, so a close field gets fewer.
        start, end = end, end * (2 if beaten.any() else 3)
    return Standing(dropped, total)


def _odds(low: Floats, high: Floats, weights: Floats, left: Floats) -> Floats:
    """[candidates, problems]: what a bet of 1 returns. Against the best, at most 1 is expected."""
    low_before, high_before = (
        np.pad(np.cumsum(table * weights, axis=1)[:, :-1], [(0, 0), (1, 0)])
        for table in (low, high)
    )
    leaders, problems = low_before.argmax(axis=0), np.arange(len(weights))
    lead = low_before[leaders, problems] - high_before
    # The best makes up for that lead on the problems that are left, which sets the fair price.
    price = np.maximum(1 - lead / left, 1e-9)
    return np.asarray((1 + low[leaders, problems] - high) / price)
