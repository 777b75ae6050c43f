"""Files and folders outside a run."""

import hashlib
import os
from pathlib import Path

from evalharness.errors import UserError


def cache_folder() -> Path:
    """Where compiled code and passed checks are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalharness"


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def read_text(path: str | Path, key: str = "", most: int = -1) -> str:
    """A user's file, or `most` characters of it. `key` is the setting that named it."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            return file.read(most)
    except OSError as error:
        name = f"{key}={path}" if key else path
        raise UserError(f"Can't read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def content_hash(path: str) -> str | None:
    """Of a user's small file, which can be edited under the same name."""
    file = Path(path).expanduser()
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file.is_file() else None
