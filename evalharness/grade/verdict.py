"""What grading takes and gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from evalharness.core.records import Outcome

# Raise it with any change that can alter a verdict: stored runs record it.
GRADER_VERSION = "3"


class Submission(NamedTuple):
    """A response, and all that a grader may know of its problem."""

    response: str
    gold: str | None
    thinking_open: bool = False
    truncated: bool = False
    grader: str = "math"
    choices: tuple[str, ...] = ()
    golds: tuple[str, ...] = ()  # every accepted answer, where there are several
    tolerance: float = 0.0  # relative
    row: Mapping[str, Any] | None = None  # the problem's columns, for a grader that asks
    options: Mapping[str, Any] | None = None  # dataset.options
    sandbox: str | None = None  # the mechanism that confines programs


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a response fared, the answer found in it, and the rule that decided."""

    outcome: Outcome | Literal["measured"]  # the last has only metrics, and no score
    answer: str | None
    rule: str
    score: float = None  # type: ignore[assignment]  # 0 to 1; by default, whether it is correct
    metrics: Mapping[str, float] = field(default_factory=dict)  # further numbers, of any size
    details: Mapping[str, Any] = field(default_factory=dict)  # why, for a reader
    weights: Mapping[str, float] = field(default_factory=dict)  # of metrics, where not 1

    def __post_init__(self) -> None:
        if self.score is None and self.outcome != "measured":
            object.__setattr__(self, "score", float(self.correct))

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"


def judged(correct: bool | None, answer: str | None, rule: str, truncated: bool) -> Verdict:
    """`correct` is None if the response gives no answer. One cut off by the cap is never wrong."""
    if correct or truncated:
        return Verdict("correct" if correct else "truncated", answer, rule)
    return Verdict("no_answer" if correct is None else "wrong", answer, rule)
