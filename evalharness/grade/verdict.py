"""What grading takes and gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Raise it with any change that can alter a verdict: stored runs record it.
GRADER_VERSION = "1"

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
