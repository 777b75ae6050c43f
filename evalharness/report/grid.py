"""A comparison's one table: candidates by benchmarks, with their average and their ties."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalharness.report.average import Average, tied_with_highest
from evalharness.report.labels import parts_of
from evalharness.report.standings import Entry, Section, Standings, leader, shared_caveats
from evalharness.stats.scores import Estimate, natural_order

MISSING = "–"


@dataclass(frozen=True)
class GridRow:
    name: str
    training_run: str | None
    step: int | None

    @property
    def title(self) -> str:
        """With the step, unless the name has it."""
        if self.step is None or re.search(rf"(?<!\d)0*{self.step}(?!\d)", self.name):
            return self.name
        return f"{self.name} (step {self.step})"


@dataclass(frozen=True)
class GridCell:
    score: Estimate
    entries: list[Entry]  # one, or those of an average
    caveats: list[str]  # beyond its column's
    full: bool  # finished, on every problem that the column's leader has
    top: bool  # the column's leader, or tied with it


@dataclass(frozen=True)
class GridColumn:
    """The runs on one dataset that are scored alike, or else the average."""

    name: str
    cells: dict[str, GridCell]  # by the rows' names, in their order
    caveats: list[str]  # that hold for all of them
    share: bool = True

    @property
    def title(self) -> str:
        return ", ".join([self.name, *self.caveats])

    @property
    def entries(self) -> list[Entry]:
        return [entry for cell in self.cells.values() for entry in cell.entries]


@dataclass(frozen=True)
class Grid:
    rows: list[GridRow]
    benchmarks: list[GridColumn]
    average: GridColumn | None
    failures: Mapping[str, str]

    @property
    def columns(self) -> list[GridColumn]:
        return [*self.benchmarks, self.average] if self.average else self.benchmarks

    @functools.cached_property
    def _names(self) -> dict[Entry, str]:
        cells = (one for column in self.benchmarks for one in column.cells.items())
        return {cell.entries[0]: name for name, cell in cells}

    def name_in(self, section: Section, entry: Entry) -> str:
        """Under one benchmark's title, a name need not repeat it."""
        return self._names[entry] if entry.dataset == section.reference.dataset else entry.name

    @property
    def has_steps(self) -> bool:
        return any(row.step is not None for row in self.rows)

    def legend(self, top: str = "Bold") -> list[str]:
        """What the figures are, and then what their marks mean."""
        has_shares = any(one.share for one in self.benchmarks)
        shares = ", with accuracies in percent" if has_shares else ""
        lines = [
            f"Mean ± standard error{shares}. Where every problem scores the same, "
            "the 95% interval is shown."
        ]
        if any(cell.top for column in self.columns for cell in column.cells.values()):
            lines.append(
                f"{top}: the top score of the full runs, and those that a paired test "
                "cannot tell from it."
            )
        if self.average:
            apart = [one.name for one in self.benchmarks if not one.share]
            without = f", without {', '.join(apart)}" if apart else ""
            lines.append(f"The average weighs benchmarks equally{without}.")
            if len(self.average.cells) < len(self.rows):
                lines[-1] += " It needs a full run of each."
        return lines


def grid_of(standings: Standings) -> Grid:
    """Checkpoints come in the order of their steps, after any other candidates."""
    groups = defaultdict(list)
    for entry in standings.entries:
        measured = "" if entry.heading == "Accuracy" else f" ({entry.heading})"
        groups[entry.dataset + measured].append(entry)
    names = _candidate_names(list(groups.values()))
    found = {
        names[one]: GridRow(names[one], *map(one.run.summary.get, ("training_run", "step")))  # type: ignore[arg-type]
        for one in standings.entries
    }
    rows = sorted(found.values(), key=_step_order)
    benchmarks = []
    for title, entries in groups.items():
        own = {names[entry]: entry for entry in entries}
        benchmarks.append(_column(title, {r.name: own[r.name] for r in rows if r.name in own}))
    return Grid(rows, benchmarks, _average(rows, benchmarks), standings.failures)


