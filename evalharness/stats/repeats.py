"""Scores from several samples a problem: avg@k, pass@k and maj@k."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from evalharness.stats.scores import Estimate, Row, by_problem, estimate, share_correct

Equivalent = Callable[[str, str], bool]


def repeat_scores(
    rows: Sequence[Row], equivalent: Equivalent, *, greedy: bool
) -> dict[str, Estimate]:
    """avg@n and maj@n for n samples a problem, and pass@k for k = 1, 2, 4, ... and n.

    Empty for one sample a problem, and for greedy decoding, whose repeats are all one sample.
    There is no maj@n under a grader that gives verdicts but no answers to vote on.
    Reads `id`, `correct` and `answer`.
    """
    problems = by_problem(rows)
    n = min(map(len, problems))
    if greedy or n == 1:
        return {}
    counts = [(len(samples), sum(row["correct"] for row in samples)) for samples in problems]
    scores = {f"avg@{n}": estimate([share_correct(samples) for samples in problems])}
    for k in sorted({n, *(2**power for power in range(n.bit_length()))}):
        scores[f"pass@{k}"] = estimate([pass_at_k(*count, k) for count in counts])
    if not any(row["correct"] and row["answer"] is None for row in rows):
        remembered = cache(equivalent)
        scores[f"maj@{n}"] = estimate([majority(samples[:n], remembered) for samples in problems])
    return scores


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The unbiased estimate of the chance that k fresh samples hold a correct one."""
    if not 1 <= k <= samples:
        raise ValueError(f"pass@{k} needs at least {k} samples a problem, and there are {samples}")
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def majority(samples: Sequence[Row], equivalent: Equivalent) -> float:
    """1 if the most common answer is right, else 0; a tie scores what a fair draw would.

    Samples with no answer cast no vote.
    """
    voters = [row for row in samples if row["answer"] is not None]
    wrong = Counter(row["answer"] for row in voters if not row["correct"])
    right = len(voters) - wrong.total()  # Right answers all equal the gold, so they are one bloc.
    # Comparing answers is slow, so it stops as soon as no grouping can change the result.
    if right > wrong.total():
        return 1.0
    if not right or max(wrong.values()) > right:
        return 0.0
    blocs: Counter[str] = Counter()
    for answer, votes in wrong.items():
        bloc = next((known for known in blocs if equivalent(known, answer)), answer)
        blocs[bloc] += votes
        if blocs[bloc] > right:
            return 0.0
    return 1 / (1 + list(blocs.values()).count(right))
