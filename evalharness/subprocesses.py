"""Worker processes that inherit no CUDA state and never run the caller's script."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path


def usable_cores() -> int:
    """Those that this process may use: a Slurm job or a container sees the whole host's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_worker(
    module: str, arguments: Sequence[object] = (), env: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `python -m module SOCKET PARENT arguments...`, and give our end of that socket."""
    ours, theirs = Pipe()
    paths = [str(Path(__file__).parents[1]), *(str(path) for path in sys.path if path)]
    words = map(str, (theirs.fileno(), os.getpid(), *arguments))
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *words],
            env={**os.environ, **(env or {}), "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,  # Ctrl-C is for the parent, which may still want its results.
        )
    return process, ours


def end_with_parent(parent: int) -> None:
    """Call in a worker, with PARENT. A parent that is killed can't end it, busy or stuck."""

    def watch() -> None:
        # A fork of the parent can hold the socket open, so its end is not enough to go by.
        while os.getppid() == parent:
            time.sleep(0.25)
        os.killpg(os.getpid(), signal.SIGKILL)  # The group holds what the worker started.

    threading.Thread(target=watch, daemon=True).start()
