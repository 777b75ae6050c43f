"""What a user's grader or episode returns, as a verdict."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from evalharness.core.text import storable
from evalharness.grade.verdict import Verdict, judged

_LONGEST_MESSAGE = 200


def as_verdict(returned: Any, truncated: bool) -> Verdict:
    """Raises on a forgotten `return`, a truthy string or a score out of range: all are faults."""
    if isinstance(returned, Verdict):
        _score(returned.score)
        if truncated and returned.outcome in ("wrong", "no_answer"):
            return dataclasses.replace(returned, outcome="truncated")
        return returned
    if isinstance(returned, tuple) and len(returned) == 2:
        returned = {"score": returned[0], "answer": returned[1]}
    fields = dict(returned) if isinstance(returned, Mapping) else {"score": returned}
    if "score" not in fields:
        raise TypeError(f"a dict must have the key 'score', and this has {list(fields)}")
    score, answer = _score(fields.pop("score")), fields.pop("answer", None)
    metrics, details = {}, {}
    for name, value in fields.items():
        if _is_number(value):
            metrics[storable(name)] = _finite(name, value)
        elif value is not None:
            details[storable(name)] = json.loads(json.dumps(value, default=str))
    outcome = judged(score == 1, None, "own", truncated).outcome
    answer = None if answer is None else storable(answer)
    return Verdict(outcome, answer, "own", score, metrics, details)


def failure(stage: str, error: BaseException) -> Verdict:
    return Verdict("error", None, f"{stage}_failed:{described(error)}")


def described(error: BaseException) -> str:
    return storable(" ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_MESSAGE])


def _is_number(value: Any) -> bool:
    """numpy's and torch's scalars too."""
    return hasattr(value, "__float__") and not isinstance(value, str) and not _is_array(value)


def _is_array(value: Any) -> bool:
    return math.prod(getattr(value, "shape", ())) != 1


def _score(value: Any) -> float:
    if not (_is_number(value) and 0 <= float(value) <= 1):
        raise ValueError(f"the score must be True, False or a number from 0 to 1, not {value!r}")
    return float(value)


def _finite(name: object, value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"the metric {name} is {value}; leave it out, or give None")
    return float(value)
