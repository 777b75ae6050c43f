"""The sample store: each finished sample, saved at once under a key for all that decides it.

    RUNS/.store/v1/<shelf>/<time>-<random>.samples

A shelf holds the samples of one model under one set of settings. Each process appends to a file
of its own and reads everyone's, so there are no locks, which network file systems get wrong.
Each record has a checksum: one that a crash or a full disk cut short is never read.
"""

import hashlib
import json
import os
import shutil
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from evalharness.errors import UserError
from evalharness.generate.requests import Continuation, Request
from evalharness.results.records import Record

STORE_VERSION = 1

_HEADER = struct.Struct("<16sBI")  # key, tag, words in the body; the body and a CRC-32 follow

R = TypeVar("R", bound=Record)


def store_root(runs: str) -> Path:
    return Path(runs).expanduser() / ".store" / f"v{STORE_VERSION}"


def sample_key(request: Request) -> bytes:
    """What tells a shelf's samples apart. The seed covers the run's seed and the sample number."""
    return _key([request.seed, *request.prompt_ids])


def continuation_key(continuation: Continuation) -> bytes:
    context = continuation.context_ids
    return _key([len(context), *context, *continuation.token_ids])


def _key(words: list[int]) -> bytes:
    return hashlib.blake2b(np.array(words, dtype="<i8").tobytes(), digest_size=16).digest()


class Shelf(Generic[R]):
    """The records of one `kind` that share `conditions`: all that decides them but their keys."""

    def __init__(self, runs: str, conditions: dict[str, Any], kind: type[R]) -> None:
        name = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:32]
        self._folder = store_root(runs) / name
        self._kind = kind
        self._descriptor: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def find(self, keys: Collection[bytes]) -> dict[bytes, list[R]]:
        """The stored records for each of `keys`, oldest first."""
        found = defaultdict(list)
        for path in sorted(self._folder.glob("*.samples")):
            try:
                for key, tag, body in _records(path, keys):
                    found[key].append(self._kind.unpack(tag, body))
            except OSError:  # Deleted meanwhile, or another user's and unreadable.
                continue
        return found

    def open_for_writing(self) -> None:
        """Call before generating, so that a tree that can't be written to costs no work."""
        path = self._folder / f"{time.time_ns():020}-{os.urandom(4).hex()}.samples"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None

    def save(self, key: bytes, value: R) -> None:
        """Unbuffered, so that the sample outlives the process from here on."""
        assert self._descriptor is not None
        tag, body = value.pack()
        record = _HEADER.pack(key, tag, len(body) // 4) + body
        record += zlib.crc32(record).to_bytes(4, "little")
        try:
            while record:
                record = record[os.write(self._descriptor, record) :]
        except OSError as error:
            raise self._unwritable(error) from None

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _unwritable(self, error: OSError) -> UserError:
        return UserError(
            f"Can't save samples in {self._folder.parents[1]}: {error.strerror}. Mend that and "
            "run the same command, which keeps the samples saved so far, or set runs= elsewhere."
        )


def _records(path: Path, keys: Collection[bytes]) -> Iterator[tuple[bytes, int, bytes]]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            key, tag, count = _HEADER.unpack(header)
            if key not in keys or 4 * count > size:
                file.seek(4 * count + 4, os.SEEK_CUR)
                continue
            body, checksum = file.read(4 * count), file.read(4)
            if checksum == zlib.crc32(header + body).to_bytes(4, "little"):
                yield key, tag, body
