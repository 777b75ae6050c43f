"""A user's grading function: `module:function`, `module.function` or `file.py:function`."""

import functools
import importlib
import importlib.util
import inspect
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalharness.errors import UserError
from evalharness.grade.extract.final import after_thinking
from evalharness.grade.launch import python_module
from evalharness.grade.verdict import Job, Verdict

_IMPORT_SECONDS = 120
_LONGEST_MESSAGE = 200
_REFUSED = 3  # the exit status of a check that has printed why


def check_function(name: str) -> str:
    """Import it as a worker would, in another process, since it may hang or end the process."""
    source, function = _parts(name)
    file = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
    name = f"{file.absolute()}:{function}" if file.is_file() else name
    command, environment = python_module("evalharness.grade.own", name)
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"Importing the grader {name} took over {_IMPORT_SECONDS} s.") from None
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2] if done.returncode == _REFUSED else ""
        cause = said or f"importing it ended the process with status {done.returncode}"
        raise UserError(
            f"Can't use the grader {name}: {cause}. Name a function of (response, gold), "
            "as module:function or file.py:function."
        )
    return name


@functools.cache
def own_grader(name: str) -> Callable[[Job], Verdict]:
    try:
        return functools.partial(_call, _load(name))
    except (Exception, SystemExit) as error:
        failure = _failure(error)
        return lambda _: failure


def _call(function: Callable[[str, str], Any], job: Job) -> Verdict:
    text = after_thinking(job.response, job.thinking_open)
    if text is None:
        return Verdict("truncated" if job.truncated else "no_answer", None, "unclosed_thinking")
    try:
        correct, answer = _read_result(function(text, job.gold))
    except (Exception, SystemExit) as error:
        return _failure(error)
    if correct:
        return Verdict("correct", answer, "own")
    return Verdict("truncated" if job.truncated else "wrong", answer, "own")


def _read_result(result: Any) -> tuple[bool, str | None]:
    """A forgotten `return`, a part score or a truthy string is a fault, not a verdict."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    correct, answer = result if is_pair else (result, None)
    if correct not in (True, False):
        raise TypeError(f"it must return True or False, not {correct!r}")
    return bool(correct), None if answer is None else _writable(str(answer))


def _failure(error: BaseException) -> Verdict:
    return Verdict("error", None, f"grader_failed:{_described(error)}")


def _described(error: BaseException) -> str:
    return _writable(" ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_MESSAGE])


def _writable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _parts(name: str) -> tuple[str, str]:
    source, _, function = name.rpartition(":" if ":" in name else ".")
    if not source or not function or (":" not in name and function == "py"):
        raise UserError(f"The grader {name} names no function. Write it as file.py:function.")
    return source, function


def _load(name: str) -> Callable[[str, str], Any]:
    source, attribute = _parts(name)
    if source.endswith(".py"):
        file = Path(source).expanduser().absolute()
        sys.path.append(str(file.parent))  # for the modules beside it
        spec = importlib.util.spec_from_file_location(f"grader_{file.stem}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.append(str(Path.cwd()))
        module = importlib.import_module(source)
    function: Callable[[str, str], Any] = functools.reduce(getattr, attribute.split("."), module)  # type: ignore[assignment]
    if inspect.iscoroutinefunction(function):
        raise TypeError("it is async")
    inspect.signature(function).bind("response", "gold")
    return function


if __name__ == "__main__":
    try:
        _load(sys.argv[1])
    except (Exception, SystemExit) as error:
        print(f"\n{_described(error)}", file=sys.stderr)
        sys.exit(_REFUSED)
