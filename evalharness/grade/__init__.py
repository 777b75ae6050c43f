"""Grade maths answers: find a response's final answer and compare it with the gold."""

from evalharness.core.records import Outcome
from evalharness.grade.compare.tiers import answer_key
from evalharness.grade.maths import equivalent, grade, grade_batch
from evalharness.grade.verdict import GRADER_VERSION, Verdict

__all__ = [
    "GRADER_VERSION",
    "Outcome",
    "Verdict",
    "answer_key",
    "equivalent",
    "grade",
    "grade_batch",
]
