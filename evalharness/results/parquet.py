"""Rows as Parquet. A column whose values share no type is written as text.

pyarrow is given open files: it would take a path such as `arm:1/...` for a file system's address.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalharness.data.cells import as_text
from evalharness.errors import UserError
from evalharness.results.files import atomic_path
from evalharness.results.samples import TOKEN_IDS

# These keep their types in a run that has no value for them, so that runs can be joined.
_TYPES = {
    TOKEN_IDS: pa.list_(pa.int32()),
    "score": pa.float64(),
    **dict.fromkeys(["metrics", "weights"], pa.map_(pa.string(), pa.float64())),
    **dict.fromkeys(["prompt_tokens", "response_tokens"], pa.int64()),
}


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows need not share their keys."""
    table = _table(rows)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        pq.write_table(table, file, compression="zstd")
    del table
    pa.default_memory_pool().release_unused()  # Python can't use it for the page that follows.


def column_names(path: Path) -> list[str]:
    with _opened(path) as source:
        return list(source.schema_arrow.names)


def read_rows(path: Path, columns: Sequence[str]) -> list[dict[str, Any]]:
    with _opened(path) as source:
        return _rows(source.read(columns))


def stream_rows(path: Path, columns: Sequence[str], expected: int) -> Iterator[dict[str, Any]]:
    """More columns of the `expected` rows that were read earlier, a few in memory at a time."""
    with _opened(path, buffer_size=1 << 20, pre_buffer=False) as source:
        if source.metadata.num_rows != expected:
            raise UserError(f"{path} changed while it was read. Run the command again.")
        for batch in source.iter_batches(256, columns=columns, use_threads=False):
            yield from _rows(batch)


def _rows(table: Any) -> list[dict[str, Any]]:
    """pyarrow gives a map as a list of pairs."""
    rows: list[dict[str, Any]] = table.to_pylist()
    for name in (field.name for field in table.schema if pa.types.is_map(field.type)):
        for row in rows:
            row[name] = dict(row[name] or ())
    return rows


@contextlib.contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, **options)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Can't read {path}: {error}") from None


def join_files(path: Path, parts: Sequence[Path], labels: Sequence[Mapping[str, Any]]) -> None:
    """Each part's rows after its `labels`, less token ids. One part is in memory at a time."""
    labelled = _table(labels)
    taken = {name.lower() for name in labelled.column_names}  # DuckDB ignores the case of names.

    def tables(empty: bool) -> Iterator[Any]:
        for number, part in enumerate(parts):
            with part.open("rb") as file:
                source = pq.ParquetFile(file)
                names = [name for name in source.schema_arrow.names if name != TOKEN_IDS]
                own = (
                    source.schema_arrow.empty_table().select(names) if empty else source.read(names)
                )
            repeated = labelled.take(pa.repeat(number, len(own)))
            names = [f"dataset_{name}" if name.lower() in taken else name for name in names]
            yield pa.table([*repeated.columns, *own.columns], [*labelled.column_names, *names])

    schema = _common_schema([table.schema for table in tables(empty=True)])
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        for table in tables(empty=False):
            writer.write_table(pa.table([_fitted(table, field) for field in schema], schema=schema))


def _table(rows: Sequence[Mapping[str, Any]]) -> Any:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _column([row.get(name) for row in rows], name) for name in names})


def _column(values: list[Any], name: str) -> Any:
    try:
        array = pa.array(values, _TYPES.get(name))
        if not pa.types.is_null(array.type) and "struct<>" not in str(array.type):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return _as_texts(values)


def _as_texts(values: list[Any]) -> Any:
    return pa.array([None if one is None else as_text(one) for one in values], pa.string())


def _common_schema(schemas: Sequence[Any]) -> Any:
    types = defaultdict(set)
    for field in (field for schema in schemas for field in schema):
        types[field.name].add(field.type)
    return pa.schema({name: _common_type(kinds) for name, kinds in types.items()})


def _common_type(kinds: set[Any]) -> Any:
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return next(iter(kinds)) if len(kinds) == 1 else pa.string()


def _fitted(table: Any, field: Any) -> Any:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if field.type == pa.string() != column.type:
        return _as_texts(column.to_pylist())
    return column.cast(field.type, safe=False)
