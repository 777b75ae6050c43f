"""A run's folder: config.yaml, samples.parquet, samples.jsonl and summary.json.

The summary is written last, so a folder that has one is whole.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.data.rows import as_text
from evalharness.errors import UserError
from evalharness.results.files import atomic_path, write_json, write_text

FORMAT_VERSION = 1
_PARQUET_ONLY = "response_token_ids"


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    samples: list[dict[str, Any]]

    def __iter__(self) -> Iterator[Any]:
        """So that `summary, samples = run` works."""
        return iter((self.summary, self.samples))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, accuracy={self.summary.get('accuracy')})"


def write_run(
    folder: Path, config_yaml: str, summary: dict[str, Any], samples: list[dict[str, Any]]
) -> Run:
    """Fill a folder from `files.new_folder`. `config.command.to_yaml` gives `config_yaml`."""
    summary = {"format_version": FORMAT_VERSION, **summary}
    write_text(folder / "config.yaml", config_yaml)
    write_parquet(folder / "samples.parquet", samples)
    with atomic_path(folder / "samples.jsonl") as path, path.open("w", encoding="utf-8") as file:
        encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
        for sample in samples:
            # JSON has no NaN.
            line = encode(
                {k: v if v == v else None for k, v in sample.items() if k != _PARQUET_ONLY}
            )
            # Some readers take these two for the end of a line.
            file.write(line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n")
    write_json(folder / "summary.json", summary)
    return Run(folder, summary, samples)


def write_parquet(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Rows need not share their keys. A column whose values share no type is written as text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # These keep their types in a run that has no value for them, so that runs can be joined.
    types = {_PARQUET_ONLY: pa.list_(pa.int32())}
    types |= dict.fromkeys(["prompt_tokens", "response_tokens"], pa.int64())

    def column(name: str) -> Any:
        values = [row.get(name) for row in rows]
        try:
            array = pa.array(values, types.get(name))
            if not pa.types.is_null(array.type) and "struct<>" not in str(array.type):
                return array
        except (pa.ArrowException, OverflowError):
            pass
        return pa.array([None if one is None else as_text(one) for one in values], pa.string())

    names = dict.fromkeys(name for row in rows for name in row)
    with atomic_path(path) as scratch:
        pq.write_table(
            pa.table({name: column(name) for name in names}), scratch, compression="zstd"
        )


def is_run(folder: Path) -> bool:
    return (folder / "summary.json").is_file() and (folder / "samples.parquet").is_file()


def find_runs(root: Path) -> list[Path]:
    """`root` if it is a run, or else every run under it, a sweep's cells included."""
    found = []
    for folder, children, _ in os.walk(root):
        children[:] = [child for child in children if not child.startswith(".")]
        if is_run(Path(folder)):
            found.append(Path(folder))
    return [root] if root in found else sorted(found)


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        version = int(summary["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{folder} is not a finished run: it has no summary.json.") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not a run's summary.") from None
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a later evalharness. Upgrade to read it.")
    return summary


def read_samples(folder: Path, columns: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """A run's rows, with those of `columns` that it has, or all of them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / "samples.parquet"
    try:
        with pq.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if not columns or name in columns]
            return file.read(names).to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Can't read {path}: {error}") from None


def read_run(folder: Path, columns: Sequence[str] | None = None) -> Run:
    return Run(folder, read_summary(folder), read_samples(folder, columns))