def _step_order(row: GridRow) -> tuple[object, ...]:
    return () if row.step is None else (natural_order(row.training_run or ""), row.step)


def _column(title: str, entries: dict[str, Entry]) -> GridColumn:
    first, shared = leader(entries.values()), shared_caveats(list(entries.values()))
    full = [
        entry
        for entry in entries.values()
        if entry.finished
        and entry.score.problems == first.score.problems
        and entry.problems == first.problems
    ]
    rivals = {entry: first.against.get(entry.number) for entry in full if entry is not first}
    top = []
    if rivals and all(rivals.values()):  # With a pair untested, a mark would claim too much.
        top = [first, *(entry for entry, pair in rivals.items() if pair and pair.tied)]

    def cell(entry: Entry) -> GridCell:
        own = [one for one in entry.caveats if one not in shared]
        if not own and entry not in full:
            own = [f"other problems: {entry.score.problems:,}"]
        return GridCell(entry.score, [entry], own, entry in full, entry in top)

    cells = {name: cell(entry) for name, entry in entries.items()}
    return GridColumn(title, cells, shared, first.measure.bounded)


def _average(rows: Sequence[GridRow], benchmarks: Sequence[GridColumn]) -> GridColumn | None:
    """Over the accuracies, for the candidates that have a full run of each."""
    shares = [column.cells for column in benchmarks if column.share]
    whole = {
        row.name: [cells[row.name].entries[0] for cells in shares]
        for row in rows
        if all(row.name in cells and cells[row.name].full for cells in shares)
    }
    if len(shares) < 2 or not whole:
        return None
    averages = [Average(entries) for entries in whole.values()]
    tested = len(whole) > 1 and all(any(one.top for one in cells.values()) for cells in shares)
    top = tied_with_highest(averages) if tested else set()
    cells = {
        name: GridCell(averages[place].score, entries, [], True, place in top)
        for place, (name, entries) in enumerate(whole.items())
    }
    return GridColumn("Average", cells, [])


def _candidate_names(columns: list[list[Entry]]) -> dict[Entry, str]:
    """Each run's name, less the parts that only say which column it is in."""
    if len(columns) == 1:
        names = {entry: entry.name for entry in columns[0]}
    else:
        parts = functools.cache(_candidate_parts)
        telling = set()
        for column in columns:
            uses = Counter(part for entry in column for part in set(parts(entry)))
            telling |= {part for part, count in uses.items() if count < len(column)}
        names = {
            entry: " · ".join(part for part in parts(entry) if part in telling)
            for column in columns
            for entry in column
        }
        _keep_models_apart(names)
    for column in columns:
        uses = Counter[str]()
        for entry in column:
            uses[names[entry]] += 1
            if uses[names[entry]] > 1:
                names[entry] += f" (run {uses[names[entry]]})"
    return names


def _candidate_parts(entry: Entry) -> list[str]:
    """Without the folder that tells it from a repeat, which is another one in each column."""
    folder = entry.run.folder
    start, _, _ = entry.name.rpartition(" (")
    by_folder = entry.label.endswith((f" ({folder})", f" ({folder.resolve().name})"))
    parts = parts_of(start if by_folder and start else entry.name)
    if entry.dataset in parts:  # Only once: a model may be named after its training set.
        parts.remove(entry.dataset)
    return parts


def _keep_models_apart(names: dict[Entry, str]) -> None:
    """A row never holds two models, whose average would be nobody's score."""
    for key, form in {"model": "{}", "step": "step={}", "weights_hash": "@{:.8}"}.items():
        values: dict[str, set[object]] = defaultdict(set)
        for entry, name in names.items():
            values[name] |= {entry.run.summary.get(key)} - {None}
        for entry, name in names.items():
            value = entry.run.summary.get(key)
            if value is not None and (not name or len(values[name]) > 1):
                parts = [form.format(value), name]
                names[entry] = " · ".join(filter(None, parts if key == "model" else parts[::-1]))
    for entry, name in names.items():
        names[entry] = name or entry.name
