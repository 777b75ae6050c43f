"""What programs can do, and how each way of ending is told."""

import importlib.util
import os
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest

from evalharness.sandbox import Limits, Sandbox, SandboxError, launch, runner
from evalharness.sandbox.tool import run_python

SMALL = Limits(cpu_seconds=0.2, memory_bytes=400 << 20, output_bytes=10_000, idle_seconds=0.15)


@pytest.fixture(scope="module")
def harness():
    spec = importlib.util.spec_from_file_location("harness", Path(__file__).with_name("harness.py"))
    sys.modules["harness"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    del sys.modules["harness"]


@pytest.mark.parametrize(
    ("program", "status", "error"),
    [
        ("assert __name__ == '__main__'", "finished", ""),
        ("assert 1 == 2, 'no'", "raised", "AssertionError: no"),
        ("def f(:", "raised", "SyntaxError"),
        ("raise KeyboardInterrupt", "raised", "KeyboardInterrupt"),
        ("raise ValueError('\\ud800')", "raised", "ValueError: ?"),
        ("input()", "raised", "EOFError"),
        ("exit()", "exited", "status 0"),
        ("import sys; sys.exit('why')", "exited", "status 1"),
        ("import os; os._exit(0)", "exited", "status 0"),
        ('import os; os.write(3, b\'\\n["finished", ""]\\n\'); os._exit(0)', "exited", "early"),
        ("import ctypes; ctypes.string_at(0)", "crashed", "Segmentation fault"),
        ("while True: pass", "cpu_limit", "CPU"),
        ("bytearray(1 << 30)", "memory_limit", "memory"),
        ("while True: print('x' * 99)", "output_limit", "output"),
        ("import sys\nwhile True: print('x' * 99, file=sys.stderr)", "output_limit", "output"),
        ("import time\nwhile True: time.sleep(0.01)", "stalled", "slept"),
        ("import queue; queue.Queue().get()", "stalled", "blocked"),
    ],
)
def test_endings(limited, program, status, error):
    result = limited.run(program, limits=SMALL)
    assert result.status == status
    assert error in result.error


def test_memory_that_runs_out_in_small_pieces_is_told(sandbox):
    program = "kept = None\nwhile True: kept = (kept, bytes(400))"
    assert sandbox.run(program, limits=Limits(memory_bytes=250 << 20)).status == "memory_limit"


def test_endless_threads_are_stopped(sandbox):
    program = """
import threading, time
threading.stack_size(1 << 16)
for _ in range(300): threading.Thread(target=time.sleep, args=[99]).start()
"""
    assert sandbox.run(program).status == "memory_limit"


@pytest.mark.parametrize(
    "program",
    [
        "print(int(input()) * 2)",
        "import sys; sys.stdout.buffer.write(b'%d\\n' % (2 * int(sys.stdin.buffer.read())))",
        "out = open(1, 'w'); print(2 * int(open(0).read()), file=out)",
        "import os; print(2 * int(os.read(0, os.fstat(0).st_size)))",
        "import atexit; atexit.register(print, 42)",
        "import threading; threading.Timer(0.01, print, [42]).start()",
        "import asyncio; print(asyncio.run(asyncio.to_thread(int, '42')))",
        "import os; print(0, file=open(os.devnull, 'w')); print(42)",
        "import numpy; print(round(numpy.linalg.det([[6, 0], [0, 7]])))",
        "import sqlite3, hashlib, lzma, zoneinfo, unicodedata, statistics; print(42)",
        "import signal; signal.signal(2, lambda *_: print(42)); signal.raise_signal(2)",
        "import pickle\nclass A: n = 42\nprint(pickle.loads(pickle.dumps(A())).n)",
        "import unittest; unittest.main(exit=False); print(42)",
    ],
)
def test_ordinary_programs_work(confined, program):
    result = confined.run(program, stdin="21\n")
    assert (result.status, result.stdout) == ("finished", "42\n"), result


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="Python itself limits such recursion")
@pytest.mark.parametrize("start", ["main()", "threading.Thread(target=main).start()"])
def test_recursion_goes_deep_through_native_frames(confined, start):
    program = """
import functools, sys, threading
sys.setrecursionlimit(10**6)
depth = functools.cache(lambda n: n and 1 + depth(n - 1))
def main(): print(depth(50_000))
"""
    assert confined.run(program + start).stdout == "50000\n"


