"""Put a program through its tests. This file runs in the sandbox.

A function yields a dict if the program fails a test. With numbered tests, it yields each number
first, so that a kill shows where it struck.
"""

import ast
import contextlib
import copy
import functools
import gc
import json
import math
import os
import re
import reprlib
import signal
import sys
import time
import types
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from numpy import allclose

Steps = Iterator[int | dict[str, str]]

MARK = b"\x1e"

_FILE = "<program>"
_SCALARS = {bool, int, float, complex, str, bytes, type(None)}
_CONTAINERS = (list, tuple, set, frozenset, dict)
_PLAIN = {*_SCALARS, *_CONTAINERS}
_STRING = re.compile(r"""('[^'\\]*+(?:\\.[^'\\]*+)*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+")""")
_LISTS = re.compile(r"^( *)(inputs|results) = (.*)", re.MULTILINE)
_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxset = _SHORT.maxdict = 30
_SHORT.maxstring = _SHORT.maxother = 300

# LiveCodeBench's programs start with these imported. `builtins` takes `pow` back from `math`.
_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools "
    "functools operator io sys json"
)
_CONTEST_NAMES: dict[str, Any] = {}
exec("\n".join(f"from {x} import *" for x in f"{_MODULES} builtins typing".split()), _CONTEST_NAMES)
exec(f"import {_MODULES.replace(' ', ', ')}", _CONTEST_NAMES)

_allow = functools.partial(signal.setitimer, signal.ITIMER_PROF)  # CPU-seconds; 0 lifts the limit


def _load(program: str, name: str, contest: bool = False) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)
    gc.set_threshold(100_000)  # Building a long list would set off thousands of collections.
    if contest:
        vars(module).update(_CONTEST_NAMES)
        sys.setrecursionlimit(50_000)
        sys.set_int_max_str_digits(50_000)
    exec(compile(program, _FILE, "exec"), vars(module))
    return vars(module)


def _shown(value: Any) -> str:
    try:
        return _SHORT.repr(value)
    except ValueError:
        return "a number too long to print"


def _check_honest(value: Any) -> Any:
    """Refuse what would claim to equal anything. The start of a large value is enough."""
    level = [value]
    for _ in range(8):
        if _SCALARS.issuperset(map(type, level)):
            break
        below: list[Any] = []
        for one in level:
            if type(one) not in _PLAIN and _equals_anything(one):
                raise TypeError(f"a {type(one).__name__} claims to equal anything")
            if isinstance(one, _CONTAINERS):
                below += islice(one.values() if isinstance(one, dict) else one, 200 - len(below))
        level = below
    return value


def _equals_anything(value: Any) -> bool:
    def equals(other: Any) -> bool:
        try:
            return bool(value == other)
        except Exception:  # An honest class may expect one of its own.
            return False

    pairs = [(0, 1), ("a", "b"), ([0], [1]), ((0,), (1,)), ({0: 0}, {0: 1}), (None, object())]
    return any(equals(one) and equals(other) for one, other in pairs)


def run_script(program: str, contest: bool) -> None:
    _load(program, "__main__", contest)


def run_method(program: str, name: str, tests: Sequence[tuple[str, str]], seconds: float) -> Steps:
    """Call a method of `Solution`, or a function. A test's input has one JSON value a line."""
    _allow(seconds)
    names = _load(program, "solution", contest=True)
    if "Solution" not in names and name not in names:
        raise NameError("the program defines no class Solution")
    method = getattr(names["Solution"](), name) if "Solution" in names else names[name]
    for number, (given, wanted) in enumerate(tests):
        _allow(0)
        arguments, expected = [*map(json.loads, given.strip().split("\n"))], json.loads(wanted)
        yield number
        _allow(seconds)
        got = _check_honest(method(*arguments))
        if not _same(list(got) if isinstance(got, tuple) else got, expected, 0):
            yield {"got": _shown(got)}
            return


