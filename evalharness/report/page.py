"""report.html for a run or for several: one file that works offline."""

import contextlib
import functools
import pickle
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import jinja2
from jinja2.bccache import Bucket

from evalharness.core.paths import cache_folder
from evalharness.core.records import Outcome
from evalharness.report import charts, numbers
from evalharness.report.curves import step_charts
from evalharness.report.grid import Grid, grid_of
from evalharness.report.labels import shortened
from evalharness.report.packing import pack_samples
from evalharness.report.standings import Entry, Section, Standings, compare_runs
from evalharness.results.files import atomic_path
from evalharness.results.run_folder import Run
from evalharness.stats.scores import Estimate, Group, breakdowns, natural_order

PAGE = "report.html"
OUTCOMES = get_args(Outcome)
_TEMPLATES = Path(__file__).with_name("templates")


def write_run_page(run: Run) -> Path:
    """Write report.html into a run's folder."""
    return write_comparison_page(run.folder, compare_runs([run]))


def write_comparison_page(folder: Path, standings: Standings) -> Path:
    """Write report.html into `folder`, for the runs given to `standings.compare_runs`."""
    entries, grid = standings.entries, grid_of(standings)
    tables = [_breakdowns(section) for section in standings.sections]
    facets = list(dict.fromkeys(column for own in tables for column in own))
    return write_page(
        folder,
        _TEMPLATES / "runs.html",
        name=folder.resolve().name,
        standings=standings,
        grid=grid,
        curves=step_charts(grid),
        single=entries[0] if len(entries) == 1 and not standings.failures else None,
        breakdowns=tables,
        lengths={entry.number: _lengths(entry) for entry in entries},
        entries=entries,
        browser=browser_values(entries, facets, _groups(standings, grid)),
    )


def browser_values(
    entries: Sequence[Entry],
    facets: Sequence[str] = (),
    groups: Mapping[str, Sequence[Entry]] | None = None,
) -> dict[str, Any]:
    """What samples.html needs, as JSON. `groups` are sets of runs that are shown together."""
    return {
        "names": shortened([entry.name for entry in entries]),
        "groups": {name: _places(own) for name, own in (groups or {}).items() if len(own) > 1},
        "facets": list(facets),
        "outcomes": [one for one in OUTCOMES if any(entry.shares[one] for entry in entries)],
        "cut_off": any(entry.cut_off for entry in entries),
        "generated": any(entry.generated for entry in entries),
        **vars(pack_samples(entries, facets)),
    }


def _groups(standings: Standings, grid: Grid) -> dict[str, Sequence[Entry]]:
    """Those that a figure links to: the runs of an average, and of a breakdown's column."""
    averaged = grid.average.cells.items() if grid.average else ()
    groups = {f"{name}: the average": cell.entries for name, cell in averaged}
    if len(standings.sections) > 1:
        groups |= {f"all on {section.dataset}": section.entries for section in standings.sections}
    return dict(groups)


def write_page(folder: Path, template: Path, **values: Any) -> Path:
    """Write report.html into `folder`, from a template that may use those of templates/."""
    with atomic_path(folder / PAGE) as scratch, scratch.open("wb") as file:
        # A path that isn't UTF-8 holds lone surrogates, which must not cost the page.
        stream = _environment(template.parent).get_template(template.name).stream(values)
        stream.dump(file, encoding="utf-8", errors="replace")
    return folder / PAGE


def _breakdowns(section: Section) -> dict[str, dict[str, dict[int, Group]]]:
    """Column, then value, then run number."""
    tables: dict[str, dict[str, dict[int, Group]]] = {}
    for entry in section.entries:
        for column, groups in breakdowns(entry.run.samples, entry.measure).items():
            for group in groups:
                tables.setdefault(column, {}).setdefault(group.value, {})[entry.number] = group
    return {
        column: {value: table[value] for value in sorted(table, key=natural_order)}
        for column, table in tables.items()
    }


def _lengths(entry: Entry) -> dict[str, float]:
    counts = [row.get("response_tokens") for row in entry.run.samples]
    known = [count for count in counts if count is not None]
    if not known:
        return {}
    return {"median": statistics.median(known), "mean": statistics.fmean(known), "max": max(known)}


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling them would add 60 ms to every run. A full cache must not stop a page."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _TEMPLATES]),
        bytecode_cache=_CompiledTemplates(str(cache_folder() / "templates" / jinja2.__version__)),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts,
        OUTCOMES=OUTCOMES,
        Estimate=Estimate,
        is_share=numbers.is_share,
        asset=lambda name: (_TEMPLATES / name).read_text(encoding="utf-8"),
    )
    for name in ("percent", "signed", "with_error", "with_spread", "interval", "gap", "p_value"):
        environment.filters[name] = getattr(numbers, name)
    environment.filters["thousands"] = "{:,.0f}".format
    environment.filters["places"] = _places
    return environment


def _places(entries: Iterable[Entry]) -> str:
    """The value of the sample browser's `run` filter."""
    return ",".join(map(str, sorted(entry.number - 1 for entry in entries)))
