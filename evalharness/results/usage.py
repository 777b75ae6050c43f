"""What the sample store holds for each model, and giving that space back beside running jobs."""

import contextlib
import fcntl
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from evalharness.results.store import is_locked, label_path, open_label

# Where the file system has no locks, a partition that was used so recently counts as in use.
_RECENT_SECONDS = 86_400


@dataclass
class Usage:
    model: str  # empty if no run has named it
    weights: str
    size: int = 0  # bytes
    last_use: float = 0.0
    partitions: list[Path] = field(default_factory=list)


def store_usage(root: Path) -> list[Usage]:
    """The most recently used first."""
    usages: dict[tuple[str, str], Usage] = {}
    for partition in sorted({path.parent for path in root.glob("*/*.samples")}):
        with contextlib.suppress(FileNotFoundError):  # It was pruned meanwhile.
            size, last_use = _size_and_last_use(partition)
            name = _name(partition)
            usage = usages.setdefault(name, Usage(*name))
            usage.size, usage.last_use = usage.size + size, max(usage.last_use, last_use)
            usage.partitions.append(partition)
    return sorted(usages.values(), key=lambda usage: -usage.last_use)


def prune(partition: Path, last_use: float) -> int | None:
    """The bytes freed, or None if a job is using it, or has used it since `last_use`."""
    with open_label(partition) as label:
        try:
            fcntl.flock(label, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError:
            last_use = min(last_use, time.time() - _RECENT_SECONDS)
        files = list(partition.glob("*.samples"))
        size, used = _size_and_last_use(partition)
        if used > last_use or any(map(is_locked, files)):
            return None
        for path in (*files, label_path(partition)):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # Another file lies in it.
            partition.rmdir()
    return size


def _size_and_last_use(partition: Path) -> tuple[int, float]:
    files = [path.stat() for path in partition.glob("*.samples")]
    times = [file.st_mtime for file in files]
    with contextlib.suppress(FileNotFoundError):
        if (label := label_path(partition).stat()).st_size:  # Pruning makes an empty one.
            times.append(label.st_mtime)
    return sum(file.st_size for file in files), max(times, default=0.0)


def _name(partition: Path) -> tuple[str, str]:
    try:
        label = json.loads(label_path(partition).read_bytes())
        return str(label["model"]), str(label["weights"] or "")
    except (OSError, ValueError, KeyError, TypeError):
        return "", ""
