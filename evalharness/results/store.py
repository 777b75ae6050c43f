"""The sample store: each finished sample, saved at once under a key for all that decides it.

    RUNS/.store/v1/<partition>/<time>-<random>.samples
    RUNS/.store/v1/labels/<partition>     its model's name; changed at each use, locked during one

A partition holds the samples of one model under one set of settings. Each process appends to a
file of its own and reads everyone's, so neither needs a lock, which network file systems get wrong.
Each record has a checksum: one that a crash or a full disk cut short is never read.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from evalharness.errors import UserError
from evalharness.results.records import Record

STORE_VERSION = 1
LABELS = "labels"

_HEADER = struct.Struct("<16sBI")  # key, tag, words in the body; the body and a CRC-32 follow

R = TypeVar("R", bound=Record)


def store_root(runs: str) -> Path:
    return Path(runs).expanduser() / ".store" / f"v{STORE_VERSION}"


class Store:
    """One command's partitions, so that its runs find each other's samples."""

    def __init__(self, runs: str) -> None:
        self.root = store_root(runs)
        self._partitions: dict[str, Partition[Any]] = {}

    def partition(
        self, conditions: Mapping[str, Any], kind: type[R], model: str = ""
    ) -> "Partition[R]":
        """The records that share `conditions`: all that decides them but their keys."""
        name = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:32]
        if name not in self._partitions:
            label = {"model": model, "weights": conditions.get("weights")}
            self._partitions[name] = Partition(self.root / name, kind, label)
        return self._partitions[name]

    def close(self, keep: Collection["Partition[Any]"] = ()) -> None:
        for partition in self._partitions.values():
            if partition not in keep:
                partition.close()


class Partition(Generic[R]):
    def __init__(self, folder: Path, kind: type[R], label: Mapping[str, str | None]) -> None:
        self.folder, self._kind, self._label = folder, kind, label
        self._claim: BinaryIO | None = None
        self._index: dict[bytes, list[tuple[Path, int]]] | None = None  # files and offsets
        self._sizes: dict[Path, int] = {}  # how much of each file was indexed or written here
        self._writing: tuple[Path, int] | None = None  # our file and its descriptor

    def claim(self) -> None:
        """Record this use, and keep the partition from being pruned until it is closed."""
        if self._claim:
            return
        with contextlib.suppress(OSError):  # A tree that can only be read still serves.
            while not self._claim:
                self._claim = file = open_label(self.folder)
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_SH)  # It waits only for a pruning of this one.
                if not os.fstat(file.fileno()).st_nlink:
                    self.close()
            file.truncate(file.write(json.dumps(self._label).encode()))

    def find(self, keys: Iterable[bytes]) -> dict[bytes, list[R]]:
        """The stored records for each of `keys`, oldest first."""
        index, offsets = self._indexed(), defaultdict(list)
        for key in set(keys):
            for path, offset in index.get(key, ()):
                offsets[path].append(offset)
        found = defaultdict(list)
        for path in sorted(offsets):
            # It may have been deleted meanwhile.
            with contextlib.suppress(OSError), path.open("rb") as file:
                for key, tag, body in _records(file, sorted(offsets[path])):
                    found[key].append(self._kind.unpack(tag, body))
        return found

    def keys(self) -> set[bytes]:
        return set(self._indexed())

    def open_for_writing(self) -> None:
        """Call before generating, so that a tree that can't be written to costs no work."""
        if self._writing:
            return
        path = self.folder / f"{time.time_ns():020}-{os.urandom(4).hex()}.samples"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._writing = path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None
        self._sizes[path] = 0
        with contextlib.suppress(OSError):  # It only tells `discard` that the file is in use.
            fcntl.flock(self._writing[1], fcntl.LOCK_EX | fcntl.LOCK_NB)

    def save(self, key: bytes, value: R) -> None:
        """Unbuffered, so that the sample outlives the process from here on."""
        self.open_for_writing()
        assert self._writing
        path, descriptor = self._writing
        tag, body = value.pack()
        record = _HEADER.pack(key, tag, len(body) // 4) + body
        unwritten = record = record + zlib.crc32(record).to_bytes(4, "little")
        try:
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
        except OSError as error:
            self.close()  # Nothing that follows half a record could be read.
            raise self._unwritable(error) from None
        if self._index is not None:
            self._index.setdefault(key, []).append((path, self._sizes[path]))
        self._sizes[path] += len(record)

    def close(self) -> None:
        if self._writing:
            os.close(self._writing[1])
        if self._claim:
            self._claim.close()
        self._writing = self._index = self._claim = None

    def discard(self) -> None:
        """Delete what this process has read or written, but no file that another is adding to."""
        self.close()
        for path, size in self._sizes.items():
            with contextlib.suppress(OSError):
                if path.stat().st_size == size and not is_locked(path):
                    path.unlink()
        self._sizes = {}
        self._index = {}  # What is left is another run's.
        with contextlib.suppress(OSError):
            self.folder.rmdir()
            label_path(self.folder).unlink()

    def _indexed(self) -> dict[bytes, list[tuple[Path, int]]]:
        if self._index is None:
            self._index = {}
            for path in self.folder.glob("*.samples"):
                # It may have been deleted meanwhile, or be another user's and unreadable.
                with contextlib.suppress(OSError), path.open("rb") as file:
                    self._sizes[path] = size = os.fstat(file.fileno()).st_size
                    for key, offset in _keys(file, size):
                        self._index.setdefault(key, []).append((path, offset))
        return self._index

    def _unwritable(self, error: OSError) -> UserError:
        return UserError(
            f"Can't save samples in {self.folder.parents[1]}: {error.strerror}. Fix that and "
            "run the same command, which keeps the samples saved so far, or set runs= elsewhere."
        )


class Unstored(Partition[R]):
    """For a model whose samples no later run could use."""

    def __init__(self, kind: type[R]) -> None:
        super().__init__(Path(os.devnull), kind, {})  # It holds no file to read.

    def claim(self) -> None:
        pass

    def open_for_writing(self) -> None:
        pass

    def save(self, key: bytes, value: R) -> None:
        pass


def label_path(partition: Path) -> Path:
    return partition.parent / LABELS / partition.name


def open_label(partition: Path) -> BinaryIO:
    path = label_path(partition)
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)  # noqa: PTH123


def _keys(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    offset = 0
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        key, _, words = _HEADER.unpack(header)
        end = offset + _HEADER.size + 4 * words + 4
        if end > size:
            return
        yield key, offset
        offset = file.seek(end)


def _records(file: BinaryIO, offsets: Iterable[int]) -> Iterator[tuple[bytes, int, bytes]]:
    for offset in offsets:
        file.seek(offset)
        if len(header := file.read(_HEADER.size)) == _HEADER.size:
            key, tag, words = _HEADER.unpack(header)
            body, checksum = file.read(4 * words), file.read(4)
            if checksum == zlib.crc32(header + body).to_bytes(4, "little"):
                yield key, tag, body


def is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks.
            return isinstance(error, BlockingIOError)
    return False
