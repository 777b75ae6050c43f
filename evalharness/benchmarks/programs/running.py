"""Ask the sandbox for a program's results. Each check gives why it failed, or nothing."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from evalharness.benchmarks.programs import extraction, harness
from evalharness.core.text import clipped
from evalharness.errors import UserError
from evalharness.sandbox import Execution, Limits, Sandbox

Failure = dict[str, str]  # a `reason`, and any of `test`, `input`, `expected` and `got`
Pair = tuple[str, str]  # an input and its output

_LONGEST_DETAIL = 400


def time_limit(options: Mapping[str, Any], default: float) -> float:
    seconds = options.get("cpu_seconds", default)
    if not (isinstance(seconds, int | float) and 0 < seconds <= 3600):
        raise UserError("dataset.options.cpu_seconds is a test's time limit, from above 0 to 3600.")
    return seconds


def extract(
    sandbox: Sandbox,
    response: str,
    names: Sequence[str],
    helpers: Sequence[str] = (),
    stub: str = "",
    with_stub: bool = False,
) -> str | None:
    if not response.strip():
        return None
    arguments = (response, names, helpers, stub, with_stub)
    found = sandbox.call(extraction.programs, *arguments, limits=Limits(cpu_seconds=3)).values
    return found[-1] if found else None


def failure_of(result: Execution) -> tuple[int | None, Failure]:
    """The number of the last test that was begun, and the failure."""
    number = next((one for one in reversed(result.values) if isinstance(one, int)), None)
    if result.values and isinstance(result.values[-1], dict):
        return number, {"reason": "gave a wrong answer"} | result.values[-1]
    return number, {} if result.status == "finished" else {"reason": result.error}


def check_method(
    sandbox: Sandbox, program: str, name: str, tests: Sequence[Pair], seconds: float
) -> Failure:
    limits = Limits(cpu_seconds=(seconds + 1) * (len(tests) + 1))
    result = sandbox.call(harness.run_method, program, name, tests, seconds, limits=limits)
    number, failure = failure_of(result)
    return _about(tests, number, failure) if failure and number is not None else failure


def check_script(
    sandbox: Sandbox, program: str, tests: Sequence[Pair], seconds: float, contest: bool = False
) -> Failure:
    """Each test has a process of its own, with real standard input and output."""
    for number, (given, expected) in enumerate(tests):
        limits = Limits(seconds, output_bytes=max(Limits.output_bytes, 4 * len(expected)))
        result = sandbox.call(harness.run_script, program, contest, stdin=given, limits=limits)
        if result.status != "finished" and result.exit_code != 0:
            return _about(tests, number, {"reason": result.error})
        if not _same_output(result.stdout, expected):
            return _about(tests, number, {"reason": "gave a wrong answer", "got": result.stdout})
    return {}


def _about(tests: Sequence[Pair], number: int, failure: Failure) -> Failure:
    given, expected = tests[number]
    return failure | {"test": f"{number + 1} of {len(tests)}", "input": given, "expected": expected}


def _same_output(got: str, expected: str) -> bool:
    ours, theirs = got.strip().split("\n"), expected.strip().split("\n")
    return len(ours) == len(theirs) and (ours == theirs or all(map(_same_line, ours, theirs)))


def _same_line(got: str, expected: str) -> bool:
    """As text, or as exact decimals: floats would take 50000000000000001 for its neighbour."""
    try:
        return got.strip() == expected.strip() or _decimals(got) == _decimals(expected)
    except ArithmeticError:
        return False


def _decimals(line: str) -> list[Decimal]:
    return [*map(Decimal, line.split())]


def graded(failure: Failure, **metrics: bool) -> dict[str, object]:
    """There is no `answer`, since programs can't be voted on."""
    details = {key: clipped(str(text), _LONGEST_DETAIL) for key, text in failure.items() if text}
    return {"score": not failure, **metrics, **details}
