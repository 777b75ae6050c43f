"""The geometry of the page's charts. The templates draw them as SVG."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from evalharness.core.records import Sample
from evalharness.report.numbers import plain
from evalharness.report.standings import Entry
from evalharness.stats.scores import Estimate

WIDTH, HEIGHT = 520, 240
LEFT, RIGHT, TOP, BOTTOM = 52, 500, 12, 194
MAX_CURVES = 8  # More colours than this can't be told apart.

Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    start: float
    end: float
    share: bool  # whether its scores are written in percent
    ends: tuple[str, str]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    y_low: float
    y_high: float
    point: dict[str, Any]


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    outcome: str
    count: int
    tokens: str  # its range


@dataclass(frozen=True)
class Chart:
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    curves: Sequence[tuple[Entry, list[Dot]]] = ()
    bars: Sequence[Bar] = ()


def budget_chart(entries: Sequence[Entry]) -> Chart | None:
    """Accuracy against the token cap, on a log scale, for the first runs that have a curve."""
    curves = [(entry, entry.run.summary.get("budget_curve") or []) for entry in entries]
    curves = [(entry, points) for entry, points in curves if len(points) > 1][:MAX_CURVES]
    if not curves:
        return None
    every = [point for _, points in curves for point in points]
    caps = sorted({point["max_new_tokens"] for point in every})
    levels = _round_steps(100 * max(point["accuracy"]["high"] for point in every))

    def x(cap: int) -> float:
        return between(LEFT + 12, RIGHT, math.log(cap / caps[0]) / math.log(caps[-1] / caps[0]))

    def y(share: float) -> float:
        return between(BOTTOM, TOP, 100 * share / levels[-1])

    def dot(point: dict[str, Any]) -> Dot:
        mean, low, high = (y(point["accuracy"][key]) for key in ("mean", "low", "high"))
        return Dot(x(point["max_new_tokens"]), mean, low, high, point)

    x_ticks: list[Tick] = []
    for cap in reversed(caps):
        if not x_ticks or x_ticks[-1][0] - x(cap) > 42:
            x_ticks.append((x(cap), f"{cap:,}"))
    return Chart(
        x_ticks,
        [(y(level / 100), f"{level}%") for level in levels],
        curves=[(entry, [dot(point) for point in points]) for entry, points in curves],
    )


def length_chart(rows: Sequence[Sample], outcomes: Sequence[str], longest: int) -> Chart | None:
    """A histogram of response tokens up to `longest`, stacked by outcome."""
    sized = [(n, row["outcome"]) for row in rows if (n := row.get("response_tokens")) is not None]
    if not sized:
        return None
    # Bins hold (low, high] and are a power of two wide, so that the usual caps end one.
    step = 2 ** max(0, math.ceil(math.log2(max(longest, 1) / 32)))
    bins = max(1, math.ceil(longest / step))
    counts = Counter((max(tokens - 1, 0) // step, outcome) for tokens, outcome in sized)
    levels = _round_steps(max(sum(counts[i, name] for name in outcomes) for i in range(bins)))
    width, unit = (RIGHT - LEFT) / bins, (BOTTOM - TOP) / levels[-1]
    bars = []
    for i in range(bins):
        top = float(BOTTOM)
        for outcome in outcomes:
            if count := counts[i, outcome]:
                top -= count * unit
                place = LEFT + i * width, top, width - 1, count * unit
                bars.append(Bar(*place, outcome, count, f"{i * step + bool(i)}-{(i + 1) * step}"))
    return Chart(
        [(LEFT + i * width, f"{i * step:,}") for i in range(0, bins + 1, 4 if bins > 8 else 1)],
        [(BOTTOM - level * unit, f"{level:,}") for level in levels],
        bars=bars,
    )


def axis(scores: Iterable[Estimate], share: bool) -> Axis:
    """For a column of intervals. Shares are drawn from 0 up to a round one."""
    lows, highs = zip(*((score.low, score.high) for score in scores), strict=True)
    if not share:
        return Axis(min(lows), max(highs), share, (plain(min(lows)), plain(max(highs))))
    top = _round_steps(100 * max(highs))[-1]
    return Axis(0, top / 100, share, ("0", f"{top}%"))


def _round_steps(highest: float) -> range:
    """From 0 to at least `highest`, in at most five round steps."""
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= highest)
    return range(0, max(1, math.ceil(highest / step)) * step + 1, step)


def between(start: float, end: float, share: float) -> float:
    return round(start + (end - start) * share, 1)
