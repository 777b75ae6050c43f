"""A run's folder: config.yaml, samples.parquet, samples.jsonl and summary.json.

They appear together, the summary last, so a folder that has one is whole.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from evalharness.core.records import Sample, Summary
from evalharness.core.text import storable
from evalharness.errors import UserError
from evalharness.results import migration
from evalharness.results.files import atomic_path, write_json, write_text
from evalharness.results.samples import TOKEN_IDS

FORMAT_VERSION = 2
RATES = {f"{name}_rate": name for name in ("cut_off", "no_answer", "error")}
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Summary
    samples: list[Sample]

    @property
    def metrics(self) -> dict[str, float]:
        """Each score with its standard error, and the shares of samples that explain a low one."""
        summary = self.summary
        numbers = {"accuracy": summary.get("accuracy"), "accuracy_stderr": summary.get("stderr")}
        if summary.get("scoring") == "generate" and self.samples:
            counts = summary["outcomes"] | {"cut_off": summary["cut_off"]}
            numbers |= {rate: counts[name] / len(self.samples) for rate, name in RATES.items()}
            if tokens := [
                n for one in self.samples if (n := one.get("response_tokens")) is not None
            ]:
                numbers["response_tokens"] = sum(tokens) / len(tokens)
        for name, mean in summary["metrics"].items():
            numbers |= {name: mean["mean"], f"{name}_stderr": mean["stderr"]}
        return {name: float(value) for name, value in numbers.items() if value is not None}

    def __iter__(self) -> Iterator[Any]:
        """So that `summary, samples = run` works."""
        return iter((self.summary, self.samples))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, accuracy={self.summary.get('accuracy')})"


class Runs(dict[str, Run]):
    """A suite's, by benchmark."""

    @property
    def metrics(self) -> dict[str, float]:
        """As in `gsm8k/accuracy`."""
        return {
            f"{benchmark}/{name}": value
            for benchmark, run in self.items()
            for name, value in run.metrics.items()
        }


def write_run(
    folder: Path,
    config_yaml: str,
    summary: Summary,
    samples: list[Sample],
    inputs: Mapping[Path, bytes] | None = None,
) -> Run:
    """Fill a folder from `files.new_folder`. `inputs` are further files, by their places in it."""
    from evalharness.results.parquet import write_rows  # pyarrow is slow to import.

    summary = {"format_version": FORMAT_VERSION, **summary}
    with ExitStack() as last_first:

        def scratch(name: str | Path) -> Path:
            return last_first.enter_context(atomic_path(folder / name))

        summary_file = scratch("summary.json")
        folder.mkdir(exist_ok=True)
        write_json(summary_file, summary)
        write_text(scratch("config.yaml"), config_yaml)
        write_rows(scratch("samples.parquet"), samples)
        with scratch("samples.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(map(_json_line, samples))
        for place, content in (inputs or {}).items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            scratch(place).write_bytes(content)
    return Run(folder, summary, samples)


def _json_line(sample: Sample) -> str:
    row = {name: value for name, value in sample.items() if name != TOKEN_IDS}
    try:
        line = _encode(row)
    except ValueError:  # JSON has no NaN or infinity.
        line = _encode(json.loads(json.dumps(row, default=str), parse_constant=lambda _: None))
    # Some readers take these for the end of a line.
    for mark in "\x85\u2028\u2029":
        line = line.replace(mark, f"\\u{ord(mark):04x}")
    return line + "\n"


def is_run(folder: Path) -> bool:
    return (folder / "summary.json").is_file() and (folder / "samples.parquet").is_file()


def find_runs(root: Path) -> list[Path]:
    """`root` if it is a run, or else every run under it, a sweep's cells included."""
    found = []
    for folder, children, _ in os.walk(root):
        children[:] = [child for child in children if not child.startswith(".")]
        if is_run(Path(folder)):
            found.append(Path(folder))
    for run in found:
        if storable(run) != str(run):
            raise UserError(f"The name of {str(run)!a} is not UTF-8 text. Rename it.")
    return [root] if root in found else sorted(found)


def read_summary(folder: Path) -> Summary:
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
    return cast(Summary, migration.upgraded_summary(summary) if version == 1 else summary)


def read_samples(
    folder: Path, columns: Sequence[str] | None = None, without: Sequence[str] = ()
) -> list[Sample]:
    """A run's rows, with those of `columns` that it has, or all of them but `without`."""
    from evalharness.results.parquet import read_rows

    return list(_read(folder, columns, without, read_rows))


def stream_samples(folder: Path, columns: Sequence[str], expected: int) -> Iterator[Any]:
    """More columns of the `expected` rows that were read earlier, a few in memory at a time."""
    from evalharness.results.parquet import stream_rows

    return iter(_read(folder, columns, (), functools.partial(stream_rows, expected=expected)))


def _read(
    folder: Path,
    columns: Sequence[str] | None,
    without: Sequence[str],
    read: Callable[[Path, list[str]], Iterable[dict[str, Any]]],
) -> Iterable[Any]:
    from evalharness.results.parquet import column_names

    def wanted(name: str) -> bool:
        return (not columns or name in columns) and name not in without

    path = folder / "samples.parquet"
    names = column_names(path)
    if read_summary(folder)["format_version"] > 1:
        return read(path, list(filter(wanted, names)))
    needed = [
        name for name in names if wanted(migration.column_now(name)) or name in migration.SOURCES
    ]
    upgraded = map(migration.upgraded_sample, read(path, needed))
    return ({name: row[name] for name in row if wanted(name)} for row in upgraded)


def read_run(
    folder: Path, columns: Sequence[str] | None = None, without: Sequence[str] = ()
) -> Run:
    return Run(folder, read_summary(folder), read_samples(folder, columns, without))
