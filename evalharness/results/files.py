"""New folders and whole files: nothing is overwritten, and nothing is left half written."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalharness.errors import UserError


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


def _empty_folder(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Give out= a new folder, or leave it out.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(0, "Permission denied")
    return folder
