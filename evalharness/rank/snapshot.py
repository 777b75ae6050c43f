"""A snapshot's folder: one JSON row a line for each table, and a manifest of what was asked."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.errors import UserError
from evalharness.results.files import atomic_path, write_json

FORMAT_VERSION = 1
FOLDER = "snapshot"
MANIFEST = "snapshot.json"


@dataclass(frozen=True)
class Snapshot:
    manifest: dict[str, Any]
    tables: Mapping[str, Iterable[dict[str, Any]]]

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        # First, since tables without it would pass for a full export.
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **self.manifest})
        encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
        for table, rows in self.tables.items():
            with atomic_path(folder / f"{table}.jsonl") as path, path.open("wb") as file:
                file.writelines(f"{encode(row)}\n".encode() for row in rows)


def locate(path: str) -> Path:
    """The snapshot at `path`, or inside the ranking's folder at `path`."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise UserError(f"registry.path={path} is not a folder. Give an earlier ranking's folder.")
    return folder / FOLDER if (folder / FOLDER / MANIFEST).is_file() else folder


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty for a plain export of the tables, which has none."""
    path = folder / MANIFEST
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError):
        raise damaged(path) from None
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a later evalharness. Upgrade to read it.")
    return manifest


def read_table(
    folder: Path, table: str, needs: Iterable[str], may_be_empty: bool = False
) -> Iterator[dict[str, Any]]:
    """Rows with text in each column of `needs`. No message quotes a row, which may hold a key."""
    path = folder / f"{table}.jsonl"
    if not path.is_file():
        raise UserError(f"{folder} is not a snapshot: it has no {path.name}.")
    if not path.stat().st_size and not may_be_empty:
        raise UserError(f"{path} is empty. Restore it, or export it with a key that sees its rows.")
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if not isinstance(row, dict):
                raise UserError(
                    f"Line {number} of {path} is not one row, as a JSON object in UTF-8."
                )
            for column in needs:
                if not isinstance(row.get(column), str):
                    raise UserError(f"Line {number} of {path} has no text in '{column}'.")
            yield row


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Restore it, or rank from the source again.")
