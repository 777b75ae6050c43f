"""Which differences between runs are real: paired tests on the problems that they share."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from evalharness.stats.intervals import CONFIDENCE, zero_mean_p_value
from evalharness.stats.scores import Estimate, Row, estimate, share_correct


@dataclass(frozen=True)
class Comparison:
    """Run `first` minus run `second`, by their places in the list compared."""

    first: int
    second: int
    differences: Sequence[float]  # one for each shared problem
    p_value: float
    adjusted_p_value: float  # Holm's, over every pair compared

    @property
    def tied(self) -> bool:
        return self.adjusted_p_value >= 1 - CONFIDENCE

    @property
    def wins(self) -> int:
        return sum(difference > 0 for difference in self.differences)

    @property
    def losses(self) -> int:
        return sum(difference < 0 for difference in self.differences)

    @cached_property
    def difference(self) -> Estimate:
        """The mean difference. Its interval is this pair's own, not widened for the others."""
        bound = _bound(self.differences)
        return estimate(self.differences, -bound, bound)

    def reversed(self) -> "Comparison":
        differences = [-difference for difference in self.differences]
        return replace(self, first=self.second, second=self.first, differences=differences)


def compare(runs: Sequence[Sequence[Row]], kinds: Sequence[Hashable] = ()) -> list[Comparison]:
    """Every pair of runs that share a problem and, if `kinds` gives each one, a kind.

    Reads `problem_hash`, `gold` and `correct`.
    """
    scores = [problem_scores(rows) for rows in runs]
    pairs = {}
    for (i, first), (j, second) in combinations(enumerate(scores), 2):
        if kinds and kinds[i] != kinds[j]:
            continue
        if differences := [score - second[key] for key, score in first.items() if key in second]:
            pairs[i, j] = differences
    p_values = [zero_mean_p_value(gaps, _bound(gaps)) for gaps in pairs.values()]
    return [
        Comparison(i, j, pairs[i, j], p_value, adjusted)
        for (i, j), p_value, adjusted in zip(pairs, p_values, holm(p_values), strict=True)
    ]


def pairing_key(row: Row) -> Hashable | None:
    """What two rows share when they answer the same question; None if that can't be known."""
    return (row["problem_hash"], row["gold"]) if row.get("problem_hash") else None


def problem_scores(rows: Iterable[Row]) -> dict[Hashable, float]:
    """The share of correct samples under each `pairing_key`."""
    problems = defaultdict(list)
    for row in rows:
        if key := pairing_key(row):
            problems[key].append(row)
    return {key: share_correct(samples) for key, samples in problems.items()}


def flipped_verdicts(first: Iterable[Row], second: Iterable[Row]) -> tuple[int, int]:
    """How many of the samples that both runs hold changed verdict, and how many they both hold."""
    before = {(pairing_key(row), row["id"], row["sample"]): row["correct"] for row in first}
    flips = [
        before[key] != row["correct"]
        for row in second
        if (key := (pairing_key(row), row["id"], row["sample"])) in before
    ]
    return sum(flips), len(flips)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values raised so that the chance of any false difference among them all is the level."""
    adjusted = [0.0] * len(p_values)
    floor = 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - place) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def _bound(differences: Sequence[float]) -> float:
    # A bound of 1 would double the interval of many-sample runs, which differ by little on each
    # problem. Runs that never differ give no scale, so they get the widest.
    return max(map(abs, differences)) or 1.0
