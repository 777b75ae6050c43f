"""Run a program in a fresh confined process, watch it, and say how it ended."""

import contextlib
import inspect
import json
import os
import pickle
import re
import resource
import select
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from evalharness.core.text import storable
from evalharness.sandbox.launch import ForkServer, contents, memory_file
from evalharness.sandbox.result import Execution, Limits, SandboxError, Status
from evalharness.sandbox.script import run_script
from evalharness.sandbox.server import READY, Program, signature

MECHANISMS = ("landlock", "bubblewrap", "unsafe")

_DEFAULTS = Limits()
_TICK_SECONDS = 0.05
_MOST_THREADS = 256
_REASONS: dict[Status, str] = {
    "cpu_limit": "used up its CPU time",
    "memory_limit": "used up its memory",
    "output_limit": "wrote too much output",
    "stalled": "slept or blocked for too long",
}


class Sandbox:
    """Runs one program at a time. `heartbeat` is called often while one runs."""

    def __init__(self, mechanism: str, heartbeat: Callable[[], None] = lambda: None) -> None:
        if mechanism not in MECHANISMS:
            raise ValueError(f"{mechanism!r} is not a mechanism: call choose_mechanism first")
        self.mechanism = mechanism
        self._heartbeat = heartbeat
        self._servers: dict[str, ForkServer] = {}  # by the module that each has loaded
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def run(
        self, program: str, *, stdin: str | bytes = b"", limits: Limits = _DEFAULTS
    ) -> Execution:
        """Run it as `__main__`. Only the status `finished` means that it reached its end."""
        return self.call(run_script, program, stdin=stdin, limits=limits)

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        stdin: str | bytes = b"",
        limits: Limits = _DEFAULTS,
    ) -> Execution:
        """Call a function of ours that runs a program, and collect what it yields or returns.

        Its module is loaded once, so what that imports costs a child nothing. It may import only
        the standard library and installed packages. Values come back as JSON.
        """
        key = os.urandom(16)
        sizes = (limits.cpu_seconds, limits.memory_bytes, limits.output_bytes)
        request = pickle.dumps(tuple(Program(key, function.__name__, arguments, *sizes)))
        stdin = stdin.encode(errors="replace") if isinstance(stdin, str) else stdin
        with self._lock, contextlib.ExitStack() as stack:
            # stdin, stdout, stderr, records, the request, and how the child's setting up went
            filled = (stdin, b"", b"", b"", request, b"")
            files = [stack.enter_context(memory_file(data)) for data in filled]
            try:
                server = self._server(function.__module__)
                pid = server.start_child([file.fileno() for file in files])
                stopped = self._watch(server, pid, limits)
                code, seconds = server.receive()
            except BaseException:
                self.close()
                raise
            stdout, stderr, written = outputs = [contents(file) for file in files[1:4]]
            if (report := contents(files[5])) != READY:
                raise SandboxError(report.decode() or f"a child ended early, with status {code}")
        records = _signed_records(written, key)
        if seconds > limits.cpu_seconds or -code in (signal.SIGPROF, signal.SIGXCPU):
            stopped = "cpu_limit"
        if max(map(len, outputs)) > limits.output_bytes or -code == signal.SIGXFSZ:
            stopped = "output_limit"
        status, error = (stopped, "") if stopped else _ending(records, code)
        _refuse_lower_limits(status, limits)
        return Execution(
            status,
            storable(_REASONS.get(status, error)),
            [value for kind, value in records if kind == "value"],
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
            code if status == "exited" else None,
            seconds,
        )

    def _server(self, module: str) -> ForkServer:
        if module not in self._servers:
            source = inspect.getsource(sys.modules[module])
            self._servers[module] = ForkServer(self.mechanism, source)
        return self._servers[module]

    def _watch(self, server: ForkServer, pid: int, limits: Limits) -> Status | None:
        """Wait for the child to end, or kill it and say why.

        Idle time is counted in looks at the child, so a suspended machine adds at most one.
        """
        ended = select.poll()
        ended.register(server.socket, select.POLLIN)
        idle, cpu_before = 0.0, 0.0
        self._heartbeat()
        while not ended.poll(_TICK_SECONDS * 1000):
            self._heartbeat()
            cpu, states = _look_at(pid)
            if not states:  # Without /proc, all that we know is that it is taking very long.
                idle += _TICK_SECONDS * limits.idle_seconds / (10 * limits.cpu_seconds + 60)
            elif cpu == cpu_before and {"R", "D"}.isdisjoint(states):
                idle += _TICK_SECONDS
            cpu_before = cpu
            over: dict[Status, bool] = {
                "cpu_limit": cpu > limits.cpu_seconds,
                "memory_limit": len(states) > _MOST_THREADS,
                "stalled": idle > limits.idle_seconds,
            }
            if status := next((status for status in over if over[status]), None):
                server.kill_child()
                return status
        return None


def _look_at(pid: int) -> tuple[float, list[str]]:
    """Its CPU time, and each thread's state. R includes waiting for a core, and D for a disk."""
    folder = Path(f"/proc/{pid}")
    cpu, states = 0.0, []
    with contextlib.suppress(OSError):
        # When memory runs out, the kernel should end a program before it ends the model.
        (folder / "oom_score_adj").write_text("1000")
    with contextlib.suppress(OSError, IndexError):  # It may end as we look.
        fields = _stat(folder)
        cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        for thread in (folder / "task").iterdir():
            states.append(_stat(thread)[0].decode())
    return cpu, states


def _stat(folder: Path) -> list[bytes]:
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


def _signed_records(written: bytes, key: bytes) -> list[Any]:
    records: list[Any] = []
    for signed, text in re.findall(rb"\n([0-9a-f]{32})(.*)", written):
        if signed == signature(key, len(records), text):
            records.append(json.loads(text))
    return records


def _ending(records: list[Any], code: int) -> tuple[Status, str]:
    for kind, error in records[-1:]:
        if kind in ("finished", "raised", "memory_limit"):
            return kind, error
    if code >= 0:
        return "exited", f"exited early, with status {code}"
    if -code == signal.SIGKILL:
        raise SandboxError("a program was killed from outside; if memory is short, lower workers=")
    return "crashed", f"crashed: {signal.strsignal(-code)}"


def _refuse_lower_limits(status: Status, limits: Limits) -> None:
    """A program that met this machine's limit might have passed under ours."""
    for limited, kind, ours, option in (
        ("cpu_limit", resource.RLIMIT_CPU, limits.cpu_seconds, "-t"),
        ("memory_limit", resource.RLIMIT_AS, limits.memory_bytes, "-v"),
        ("output_limit", resource.RLIMIT_FSIZE, limits.output_bytes, "-f"),
    ):
        if status == limited and 0 <= resource.getrlimit(kind)[1] < ours:
            raise SandboxError(f"a program met `ulimit {option}`, which is below the sandbox's")
