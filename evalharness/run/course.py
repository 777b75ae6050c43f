"""What a race is run over: its candidates, and one shuffled order of all their problems."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.data.documents import original_text
from evalharness.errors import require
from evalharness.report.labels import short_labels
from evalharness.run.plan import Plan
from evalharness.stats.racing import Floats, shuffled
from evalharness.tasks.perplexity import HEADLINE

_FEWEST, _USUAL = 8, 32  # problems in the first round
_ROWS_PER_GPU = 128  # Fewer take about as long.


@dataclass(frozen=True)
class Course:
    candidates: dict[str, list[Path]]  # each one's runs, one to a benchmark
    places: dict[Path, dict[str, int]]  # for each run, its problems' places in the order, by id
    scored: set[Path]  # the runs that count. Any other is left to the last round.
    weights: Floats  # of each place, in the average over benchmarks
    metric: str | None  # None for the samples' scores
    first_look: int

    @property
    def length(self) -> int:
        return len(self.weights)


def make_course(cells: Mapping[Path, Cell[EvaluateConfig]], plans: Mapping[Path, Plan]) -> Course:
    """`plans` are those of the cells that can start. There must be one."""
    benchmarks: dict[str, list[Path]] = defaultdict(list)
    for folder, cell in cells.items():
        benchmarks[cell.config.dataset.label].append(folder)
    candidates = _candidates(cells, list(benchmarks.values()))
    planned = {
        name: own
        for name, folders in benchmarks.items()
        if (own := [plans[folder] for folder in folders if folder in plans])
    }
    for name, own in planned.items():
        _check_comparable(name, own)
    firsts = {name: own[0] for name, own in planned.items()}
    metric = None if any(plan.headline == "accuracy" for plan in firsts.values()) else HEADLINE
    scored = [name for name, plan in firsts.items() if plan.headline == (metric or "accuracy")]
    require(
        scored,
        f"A race needs scores from 0 to 1, or {HEADLINE}, and a metric has no known bounds. "
        "Have your function return it as `score`, with no dataset.metric=, or leave out race=.",
    )

    weights = np.concatenate([_weights(firsts[name]) for name in scored])
    order = shuffled(weights, next(iter(cells.values())).config.seed)
    drawn, last = iter(np.argsort(order).tolist()), len(order) - 1
    places = {
        name: {one.id: next(drawn) if name in scored else last for one in plan.dataset.problems}
        for name, plan in firsts.items()
    }
    return Course(
        candidates,
        {folder: places[plan.config.dataset.label] for folder, plan in plans.items()},
        {folder for name in scored for folder in benchmarks[name]},
        weights[order],
        metric,
        _first_look(planned[scored[0]], len(order)),
    )


def _candidates(
    cells: Mapping[Path, Cell[EvaluateConfig]], benchmarks: Sequence[Sequence[Path]]
) -> dict[str, list[Path]]:
    """As the table's rows are: by the keys that vary within a benchmark."""
    keys = [
        key
        for key in next(iter(cells.values())).varied
        if any(len({cells[one].varied.get(key) for one in own}) > 1 for own in benchmarks)
    ]
    found = defaultdict(list)
    for folder, cell in cells.items():
        found[" ".join(f"{key}={cell.varied.get(key)}" for key in keys)].append(folder)
    require(
        all(len(folders) == len(benchmarks) for folders in found.values()),
        "A race needs each candidate on the same benchmarks. Use one suite, or leave out race=.",
    )
    return dict(zip(short_labels(list(found)), found.values(), strict=True))


def _check_comparable(name: str, plans: Sequence[Plan]) -> None:
    first = plans[0]
    ids = [one.id for one in first.dataset.problems]
    for plan in plans:
        require(
            plan.dataset is first.dataset
            or (plan.dataset.hash, [one.id for one in plan.dataset.problems])
            == (first.dataset.hash, ids),
            f"A race compares candidates on the same problems, and these runs of {name} have "
            "different ones. Give limit= and each dataset key one value, or leave out race=.",
        )
        require(
            plan.headline == first.headline,
            f"A race needs one measure of {name}, not {first.headline} and {plan.headline}.",
        )
        require(
            plan.grading.sandbox != "later",
            "A race needs scores as it goes, and sandbox=later gives none. Leave out one of them.",
        )


def _weights(plan: Plan) -> Floats:
    """They add up to 1 for each benchmark. A document counts by its bytes."""
    problems, by_bytes = plan.dataset.problems, plan.headline == HEADLINE
    sizes = np.array([len(original_text(one).encode()) if by_bytes else 1 for one in problems])
    return np.asarray(sizes / sizes.sum())


def _first_look(plans: Sequence[Plan], length: int) -> int:
    """On a GPU, enough problems to keep it busy with the runs that share one model."""
    first, wanted = plans[0], _USUAL
    if (first.model.source.device or "").startswith("cuda"):
        together = (one for one in plans if one.config.model == first.config.model)
        rows = sum(one.samples // one.copies for one in together)
        gpus = first.config.gpus if isinstance(first.config.gpus, int) else 1
        wanted = max(wanted, math.ceil(_ROWS_PER_GPU * gpus / rows))
    return max(_FEWEST, min(wanted, length // 4))
