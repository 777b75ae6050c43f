"""Score against training step: a chart for each column of the grid."""

import math
from collections import defaultdict
from dataclasses import dataclass

from evalharness.report.charts import BOTTOM, LEFT, MAX_CURVES, RIGHT, TOP, Chart, between
from evalharness.report.grid import Grid, GridCell, GridColumn, GridRow
from evalharness.report.labels import parts_of, short_labels


@dataclass(frozen=True)
class StepDot:
    x: float
    y: float
    y_low: float
    y_high: float
    row: GridRow
    cell: GridCell


@dataclass(frozen=True)
class StepChart:
    column: GridColumn
    axes: Chart
    curves: list[tuple[int, str, list[StepDot]]]  # each one's colour, name and points


def step_charts(grid: Grid) -> list[StepChart]:
    """The average comes first. More curves than there are colours go on further charts."""
    curves = list(_curves(grid).items())
    columns = [grid.average, *grid.benchmarks] if grid.average else grid.benchmarks
    charts = (
        _chart(column, curves[start : start + MAX_CURVES])
        for column in columns
        for start in range(0, len(curves), MAX_CURVES)
    )
    return [chart for chart in charts if chart]


def _curves(grid: Grid) -> dict[str, list[GridRow]]:
    """A curve is one training run under one setting, such as a prompt."""
    rows = [row for row in grid.rows if row.step is not None]
    # A part of a name that is found at several steps names a setting, and not a checkpoint.
    steps = defaultdict(set)
    for row in rows:
        for part in _parts(row):
            steps[row.training_run, part].add(row.step)
    runs = list(dict.fromkeys(row.training_run or "" for row in rows))
    shortest = short_labels(runs) if len(runs) > 1 else [run.rpartition("/")[2] for run in runs]
    names, curves = dict(zip(runs, shortest, strict=True)), defaultdict(list)
    for row in rows:
        settings = (part for part in _parts(row) if len(steps[row.training_run, part]) > 1)
        curves[" · ".join(dict.fromkeys([names[row.training_run or ""], *settings]))].append(row)
    return curves


def _parts(row: GridRow) -> list[str]:
    return parts_of(row.name.partition(" (")[0])  # What follows only tells repeats apart.


def _points(column: GridColumn, rows: list[GridRow]) -> dict[int, tuple[GridRow, GridCell]]:
    """By step. A training run that was resumed may have two: the newest full one counts."""
    found = [(row, column.cells[row.name]) for row in rows if row.name in column.cells]
    found.sort(key=lambda one: (one[1].full, one[1].entries[0].run.summary.get("created", "")))
    return dict(sorted({row.step or 0: (row, cell) for row, cell in found}.items()))


def _chart(column: GridColumn, curves: list[tuple[str, list[GridRow]]]) -> StepChart | None:
    points = [_points(column, rows) for _, rows in curves]
    steps = sorted({step for own in points for step in own})
    if len(steps) < 2:
        return None
    scale = 100 if column.share else 1
    scores = [cell.score for own in points for _, cell in own.values()]
    levels = _levels(scale * min(one.low for one in scores), scale * max(o.high for o in scores))

    def x(step: float) -> float:
        return between(LEFT + 12, RIGHT - 8, (step - steps[0]) / (steps[-1] - steps[0]))

    def y(level: float) -> float:
        return between(BOTTOM, TOP, (level - levels[0]) / (levels[-1] - levels[0]))

    def dot(step: int, row: GridRow, cell: GridCell) -> StepDot:
        mean, low, high = (
            y(scale * one) for one in (cell.score.mean, cell.score.low, cell.score.high)
        )
        return StepDot(x(step), mean, low, high, row, cell)

    x_ticks: list[tuple[float, str]] = []
    for step in steps:
        if not x_ticks or x(step) - x_ticks[-1][0] > 16 + 9 * len(f"{step:,}"):
            x_ticks.append((x(step), f"{step:,}"))
    y_ticks = [(y(level), f"{level:.5g}{'%' if column.share else ''}") for level in levels]
    drawn = [
        (colour, name, [dot(step, *point) for step, point in own.items()])
        for colour, ((name, _), own) in enumerate(zip(curves, points, strict=True))
        if own
    ]
    return StepChart(column, Chart(x_ticks, y_ticks), drawn)


def _levels(lowest: float, highest: float) -> list[float]:
    """Round values that span these two."""
    span = (highest - lowest) or abs(highest) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    gap = next(digit * power for digit in (1, 2, 5, 10, 20) if 5 * digit * power >= span)
    first = math.floor(lowest / gap)
    return [gap * n for n in range(first, max(first + 1, math.ceil(highest / gap)) + 1)]
