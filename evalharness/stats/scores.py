"""Accuracy with its uncertainty, for a whole run and for each of its subjects or levels."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, starmap
from typing import Any

from evalharness.stats.intervals import Tally, mean_interval, tally_of

Row = Mapping[str, Any]

MAX_GROUPS = 60  # MMLU has 57 subjects.
MAX_LABEL_LENGTH = 80


@dataclass(frozen=True)
class Estimate:
    """A mean over problems. `stderr` is None for one problem; `low` to `high` is 95% sure."""

    mean: float
    stderr: float | None
    low: float
    high: float
    problems: int


@dataclass(frozen=True)
class Group:
    """The rows with one value of a column. `truncated` and `no_answer` are shares of them."""

    value: str
    accuracy: Estimate
    truncated: float
    no_answer: float


def estimate(scores: Iterable[float]) -> Estimate:
    """The mean of one score a problem. Problems are the independent units, never samples."""
    return tally_estimate(tally_of(scores), 0.0, 1.0)


def tally_estimate(tally: Tally, lowest: float, highest: float) -> Estimate:
    problems = sum(count for _, count in tally)
    mean = math.fsum(chain.from_iterable(starmap(repeat, tally))) / problems
    squares = math.fsum(count * (score - mean) ** 2 for score, count in tally)
    stderr = math.sqrt(squares / (problems - 1) / problems) if problems > 1 else None
    return Estimate(mean, stderr, *mean_interval(tally, lowest, highest), problems)


def by_problem(rows: Iterable[Row]) -> list[list[Row]]:
    """Each problem's samples, in order of first appearance."""
    problems = defaultdict(list)
    for row in rows:
        problems[row["id"]].append(row)
    return list(problems.values())


def share_correct(rows: Sequence[Row]) -> float:
    return len([row for row in rows if row["correct"]]) / len(rows)


def accuracy(rows: Iterable[Row]) -> Estimate:
    """The mean over problems of the share of correct samples. Reads `id` and `correct`."""
    return estimate([share_correct(samples) for samples in by_problem(rows)])


def outcome_shares(rows: Sequence[Row]) -> defaultdict[str, float]:
    counts = Counter(row["outcome"] for row in rows)
    return defaultdict(float, {outcome: count / len(rows) for outcome, count in counts.items()})


def breakdowns(rows: Sequence[Row], columns: Iterable[str]) -> dict[str, list[Group]]:
    """Accuracy by each of `columns` that sorts problems into a few groups; the rest are skipped."""
    return {column: breakdown(rows, column) for column in grouping_columns(rows, columns)}


def breakdown(rows: Iterable[Row], column: str) -> list[Group]:
    members = defaultdict(list)
    for row in rows:
        members[group_label(row.get(column))].append(row)
    groups = []
    for value in sorted(members, key=natural_order):
        shares = outcome_shares(members[value])
        groups.append(
            Group(value, accuracy(members[value]), shares["truncated"], shares["no_answer"])
        )
    return groups


def grouping_columns(rows: Sequence[Row], columns: Iterable[str]) -> list[str]:
    """Those of `columns` that hold a few short values which repeat, unlike ids and solutions."""
    problems = [samples[0] for samples in by_problem(rows)]

    def groups_problems(column: str) -> bool:
        values = [problem.get(column) for problem in problems]
        if any(isinstance(value, list | dict) for value in values):
            return False
        labels = set(map(group_label, values))
        few = 1 < len(labels) <= min(MAX_GROUPS, len(problems) - 1)
        return few and max(map(len, labels)) <= MAX_LABEL_LENGTH

    return [column for column in columns if groups_problems(column)]


def group_label(value: object) -> str:
    return "(none)" if value is None or value == "" else str(value)


def natural_order(label: str) -> list[str | int]:
    """A sort key that puts "Level 2" before "Level 10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", label))]
