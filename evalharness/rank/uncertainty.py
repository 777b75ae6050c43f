"""How sure a ranking is: rank again on many plausible tables, with z recomputed in each."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evalharness.rank.normalize import TIE_DECIMALS, z_scores
from evalharness.rank.records import Candidate, Cell, Certainty, Floats, Noise, Sampler

LEVEL = 0.95
_DRAWS_AT_ONCE = 250
_COST_OF_A_KIND = 20  # in problems drawn


def certainties(sampler: Sampler, candidates: int, draws: int, seed: int) -> list[Certainty]:
    """Each candidate's central interval of ranks, and the share of draws that it leads."""
    random = np.random.default_rng(seed)
    counts = np.zeros((candidates, candidates), dtype=np.int32)  # [place, candidate]
    row_starts = np.arange(candidates)[:, None] * candidates
    parts = 1 + candidates // 50  # so that each fits the processor's cache
    for done in range(0, draws, _DRAWS_AT_ONCE):
        tables = sampler(random, min(_DRAWS_AT_ONCE, draws - done))
        score = np.concatenate([_mean_z(part) for part in np.array_split(tables, parts)])
        # A tie is settled by lot, so that equal candidates share their places evenly.
        lot = random.random(score.shape) * 10.0 ** -(TIE_DECIMALS + 1)
        order = np.argsort(lot - score.round(TIE_DECIMALS), axis=1)
        np.add.at(counts.reshape(-1), (order.T + row_starts).ravel(), np.int32(1))
    tail = (1 - LEVEL) / 2
    so_far, best, worst = np.zeros(candidates), np.ones(candidates), np.ones(candidates)
    for in_place in counts:
        so_far += in_place
        best += so_far / draws <= tail
        worst += so_far / draws < 1 - tail
    return [
        Certainty(int(best[i]), int(worst[i]), float(counts[0, i] / draws))
        for i in range(candidates)
    ]


def _mean_z(tables: Floats) -> Floats:  # [draws, candidates, columns] -> [draws, candidates]
    by_column = np.ascontiguousarray(
        tables.swapaxes(1, 2)
    )  # Sums are slow along a short last axis.
    return z_scores(by_column.swapaxes(1, 2)).mean(axis=-1)


def reported_errors(candidates: Sequence[Candidate]) -> Noise:
    """Independent normal noise on each cell, as wide as its reported standard error."""
    table = [list(candidate.cells.values()) for candidate in candidates]
    accuracy = np.array([[cell.accuracy for cell in row] for row in table], dtype=float)
    errors = np.array([_errors(column) for column in zip(*table, strict=True)]).T
    if np.isnan(errors).any():
        return Noise(None, "No intervals: a benchmark has no reported error and no task count.")

    def draw(random: np.random.Generator, count: int) -> Floats:
        tables = random.standard_normal((count, errors.size))
        tables *= errors.ravel()
        tables += accuracy.ravel()
        return tables.clip(0, 1, out=tables).reshape(count, *errors.shape)

    basis = "These rest on the reported standard errors, taken as independent and normal."
    if unreported := sum(cell.stderr is None for row in table for cell in row):
        basis += (
            f" No error is reported for {unreported} of the {errors.size} scores. Each of those"
            " is given its binomial error or its column's largest, whichever is wider."
        )
    return Noise(draw, basis)


def resampled_problems(columns: Sequence[Floats], by_kind: bool = False) -> Noise:
    """A bootstrap in which all candidates meet the same resampled problems.

    A column is [problems, candidates]. Problems with the same results are one kind. Drawing kinds
    and drawing problems give one distribution, so the quicker is used, unless `by_kind`.
    """
    kinds = [_kinds(column) for column in columns]

    def draw(random: np.random.Generator, count: int) -> Floats:
        means = []
        for column, (results, sizes) in zip(columns, kinds, strict=True):
            problems = len(column)
            if by_kind or len(sizes) * _COST_OF_A_KIND < problems:
                means.append(random.multinomial(problems, sizes / problems, count) @ results)
            else:
                picks = random.integers(problems, size=(count, problems))
                picks += problems * np.arange(count)[:, None]
                times = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
                means.append(times.astype(float) @ column)
            means[-1] /= problems
        return np.stack(means, axis=-1)

    return Noise(draw, "These come from resampling problems, the same ones for every candidate.")


def _kinds(column: Floats) -> tuple[Floats, Floats]:
    """As np.unique by rows, which is slow on long ones. Shares sort as big-endian bytes."""
    sizes = Counter(row.tobytes() for row in column.astype(">f8", order="C"))
    rows = sorted(sizes)
    results = np.frombuffer(b"".join(rows), ">f8").reshape(len(rows), -1).astype(float)
    return results, np.array([sizes[row] for row in rows])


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
