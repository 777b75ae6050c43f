"""`python killer.py SEED TRIALS KEY...`: a command run whole, then killed at random and resumed.

Forks spare each victim the import of torch, and its own CPU time says when it dies, so a busy
machine changes little. Trial N ends in `N/out`, and `N/paid` names each answer that an engine gave.
"""

import contextlib
import faulthandler
import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil

import evalharness.generate.engine
import evalharness.run.sweep  # noqa: F401
from evalharness.cli import evaluate
from evalharness.run.driver import Driver

KILLS = (signal.SIGKILL, signal.SIGINT)


def victim(folder, keys, number, seconds):
    os.setsid()
    faulthandler.dump_traceback_later(120, exit=True)
    paid, receive = (
        os.open(folder / "paid", os.O_WRONLY | os.O_CREAT | os.O_APPEND),
        Driver._receive,
    )

    def noted(driver, name, result):
        os.write(paid, f"{name[0].folder.name} {name[1].hex()}\n".encode())
        receive(driver, name, result)

    Driver._receive = noted
    kill = os.killpg if number == signal.SIGINT else os.kill  # as a terminal does, or the kernel
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPROF, lambda *_: kill(os.getpid(), number))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    sys.argv[1:] = [*keys, f"runs={folder}/runs", f"out={folder}/out"]
    evaluate.main()


def left_of(session):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                yield process.cmdline()


def play(folder, keys, number=None, seconds=0):
    """Whether it was killed."""
    folder.mkdir(exist_ok=True)
    if (pid := os.fork()) == 0:
        try:
            victim(folder, keys, number, seconds)
        except SystemExit as end:
            signal.setitimer(signal.ITIMER_PROF, 0)
            (folder / "seconds").write_text(str(time.process_time()))
            os._exit(end.code or 0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in ((0, -number, 128 + number) if number else (0,)), status
    deadline = time.monotonic() + 30
    while left := list(left_of(pid)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
    return status != 0


def is_finished(out):
    return out.is_dir() and any(out.iterdir()) and not (out / ".unfinished").exists()


if __name__ == "__main__":
    seed, trials, *keys = sys.argv[1:]
    play(Path("whole"), keys)
    rng, whole, kills = random.Random(seed), float(Path("whole/seconds").read_text()), 0
    for folder in (Path(str(trial)) for trial in range(int(trials))):
        for number in (*rng.sample(KILLS, 2), None):
            if not is_finished(folder / "out"):
                kills += play(folder, keys, number, rng.uniform(0.2, 0.9) * whole if number else 0)
    print(kills)
