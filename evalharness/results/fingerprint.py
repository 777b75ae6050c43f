"""A hash of a checkpoint's content, computed once for each version of each file."""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evalharness.results.files import write_text
from evalharness.subprocesses import usable_cores

_CHUNK = 2**24
_BLOCK = 2**18  # stays in the CPU's cache between the read and the hash
# A file written twice within one tick of the file system's clock keeps its times.
_SETTLED_NANOSECONDS = 2 * 10**9

Stamp = tuple[str, int, int, int]


def stamp(path: Path) -> Stamp:
    """What changes whenever a file does. Unlike mtime, ctime can't be set back."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unchanged(stamps: Sequence[Stamp]) -> bool:
    try:
        return all(stamp(Path(one[0])) == one for one in stamps)
    except FileNotFoundError:
        return False


def fingerprint(files: Sequence[Path], remembered: Path, write: bool = True) -> str:
    """One hash of these files' contents. Each file's own is kept in the folder `remembered`."""
    digests = [_remembered_digest(path, remembered, write) for path in files]
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:32]


def _remembered_digest(path: Path, remembered: Path, write: bool) -> str:
    before = stamp(path)
    note = remembered / hashlib.sha256(ascii(before).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError):
        if len(known := note.read_text()) == 64:
            return known
    settled = time.time_ns() - before[3] > _SETTLED_NANOSECONDS
    digest = _digest(path, before[1])
    if write and settled and stamp(path) == before:
        with contextlib.suppress(OSError):
            remembered.mkdir(parents=True, exist_ok=True)
            write_text(note, digest)
    return digest


def _digest(path: Path, size: int) -> str:
    """SHA-256 over the SHA-256 of each chunk, so that every core can take a share."""
    with path.open("rb") as file, ThreadPoolExecutor(min(16, usable_cores())) as threads:

        def chunk_digest(start: int) -> bytes:
            digest = hashlib.sha256()
            for offset in range(start, min(start + _CHUNK, size), _BLOCK):
                digest.update(os.pread(file.fileno(), _BLOCK, offset))
            return digest.digest()

        chunks = threads.map(chunk_digest, range(0, size, _CHUNK))
        return hashlib.sha256(b"".join(chunks)).hexdigest()
