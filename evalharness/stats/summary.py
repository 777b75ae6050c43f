"""The scores in a run's summary, and how to read them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast, get_args

from evalharness.core.records import Mean, Outcome, Sample, Scores, Summary
from evalharness.stats.repeats import AnswerKey, Equivalent, repeat_scores
from evalharness.stats.scores import (
    Estimate,
    Measure,
    breakdowns,
    is_cut_off,
    mean_score,
    problem_scores,
    weighted_estimate,
)

# A count is known by its name, since its values may all happen to be 0 or 1.
_COUNT = re.compile(r"(n|num)_.+|(.+_)?(calls|count)")


def score_summary(
    samples: Sequence[Sample],
    *,
    greedy: bool,
    answer_key: AnswerKey | None,
    equivalent: Equivalent | None = None,
    headline: str = "accuracy",
    lower_is_better: Iterable[str] = (),
) -> Scores:
    """The part of a summary that follows from the verdicts alone.

    Where no sample has a `score`, the accuracy, its error and its interval are None.
    """
    measure = Measure(None if headline == "accuracy" else headline)
    score = mean_score(samples)
    counts = Counter(sample["outcome"] for sample in samples)
    metrics = repeat_scores(samples, answer_key, equivalent, greedy=greedy) if score else {}
    for name in dict.fromkeys(name for one in samples for name in one.get("metrics") or ()):
        if own := problem_scores(samples, Measure(name)).values():
            is_share = may_be_share(name, measure) and all(0 <= mean <= 1 for mean, _ in own)
            metrics[name] = weighted_estimate(own, is_share)
    scores = {
        "accuracy": score and score.mean,
        "stderr": score and score.stderr,
        "interval": score and [score.low, score.high],
        "problems": len({sample["id"] for sample in samples}),
        "outcomes": {outcome: counts[outcome] for outcome in get_args(Outcome)},
        "cut_off": sum(map(is_cut_off, samples)),
        "complete": not counts["error"],
        "metrics": {name: cast(Mean, asdict(value)) for name, value in metrics.items()},
        "headline": headline,
        "lower_is_better": list(lower_is_better),
        "breakdowns": {
            column: [asdict(group) for group in groups]
            for column, groups in breakdowns(samples, measure).items()
        },
    }
    return cast(Scores, scores)


def may_be_share(metric: str, headline: Measure) -> bool:
    """Whether values from 0 to 1 make it one. A headline has no bounds, and nor has a count."""
    return metric != headline.metric and not _COUNT.fullmatch(metric)


def measure_of(summary: Summary) -> Measure:
    """What the run is compared by."""
    headline = summary.get("headline", "accuracy")
    lower = headline in summary.get("lower_is_better", ())
    return Measure(None if headline == "accuracy" else headline, lower)


def headline_name(summary: Summary) -> str:
    """`accuracy`, or the metric that is the headline or that `score` follows."""
    followed = summary.get("settings", {}).get("metric")
    return measure_of(summary).metric or followed or "accuracy"


def headline_score(summary: Summary) -> Estimate | None:
    """None if no sample has a value for it."""
    if metric := measure_of(summary).metric:
        return Estimate(**summary["metrics"][metric]) if metric in summary["metrics"] else None
    if summary["accuracy"] is None or summary["interval"] is None:
        return None
    low, high = summary["interval"]
    return Estimate(summary["accuracy"], summary["stderr"], low, high, summary["problems"])


def way_of_scoring(summary: Summary) -> str:
    """As in `generate` or `likelihood, acc`. Scores can be compared only within one way."""
    scoring, name = summary.get("scoring", "generate"), headline_name(summary)
    return scoring if name == "accuracy" else f"{scoring}, {name}"


def was_generated(summary: Summary) -> bool:
    """Whether the model wrote responses, as opposed to being scored by likelihood."""
    return summary.get("scoring", "generate") == "generate"


def is_greedy(settings: Mapping[str, Any]) -> bool:
    """Every way of asking for it is recorded as temperature 0. A graded file records none."""
    return settings.get("temperature") == 0
