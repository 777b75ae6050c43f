"""Grade in other processes while the caller goes on with its own work.

Workers are fresh interpreters, so they inherit no CUDA state and never run the caller's script.
Each is fed by one thread, which sleeps in a system call unless it has something to pass on.
"""

import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Literal, Self

from evalharness.grade.graders import BUILT_IN
from evalharness.grade.verdict import Submission, Verdict
from evalharness.subprocesses import start_worker, usable_cores

Deliver = Callable[[Verdict], None]

_BATCH = 64
_ROWS_A_WORKER = 2000  # Fewer are graded in less time than a second worker saves.
# A worker that uses no CPU (stopped, or swapped out) never meets its CPU limit.
_STALL_SECONDS = 300


def pool_size(workers: int | Literal["auto"], rows: int, runs_programs: bool = False) -> int:
    if workers != "auto":
        return workers
    cores = usable_cores()
    return min(cores, rows) if runs_programs else min(8, cores, 1 + rows // _ROWS_A_WORKER)


class GradingPool:
    """Grading processes, each started when it first has work.

    One worker grades thousands of responses a second, which keeps up with any one generator.
    A response that takes more than `cpu_seconds` gets the outcome `timeout`.
    """

    def __init__(self, workers: int = 1, cpu_seconds: float = 5.0) -> None:
        if workers < 1 or cpu_seconds <= 0:
            raise ValueError("a grading pool needs at least one worker and a positive time limit")
        self._queue: SimpleQueue[tuple[Submission, Deliver] | None] = SimpleQueue()
        self._cpu_seconds = cpu_seconds
        self._workers: list[_Worker] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._closed = False
        self.grow(workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error_type is None)

    def grow(self, workers: int) -> None:
        """Have at least this many."""
        with self._lock:
            self._workers += [
                _Worker(self._cpu_seconds) for _ in range(len(self._workers), workers)
            ]

    def submit(
        self,
        response: str,
        gold: str,
        *,
        thinking_open: bool = False,
        truncated: bool = False,
        grader: str = "math",
        choices: Sequence[str] = (),
    ) -> Future[Verdict]:
        """Queue a response and return at once. The future always ends with a verdict.

        `grader` is `math`, `exact`, `letter`, or the import path of a function.
        """
        future: Future[Verdict] = Future()
        future.set_running_or_notify_cancel()
        submission = Submission(response, gold, thinking_open, truncated, grader, tuple(choices))
        self.put(submission, future.set_result)
        return future

    def map(self, submissions: Sequence[Submission]) -> list[Verdict]:
        """Wait for many verdicts, without the cost of a future for each."""
        done: SimpleQueue[tuple[int, Verdict]] = SimpleQueue()

        def deliver(place: int, verdict: Verdict) -> None:
            done.put((place, verdict))

        for place, submission in enumerate(submissions):
            self.put(submission, partial(deliver, place))
        verdicts = dict(done.get() for _ in submissions)
        return [verdicts[place] for place in range(len(submissions))]

    def put(self, submission: Submission, deliver: Deliver) -> None:
        """`deliver` is called once, from another thread."""
        with self._lock:
            if self._closed:
                raise RuntimeError("this grading pool is closed")
            self._queue.put((submission, deliver))
            for worker in self._workers[len(self._threads) :]:
                thread = threading.Thread(target=self._feed, args=[worker], daemon=True)
                self._threads.append(thread)
                thread.start()

    def close(self, wait: bool = True) -> None:
        """End the workers. With `wait=False`, responses not yet graded get the outcome `error`."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        try:
            if wait:
                self._join()
        finally:
            for worker in self._workers:
                worker.abandon()
            self._join()

    def _join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _feed(self, worker: "_Worker") -> None:
        while batch := self._take_batch(worker.batched):
            verdicts = worker.grade([submission for submission, _ in batch])
            for (_, deliver), verdict in zip(batch, verdicts, strict=True):
                deliver(verdict)
        worker.stop()

    def _take_batch(self, batched: set[str]) -> list[tuple[Submission, Deliver]]:
        """Wait for one submission and add those already queued. Empty once the pool has closed."""
        batch: list[tuple[Submission, Deliver]] = []
        with suppress(Empty):
            while len(batch) < _BATCH:
                item = self._queue.get(block=not batch)
                if item is None:
                    self._queue.put(None)  # Every thread must see the end.
                    break
                batch.append(item)
                if item[0].grader not in batched:
                    break  # A user's function may take seconds, so its work is shared out singly.
        return batch


class _Worker:
    """One grading process, replaced whenever it dies."""

    def __init__(self, cpu_seconds: float) -> None:
        self.batched = set(BUILT_IN)  # and the async functions, as the process finds them
        self._cpu_seconds = cpu_seconds
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._abandoned = False

    def grade(self, batch: list[Submission], retry: bool = True) -> list[Verdict]:
        if self._abandoned:
            return [Verdict("error", None, "pool_closed")] * len(batch)
        try:
            _, connection = self._running or self._start()
            connection.send(batch)
            # Counted a second at a time, so that a suspended job has not stalled when it resumes.
            while any(connection.poll(1) for _ in range(_STALL_SECONDS)):
                if reply := connection.recv():  # None says that a sandboxed program is running.
                    verdicts, self.batched = reply
                    return verdicts
            failure = Verdict("timeout", None, "worker_stalled")
        except Exception as error:  # Whatever went wrong, each submission is owed a verdict.
            failure = Verdict("error", None, f"worker_failed:{type(error).__name__}")
        out_of_time = self.stop() == -signal.SIGPROF
        if out_of_time and len(batch) == 1:
            return [self._timed_out(batch[0])]
        if retry:  # One at a time, so that only the one at fault pays.
            return [self.grade([one], retry=len(batch) > 1)[0] for one in batch]
        return [failure]

    def _timed_out(self, submission: Submission) -> Verdict:
        """It fails a benchmark's metrics too, as a response that never finished thinking does."""
        timeout = Verdict("timeout", None, "cpu_limit")
        if submission.grader in BUILT_IN or not submission.response:
            return timeout
        [blank] = self.grade([submission._replace(response="", thinking_open=True)], retry=False)
        return replace(timeout, metrics=blank.metrics, weights=blank.weights)

    def abandon(self) -> None:
        """From any thread: give up the batch in hand, and refuse more."""
        self._abandoned = True
        if running := self._running:
            running[0].kill()

    def stop(self) -> int | None:
        """End the process and give its exit status."""
        if self._running is None:
            return None
        (process, connection), self._running = self._running, None
        process.kill()
        connection.close()
        return process.wait()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        self._running = start_worker("evalharness.grade.worker", [self._cpu_seconds])
        return self._running
