"""LiveCodeBench, code generation: contest problems from LeetCode, AtCoder and Codeforces.

Jain et al., 2024 (arXiv 2403.07974). Its prompts and window are in conf/dataset/livecodebench.yaml.
"""

import base64
import datetime
import io
import json
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from evalharness.benchmarks.programs.running import (
    Pair,
    check_method,
    check_script,
    graded,
    time_limit,
)
from evalharness.data.rows import SUFFIXES, read_values
from evalharness.errors import UserError, require
from evalharness.hub import Repo
from evalharness.sandbox import Sandbox

HUB = "livecodebench/code_generation_lite"
# Each release adds a file. The date is safely past its last problem's, to spare a download.
_FILES = {
    "test.jsonl": "2024-05-01",
    "test2.jsonl": "2024-07-01",
    "test3.jsonl": "2024-09-15",
    "test4.jsonl": "2024-11-01",
    "test5.jsonl": "2025-03-01",
    "test6.jsonl": "2025-07-01",
}
_SECONDS = 6.0  # of CPU time for a test

_FROM_STARTER = "Complete this starter code, and give the whole of it in one fenced block."
_FROM_STDIN = (
    "Write a program that reads from standard input and writes to standard output. Do not run it "
    "on the examples. Give it in one fenced block."
)
# A base model learns the form of an answer from one of these.
_STARTER_EXAMPLE = (
    "Return the sum of the integers in nums.",
    "class Solution:\n    def total(self, nums: List[int]) -> int:\n        ",
    "return sum(nums)",
)
_STDIN_EXAMPLE = (
    "The first line holds N, and the second N integers. Print their sum.",
    "",
    "input()\nprint(sum(map(int, input().split())))",
)


@dataclass(frozen=True)
class _OnDisk:
    """Private tests come to gigabytes, so each problem's stay in their file until they are run."""

    path: Path
    offset: int
    checksum: int

    def __str__(self) -> str:  # It goes into the dataset's hash, so it has no path.
        return f"crc32:{self.checksum}"

    def read(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            text: str = json.loads(file.readline())["private_test_cases"]
        if zlib.crc32(text.encode()) != self.checksum:
            raise OSError(f"{self.path} changed during the run")
        return text


def load(
    data_dir: str | None, options: dict[str, Any], revision: str | None
) -> tuple[list[dict[str, Any]], str]:
    """The Hub's copy is a script over plain files. We read the files, and never run the script."""
    start, end = _window(options)
    time_limit(options, _SECONDS)
    if data_dir:
        stem = Path(data_dir, "livecodebench").expanduser().absolute()
        files = [file for file in map(stem.with_suffix, SUFFIXES) if file.is_file()][:1]
        require(files, f"{data_dir} has no livecodebench.jsonl. Add it, or leave out data_dir=.")
        source = str(files[0])
    else:
        release = len(_FILES) if options.get("every_problem") else options.get("release")
        require(release in range(1, 7), "dataset.options.release is a number from 1 to 6.")
        names = [name for name in list(_FILES)[:release] if start < _FILES[name]]
        repo = Repo("dataset", HUB, revision, "put livecodebench.jsonl in a data_dir=")
        folder = repo.cached()
        if names and not (folder and all((folder / name).is_file() for name in names)):
            folder = repo.download(names)
        files = [Path(str(folder), name) for name in names]
        source = f"{HUB}@{folder.name}" if folder else HUB
    rows = [row for file in files for row in _rows(file)]
    require(
        any(start <= _date(row) <= end for row in rows),
        f"{source} has no problems from {start} to {end}. "
        "Change dataset.options.start and .end, or set them to null.",
    )
    return rows, source


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix != ".jsonl":
        yield from read_values(path)
        return
    with path.open("rb", buffering=1 << 20) as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                row = json.loads(line)
                checksum = zlib.crc32(row["private_test_cases"].encode())
            except (ValueError, LookupError, TypeError, AttributeError):
                raise UserError(f"{path}, line {number}: not a row of LiveCodeBench.") from None
            yield row | {"private_test_cases": _OnDisk(path, file.tell() - len(line), checksum)}


def _window(options: dict[str, Any]) -> tuple[str, str]:
    """Its first and last days."""

    def day(key: str, otherwise: datetime.date) -> str:
        if options.get("every_problem") or options.get(key) is None:
            return otherwise.isoformat()
        try:
            return datetime.date.fromisoformat(str(options[key])).isoformat()
        except ValueError:
            raise UserError(f"dataset.options.{key} is a day, such as 2024-08-01.") from None

    return day("start", datetime.date.min), day("end", datetime.date.max)


def _date(row: dict[str, Any]) -> str:
    return str(row["contest_date"])[:10]


def rewrite(row: dict[str, Any], options: dict[str, Any]) -> dict[str, Any] | None:
    """Keep the window's problems, and add the columns that the prompts show."""
    start, end = _window(options)
    if not start <= _date(row) <= end:
        return None
    question, starter, answer = _STARTER_EXAMPLE if row["starter_code"] else _STDIN_EXAMPLE
    example = f"{question}\n\n{_form(starter)}\n\n### Answer\n```python\n{starter}{answer}\n```"
    return row | {"form": _form(row["starter_code"]), "example": example}


def _form(starter: str) -> str:
    return f"{_FROM_STARTER}\n```python\n{starter}\n```" if starter else _FROM_STDIN


def grade(
    response: str, row: dict[str, Any], options: dict[str, Any], sandbox: Sandbox
) -> dict[str, object]:
    lines = response.split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    if len(fences) < 2:
        return graded({"reason": "has no fenced block of code"})
    program = "\n".join(lines[fences[-2] + 1 : fences[-1]])
    seconds = time_limit(options, _SECONDS)
    name = json.loads(row["metadata"] or "{}").get("func_name")
    for kind in ("public", "private"):
        tests = _tests(row[f"{kind}_test_cases"])
        if name:
            failure = check_method(sandbox, program, name, tests, seconds)
        else:
            failure = check_script(sandbox, program, tests, seconds, contest=True)
        if "test" in failure:
            failure["test"] += f" ({kind})"
        if failure:
            break
    return graded(failure)


def _tests(stored: str | _OnDisk) -> list[Pair]:
    """JSON, or JSON that was pickled, compressed and written in base64."""
    text = stored.read() if isinstance(stored, _OnDisk) else stored
    if not text.startswith("["):
        text = _TextUnpickler(io.BytesIO(zlib.decompress(base64.b64decode(text)))).load()
    return [(test["input"], test["output"]) for test in json.loads(text)]


class _TextUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"the private tests would run {module}.{name}")
