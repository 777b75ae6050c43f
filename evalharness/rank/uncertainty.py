"""How sure a ranking is: rank again on many plausible tables, with z recomputed in each."""

import math
from collections.abc import Sequence

import numpy as np

from evalharness.rank.normalize import TIE_DECIMALS, z_scores
from evalharness.rank.records import Candidate, Cell, Certainty, Floats, Noise, Sampler

LEVEL = 0.95
_DRAWS_AT_ONCE = 250


def certainties(sampler: Sampler, candidates: int, draws: int, seed: int) -> list[Certainty]:
    """Each candidate's central interval of ranks, and the share of draws that it leads."""
    random = np.random.default_rng(seed)
    counts = np.zeros((candidates, candidates), dtype=np.int64)  # [candidate, place]
    for done in range(0, draws, _DRAWS_AT_ONCE):
        score = z_scores(sampler(random, min(_DRAWS_AT_ONCE, draws - done))).mean(axis=-1)
        # A tie is settled by lot, so that equal candidates share their places evenly.
        lot = random.random(score.shape) * 10.0 ** -(TIE_DECIMALS + 1)
        order = np.argsort(lot - score.round(TIE_DECIMALS), axis=1)
        np.add.at(counts, (order, np.arange(candidates)), 1)
    at_or_above = counts.cumsum(axis=1) / draws
    tail = (1 - LEVEL) / 2
    best = (at_or_above > tail).argmax(axis=1) + 1
    worst = (at_or_above >= 1 - tail).argmax(axis=1) + 1
    return [
        Certainty(int(best[i]), int(worst[i]), float(counts[i, 0] / draws))
        for i in range(candidates)
    ]


def reported_errors(candidates: Sequence[Candidate]) -> Noise:
    """Independent normal noise on each cell, as wide as its reported standard error."""
    table = [list(candidate.cells.values()) for candidate in candidates]
    accuracy = np.array([[cell.accuracy for cell in row] for row in table], dtype=float)
    errors = np.array([_errors(column) for column in zip(*table, strict=True)]).T
    if np.isnan(errors).any():
        return Noise(None, "No intervals: a benchmark has no reported error and no task count.")

    def draw(random: np.random.Generator, count: int) -> Floats:
        return np.clip(accuracy + errors * random.standard_normal((count, *errors.shape)), 0, 1)

    basis = "These rest on the reported standard errors, taken as independent and normal."
    if unreported := sum(cell.stderr is None for row in table for cell in row):
        basis += (
            f" No error is reported for {unreported} of the {errors.size} scores. Each of those"
            " is given its binomial error or its column's largest, whichever is wider."
        )
    return Noise(draw, basis)


def resampled_problems(columns: Sequence[Floats]) -> Noise:  # each [problems, candidates]
    """A bootstrap in which all candidates meet the same resampled problems."""
    # Problems with the same results are interchangeable, and there are far fewer kinds than those.
    kinds = [np.unique(column, axis=0, return_counts=True) for column in columns]

    def draw(random: np.random.Generator, count: int) -> Floats:
        means = [
            random.multinomial(sizes.sum(), sizes / sizes.sum(), count) @ results / sizes.sum()
            for results, sizes in kinds
        ]
        return np.stack(means, axis=-1)

    return Noise(draw, "These come from resampling problems, the same ones for every candidate.")


def _errors(column: Sequence[Cell]) -> list[float]:
    widest = max((cell.stderr or 0.0 for cell in column), default=0.0)
    return [
        (max(widest, _binomial_error(cell)) or math.nan) if cell.stderr is None else cell.stderr
        for cell in column
    ]


def _binomial_error(cell: Cell) -> float:
    """Partial credit varies less than pass or fail, so this is an upper bound for it too."""
    if not cell.tasks or cell.accuracy is None:
        return 0.0
    share = (cell.accuracy * cell.tasks + 1) / (cell.tasks + 2)  # never 0 or 1, so never certain
    return math.sqrt(share * (1 - share) / cell.tasks)
