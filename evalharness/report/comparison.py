"""How a sweep, a suite or a report ends: its tables in the terminal, and its files."""

from collections import defaultdict
from pathlib import Path

from rich.console import Console
from rich.text import Text

from evalharness.core.text import printable
from evalharness.report import terminal
from evalharness.report.grid import MISSING, Grid, GridColumn, grid_of
from evalharness.report.grid_files import grid_csv, grid_latex, grid_markdown
from evalharness.report.numbers import interval, is_share, percent, with_error, with_spread
from evalharness.report.page import write_comparison_page
from evalharness.report.standings import Entry, Section, Standings, shared_caveats
from evalharness.report.tables import print_table
from evalharness.results.files import write_json, write_text
from evalharness.stats.scores import Estimate

_BENCHMARKS_ACROSS = 3


def write_comparison(folder: Path, standings: Standings) -> None:
    """comparison.json, the one table in three formats, and report.html."""
    write_json(folder / "comparison.json", standings.as_json())
    if not standings.entries:
        return
    grid = grid_of(standings)
    for suffix, written in {"md": grid_markdown, "csv": grid_csv, "tex": grid_latex}.items():
        write_text(folder / f"table.{suffix}", written(grid))
    with terminal.optional_page():
        write_comparison_page(folder, standings)


def print_comparison(standings: Standings, console: Console | None = None) -> None:
    """The paired tests on each set of problems, the benchmarks' one table, and other metrics."""
    console = console or terminal.console()
    grid = grid_of(standings)
    one_dataset = len({entry.dataset for entry in standings.entries}) == 1
    sections = [one for one in standings.sections if len(one.entries) > 1 or one_dataset]
    for section in sections:
        _print_section(section, grid, console)
    if len(grid.benchmarks) > 1:
        _print_grid(grid, console)
    # Benchmarks have metrics of their own, so one table for all would be mostly empty.
    alike = defaultdict(list)
    for entry in standings.entries:
        if names := frozenset(_further_scores(entry)):
            alike[None if one_dataset else names].append(entry)
    for measured in alike.values():
        _print_further_scores(measured, console, numbered=bool(sections))
    for label, cause in standings.failures.items():
        console.print(Text(printable(f"{label} failed: {cause}"), "red"), soft_wrap=True)
    for note in standings.notes:
        console.print(Text(note, "dim"), soft_wrap=not console.is_terminal)


def _print_section(section: Section, grid: Grid, console: Console) -> None:
    reference, paired = section.reference, len(section.entries) > 1
    share, common = reference.measure.bounded, shared_caveats(section.entries)
    entries = section.entries
    if len(grid.benchmarks) == 1 and grid.has_steps:  # It is the only table.
        entries = [entry for entry in grid.benchmarks[0].entries if entry in entries]
    heading = ["#", "Run", reference.heading, "95% CI"]
    # Columns of zeros would push the tests out of a narrow terminal.
    lost = reference.generated and any(e.cut_off or e.shares["no_answer"] for e in entries)
    heading += ["Cut\noff", "No\nanswer"] if lost else []
    heading += ["Difference", "Tied\nwith"] if paired else []
    rows = []
    for entry in entries:
        own = [one for one in entry.caveats if one not in common]
        row = [str(entry.number), "; ".join([grid.name_in(section, entry), *own])]
        row += [with_error(entry.score, share), interval(entry.score, share)]
        row += map(percent, [entry.cut_off, entry.shares["no_answer"]] if lost else [])
        row += [section.difference(entry), section.tied_with(entry)] if paired else []
        rows.append(row)
    console.print(Text(printable(", ".join([section.dataset, *common])), "bold"), soft_wrap=True)
    print_table(console, heading, rows, names=2)


def _print_grid(grid: Grid, console: Console) -> None:
    """With many benchmarks and few candidates, it is turned to fit a terminal."""
    names = [row.title for row in grid.rows]
    lines = [[one.title, *(_cell(one, row.name) for row in grid.rows)] for one in grid.columns]
    if len(grid.benchmarks) > max(_BENCHMARKS_ACROSS, len(names)):
        print_table(console, ["Benchmark", *names], lines)
    else:
        heading, *rows = zip(["Run", *names], *lines, strict=True)
        print_table(console, heading, rows)
    for note in grid.legend(top="*")[1:]:
        console.print(Text(note, "dim"), soft_wrap=not console.is_terminal)


def _cell(column: GridColumn, candidate: str) -> str:
    if (cell := column.cells.get(candidate)) is None:
        return MISSING
    lines = [("*" if cell.top else "") + with_spread(cell.score, column.share), *cell.caveats]
    if len(cell.entries) == 1 and (cut_off := cell.entries[0].cut_off):
        lines.append(f"{percent(cut_off)} cut off")
    return "\n".join(lines)


def _further_scores(entry: Entry) -> dict[str, str]:
    """Of pass@k, only the highest k, which comes last. avg@k is the accuracy itself."""
    summary = entry.run.summary
    metrics = summary.get("metrics") or {}
    passes = [name for name in metrics if name.startswith("pass@")]
    return {
        name: with_spread(Estimate(**score), is_share(summary, name))
        for name, score in metrics.items()
        if name not in (*passes[:-1], entry.measure.metric) and not name.startswith("avg@")
    }


def _print_further_scores(entries: list[Entry], console: Console, numbered: bool) -> None:
    """Runs are `numbered` only where a table of paired tests has given them numbers."""
    scores = [_further_scores(entry) for entry in entries]
    names = list(dict.fromkeys(name for own in scores for name in own))
    rows = [
        [str(entry.number), entry.name, *(own.get(name, "") for name in names)]
        for entry, own in zip(entries, scores, strict=True)
    ]
    if numbered:
        print_table(console, ["#", "Run", *names], rows, names=2)
    else:
        print_table(console, ["Other metrics", *names], [row[1:] for row in rows])