def run_asserts(program: str, tests: str, seconds: float) -> Steps:
    """Run test code that `read_asserts` has prepared, in the program's own module."""
    _allow(seconds)
    names = _load(program, "solution")
    _allow(0)
    noted: dict[str, Any] = {}

    def note(key: str, value: Any) -> Any:
        if key == "test":
            noted.clear()
            _allow(seconds)
        noted[key] = value
        # The test's own `mock.ANY` and `pytest.approx` are meant to equal many things.
        is_loose = "ANY" in noted["test"] or "approx" in noted["test"]
        return value if is_loose else _check_honest(value)

    names["_note"] = note
    compiled = compile(tests, "<test>", "exec")
    _allow(seconds)
    try:
        exec(compiled, names)
    except Exception as error:
        shown = {key: value if key == "test" else _shown(value) for key, value in noted.items()}
        yield {"reason": f"{type(error).__name__}: {error}".removesuffix(": "), **shown}


def run_inputs(program: str, suite: dict[str, Any], first: int, seconds: float) -> Steps:
    """Call a function on the inputs of an EvalPlus test, from the `first` on.

    Only the test's values and helpers are used. Its own assertions pass some wrong answers.
    """
    helpers: dict[str, Any] = {}
    exec(_LISTS.sub(r"\1\2 = []", suite["test"]) + suite["mends"], helpers)
    reference, accepts = helpers.get("ref_func"), helpers.get("accepts")
    inputs = _values(suite["test"], "inputs")
    results = [] if reference else _values(suite["test"], "results")
    tolerance = suite["tolerance"]
    _allow(seconds)
    function = _load(program, "solution")[suite["name"]]
    _allow(0)
    for number, arguments in enumerate(inputs[first:], first):
        expected = reference(*copy.deepcopy(arguments)) if reference else results[number]
        if number <= max(first, suite["originals"]):
            yield number
        else:  # No score turns on which extra input it is, and a mark costs far less than a yield.
            os.write(2, MARK)
        _allow(seconds)
        got = function(*arguments)
        _allow(0)
        _check_honest(got)
        tolerance = tolerance or (1e-6 if _is_floats(expected) else 0)
        if not (accepts(got, expected, *arguments) if accepts else _same(got, expected, tolerance)):
            yield {"expected": _shown(expected), "got": _shown(got)}
            return
        del got, expected  # Some take a gigabyte.


def look_at_input(suite: dict[str, Any], number: int, time_gold: bool) -> Iterator[str | float]:
    """An input as text, and the CPU time that the gold solution takes on it."""
    arguments = _values(suite["test"], "inputs")[: number + 1][-1]  # A program may print marks.
    yield f"{suite['name']}({', '.join(map(_shown, arguments))})"
    if time_gold:
        function = _load(suite["gold"], "gold")[suite["name"]]
        started = time.process_time()
        function(*arguments)
        yield time.process_time() - started


def _values(test: str, name: str) -> list[Any]:
    """A list in the test's source. Most can be respelt as JSON, which is read 30 times faster."""
    source = next(found[3] for found in _LISTS.finditer(test) if found[2] == name)
    pieces = _STRING.split(source)
    between = "\0".join(pieces[::2])
    if "(" not in between:
        for python, spelling in ("True", "true"), ("False", "false"), ("None", "null"):
            between = between.replace(python, spelling)
        pieces[::2] = between.split("\0")
        pieces[1::2] = [
            json.dumps(ast.literal_eval(one)) if "\\" in one or '"' in one else f'"{one[1:-1]}"'
            for one in pieces[1::2]
        ]
        with contextlib.suppress(ValueError):
            return list(json.loads("".join(pieces)))
    return list(eval(source, {"inf": math.inf}))


def _is_floats(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        return all(isinstance(one, float) for one in value)
    return isinstance(value, float)


def _same(got: Any, expected: Any, tolerance: float) -> bool:
    if got == expected:
        return True
    if not tolerance or type(got) is not type(expected):
        return False
    if isinstance(expected, list | tuple) and len(got) != len(expected):
        return False
    return bool(allclose(got, expected, rtol=1e-7, atol=tolerance))
