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
from evalharness.errors import UserError
from evalharness.rank.snapshot import damaged, read_manifest, read_table
from evalharness.results.run_folder import find_runs, read_samples, read_summary
from evalharness.results.summary import way_of_scoring
from evalharness.stats.scores import by_problem, share_correct

TABLE = "runs"
_PROMPT_SETTINGS = ("template", "system", "chat", "thinking", "shots")
_GENERATION_SETTINGS = ("stop", "max_new_tokens", "temperature", "top_p", "top_k", "samples")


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
    accuracy: float
    stderr: float | None
    truncated: float
    no_answer: float
    # Each problem's hash and its share of correct samples. Read only for the runs that are ranked.
    results: list[Any] | None = None
    scoring: str = "generate"


@dataclass(frozen=True)
class LocalRuns:
    runs: list[LocalRun]  # oldest first
    unreadable: list[str] = field(default_factory=list)
    root: Path | None = None  # None for a snapshot
    resampling: str | None = "quickest"  # A snapshot that names no way was drawn by kind.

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
            results = _results(folder)
            whole = len(results) == run.problems
            if whole and math.isclose(fmean(share for _, share in results), run.accuracy):
                return replace(run, results=results)
            cause = f"The samples in {folder} don't give the accuracy in its summary."
        except (KeyError, TypeError):
            cause = f"The samples in {folder} lack `id`, `problem_hash` or `correct`."
        except UserError as error:
            cause = str(error)
        raise UserError(f"{cause} Restore that run, or move it away.")


def _results(folder: Path) -> list[tuple[str, float]]:
    problems = by_problem(read_samples(folder, ["id", "problem_hash", "correct"]))
    # A large ranking has millions of these, and few that differ.
    results = (_shared((one[0]["problem_hash"], share_correct(one))) for one in problems)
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
            # A graded file has no model to rank.
            if summary.get("weights_hash") or summary.get("backend") == "openai":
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


def _reduce(folder: str, summary: dict[str, Any]) -> LocalRun:
    outcomes = summary["outcomes"]
    rows, scoring = sum(outcomes.values()), way_of_scoring(summary)
    keys = _PROMPT_SETTINGS + _GENERATION_SETTINGS * (scoring == "generate")
    return LocalRun(
        folder=folder,
        model=summary["model"],
        weights=summary["weights_hash"] or _served_model(summary),
        dataset=summary["dataset"],
        dataset_hash=summary["dataset_hash"],
        problems=summary["problems"],
        total_problems=summary["total_problems"],
        prompt=summary["prompt"],
        grader=_grader(summary),
        settings={key: summary["settings"][key] for key in keys},
        created=summary["created"],
        errors=outcomes["error"],
        accuracy=float(summary["accuracy"]),
        stderr=summary["stderr"],
        truncated=summary["cut_off"] / rows,
        no_answer=outcomes["no_answer"] / rows,
        scoring=scoring,
    )


def _served_model(summary: dict[str, Any]) -> str:
    """A server shows no weights. Its model is known by a revision, or else by its address."""
    which = summary["model_revision"] or summary["settings"]["base_url"]
    return hashlib.sha256(ascii([summary["model_path"], which]).encode()).hexdigest()[:32]


def _grader(summary: dict[str, Any]) -> str:
    """Its version, after its name unless that is `math`. A user's file is known by its content."""
    name, version = summary.get("grader", "math"), str(summary["grader_version"])
    if summary.get("grader_hash") and ".py:" in name:
        return f"{Path(name).name}@{summary['grader_hash'][:8]} {version}"
    return version if name == "math" else f"{name} {version}"
