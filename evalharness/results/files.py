"""New folders and whole files: nothing is overwritten, and nothing is left half written."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evalharness.errors import UserError

_MARKER = ".unfinished"
_NAME_BYTES = 200  # File systems allow 255.


class WriteError(UserError, OSError):
    """A full or read-only disk."""


def folder_name(*labels: str) -> str:
    slugs = (re.sub(r"[^\w.=+-]+", "-", label).strip("-.")[:48] or "x" for label in labels)
    return "_".join(slugs).encode()[:_NAME_BYTES].decode(errors="ignore")


def new_folder(runs: str | Path, out: str | Path | None, *labels: str) -> Path:
    """`out`, which must be empty, or else a new folder under `runs` named by time and labels."""
    try:
        if out is not None:
            return _empty_folder(Path(out).expanduser())
        name = folder_name(time.strftime("%Y%m%d-%H%M%S"), *labels)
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


def is_unfinished(folder: str | Path) -> bool:
    return Path(folder, _MARKER).expanduser().is_file()


@contextlib.contextmanager
def claimed_folder(
    runs: str,
    out: str | None,
    labels: list[str],
    job: str,
    complete: Callable[[], bool] = lambda: True,
) -> Iterator[Path]:
    """A `new_folder` for a long job, which the same `job` may take over if this one is cut short.

    Until the block succeeds, the folder holds a locked marker that names the job. An `out`
    keeps it unless the job is then `complete`, so that what failed can be tried again.
    """
    name = hashlib.sha256(job.encode(errors="replace")).hexdigest()
    resumed = out is not None and is_unfinished(out)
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
            with _writing_to(folder):
                marker.write_text(name)
            yield folder
        except BaseException:
            if list(folder.iterdir()) == [marker]:
                marker.unlink()
                if out is None:
                    with contextlib.suppress(OSError):
                        folder.rmdir()
            raise
        if out is None or complete():
            marker.unlink()


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    with _writing_to(path.parent):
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


@contextlib.contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(
            f"Can't write to {folder}: {error.strerror or error}. Fix that and run the same "
            "command, or set out= elsewhere."
        ) from None


def _empty_folder(folder: Path) -> Path:
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give out= a new folder, or leave it out.")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise _not_empty(folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(0, "Permission denied")
    return folder


def _not_empty(folder: Path) -> UserError:
    return UserError(f"{folder} is not empty. Give out= a new folder, or leave it out.")
