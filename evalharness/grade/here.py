"""Grading with a function that exists only in this process, such as a closure or a notebook's."""

import contextlib
import copy
import functools
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from evalharness.core.functions import resolve
from evalharness.core.objects import in_memory
from evalharness.errors import UserError
from evalharness.grade import graders
from evalharness.grade.pool import Deliver, GradingPool
from evalharness.grade.verdict import Submission

if TYPE_CHECKING:
    from evalharness.grade.own import OwnGrader

_AT_ONCE = 64  # calls of an async function


def check_grader(name: str) -> graders.Grader:
    if not in_memory(name):
        return graders.check_grader(name)
    taken = _load(name).asks_for
    return graders.Grader(name, "row" in taken, "sandbox" in taken)


def _load(name: str) -> "OwnGrader":
    from evalharness.grade.own import OwnGrader  # asyncio is slow to import.

    try:
        return OwnGrader(resolve(name, "grade", "grader"))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"Can't use the grader {name}: {error}. Give a function of (response, gold) or "
            "(response, row)."
        ) from None


class CallersPool(GradingPool):
    """A plain function runs in the caller's thread, where it may use signals and a GPU.

    An async one runs in another, since a notebook's own thread already has an event loop.
    """

    def __init__(self) -> None:
        super().__init__()
        self._grader = functools.cache(_load)
        self._waiting: SimpleQueue[tuple[OwnGrader, Submission, Deliver]] = SimpleQueue()
        self._thread = ThreadPoolExecutor(1)

    def put(self, submission: Submission, deliver: Deliver) -> None:
        if not in_memory(submission.grader):
            super().put(submission, deliver)
            return
        grader, submission = self._grader(submission.grader), copy.deepcopy(submission)
        if grader.is_async:
            self._waiting.put((grader, submission, deliver))
            self._thread.submit(self._grade_waiting)
        else:
            self._grade(grader, [(submission, deliver)])

    def close(self, wait: bool = True) -> None:
        self._thread.shutdown(cancel_futures=not wait)
        super().close(wait)

    def _grade_waiting(self) -> None:
        batches: dict[OwnGrader, list[tuple[Submission, Deliver]]] = {}
        with contextlib.suppress(Empty):
            for _ in range(_AT_ONCE):
                grader, submission, deliver = self._waiting.get_nowait()
                batches.setdefault(grader, []).append((submission, deliver))
        for grader, batch in batches.items():
            self._grade(grader, batch)

    def _grade(self, grader: "OwnGrader", batch: list[tuple[Submission, Deliver]]) -> None:
        verdicts = grader.grade([submission for submission, _ in batch])
        for (_, deliver), verdict in zip(batch, verdicts, strict=True):
            deliver(verdict)
