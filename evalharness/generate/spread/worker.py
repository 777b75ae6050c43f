"""A worker process: one engine, doing the jobs that arrive on a socket."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from evalharness import collect_rarely
from evalharness.errors import UserError
from evalharness.generate.spread.messages import Event, Generate, Lost, Opened, Tokens

_REPORT_SECONDS = 0.1


class TokenReports:
    """Gathers each step's count of tokens into a few messages a second."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        self._send, self._count, self._due = send, 0, 0.0

    def add(self, count: int) -> None:
        self._count += count
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._count:
            self._send(Tokens(self._count))
        self._count, self._due = 0, time.monotonic() + _REPORT_SECONDS


def serve(connection: Connection) -> None:
    engine = connection.recv().open_engine()
    connection.send(Opened(engine.device_name))
    tokens = TokenReports(connection.send)
    while True:
        job = connection.recv()
        if isinstance(job, Generate):
            results = engine.generate(job.requests, job.sampling, tokens.add)
        else:
            results = engine.score(job.continuations)
        for result in results:
            tokens.flush()  # A job's last result must be its last message.
            connection.send(result)


def _end_with(parent: int) -> None:
    """A parent that is killed can't end us, and a device's memory must not stay taken."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    collect_rarely()
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    connection = Connection(descriptor)
    with suppress(ConnectionError):
        try:
            serve(connection)
        except (EOFError, BrokenPipeError, ConnectionResetError):  # The parent is gone.
            pass
        except UserError as error:
            connection.send(UserError(str(error)))  # A subclass may not survive pickling.
        except Exception as error:
            traceback.print_exc()
            connection.send(Lost(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
