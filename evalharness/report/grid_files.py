"""The one table as table.md, table.tex and table.csv."""

import csv
import io

from evalharness.report.escapes import latex_text, markdown_table, markdown_text, spreadsheet_text
from evalharness.report.grid import MISSING, Grid, GridCell, GridColumn
from evalharness.report.numbers import percent, with_spread

_SUFFIXES = ("", "_se", "_low", "_high", "_problems", "_top")
_MUCH_CUT_OFF = 0.05  # From this share on, the cap may move a score by more than its error.


def grid_markdown(grid: Grid) -> str:
    def written(column: GridColumn, name: str) -> str:
        if (cell := column.cells.get(name)) is None:
            return MISSING
        figure = _figure(cell, column)
        caveats = (markdown_text(f" ({one})") for one in _caveats(cell))
        return "".join([f"**{figure}**" if cell.top else figure, *caveats])

    heading = ["Run", *(markdown_text(column.title) for column in grid.columns)]
    rows = (
        [markdown_text(row.title), *(written(column, row.name) for column in grid.columns)]
        for row in grid.rows
    )
    notes = [" ".join(_caption(grid))]
    notes += [f"Failed, with no score: {', '.join(grid.failures)}."] if grid.failures else []
    return "\n\n".join([markdown_table(heading, rows), *map(markdown_text, notes)]) + "\n"


def grid_latex(grid: Grid) -> str:
    """A `tabular` that needs no package. Its caption is a comment, and its caveats are notes."""
    notes: dict[str, int] = {}

    def marks(caveats: list[str]) -> str:
        numbers = [str(notes.setdefault(one, len(notes) + 1)) for one in caveats]
        # In brackets, since a raised number after a score would read as a power.
        return rf"\textsuperscript{{({','.join(numbers)})}}" if numbers else ""

    def written(column: GridColumn, name: str) -> str:
        if (cell := column.cells.get(name)) is None:
            return latex_text(MISSING)
        figure = latex_text(_figure(cell, column))
        return (rf"\textbf{{{figure}}}" if cell.top else figure) + marks(_caveats(cell))

    heading = ["Run", *(latex_text(one.name) + marks(one.caveats) for one in grid.columns)]
    rows = [
        [latex_text(row.title), *(written(column, row.name) for column in grid.columns)]
        for row in grid.rows
    ]
    below = [rf"\textsuperscript{{({n})}} {latex_text(note)}" for note, n in notes.items()]
    lines = [
        *(f"% {latex_text(line)}" for line in _caption(grid)),
        rf"\begin{{tabular}}{{l{'r' * len(grid.columns)}}}",
        r"\hline",
        " & ".join(heading) + r" \\",
        r"\hline",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        *(rf"\multicolumn{{{len(heading)}}}{{l}}{{\footnotesize {note}}} \\" for note in below),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def grid_csv(grid: Grid) -> str:
    """Numbers that a spreadsheet can use, with shares in percent."""
    text = io.StringIO()
    writer = csv.writer(text)
    names = (one.name + suffix for one in grid.columns for suffix in _SUFFIXES)
    training = ["training_run", "step"] if grid.has_steps else []
    writer.writerow(["run", *training, *map(spreadsheet_text, names), "caveats"])
    for row in grid.rows:
        line: list[object] = [spreadsheet_text(row.name)]
        line += [spreadsheet_text(row.training_run or ""), row.step] if training else []
        caveats = []
        for column in grid.columns:
            cell = column.cells.get(row.name)
            line += _numbers(cell, column) if cell else [""] * len(_SUFFIXES)
            if cell and column is not grid.average:
                own = dict.fromkeys([*cell.entries[0].caveats, *_caveats(cell)])
                caveats += [f"{column.name}: {one}" for one in own]
        writer.writerow([*line, spreadsheet_text("; ".join(caveats))])
    return text.getvalue()


def _caveats(cell: GridCell) -> list[str]:
    cut_off = cell.entries[0].cut_off if len(cell.entries) == 1 else 0
    return (
        [*cell.caveats, f"{percent(cut_off)} cut off"] if cut_off >= _MUCH_CUT_OFF else cell.caveats
    )


def _caption(grid: Grid) -> list[str]:
    lower = any(entry.measure.lower_is_better for one in grid.benchmarks for entry in one.entries)
    return [*grid.legend(), "↓: lower is better."] if lower else grid.legend()


def _figure(cell: GridCell, column: GridColumn) -> str:
    return with_spread(cell.score, column.share).replace("%", "")


def _numbers(cell: GridCell, column: GridColumn) -> list[object]:
    score, scale = cell.score, 100 if column.share else 1
    values = (score.mean, score.stderr or None, score.low, score.high)
    written = ("" if one is None else f"{scale * one:.6g}" for one in values)
    return [*written, score.problems, int(cell.top)]
