"""Weights & Biases: the user's open run, or else one of ours for each curve."""

import os
from pathlib import Path
from typing import Any

import wandb

from evalharness.run.trackers.curve import Curve

STEP = "eval/step"  # Our own axis, since W&B drops what is logged below its latest step.

_last_row: dict[str, tuple[int, int]] = {}  # for each joined run: its step and ours


def write(curve: Curve, runs: Path, may_join: bool) -> None:
    if may_join and wandb.run:
        _join(wandb.run, curve)
        return
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", "evalharness"),
        dir=os.environ.get("WANDB_DIR", runs),
        id=curve.id,
        name=curve.name,
        resume="allow",
        reinit="create_new",
        settings=wandb.Settings(console="off", silent=True, x_disable_stats=True),
    ) as run:
        for step, metrics in curve.points:
            # Offline, a run can't learn where it stopped, and would number each part from 0.
            run.log(_row(run, step, metrics), step=step if run.offline else None, commit=True)


def _join(run: Any, curve: Curve) -> None:
    """A commit moves the run's step on, and W&B would drop what the user then logs for it."""
    for step, metrics in curve.points:
        theirs, ours = _last_row.get(run.id, (None, None))
        if theirs == run.step and ours != step:  # Our last point is still in the open row.
            run.log({}, commit=True)
        run.log(_row(run, step, metrics), commit=False)
        _last_row[run.id] = run.step, step


def _row(run: Any, step: int, metrics: dict[str, float]) -> dict[str, float]:
    for name in metrics:
        run.define_metric(name, step_metric=STEP)
    return {STEP: step, **metrics}