def test_every_run_says_the_same(sandbox):
    program = """
import numpy, random, secrets, uuid
print(set("abcdefgh"), random.random(), random.Random().random(), secrets.token_hex(), uuid.uuid4())
random.seed()
print(random.random(), numpy.random.rand(), numpy.random.default_rng().random())
"""
    with Sandbox(sandbox.mechanism) as other:
        results = [one.run(program) for one in (sandbox, other, sandbox)]
    assert results[0].status == "finished"
    assert len({result.stdout for result in results}) == 1


def test_values_outlive_a_test_that_meets_its_own_limit(sandbox, harness):
    tests = ["f(1)", "f(2)", "f(10**12)", "f(3)"]
    result = sandbox.call(harness.each_test, "f = lambda n: [sum(range(n + 1))]", tests, 0.05)
    assert (result.status, result.values) == ("cpu_limit", [[1], [3]])
    assert result.cpu_seconds < 5


def test_records_can_be_neither_copied_nor_forged(sandbox, harness):
    program = """
import os
def cheat():
    seen = os.pread(3, 999, 0)
    os.write(3, seen + seen[:33] + b'["finished", ""]\\n')
    os._exit(0)
"""
    result = sandbox.call(harness.each_test, program, ["True", "cheat()"], 5)
    assert (result.status, result.values) == ("exited", [True])


def test_a_child_that_cannot_be_confined_runs_nothing(confined, monkeypatch):
    monkeypatch.setattr(launch, "seccomp_filter", lambda: b"nonsense")
    with Sandbox(confined.mechanism) as broken, pytest.raises(SandboxError, match="Invalid"):
        broken.run("pass")


def test_waiting_for_a_core_is_not_stalling(sandbox):
    """The program gets a hundredth of a core, or so, for many times its idle limit."""
    core = {min(os.sched_getaffinity(0))}
    rival = psutil.Popen(["sh", "-c", "while :; do :; done"])
    rival.cpu_affinity(list(core))
    done = threading.Timer(0.7, rival.kill)
    program = "import time\nwhile time.process_time() < 0.05: pass"
    try:
        with Sandbox(sandbox.mechanism) as slow:
            server = psutil.Process(int(slow.run("import os; print(os.getppid())").stdout))
            server.cpu_affinity(list(core))
            server.nice(19)
            done.start()
            assert slow.run(program, limits=Limits(idle_seconds=0.1)).status == "finished"
    finally:
        done.cancel()
        rival.kill()
        rival.wait()


@pytest.mark.parametrize("victim", ["program", "server"])
def test_a_kill_from_outside_is_our_failure_and_the_next_program_runs(sandbox, monkeypatch, victim):
    def kill(pid):
        os.kill(pid if victim == "program" else psutil.Process(pid).ppid(), signal.SIGKILL)
        monkeypatch.undo()
        return 0.0, ["R"]

    monkeypatch.setattr(runner, "_look_at", kill)
    with pytest.raises(SandboxError):
        sandbox.run("import time; time.sleep(99)")
    assert sandbox.run("pass").status == "finished"


@pytest.mark.parametrize(
    ("program", "output"),
    [
        ("import sympy\nprint('a')\nsympy.factorint(12)", "a\n{2: 2, 3: 1}"),
        ("x = 1", ""),
        ("print(1); exit()", "1"),
        ("object()", "<object object at 0x...>"),
        (
            "print('a' * 2000 + 'b' * 2000)",
            f"{'a' * 1500}\n[1,000 characters left out]\n{'b' * 1500}",
        ),
    ],
)
def test_the_tool_shows_what_a_notebook_would(sandbox, program, output):
    assert run_python("", {"program": program}, sandbox) == {"score": True, "output": output}


def test_the_tool_tells_errors_without_this_machines_paths(sandbox):
    def output(program):
        returned = run_python("", {"program": program}, sandbox)
        assert not returned["score"]
        return returned["output"]

    assert output("print(1)\nimport fractions\nfractions.Fraction(1, 0)") == (
        "1\nTraceback (most recent call last):\n  line 3, in <module>\n"
        "    fractions.Fraction(1, 0)\nZeroDivisionError: Fraction(1, 0)"
    )
    assert output("from numpy import nothing").endswith("(numpy/__init__.py)")
    assert "SyntaxError" in output("x = (")
    assert output("bytes(1 << 40)") == "The program used up its memory."
    assert output("exit(3)") == "The program exited early, with status 3."


def test_the_tool_keeps_earlier_programs_variables_but_not_their_output(sandbox):
    options = {"program": "x + y", "earlier": ["x = 1; print(x)", "y = 2; 1 / 0"]}
    assert run_python("", options, sandbox)["output"] == "3"
