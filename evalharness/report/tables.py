"""Tables that fit a terminal without breaking a name or a number."""

import re
import textwrap
from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalharness.core.text import printable

_GAP = 2  # columns of the terminal between those of a table
_UNLIMITED = 10_000
# Each of these stays on one line.
_FIGURE = re.compile(r"\S+ ± ?\S+|\S+% (?:cut off|no answer)|\[\S+, \S+\]")


def print_table(
    console: Console, heading: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1
) -> None:
    """Print plain text: `names` columns that say what a row is, and then its figures.

    Where that is too wide, cells are folded at their spaces, the widest column first. Figures
    that still don't fit go into another table below, with the names again.
    """
    columns = [list(map(printable, column)) for column in zip(heading, *rows, strict=True)]
    room = console.width if console.is_terminal else _UNLIMITED  # A log has no width to fold at.
    for place in sorted(range(len(columns)), key=lambda place: -_width([columns[place]])):
        if (excess := _width(columns) - _GAP - room) > 0:
            columns[place] = _folded(columns[place], excess, 20 if place < names else 7)
    parts = [columns[:names]]
    for column in columns[names:]:
        if len(parts[-1]) > names and _width([*parts[-1], column]) - _GAP > room:
            parts.append(columns[:names])
        parts[-1].append(column)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for place, (title, *_) in enumerate(part):
            table.add_column(Text(title), justify="left" if place < names else "right")
        for row in list(zip(*part, strict=True))[1:]:
            table.add_row(*map(Text, row))
        # A name that is wider than the terminal runs on, as any long line does.
        lines = console.render_lines(table, console.options.update_width(_UNLIMITED), pad=False)
        text = (Text.assemble(*((one.text, one.style or "") for one in line)) for line in lines)
        console.print(Text("\n").join(text), end="\n\n", soft_wrap=True)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return sum(
        _GAP + max(cell_len(line) for cell in column for line in cell.split("\n"))
        for column in columns
    )


def _folded(column: list[str], excess: int, narrowest: int) -> list[str]:
    """Narrower by up to `excess`. No cell holds a NUL, so one stands for a space that holds."""
    column = [_FIGURE.sub(lambda figure: figure[0].replace(" ", "\0"), cell) for cell in column]
    longest_word = max((len(word) for cell in column for word in cell.split()), default=0)
    widest = max(len(line) for cell in column for line in cell.split("\n"))
    width = max(widest - excess, longest_word, narrowest)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return ["\n".join(map(wrapper.fill, cell.split("\n"))).replace("\0", " ") for cell in column]
