"""Seeded word problems, so that a first run needs no dataset download."""

import random
from collections.abc import Callable

from evalharness.data.rows import Row

_PROBLEMS, _EXAMPLES = 200, 20
_THINGS = ["pencils", "marbles", "stamps", "apples", "coins", "shells", "books", "buttons"]

_Made = tuple[str, str, int]  # the problem, its working and its answer


def _addition(a: int, b: int, _c: int, things: str) -> _Made:
    problem = f"One box holds {a} {things} and another holds {b}. How many {things} are there?"
    return problem, f"{a} + {b}", a + b


def _subtraction(a: int, b: int, _c: int, things: str) -> _Made:
    problem = f"A shop has {a + b} {things} and sells {b} of them. How many {things} are left?"
    return problem, f"{a + b} - {b}", a


def _multiplication(a: int, _b: int, c: int, things: str) -> _Made:
    problem = f"There are {c} bags with {a} {things} in each. How many {things} are there in all?"
    return problem, f"{c} * {a}", c * a


def _division(a: int, _b: int, c: int, things: str) -> _Made:
    problem = f"{c} children share {a * c} {things} equally. How many does each child get?"
    return problem, f"{a * c} / {c}", a


def _equation(a: int, b: int, c: int, _things: str) -> _Made:
    return f"Solve for x: {c}x + {b} = {c * a + b}.", f"x = ({c * a + b} - {b}) / {c}", a


_SUBJECTS: dict[str, Callable[[int, int, int, str], _Made]] = {
    "addition": _addition,
    "subtraction": _subtraction,
    "multiplication": _multiplication,
    "division": _division,
    "equations": _equation,
}


def starter_rows(train: bool = False) -> list[Row]:
    """Subjects and levels take turns, so that any `limit` gets a mix of them."""
    rng = random.Random(0)
    rows: dict[str, Row] = {}
    while (number := len(rows)) < _PROBLEMS + _EXAMPLES:
        subject, level = list(_SUBJECTS)[number % len(_SUBJECTS)], number % 3 + 1
        a, b = (rng.randint(2, (9, 20, 100)[level - 1]) for _ in range(2))
        problem, working, answer = _SUBJECTS[subject](a, b, rng.randint(2, 5), rng.choice(_THINGS))
        values = {
            "id": f"starter-{number}",
            "problem": problem,
            "answer": str(answer),
            "solution": f"{working} = {answer}. The answer is {answer}.",
            "subject": subject,
            "level": level,
        }
        rows.setdefault(problem, Row(f"row {number + 1}", values))
    return list(rows.values())[_PROBLEMS:] if train else list(rows.values())[:_PROBLEMS]
