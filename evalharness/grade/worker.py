"""A grading process: answers batches of jobs on a socket until its parent goes away."""

import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from evalharness.grade.grader import equivalent, grade

MEMORY_LIMIT = 2 << 30


def serve(connection: Connection, parent: int, cpu_seconds: float) -> None:
    # A process forked from the parent can hold the socket open, so its end is not enough to go by.
    while os.getppid() == parent:
        if not connection.poll(1):
            continue
        verdicts = []
        for response, gold, thinking_open, truncated in connection.recv():
            # SIGPROF ends the process even inside native code, and counts CPU time, not load.
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            verdicts.append(grade(response, gold, thinking_open=thinking_open, truncated=truncated))
            signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(verdicts)


def main() -> None:
    descriptor, parent, cpu_seconds, niceness = sys.argv[1:]
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with suppress(ValueError, OSError):  # A lower limit is in force, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    # Load the parser first: at the lowest priority, a busy machine would take seconds over it.
    equivalent("x+1", "1+x")
    os.nice(int(niceness))
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(descriptor)), int(parent), float(cpu_seconds))


if __name__ == "__main__":
    main()
