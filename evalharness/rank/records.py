"""What a source of scores hands to the ranking, and what the ranking hands to its tables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Column:
    name: str  # the key in JSON and CSV
    title: str
    short: str  # the text of a trace link
    protocol: str  # what the column's scores were measured under


@dataclass(frozen=True)
class Cell:
    """One candidate on one benchmark. Without an accuracy it is a gap, and the flags say why."""

    accuracy: float | None = None
    stderr: float | None = None
    trace: str | None = None
    flags: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # job ids, or a run's folder
    tasks: int | None = None
    truncated: float | None = None  # this and the next are shares, known for our own runs
    no_answer: float | None = None


@dataclass(frozen=True)
class Candidate:
    name: str
    cells: dict[str, Cell]  # by column name, one for every column
    matched: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def missing(self) -> list[str]:
        return [name for name, cell in self.cells.items() if cell.accuracy is None]


@dataclass(frozen=True)
class AuditRow:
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


# Draws `count` plausible tables of accuracies, as [count, candidates, columns].
Sampler = Callable[[np.random.Generator, int], Floats]


@dataclass(frozen=True)
class Noise:
    """How the scores could have come out otherwise. With no sampler, `basis` says why not."""

    sampler: Sampler | None
    basis: str


@dataclass(frozen=True)
class Scores:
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
class Row:
    rank: int
    candidate: Candidate
    raw_avg: float
    normalized: float
    z: dict[str, float]
    certainty: Certainty | None


@dataclass(frozen=True)
class Ranking:
    by: str
    columns: list[Column]
    ranked: list[Row]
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
    def summary(self) -> str:
        noun = self.by + ("" if len(self.ranked) == 1 else "s")
        return f"{len(self.ranked)} {noun} ranked, {len(self.incomplete)} flagged incomplete."
