"""How scores are written, alike in the terminal and on the page."""

from evalharness.stats.scores import Estimate


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def with_error(score: Estimate) -> str:
    return percent(score.mean) + ("" if score.stderr is None else f" ± {100 * score.stderr:.1f}")


def interval(score: Estimate) -> str:
    return f"{100 * score.low:.1f}–{100 * score.high:.1f}"


def gap(difference: Estimate) -> str:
    """A difference in points, with its interval."""
    mean, low, high = (signed(100 * x) for x in (difference.mean, difference.low, difference.high))
    return f"{mean} [{low}, {high}]"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
