"""How a table of scores could have come out otherwise: for a registry, and for our own runs."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evalharness.rank.records import BenchmarkScore, Candidate, Floats, Noise, Sampler
from evalharness.stats.paired import compare_scores
from evalharness.stats.scores import Measure

_AS_A_SWEEP = "These follow the paired tests on shared problems, as a sweep of the same runs does."
_FEW_TASKS = 50
_COST_OF_A_KIND = 20  # in problems drawn


def reported_errors(candidates: Sequence[Candidate]) -> Noise:
    """Independent normal noise on each score, as wide as its reported standard error."""
    table = [list(candidate.cells.values()) for candidate in candidates]
    accuracy = np.array([[cell.accuracy for cell in row] for row in table], dtype=float)
    errors = _errors(candidates)
    if np.isnan(errors).any():
        why = "No intervals: a benchmark has no reported error and no task count."
        return Noise(None, errors, why)

    def draw(random: np.random.Generator, count: int) -> Floats:
        tables = random.standard_normal((count, errors.size))
        tables *= errors.ravel()
        tables += accuracy.ravel()
        return tables.clip(0, 1, out=tables).reshape(count, *errors.shape)

    basis = "These rest on the reported standard errors, taken as independent and normal."
    if unreported := sum(not cell.stderr for row in table for cell in row):
        basis += (
            f" No error is reported for {unreported} of the {errors.size} scores. Each of those"
            " is given its binomial error or its column's largest, whichever is wider."
        )
    return Noise(draw, errors, basis)


def paired_problems(
    candidates: Sequence[Candidate],
    columns: Sequence[Floats],  # each [problems, candidates]
    measures: Sequence[Measure],
    basis: str = _AS_A_SWEEP,
) -> Noise:
    """Resampled problems, and the very tests that a sweep of these runs prints."""
    tests = [
        compare_scores(column.T, measure, int(np.argmax(measure.sign * column.mean(axis=0))))
        for column, measure in zip(columns, measures, strict=True)
    ]
    basis += " Candidates that are tied for first place share it evenly."
    return Noise(_resampler(columns), _errors(candidates), basis, tests)


def untested_problems(
    candidates: Sequence[Candidate], columns: Sequence[Floats], by_kind: bool
) -> Noise:
    """For a snapshot from before the paired tests, which must repeat the chances that it gave."""
    basis = "These come from resampling problems, the same ones for every candidate."
    return Noise(_resampler(columns, by_kind), _errors(candidates), basis)


def _resampler(columns: Sequence[Floats], by_kind: bool = False) -> Sampler:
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

    return draw


def _kinds(column: Floats) -> tuple[Floats, Floats]:
    """As np.unique by rows, which is slow on long ones. Shares sort as big-endian bytes."""
    sizes = Counter(row.tobytes() for row in column.astype(">f8", order="C"))
    rows = sorted(sizes)
    results = np.frombuffer(b"".join(rows), ">f8").reshape(len(rows), -1).astype(float)
    return results, np.array([sizes[row] for row in rows])


def _errors(candidates: Sequence[Candidate]) -> Floats:  # [candidates, columns]
    """An error of 0, which comes of scoring nothing on a few tasks, is no better than none."""
    errors = []
    for column in zip(*(candidate.cells.values() for candidate in candidates), strict=True):
        widest = max(cell.stderr or 0.0 for cell in column)
        errors.append([c.stderr or max(widest, _binomial_error(c)) or math.nan for c in column])
    widening = [[_widening(cell.tasks) for cell in one.cells.values()] for one in candidates]
    return np.array(errors).T * widening


def _widening(tasks: int | None) -> float:
    """An error from few tasks is itself unsure. This allows for it about as Student's t does."""
    return 1 + 2 / tasks if tasks and tasks < _FEW_TASKS else 1.0


def _binomial_error(cell: BenchmarkScore) -> float:
    """Partial credit varies less than pass or fail, so this is an upper bound for it too."""
    if not cell.tasks or cell.accuracy is None or not 0 <= cell.accuracy <= 1:
        return 0.0
    share = (cell.accuracy * cell.tasks + 1) / (cell.tasks + 2)  # never 0 or 1, so never certain
    return math.sqrt(share * (1 - share) / cell.tasks)
