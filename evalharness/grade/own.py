"""A user's or a benchmark's grading function: checking it, and calling it."""

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from evalharness.core.functions import load_function
from evalharness.core.thinking import after_thinking
from evalharness.errors import UserError
from evalharness.grade.returned import as_verdict, described, failure
from evalharness.grade.verdict import Submission, Verdict, judged
from evalharness.subprocesses import end_with_parent, start_worker

_IMPORT_SECONDS = 120
_ON_REQUEST = ("row", "options", "sandbox")


class OwnGrader:
    """A function of the response, and of the gold or what its parameters' names ask for."""

    def __init__(self, name: str, heartbeat: Callable[[], None] = lambda: None) -> None:
        self._function = load_function(name)
        self._heartbeat = heartbeat
        self._is_benchmark = name.startswith("evalharness.benchmarks.")
        self._signature = inspect.signature(self._function)
        self.asks_for = [name for name in _ON_REQUEST if name in self._signature.parameters]
        self.is_async = any(
            map(inspect.iscoroutinefunction, (self._function, self._function.__call__))  # type: ignore[operator]
        )
        arguments, keywords = self._arguments("", "", dict.fromkeys(self.asks_for))
        self._signature.bind(*arguments, **keywords)

    def prepare(self) -> None:
        """A benchmark's module may have `prepare`, which fetches once what every worker needs."""
        if self._is_benchmark:
            getattr(inspect.getmodule(self._function), "prepare", lambda: None)()

    def grade(self, submissions: Sequence[Submission]) -> list[Verdict]:
        """An async function's calls overlap."""

        async def together() -> list[Verdict]:
            return await asyncio.gather(*map(self._grade, submissions))

        if self.is_async:
            return _event_loop().run(together())
        # Outside the loop, since a plain function may well start one of its own.
        return [self._grade_plainly(submission) for submission in submissions]

    def _grade_plainly(self, submission: Submission) -> Verdict:
        try:
            returned = self._call(submission)
            if inspect.iscoroutine(returned):  # A decorator hid that it is async.
                returned = _event_loop().run(returned)
            return as_verdict(returned, submission.truncated)
        except (Exception, SystemExit) as error:
            return failure("grader", error)

    async def _grade(self, submission: Submission) -> Verdict:
        try:
            returned = self._call(submission)
            if inspect.iscoroutine(returned):
                returned = await returned
            return as_verdict(returned, submission.truncated)
        except (Exception, SystemExit) as error:
            return failure("grader", error)

    def _call(self, submission: Submission) -> Any:
        text = after_thinking(submission.response, submission.thinking_open, submission.truncated)
        if text is not None:
            return self._call_with(text, submission)
        verdict = judged(None, None, "unclosed_thinking", submission.truncated)
        if not self._is_benchmark:
            return verdict
        # It fails all that a response is scored on, such as each of its prompt's instructions.
        empty = as_verdict(self._call_with("", submission), submission.truncated)
        return replace(verdict, metrics=dict.fromkeys(empty.metrics, 0.0), weights=empty.weights)

    def _call_with(self, text: str, submission: Submission) -> Any:
        asked = {name: self._requested(name, submission) for name in self.asks_for}
        arguments, keywords = self._arguments(
            text, list(submission.golds) or submission.gold, asked
        )
        return self._function(*arguments, **keywords)

    def _requested(self, name: str, submission: Submission) -> Any:
        if name == "sandbox":
            return _sandbox(submission.sandbox, self._heartbeat)
        return dict(getattr(submission, name) or {})

    def _arguments(
        self, text: str, gold: object, asked: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        if not asked:
            return [text, gold], {}
        others = [one for one in self._signature.parameters.values() if one.name not in asked]
        for parameter in others[1:2]:
            required = parameter.default is parameter.empty
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if named and (required or parameter.name == "gold"):
                return [text], asked | {parameter.name: gold}
        return [text], asked


@functools.cache
def _sandbox(mechanism: str | None, heartbeat: Callable[[], None]) -> Any:
    from evalharness.sandbox import Sandbox, choose_mechanism

    return Sandbox(mechanism or choose_mechanism("auto"), heartbeat)


@functools.cache
def _event_loop() -> asyncio.Runner:
    """One for the process, since a client made at import may keep connections between calls."""
    return asyncio.Runner()


def parameters(name: str) -> list[str]:
    """What the function asks for. It is tried in a worker, since an import may hang or crash."""
    process, connection = start_worker("evalharness.grade.own", [name])
    try:
        answered = connection.poll(_IMPORT_SECONDS)
        found = connection.recv() if answered else f"importing it took over {_IMPORT_SECONDS} s"
    except EOFError:
        found = f"importing it ended the process with status {process.wait()}"
    finally:
        connection.close()
        process.kill()
        process.wait()
    if isinstance(found, UserError):
        raise found
    if isinstance(found, str):
        raise UserError(
            f"Can't use the grader {name}: {found}. Name a function of (response, gold) or "
            "(response, row), as module:function or file.py:function."
        )
    return list(found)


if __name__ == "__main__":
    end_with_parent(int(sys.argv[2]))
    with Connection(int(sys.argv[1])) as parent:
        try:
            grader = OwnGrader(sys.argv[3])
            grader.prepare()
            parent.send(grader.asks_for)
        except UserError as error:  # It names its own way out, such as a missing extra.
            parent.send(error)
        except (Exception, SystemExit) as error:
            parent.send(described(error))
