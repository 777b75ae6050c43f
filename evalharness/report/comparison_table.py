"""The table that ends a sweep or a comparison in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalharness.report.numbers import interval, percent, with_error
from evalharness.report.standings import Standings
from evalharness.report.terminal import printable

_ROOMY = 110  # Columns that a terminal needs to show each row on one line.


def print_comparison(standings: Standings, console: Console | None = None) -> None:
    """One table for all runs and failed cells, with a section for each set of shared problems."""
    console = console or Console()
    if not console.is_terminal:  # A log has no width to fold at.
        console = Console(file=console.file, width=10_000)
    space = " " if console.width >= _ROOMY else "\n"
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("#", justify="right")
    table.add_column("Run", overflow="fold")
    for heading in ("Accuracy", "95% CI", f"Cut{space}off", f"No{space}answer"):
        table.add_column(heading, justify="right", no_wrap=True)
    if standings.pairs:
        table.add_column(f"Against{space}best", justify="right", no_wrap=True)
        table.add_column("Tied with")
    for field in standings.fields:
        if len(standings.fields) > 1:
            table.add_row("", _text(field.dataset, "bold"))
        for entry in field.entries:
            paired = [field.against_leader(entry).replace(" ", space, 1), entry.tied_with or "none"]
            table.add_row(
                str(entry.number),
                _text("; ".join([entry.label, *entry.caveats])),
                with_error(entry.accuracy),
                interval(entry.accuracy),
                percent(entry.cut_off),
                percent(entry.shares["no_answer"]),
                *map(Text, paired if entry.against else []),
            )
        table.add_section()
    for label in standings.failures:
        table.add_row("", _text(label), Text("failed", "red"))
    console.print(table)
    for label, cause in standings.failures.items():
        console.print(_text(f"{label} failed: {cause}", "red"))
    for note in standings.notes:
        console.print(Text(note, "dim"))


def _text(value: str, style: str = "") -> Text:
    """Users' text, with neither markup nor escape codes."""
    return Text(printable(value), style)
