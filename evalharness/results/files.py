"""New folders and whole files: nothing is overwritten, and nothing is left half written."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalharness.errors import UserError

_MARKER = ".unfinished"


def slug(text: str) -> str:
    """Text as part of a file's name."""
    return re.sub(r"[^\w.=+-]+", "-", text).strip("-.")[:48] or "x"


def new_folder(runs: str | Path, out: str | Path | None, *labels: str) -> Path:
    """`out`, which must be empty, or else a new folder under `runs` named by time and labels."""
    try:
        if out is not None:
            return _empty_folder(Path(out).expanduser())
        name = "_".join([time.strftime("%Y%m%d-%H%M%S"), *map(slug, labels)])
        for number in itertools.count(1):
            folder = Path(runs).expanduser() / (name if number == 1 else f"{name}_{number}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        key, value = ("runs", runs) if out is None else ("out", out)
        raise UserError(
            f"Can't write to {value}: {error.strerror}. Set {key}= elsewhere."
        ) from None
    return folder


@contextlib.contextmanager
def claimed_folder(
    runs: str, out: str | None, labels: list[str], job: str, until_complete: bool = False
) -> Iterator[Path]:
    """A `new_folder` for a long job, which the same `job` may take over if this one is cut short.

    Until the block succeeds, the folder holds a locked marker that names the job. With
    `until_complete`, an `out` keeps it while a run there has errors, so that they can be retried.
    """
    name = hashlib.sha256(job.encode(errors="replace")).hexdigest()
    resumed = out is not None and Path(out, _MARKER).expanduser().is_file()
    folder = Path(str(out)).expanduser() if resumed else new_folder(runs, out, *labels)
    marker = folder / _MARKER
    with marker.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another run is writing to {folder}. Choose another out=.") from None
        except OSError:  # Some network file systems have no locks.
            pass
        if marker.read_text() != name and len(list(folder.iterdir())) > 1:
            raise _not_empty(folder)
        for scratch in folder.rglob(".*.tmp"):
            scratch.unlink()
        try:
            marker.write_text(name)
            yield folder
        except BaseException:
            if list(folder.iterdir()) == [marker]:
                marker.unlink()
                if out is None:
                    with contextlib.suppress(OSError):
                        folder.rmdir()
            raise
        if not (until_complete and out is not None and _holds_errors(folder)):
            marker.unlink()


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def _holds_errors(folder: Path) -> bool:
    summaries = (json.loads(path.read_bytes()) for path in folder.rglob("summary.json"))
    return not all(summary["complete"] for summary in summaries)


def _empty_folder(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise _not_empty(folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(0, "Permission denied")
    return folder


def _not_empty(folder: Path) -> UserError:
    return UserError(f"{folder} is not empty. Give out= a new folder, or leave it out.")
