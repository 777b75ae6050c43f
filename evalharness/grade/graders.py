"""The graders by name: `math`, `exact`, `letter`, a benchmark's, or a user's function."""

from dataclasses import dataclass

from evalharness.core.functions import resolve
from evalharness.grade.exact import grade_exact
from evalharness.grade.letter import grade_letter
from evalharness.grade.maths import grade
from evalharness.grade.verdict import Submission, Verdict


def _grade_math(submission: Submission) -> Verdict:
    return grade(
        submission.response,
        submission.gold or "",
        thinking_open=submission.thinking_open,
        truncated=submission.truncated,
        tolerance=submission.tolerance,
    )


BUILT_IN = {"math": _grade_math, "exact": grade_exact, "letter": grade_letter}


@dataclass(frozen=True)
class Grader:
    """One that has been checked, under a name that finds it from any working folder."""

    name: str
    takes_row: bool = False
    takes_sandbox: bool = False

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN


def check_grader(name: str) -> Grader:
    """Refuse a grader that can't run."""
    if name in BUILT_IN:
        return Grader(name)
    from evalharness.grade.own import parameters  # asyncio is slow to import.

    function = function_of(name)
    taken = parameters(function)
    return Grader(name if name.isidentifier() else function, "row" in taken, "sandbox" in taken)


def function_of(name: str) -> str:
    return resolve(name, "grade", "grader", [*BUILT_IN, "judge"])


def grade_built_in(submission: Submission) -> Verdict:
    """Right if it is any of the accepted answers."""
    grader = BUILT_IN[submission.grader]
    verdict = grader(submission)
    if verdict.correct:
        return verdict
    for gold in submission.golds[1:]:
        if (other := grader(submission._replace(gold=gold))).correct:
            return other
    return verdict
