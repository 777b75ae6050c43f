"""A grading process: answers batches of jobs on a socket until its parent goes away."""

import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from evalharness.grade.grader import equivalent
from evalharness.grade.graders import BUILT_IN, find_grader
from evalharness.grade.orphan import end_with_parent

MEMORY_LIMIT = 2 << 30


def serve(connection: Connection, cpu_seconds: float) -> None:
    while True:
        verdicts = []
        for job in connection.recv():
            if job.grader not in BUILT_IN:
                _limit_memory(None)  # Its libraries may map far more than they use, as torch does.
            grader = find_grader(job.grader)  # An import is not on the response's clock.
            # SIGPROF ends the process even inside native code, and counts CPU time, not load.
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            verdicts.append(grader(job))
            signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(verdicts)


def _limit_memory(limit: int | None) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_AS)
    with suppress(ValueError, OSError):  # A lower limit is in force, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (limit or most, most))


def main() -> None:
    descriptor, parent, cpu_seconds, niceness = sys.argv[1:]
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    end_with_parent(int(parent))
    _limit_memory(MEMORY_LIMIT)
    if int(niceness):
        # Load the parser first: at the lowest priority, a busy machine would take seconds over it.
        equivalent("x+1", "1+x")
        os.nice(int(niceness))
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(descriptor)), float(cpu_seconds))


if __name__ == "__main__":
    main()
