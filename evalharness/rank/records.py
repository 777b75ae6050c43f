"""What a source of scores hands to the ranking, and what the ranking hands to its tables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalharness.rank.names import listed
from evalharness.stats.paired import Comparison
from evalharness.stats.scores import ACCURACY, Measure

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Column:
    name: str  # the key in JSON and CSV
    title: str
    short: str  # the text of a trace link
    protocol: str  # what the column's scores were measured under
    measure: Measure = ACCURACY

    @property
    def heading(self) -> str:
        if self.measure.bounded:
            return f"{self.title} (%)"
        return f"{self.title} ↓" if self.measure.lower_is_better else self.title


@dataclass(frozen=True)
class BenchmarkScore:
    """One candidate on one benchmark. Without an accuracy it is a gap, and the flags say why."""

    accuracy: float | None = None  # or the column's metric
    stderr: float | None = None
    trace: str | None = None
    flags: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # job ids, or a run's folder
    tasks: int | None = None
    truncated: float | None = None  # the share cut off; known, like the next, for our own runs
    no_answer: float | None = None


@dataclass(frozen=True)
class Candidate:
    name: str
    cells: dict[str, BenchmarkScore]  # by column name, one for every column
    matched: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def takes_other_names(self) -> bool:
        return self.matched not in ((), (self.name,))

    @property
    def missing(self) -> list[str]:
        return [name for name, cell in self.cells.items() if cell.accuracy is None]


class AuditRow(NamedTuple):
    """What became of one job row or run folder, and the rule that decided."""

    candidate: str
    benchmark: str
    model: str
    job_id: str
    job_name: str
    date: str | None
    setting: str
    accuracy: float | None
    kept: bool
    rule: str
    reason: str


# Draws `count` plausible tables of scores, as [count, candidates, columns].
Sampler = Callable[[np.random.Generator, int], Floats]


@dataclass(frozen=True)
class Noise:
    """How the scores could have come out otherwise. With no sampler, `basis` says why not."""

    sampler: Sampler | None
    errors: Floats  # [candidates, columns]
    basis: str
    tests: list[list[Comparison]] | None = None  # for each column, where problems can be paired


@dataclass(frozen=True)
class ScoreTable:
    by: str  # what a candidate is: "model" or "prompt"
    columns: list[Column]
    candidates: list[Candidate]
    audit: list[AuditRow]
    noise: Callable[[list[Candidate]], Noise]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Certainty:
    best_rank: int
    worst_rank: int
    chance_first: float


@dataclass(frozen=True)
class RankedCandidate:
    rank: int
    candidate: Candidate
    raw_avg: float | None  # over the columns that are shares
    normalized: float
    z: dict[str, float]
    certainty: Certainty | None


@dataclass(frozen=True)
class Ranking:
    by: str
    columns: list[Column]
    ranked: list[RankedCandidate]
    incomplete: list[Candidate]
    audit: list[AuditRow]
    notes: list[str]
    uncertainty: dict[str, Any]  # basis, level, draws and seed

    @property
    def candidates(self) -> list[Candidate]:
        return [row.candidate for row in self.ranked] + self.incomplete

    @property
    def protocols(self) -> list[str]:
        """A line for each protocol, with the columns that hold it."""
        names: dict[str, list[str]] = {}
        for column in self.columns:
            names.setdefault(column.protocol, []).append(column.name)
        return [f"{', '.join(own)} — {protocol}" for protocol, own in names.items()]

    @property
    def left_out(self) -> list[str]:
        """A line for each reason why some of our own runs are not in the table."""
        folders: dict[tuple[str, str], list[str]] = {}
        for row in self.audit:
            if row.rule in ("protocol", "errors", "superseded"):
                folders.setdefault((row.benchmark, row.reason), []).append(row.job_id)
        return [
            f"Left out of {benchmark}, {reason}: {listed(own, most=4)}"
            for (benchmark, reason), own in folders.items()
        ]

    @property
    def summary(self) -> str:
        noun = self.by + ("" if len(self.ranked) == 1 else "s")
        return f"{len(self.ranked)} {noun} ranked, {len(self.incomplete)} flagged incomplete."
