"""Which column holds what, for files of problems and files of responses alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalharness.data.cells import BadCell, as_text, parsed
from evalharness.data.rows import BadRow, Row, find_column
from evalharness.errors import UserError

PROBLEM_NAMES = ["problem", "question", "prompt", "query"]
ID_NAMES = ["id", "unique_id", "problem_id", "question_id"]
# In another tool's log, these are as often the answer that it found in the response.
ANSWER_NAMES = ["answer", "final_answer"]
GOLD_NAMES = [
    "expected_answer",
    "gold",
    "ground_truth",
    "target",
    "answer_key",
    "correct_answer",
    "gold_answer",
    "reference",
    "gt",
    "answers",
    "golden_answers",
    "reward_model.ground_truth",
]


class Table:
    """A file's rows, and the columns that have been given a meaning."""

    def __init__(self, rows: Iterable[Row | BadRow], source: str, prefix: str) -> None:
        self.source = source
        self.prefix = prefix  # of the keys that messages name
        self.all_rows = _with_one_spelling(rows)
        self.rows = [row for row in self.all_rows if isinstance(row, Row)]
        self.bad_rows = [row for row in self.all_rows if isinstance(row, BadRow)]
        self.names = list(dict.fromkeys(name for row in self.rows for name in row.values))
        self._taken: set[str] = set()

    @property
    def free_names(self) -> list[str]:
        return [name for name in self.names if name not in self._taken]

    def cells(self, column: str | None) -> list[Any]:
        return [cell(row.values, column) for row in self.rows]

    def has(self, path: str) -> bool:
        """Whether this is a column's exact name, or a dotted path that leads somewhere."""
        return path in self.names or (
            path.partition(".")[0] in self.names
            and any(cell(row.values, path) is not None for row in self.rows)
        )

    def find(self, names: Sequence[str]) -> str | None:
        """The earliest of these names or dotted paths, as the file spells it."""
        for name in names:
            if column := find_column(self.names, [name]):
                return column
            head, _, rest = name.partition(".")
            if rest and (top := find_column(self.names, [head])) and self.has(f"{top}.{rest}"):
                return f"{top}.{rest}"
        return None

    def require(self, key: str, names: Sequence[str]) -> str:
        if (column := self.find(names)) is None:
            found = ", ".join(repr(name[:40]) for name in self.names[:12])
            raise UserError(
                f"{self.source} has no '{names[0]}' column; it has {found}. "
                f"Name the right one with {self.prefix}{key}=."
            )
        self._taken.add(column if column in self.names else column.partition(".")[0])
        return column

    def choose(self, key: str, typed: str | None, usual: Sequence[str]) -> str | None:
        """The column that the user named, or else the first usual one that has no other use."""
        if typed:
            return None if typed == "none" else self.require(key, [typed])
        free = [name for name in usual if (found := self.find([name])) and found not in self._taken]
        return self.require(key, free) if free else None


def cell(values: Mapping[str, Any], column: str | None) -> Any:
    """A dot reaches into an object or a list, also one that is written as text."""
    if column is None:
        return None
    if column in values:
        return values[column]
    value: Any = values
    for key in column.split("."):
        value = parsed(value)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(key) if isinstance(value, dict) else None
    return value


def check_encodable(row: Row) -> None:
    try:
        "".join([*row.values, *map(as_text, row.values.values())]).encode()
    except UnicodeEncodeError:
        raise BadCell("half of a Unicode pair, such as \\ud83d, stands alone") from None


def _with_one_spelling(rows: Iterable[Row | BadRow]) -> list[Row | BadRow]:
    """A file joined from two sources may have `Answer` in some rows and `answer` in the rest."""
    first: dict[str, str] = {}
    respelt: list[Row | BadRow] = []
    for row in rows:
        if isinstance(row, Row):
            values = {first.setdefault(key.lower(), key): row.values[key] for key in row.values}
            if len(values) == len(row.values) and values.keys() != row.values.keys():
                row = replace(row, values=values)
        respelt.append(row)
    return respelt
