"""What grading takes and gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Raise it with any change that can alter a verdict: stored runs record it.
GRADER_VERSION = "2"

Outcome = Literal["correct", "wrong", "no_answer", "truncated", "timeout", "error"]


class Job(NamedTuple):
    response: str
    gold: str
    thinking_open: bool
    truncated: bool
    grader: str
    choices: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a response fared, the answer found in it, and the rule that decided."""

    outcome: Outcome
    answer: str | None
    rule: str

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"


def judged(correct: bool | None, answer: str | None, rule: str, truncated: bool) -> Verdict:
    """`correct` is None if the response gives no answer. One cut off by the cap is never wrong."""
    if correct or truncated:
        return Verdict("correct" if correct else "truncated", answer, rule)
    return Verdict("no_answer" if correct is None else "wrong", answer, rule)
