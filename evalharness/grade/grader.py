"""From a response and its gold to a verdict."""

import re

from evalharness.grade.verdict import Verdict

_BOX = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})+)\}")
_STATEMENT = re.compile(r"(?:answer is|####):?\s*\$?(-?\d[\d,]*(?:[./]\d+)?)", re.IGNORECASE)


def grade(
    response: str, gold: str, *, thinking_open: bool = False, truncated: bool = False
) -> Verdict:
    """Whether the final answer that `response` states equals `gold`."""
    _, closed, text = response.rpartition("</think>")
    thinking = "<think>" in text or (thinking_open and not closed)
    found = [] if thinking else _BOX.findall(text) or _STATEMENT.findall(text)
    if not found:
        return Verdict("truncated" if truncated else "no_answer", None, "no_statement")
    if equivalent(found[-1], gold):
        return Verdict("correct", found[-1], "text")
    return Verdict("truncated" if truncated else "wrong", found[-1], "text")


def equivalent(a: str, b: str) -> bool:
    """Whether two extracted answers are the same answer."""
    return "".join(a.split()) == "".join(b.split())
