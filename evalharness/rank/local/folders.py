"""Run folders, reduced to what a ranking needs."""

import functools
import hashlib
import math
import operator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from evalharness.config.schema import build
from evalharness.core.records import Summary
from evalharness.errors import UserError
from evalharness.generate.settings import EngineSettings
from evalharness.rank.snapshot import damaged, read_manifest, read_table
from evalharness.results.run_folder import find_runs, read_samples, read_summary
from evalharness.stats.scores import Measure, problem_scores
from evalharness.stats.summary import headline_score, is_greedy, measure_of, way_of_scoring

TABLE = "runs"
TESTED = "tested"  # a snapshot's `resampling`, since rankings follow the paired tests
# Every other setting can change a score, so one that is added later tells runs apart unasked.
_IGNORED_SETTINGS = {
    *(vars(EngineSettings()).keys() - {"dtype", "vllm_args"}),  # vLLM's arguments can quantise.
    *("gpus", "ray_address", "base_url", "concurrency", "workers"),
    *("context", "end_tokens"),  # These belong to the model.
    *("limit", "scoring", "metric"),  # These are in a run's other fields.
}


@dataclass(frozen=True)
class LocalRun:
    folder: str  # relative to the root that was searched
    model: str
    weights: str
    dataset: str
    dataset_hash: str
    problems: int
    total_problems: int
    prompt: str
    grader: str
    settings: dict[str, Any]
    created: str
    errors: int
    accuracy: float  # or its headline metric
    stderr: float | None
    truncated: float  # the share cut off
    no_answer: float
    # Each problem's hash and its mean score, times its weight.
    # Read only for the runs that are ranked.
    results: list[Any] | None = None
    scoring: str = "generate"
    metric: str | None = None
    lower_is_better: bool = False
    scope: str | None = None  # which part of its benchmark the dataset is

    @property
    def measure(self) -> Measure:
        return Measure(self.metric, self.lower_is_better)

    @property
    def generated(self) -> bool:
        return self.scoring.partition(",")[0] == "generate"

    @property
    def sampled(self) -> bool:
        return self.generated and not is_greedy(self.settings)

    @property
    def grader_version(self) -> str:
        return self.grader.rpartition(" ")[2]

    def as_row(self) -> dict[str, Any]:
        unset = [] if self.metric else ["metric", "lower_is_better"]
        unset += [] if self.scope else ["scope"]
        return {key: value for key, value in vars(self).items() if key not in unset}


@dataclass(frozen=True)
class LocalRuns:
    runs: list[LocalRun]  # oldest first
    unreadable: list[str] = field(default_factory=list)
    root: Path | None = None  # None for a snapshot
    resampling: str | None = TESTED  # Earlier snapshots have `quickest`, or none: by kind.

    def with_results(self, run: LocalRun) -> LocalRun:
        if run.results is not None:
            return run
        if self.root is None:
            raise UserError(
                f"This snapshot holds only the results that it ranked, and not those of "
                f"{run.folder}. Use registry=runs."
            )
        folder = self.root / run.folder
        try:
            results = _results(folder, run.measure)
            whole = len(results) == run.problems
            if whole and math.isclose(fmean(share for _, share in results), run.accuracy):
                return replace(run, results=results)
            cause = f"The samples in {folder} don't give the accuracy in its summary."
        except (KeyError, TypeError):
            cause = f"The samples in {folder} lack `id`, `problem_hash` or a score."
        except UserError as error:
            cause = str(error)
        raise UserError(f"{cause} Restore that run, or move it away.")


def _results(folder: Path, measure: Measure) -> list[tuple[str, float]]:
    columns = ["id", "problem_hash", *(["metrics", "weights"] if measure.metric else ["score"])]
    samples = read_samples(folder, columns)
    hashes = {sample["id"]: sample["problem_hash"] for sample in samples}
    means = problem_scores(samples, measure).items()
    # A large ranking has millions of these, and few that differ.
    results = (_shared((hashes[str(name)], mean * weight)) for name, (mean, weight) in means)
    return sorted(results, key=operator.itemgetter(0))


