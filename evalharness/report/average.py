"""A candidate's average over benchmarks, each of which counts equally."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from evalharness.core.records import Sample
from evalharness.report.standings import Entry
from evalharness.stats.paired import compare_scores, pairing_key
from evalharness.stats.scores import ACCURACY, Estimate, problem_scores, weighted_estimate


def _problem_key(sample: Sample) -> Hashable:
    return pairing_key(sample) or sample["id"]


class Average:
    """Of one run a benchmark. A problem that two of them hold is still one problem."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        totals: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        for place, entry in enumerate(entries):
            scores = problem_scores(entry.run.samples, key=_problem_key)
            size = len(scores)
            weight, unbiased = 1 / (len(entries) * size), math.sqrt(size / max(size - 1, 1))
            for key, (score, _) in scores.items():
                total = totals[key if isinstance(key, tuple) else (place, key)]
                total[0] += weight * score
                total[1] += weight
                total[2] += weight * (score - entry.score.mean) * unbiased
        # Each problem's score, and its weight, which is 1 on average.
        self.problems = {key: (s / w, w * len(totals)) for key, (s, w, _) in totals.items()}
        mean = math.fsum(entry.score.mean for entry in entries) / len(entries)
        stderr = math.hypot(*(deviation for *_, deviation in totals.values()))
        known = all(entry.score.stderr is not None for entry in entries)
        pooled = weighted_estimate(self.problems.values(), share=True)
        self.score: Estimate = replace(pooled, mean=mean, stderr=stderr if known else None)


def tied_with_highest(averages: Sequence[Average]) -> set[int]:
    """The places of the highest, and of those that the paired test can't tell from it."""
    keys = list(averages[0].problems)
    both = np.array([[one.problems.get(key, (np.nan,) * 2) for key in keys] for one in averages])
    highest = max(range(len(averages)), key=lambda place: averages[place].score.mean)
    pairs = compare_scores(both[..., 0], ACCURACY, highest, both[..., 1])
    ties = ({pair.first, pair.second} for pair in pairs if pair.tied)
    return {highest}.union(*(tie for tie in ties if highest in tie))
