"""The changes to a benchmark's text that its published scores assume."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from evalharness.data.rows import as_text

if TYPE_CHECKING:
    from evalharness.data.problems import Problem

_TAG = re.compile(r"\[[^\]\n]*\]")


def _hellaswag(problem: "Problem") -> "Problem":
    """The activity, then the passage, less WikiHow's tags, as lm-evaluation-harness has it."""
    activity, start, end = (
        as_text(problem.columns.get(name)) for name in ("activity_label", "ctx_a", "ctx_b")
    )
    passage = f"{start} {end.capitalize()}" if start else problem.text
    text = _untagged(f"{activity}: {passage}" if activity else passage)
    # An ending that is all tag stays, since `acc_norm` divides by its length.
    endings = tuple(_untagged(ending) or ending for ending in problem.choices)
    return replace(problem, text=text, choices=endings)


def _untagged(text: str) -> str:
    return _TAG.sub("", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _mmlu_pro(problem: "Problem") -> "Problem":
    """Its worked solutions open with "A:", which would be taken for a choice."""
    return replace(problem, solution=problem.solution.removeprefix("A: "))


REWRITES = {"hellaswag": _hellaswag, "mmlu_pro": _mmlu_pro}
