"""A user's grading function: `module:function`, `module.function` or `file.py:function`."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from evalharness.errors import UserError
from evalharness.grade.extract.scope import after_thinking
from evalharness.grade.orphan import end_with_parent
from evalharness.grade.verdict import Job, Verdict, judged
from evalharness.subprocesses import start_worker

_IMPORT_SECONDS = 120
_LONGEST_MESSAGE = 200


def check_function(name: str) -> str:
    """Refuse a function that a worker could not call. Gives its name with an absolute path."""
    source, function = _parts(name)
    if source.endswith(".py"):
        name = f"{Path(source).expanduser().absolute()}:{function}"
    elif Path(f"{source}.py").is_file():
        name = f"{Path(source).absolute()}.py:{function}"
    elif "/" not in source and Path(source.partition(".")[0]).is_dir():
        name = f"{Path.cwd() / source}:{function}"
    if cause := _import_fault(name):
        raise UserError(
            f"Can't use the grader {name}: {cause}. Name a function of (response, gold), "
            "as module:function or file.py:function."
        )
    return name


def _import_fault(name: str) -> str | None:
    """Tried in another process, since an import may hang or end the process."""
    process, connection = start_worker("evalharness.grade.own", [name])
    try:
        if not connection.poll(_IMPORT_SECONDS):
            return f"importing it took over {_IMPORT_SECONDS} s"
        return connection.recv()
    except EOFError:
        return f"importing it ended the process with status {process.wait()}"
    finally:
        connection.close()
        process.kill()
        process.wait()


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
        return judged(None, None, "unclosed_thinking", job.truncated)
    try:
        correct, answer = _read_result(function(text, job.gold))
    except (Exception, SystemExit) as error:
        return _failure(error)
    return judged(correct, answer, "own", job.truncated)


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
        # A module of the working folder is stored as FOLDER/module.
        folder, _, source = source.rpartition("/")
        sys.path[:0] = [folder] if folder else []
        module = importlib.import_module(source)
    function: Callable[[str, str], Any] = functools.reduce(getattr, attribute.split("."), module)  # type: ignore[assignment]
    if inspect.iscoroutinefunction(function):
        raise TypeError("it is async")
    inspect.signature(function).bind("response", "gold")
    return function


if __name__ == "__main__":
    end_with_parent(int(sys.argv[2]))
    with Connection(int(sys.argv[1])) as parent:
        try:
            _load(sys.argv[3])
            parent.send(None)
        except (Exception, SystemExit) as error:
            parent.send(_described(error))
