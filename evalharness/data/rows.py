"""Rows from a JSONL, JSON, Parquet, CSV or TSV file, with values as they were typed."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from evalharness.data.cells import is_blank, parse_json
from evalharness.errors import UserError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
MAX_BYTES = 8_000_000_000  # Every row is read and checked, whatever the limit.
_TITLE_LINES = 20  # how far down a spreadsheet's header may be


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # "line 7", or "row 7" in a format without lines
    values: dict[str, Any]
    delimiter: str = ""  # of a CSV or TSV file; ";" where the decimal mark is a comma
    from_parquet: bool = False


@dataclass(frozen=True, slots=True)
class BadRow:
    place: str
    fault: str


def read_files(
    files: Sequence[Path], expected: Sequence[str], source: str, as_documents: bool = False
) -> list[Row | BadRow]:
    if (size := sum(file.stat().st_size for file in files if file.is_file())) > MAX_BYTES:
        raise UserError(
            f"{source} is {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB. "
            "Save a part of it, or only the columns that you need."
        )
    return [row for file in files for row in read_rows(file, expected, as_documents)]


def read_rows(
    path: Path, expected: Sequence[str] = (), as_documents: bool = False
) -> Iterator[Row | BadRow]:
    """Each row that is not blank. A fault in one row is a BadRow; in the file, a UserError.

    `expected` are column names that mark a spreadsheet's header, which may be under a title.
    `as_documents` keeps blank rows, which may be a text's lines, and reads a .txt file as one row.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"No file {path}.")
    if suffix not in (known := suffixes(as_documents)):
        raise UserError(f"Can't read {path}. Save it as one of {', '.join(known)}.")
    rows = _parquet_rows(path) if suffix == ".parquet" else _text_rows(path, expected)
    for row in rows:
        if as_documents or isinstance(row, BadRow) or not all(map(is_blank, row.values.values())):
            yield row


def read_values(path: Path) -> Iterator[dict[str, Any]]:
    """For a benchmark's own file, in which one bad row means that the file is damaged."""
    for row in read_rows(path):
        if isinstance(row, BadRow):
            raise UserError(f"{path}, {row.place}: {row.fault}.")
        yield row.values


def suffixes(as_documents: bool) -> tuple[str, ...]:
    return (*SUFFIXES, ".txt") if as_documents else SUFFIXES


def find_column(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column called by the earliest of `names`, whatever its case and spacing."""
    columns = list(columns)
    for name in names:
        if name in columns:
            return name
        for column in columns:
            if _folded(column) == _folded(name):
                return column
    return None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _text_rows(path: Path, expected: Sequence[str]) -> Iterator[Row | BadRow]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            if path.suffix.lower() == ".txt":
                yield Row("the file", {"text": file.read()})
            elif path.suffix.lower() in (".csv", ".tsv"):
                yield from _spreadsheet_rows(path, file, expected)
            else:
                yield from _json_rows(path, file)
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None


def _json_rows(path: Path, file: TextIO) -> Iterator[Row | BadRow]:
    """The suffix says little: `datasets` writes lines to .json, and arrays get saved as .jsonl."""
    first = next((line.strip() for line in file if line.strip()), "")
    file.seek(0)
    if (
        first.startswith("[")
        or first == "{"
        or (path.suffix.lower() == ".json" and _is_wrapper(first))
    ):
        yield from _document_rows(path, file.read())
        return
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        try:
            yield _object_row(f"line {number}", parse_json(line))
        except (ValueError, RecursionError) as error:
            yield BadRow(f"line {number}", f"not valid JSON ({getattr(error, 'msg', error)})")


def _is_wrapper(line: str) -> bool:
    """Whether a line is, or begins, {"data": [{...}, ...]}."""
    return re.match(r'\{\s*"[^"]*"\s*:\s*\[\s*(\{|$)', line) is not None


def _document_rows(path: Path, text: str) -> Iterator[Row | BadRow]:
    try:
        document = parse_json(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        if len(lists) != 1:
            raise UserError(f"{path} must hold one list of objects, or one object a line.")
        document = lists[0]
    for number, value in enumerate(document, 1):
        yield _object_row(f"row {number}", value)


def _object_row(place: str, value: Any) -> Row | BadRow:
    return Row(place, value) if isinstance(value, dict) else BadRow(place, "not a JSON object")


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Given a path with a colon, Arrow would take it for an address.
        with path.open("rb") as source, pq.ParquetFile(source) as file:
            rows = (row for batch in file.iter_batches(4096) for row in _as_typed(batch))
            yield from (Row(f"row {n}", row, from_parquet=True) for n, row in enumerate(rows, 1))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None


def _as_typed(batch: Any) -> list[dict[str, Any]]:
    """Python would read a float32's 0.1 as 0.10000000149, and has no nanoseconds."""
    import pyarrow as pa

    columns = batch.columns
    for index, column in enumerate(columns):
        if pa.types.is_float32(column.type):
            columns[index] = column.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_timestamp(column.type) and column.type.unit == "ns":
            columns[index] = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist()


def _spreadsheet_rows(path: Path, file: TextIO, expected: Sequence[str]) -> Iterator[Row | BadRow]:
    csv.field_size_limit(2**31 - 1)
    top = list(itertools.islice(file, _TITLE_LINES))
    if not any(line.strip() for line in top):
        return
    above, delimiter, header = _find_header(top, expected)
    named = [name for name in header if name]
    if len(set(map(_folded, named))) < len(named):
        raise UserError(f"{path}, line {above + 1}: two columns have one name. Rename one.")
    width = max((index + 1 for index, name in enumerate(header) if name), default=0)
    lines = itertools.chain(top[above + 1 :], file)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        place = f"line {above + 2 + reader.line_num}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRow(place, f'a quote is out of place ({error}); write a quote in a cell as ""')
            continue
        if any(cell.strip() for cell in cells[width:]):
            fault = f"more cells than the header has; put quotes around a cell with {delimiter!r}"
            yield BadRow(place, fault)
        elif [cell.strip() for cell in cells] != header:  # files joined with cat repeat it
            pairs = itertools.zip_longest(header, cells)  # A row cut short has None, not "".
            yield Row(place, {name: cell for name, cell in pairs if name}, delimiter)


def _find_header(top: list[str], expected: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most expected names, or else the most columns."""
    wanted = set(map(_folded, expected))
    candidates = [
        (above, delimiter, [cell.strip() for cell in cells])
        for above, line in enumerate(top)
        for delimiter in ",;\t|"
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if line.strip(",;\t|\n ") and not line.startswith("sep=")
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        above, _, names = candidate
        return len(wanted.intersection(map(_folded, names))), -above, len(names)

    return max(candidates, key=fit, default=(0, ",", [""]))