@functools.lru_cache(maxsize=100_000)
def _shared(result: tuple[str, float]) -> tuple[str, float]:
    return result


def found_runs(path: str) -> LocalRuns:
    root, found, unreadable = Path(path).expanduser(), [], []
    for folder in find_runs(root):
        name = folder.relative_to(root).as_posix()
        try:
            summary = read_summary(folder)
            if dropped := summary.get("dropped"):
                unreadable.append(
                    f"Skipped: {name} was dropped from a race after {dropped['after']:,} of "
                    f"{dropped['of']:,} problems."
                )
            # A graded file has no model to rank.
            elif summary.get("weights_hash") or summary.get("backend") == "openai":
                run = _reduce(name, summary)
                found.append((run.created, (folder / "summary.json").stat().st_mtime_ns, name, run))
        except UserError as error:
            unreadable.append(f"Skipped: {error}")
        except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
            unreadable.append(f"Skipped: the summary of {name} is damaged.")
    if not found:
        advice = "Evaluate a model first, or give the folder with runs=."
        raise UserError("\n".join([f"There are no runs in {root}. {advice}", *unreadable]))
    return LocalRuns([run for *_, run in sorted(found)], unreadable, root)


def saved_runs(folder: Path) -> LocalRuns:
    rows = list(read_table(folder, TABLE, ["folder"]))
    try:
        runs = [_saved_run(row) for row in rows]
    except (UserError, TypeError, ValueError):
        raise damaged(folder / f"{TABLE}.jsonl") from None
    manifest = read_manifest(folder)
    return LocalRuns(runs, manifest.get("unreadable", []), None, manifest.get("resampling"))


def _saved_run(row: dict[str, Any]) -> LocalRun:
    results = row.pop("results", None)
    results = results and [_shared((str(problem), float(share))) for problem, share in results]
    return replace(build(LocalRun, row), results=results)


def _reduce(folder: str, summary: Summary) -> LocalRun:
    outcomes = summary["outcomes"]
    rows, measure = sum(outcomes.values()), measure_of(summary)
    if (score := headline_score(summary)) is None:
        raise UserError(f"no sample of {folder} has a score.")
    if missing := {"template", "system", "chat", "thinking", "shots"} - summary["settings"].keys():
        raise KeyError(missing)
    return LocalRun(
        folder=folder,
        model=summary["model"],
        weights=summary["weights_hash"] or _served_model(summary),
        dataset=summary["dataset"],
        dataset_hash=summary["dataset_hash"],
        problems=score.problems,
        total_problems=summary["total_problems"],
        prompt=summary["prompt"],
        grader=_grader(summary),
        settings={k: v for k, v in summary["settings"].items() if k not in _IGNORED_SETTINGS},
        created=summary["created"],
        errors=outcomes["error"],
        accuracy=float(score.mean),
        stderr=score.stderr,
        truncated=summary["cut_off"] / rows,
        no_answer=outcomes["no_answer"] / rows,
        scoring=way_of_scoring(summary),
        metric=measure.metric,
        lower_is_better=measure.lower_is_better,
        scope=summary.get("dataset_scope"),
    )


def _served_model(summary: Summary) -> str:
    """A server shows no weights. Its model is known by a revision, or else by its address."""
    which = summary["model_revision"] or summary["settings"]["base_url"]
    return hashlib.sha256(ascii([summary["model_path"], which]).encode()).hexdigest()[:32]


def _grader(summary: Summary) -> str:
    """Its name and version. A user's file is known by its content."""
    name = summary.get("grader", "math")
    if (content := summary.get("grader_hash")) and ".py:" in name:
        name = f"{Path(name).name}@{content[:8]}"
    return f"{name}, version {summary['grader_version']}"
