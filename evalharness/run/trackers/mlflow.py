"""MLflow: the user's active run, or else one of ours for each curve."""

import os
import re
import time
from pathlib import Path

import mlflow
from mlflow.entities import Metric

from evalharness.run.trackers.curve import Curve

_TAG = "evalharness_curve"


def write(curve: Curve, runs: Path, may_join: bool) -> None:
    client, now = mlflow.MlflowClient(), int(time.time() * 1000)
    joined = mlflow.active_run() if may_join else None
    run_id = joined.info.run_id if joined else _own_run(client, curve)
    for step, metrics in curve.points:
        batch = [Metric(_allowed(name), value, now, step) for name, value in metrics.items()]
        client.log_batch(run_id, batch, synchronous=True)
    if not joined:
        client.set_terminated(run_id)


def _own_run(client: mlflow.MlflowClient, curve: Curve) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "evalharness")
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    earlier = client.search_runs([experiment], f"tags.{_TAG} = '{curve.id}'", max_results=1)
    if earlier:
        return str(earlier[0].info.run_id)
    run = client.create_run(experiment, tags={_TAG: curve.id}, run_name=curve.name)
    return str(run.info.run_id)


def _allowed(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))
