"""The `math` grader: a response's final answer against its gold."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache

from evalharness.grade.compare.tiers import compare
from evalharness.grade.extract.final import final_answer
from evalharness.grade.verdict import Verdict, judged

Gold = str | int | float


def grade(
    response: str,
    gold: Gold,
    *,
    thinking_open: bool = False,
    truncated: bool = False,
    tolerance: float = 0.0,
) -> Verdict:
    """Whether the final answer that `response` states equals `gold`.

    `thinking_open` says that the prompt opened a thinking block, and `truncated` that the response
    was cut off by a token cap. A value may differ from the gold's by `tolerance` times the
    gold's size. No text raises an exception or runs for long.
    """
    if not isinstance(response, str):
        raise TypeError(f"response must be text, not {type(response).__name__}")
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance is relative, so from 0 to under 1; got {tolerance}")
    gold = _gold_answer(gold)
    if not gold:
        return Verdict("error", None, "empty_gold")
    try:
        return _grade(response, gold, thinking_open, truncated, _exactly(tolerance))
    except Exception as error:  # A fault of ours must show as one, not as the model's mistake.
        return Verdict("error", None, f"grader_failed:{type(error).__name__}")


def grade_batch(
    responses: Iterable[str],
    golds: Iterable[Gold],
    *,
    thinking_open: bool = False,
    tolerance: float = 0.0,
) -> list[Verdict]:
    """Grade each response against the gold in the same place, in this process."""
    responses, golds = _listed(responses, "responses"), _listed(golds, "golds")
    if len(responses) != len(golds):
        raise ValueError(f"got {len(responses)} responses but {len(golds)} golds; give one each")
    pairs = zip(responses, golds, strict=True)
    return [
        grade(response, gold, thinking_open=thinking_open, tolerance=tolerance)
        for response, gold in pairs
    ]


def equivalent(a: str, b: str) -> bool:
    """Whether two extracted answers are the same answer, whichever is taken as the gold."""
    return compare(a, b)[0] and compare(b, a)[0]


@cache
def _exactly(tolerance: float) -> Fraction:
    """0.01 as one hundredth, so that a value on the boundary is within it."""
    return Fraction(str(tolerance))


def _grade(
    response: str, gold: str, thinking_open: bool, truncated: bool, tolerance: Fraction
) -> Verdict:
    found = final_answer(response, thinking_open=thinking_open, truncated=truncated)
    if found.answer is None:
        return judged(None, None, found.rule, truncated)
    same, rule = compare(found.answer, gold, tolerance)
    other = None if same else found.otherwise
    while other:
        if other.answer and (match := compare(other.answer, gold, tolerance))[0]:
            return Verdict("correct", other.answer, f"{other.rule}:{match[1]}")
        other = other.otherwise
    return judged(same, found.answer, f"{found.rule}:{rule}", truncated)


def _gold_answer(gold: Gold) -> str:
    """The gold as text. Datasets also store it as a number, or at the end of a worked solution."""
    if isinstance(gold, float):
        return format(Decimal(str(gold)), "f") if gold == gold else ""  # NaN is a missing value.
    if gold is None:
        raise TypeError("gold must be text or a number, not None")
    text = str(gold).strip()
    if "\\boxed" in text or "####" in text:
        return final_answer(text, thinking_open=False, truncated=False).answer or text
    return text


def _listed(values: Iterable, name: str) -> list:
    if isinstance(values, str):
        raise TypeError(f"{name} must be a list, not one string")
    return list(values)
