"""`log=`: sending saved runs' metrics to TensorBoard, Weights & Biases and MLflow."""

import importlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.text import first_line
from evalharness.results.run_folder import Run
from evalharness.run.trackers.curve import Curve, Point

log = logging.getLogger(__name__)

# A sweep's keys that a curve's or a metric's name already shows.
_NAMED = {"dataset", "model", "log", "limit"} | {
    f"model.{name}"
    for name in ("path", "revision", "adapter", "adapter_revision", "name", "step", "training_run")
}


def log_runs(config: EvaluateConfig, runs: Iterable[tuple[Run, Mapping[str, str]]]) -> None:
    """Each run comes with what its sweep varied. They are saved, so a failure is only reported."""
    if not config.log or config.dry_run:
        return
    curves = _curves(runs)
    for tracker in dict.fromkeys(config.log):
        try:
            module = importlib.import_module(f"{__name__}.{tracker}")
            for curve in curves:
                # Several models' points would mix in the one run that the user has open.
                module.write(curve, Path(config.runs).expanduser(), may_join=len(curves) == 1)
        except Exception as error:  # Each client raises its own.
            cause = f"{type(error).__name__}: {first_line(error, 300)}"
            log.warning("The results are saved, but logging them to %s failed. %s", tracker, cause)


def _curves(runs: Iterable[tuple[Run, Mapping[str, str]]]) -> list[Curve]:
    curves: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for run, varied in runs:
        summary = run.summary
        if "dropped" in summary:  # A race asked it only some of the problems.
            continue
        source = summary["training_run"] or summary["model"]
        others = [f"{key}={value}" for key, value in varied.items() if key not in _NAMED]
        if summary["problems"] < summary["total_problems"]:  # A trial is not the benchmark.
            others.append(f"limit={summary['problems']}")
        prefix = "/".join(["eval", summary["dataset"], *others])
        point = curves[source][summary["step"] or 0]
        point |= {f"{prefix}/{name}": value for name, value in run.metrics.items()}
    return [
        Curve(source, [Point(*point) for point in sorted(points.items())])
        for source, points in curves.items()
    ]
