"""The scores that an experiment's own grids give."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalharness.errors import UserError
from evalharness.rank.benchmarks import benchmark_of_heading
from evalharness.rank.experiment.documents import Text, read_documents
from evalharness.rank.experiment.trackers import model_columns, names_in_cell
from evalharness.rank.names import bare, contains, plainly_differ, stems

GRIDS = ("id_eval_grid.md", "COMPARISON_*.md", "ABLATION_DEFINITIONS.md")

# A signed number is a difference, and 21/100 is a count: neither is a percentage.
_PERCENTAGE = re.compile(r"[^\w+−–—-]*(\d+(?:[.,]\d+)?)(?![\d.,]*\s*/\s*\d|[\d.,]*\d|\w)")
_ROW_NUMBER = re.compile(r"#|rank|n[or]?\.?|row|idx|index|place|pos(ition)?", re.IGNORECASE)


@dataclass(frozen=True)
class GridValue:
    model: str
    benchmark: str
    percent: str  # as written, since its digits are its precision
    file: str

    def __str__(self) -> str:
        return f"{self.percent}% in {self.file}"

    @property
    def margin(self) -> float:
        return 0.5 * 10 ** -len(self.percent.partition(".")[2]) + 1e-9

    def is_given_by(self, accuracy: float) -> bool:
        return abs(accuracy * 100 - float(self.percent)) <= self.margin

    def agrees_with(self, other: "GridValue") -> bool:
        return abs(float(self.percent) - float(other.percent)) <= max(self.margin, other.margin)


def read_grids(folder: Path, suite: list[str]) -> dict[str, list[GridValue]]:
    """The values in each grid file, which may be none."""
    values: dict[str, list[GridValue]] = {}
    for document in read_documents(folder, GRIDS):
        values[document.name] = []
        for heading, *rows in document.tables:
            benchmarks = [benchmark_of_heading(cell.plain, suite) for cell in heading]
            columns = model_columns(heading) or _first_label_column(heading)
            for row in rows:
                models = [name for index in columns for name in names_in_cell(row[index])][:1]
                values[document.name] += [
                    GridValue(model, benchmark, found[1].replace(",", "."), document.name)
                    for model in models
                    for benchmark, cell in zip(benchmarks, row, strict=True)
                    if benchmark and (found := _PERCENTAGE.match(cell.plain))
                ]
    for value in itertools.chain(*values.values()):
        if float(value.percent) > 100:
            raise UserError(f"{value.model} has {value}. A grid holds percentages, up to 100.")
    return values


def _first_label_column(heading: list[Text]) -> list[int]:
    """Never a column of row numbers, since row 1 would be taken for the model `run-1`."""
    return [i for i, cell in enumerate(heading) if not _ROW_NUMBER.fullmatch(cell.plain)][:1]


def owners(
    labels: Iterable[str], taken: Mapping[str, Sequence[str]], known: Iterable[str]
) -> dict[str, list[str]]:
    """The stubs that each row label of a grid stands for, given the models that each stub took."""
    spelt = defaultdict(list)
    for stub, models in taken.items():
        for name in {bare(name) for name in (stub, *models)}:
            spelt[name].append(stub)
    found = {label: spelt.get(bare(label), []) for label in labels}
    unclaimed = taken.keys() - {stub for stubs in found.values() for stub in stubs}
    other_models = {bare(name) for name in known}
    # A shortened or suffixed label counts only where it can mean nothing else.
    guesses = {
        label: [stub for stub in taken if _resembles(label, [stub, *taken[stub]])]
        for label, stubs in found.items()
        if not stubs and bare(label) not in other_models
    }
    for label, stubs in guesses.items():
        rivals = {bare(other) for other, theirs in guesses.items() if theirs == stubs}
        if len(stubs) == 1 and stubs[0] in unclaimed and len(rivals) == 1:
            found[label] = stubs
    return found


def _resembles(label: str, names: Sequence[str]) -> bool:
    shorter = {stem for stem, _ in stems(bare(label))}
    if any(plainly_differ(label, name) for name in names[1:]):
        return False
    return any(contains(name, bare(label)) or bare(name) in shorter for name in names)
