"""Scores from several samples a problem: avg@k, pass@k and maj@k."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache

from evalharness.core.records import Sample
from evalharness.stats.scores import Estimate, accuracy, by_problem, estimate

AnswerKey = Callable[[str], Hashable]  # Only answers that share a key can be `Equivalent`.
Equivalent = Callable[[str, str], bool]  # whether two answers count as one in a vote


def repeat_scores(
    samples: Sequence[Sample],
    answer_key: AnswerKey | None,
    equivalent: Equivalent | None = None,
    *,
    greedy: bool,
) -> dict[str, Estimate]:
    """avg@n and maj@n for n samples a problem, and pass@k for k = 1, 2, 4, ... and n.

    avg@n is the mean `score`. The others count the samples that are wholly `correct`.
    Empty for one sample a problem, and for greedy decoding, whose repeats are all one sample.
    There is no maj@n without an `answer_key`, or if any sample scored without an answer.
    """
    problems = by_problem(samples)
    n = min(map(len, problems))
    if greedy or n == 1:
        return {}
    counts = [(len(own), sum(sample["correct"] for sample in own)) for own in problems]
    scores = {f"avg@{n}": accuracy(samples)}
    for k in sorted({n, *(2**power for power in range(n.bit_length()))}):
        scores[f"pass@{k}"] = estimate([pass_at_k(*count, k) for count in counts])
    if answer_key and not any(one["score"] and one["answer"] is None for one in samples):
        key, same = cache(answer_key), equivalent and cache(equivalent)
        scores[f"maj@{n}"] = estimate([majority(own[:n], key, same) for own in problems])
    return scores


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The unbiased estimate of the chance that k fresh samples hold a correct one."""
    if not 1 <= k <= samples:
        raise ValueError(f"pass@{k} needs at least {k} samples a problem, and there are {samples}")
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def majority(
    samples: Sequence[Sample], answer_key: AnswerKey, equivalent: Equivalent | None = None
) -> float:
    """1 if the most common answer is right, else 0; a tie scores what a fair draw would.

    Samples with no answer cast no vote. Without `equivalent`, a shared key is enough.
    """
    votes = [(one["answer"], one["correct"]) for one in samples if one["answer"] is not None]
    wrong = Counter(answer for answer, correct in votes if not correct)
    right = len(votes) - wrong.total()  # Right answers all equal the gold, so they are one bloc.
    # A key can be slow to make, so none is made where no grouping can change the result.
    if right > wrong.total():
        return 1.0
    if not right or max(wrong.values()) > right:
        return 0.0
    blocs: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
    for answer, count in wrong.items():
        alike = blocs[answer_key(answer)]
        bloc = next((one for one in alike if not equivalent or equivalent(one, answer)), answer)
        alike[bloc] += count
    sizes = [size for alike in blocs.values() for size in alike.values()]
    return 0.0 if max(sizes) > right else 1 / (1 + sizes.count(right))
