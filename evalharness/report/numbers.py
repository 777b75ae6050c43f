"""How scores are written, alike in the terminal and on the page.

A share, from 0 to 1, is written in percent. Any other number is written as it is.
"""

import math

from evalharness.core.records import Summary
from evalharness.stats.scores import Estimate
from evalharness.stats.summary import may_be_share, measure_of


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def is_share(summary: Summary, metric: str) -> bool:
    """Whether one of the summary's `metrics` is written in percent."""
    score = summary["metrics"][metric]
    return may_be_share(metric, measure_of(summary)) and score["low"] >= 0 and score["high"] <= 1


def plain(value: float, like: float | None = None) -> str:
    """With the decimals that give `like`, or else the value, four significant digits."""
    size = abs(like or value) or 1
    if size >= 1e9:
        return f"{value:.4g}"
    return f"{value:z.{max(0, 3 - math.floor(math.log10(size)))}f}"


def error(value: float, decimals: int) -> str:
    """A standard error, with more decimals if it would otherwise be rounded to nothing."""
    if value >= 1e9:
        return f"{value:.2g}"
    return f"{value:.{max(decimals, -math.floor(math.log10(value)))}f}"


def with_error(score: Estimate, share: bool = True) -> str:
    """Problems that all score alike give no standard error worth the name, so none is shown."""
    mean = percent(score.mean) if share else plain(score.mean)
    if not score.stderr or math.isclose(score.mean + score.stderr, score.mean):
        return mean
    decimals = len(mean.rstrip("%").partition(".")[2])
    return f"{mean} ± {error(100 * score.stderr if share else score.stderr, decimals)}"


def with_spread(score: Estimate, share: bool = True) -> str:
    """For a table with no column of intervals: the error, or the interval where there is none."""
    text = with_error(score, share)
    return text if "±" in text or not share else f"{text} ({interval(score)})"


def interval(score: Estimate, share: bool = True) -> str:
    if share:
        return f"{100 * score.low:.1f}–{100 * score.high:.1f}"
    if math.isclose(score.low, score.high):
        return "–"
    return f"{plain(score.low, score.mean)} to {plain(score.high, score.mean)}"


def gap(difference: Estimate, share: bool = True) -> str:
    """A difference, in points if it is of shares, with its interval."""
    values = (difference.mean, difference.low, difference.high)
    if share:
        mean, low, high = (signed(100 * value) for value in values)
    else:
        decimals = len(plain(max(map(abs, values))).partition(".")[2])
        mean, low, high = (signed(value, max(0, decimals - 1)) for value in values)
    return f"{mean} [{low}, {high}]"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
