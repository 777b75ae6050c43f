"""Worker processes that inherit no CUDA state and never run the caller's script."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path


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
