"""Grade finished runs again, each into a new folder, and list the verdicts that changed."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from evalharness.config.grade import GradeConfig
from evalharness.config.judge import JUDGE
from evalharness.core.records import Sample, Summary
from evalharness.errors import UserError, require
from evalharness.grade.graders import BUILT_IN, Grader
from evalharness.report import terminal
from evalharness.report.comparison import print_comparison, write_comparison
from evalharness.report.standings import compare_runs
from evalharness.results.files import claimed_folder, write_text
from evalharness.results.run_folder import Run, find_runs, read_run, read_summary
from evalharness.results.samples import BULKY, verdict_columns
from evalharness.run.graded import grade_all, identity, save_graded
from evalharness.run.grading import make_grading, named_grader
from evalharness.run.resources import Resources
from evalharness.run.run_problems import problems_of
from evalharness.run.summary import grader_facts, scores
from evalharness.stats.scores import is_cut_off
from evalharness.stats.summary import is_greedy, was_generated
from evalharness.tasks.needs import Response

_CHANGE = "  {id} sample {sample}: {old_outcome} -> {outcome}"
_ANSWERS = " ({answer!r:.60}, gold {gold!r:.60})"
# What an earlier grading left, and the next does not always replace.
_OLD_COLUMNS = ("details", "weights")
_OLD_SETTINGS = ("tolerance", "options", "judge", "metric")
_OLD_FACTS = ("format_version", "sandbox", "judge_model")


def regrade(source: Path, config: GradeConfig) -> bool:
    """Whether every row got a verdict."""
    summaries = {run: read_summary(run) for run in find_runs(source)}
    if not summaries:
        raise UserError(f"{source} holds no finished run. Give input= a run folder or a file.")
    skipped = {
        run: why
        for run, summary in summaries.items()
        if (why := _ungradable(summary, config, alone=run == source))
    }
    if len(skipped) == len(summaries):
        raise UserError("Can't grade {} again: {}.".format(*skipped.popitem()))
    complete: list[bool] = []
    with Resources(config.runs) as resources:
        graders = {
            run: _grader(run, summary, config, resources)
            for run, summary in summaries.items()
            if run not in skipped
        }
        # New runs that go into the folder being graded would be graded again the next time.
        target = Path(config.out or config.runs).expanduser().resolve()
        if source not in summaries and target.is_relative_to(source.resolve()):
            graders = _outdated(graders, summaries, config)
        if graders:
            labels, job = ["regraded", source.resolve().name], identity(config)
            with claimed_folder(
                config.runs, config.out, labels, job, lambda: all(complete)
            ) as folder:
                for run, grader in graders.items():
                    new = folder / run.relative_to(source)
                    complete.append(_regrade(read_run(run), new, grader, config, resources))
                if (source / "sweep.json").is_file():
                    _compare(
                        [*(folder / run.relative_to(source) for run in graders), *skipped], folder
                    )
        if all(complete):
            resources.discard_provisional()
    for run, why in skipped.items():
        terminal.say(f"Skipped {run}: {why}.", stderr=True)
    if current := len(summaries) - len(skipped) - len(graders):
        terminal.say(f"Skipped {current:,} runs that this grader has already graded.", stderr=True)
    return all(complete)


def _compare(runs: list[Path], folder: Path) -> None:
    """A suite's or a sweep's table, in which the runs that were skipped stand as they are."""
    standings = compare_runs([read_run(run, without=BULKY) for run in runs])
    terminal.say("")
    print_comparison(standings)
    write_comparison(folder, standings)


def _ungradable(summary: Summary, config: GradeConfig, alone: bool) -> str | None:
    if not was_generated(summary):
        return f"it was scored by {summary['scoring']}, so it has no responses"
    if config.dataset and not alone and summary.get("dataset") != config.dataset.label:
        return f"it is not on {config.dataset.label}"
    # Our benchmarks' episodes end with their grader's verdict.
    own_task = not summary.get("settings", {}).get("task", "none").isidentifier()
    if own_task and not config.grader:
        return "its episodes gave its verdicts, so run its config.yaml again"
    return None


def _grader(run: Path, summary: Summary, config: GradeConfig, resources: Resources) -> Grader:
    """A folder may come from anyone, so it may choose one of our graders, and no other code."""
    if named := named_grader(config, resources):
        return named
    name = summary.get("grader") or "math"
    advice = f"or choose one of {', '.join(BUILT_IN)}"
    require(
        name != JUDGE,
        f"{run} was graded by a judge. Name one with grader=judge judge.path=, {advice}.",
    )
    require(
        name.isidentifier(),
        f"{run} was graded by the function {name!r}. Name it as grader= to run it again, {advice}.",
    )
    return resources.grader(name)


def _outdated(
    graders: Mapping[Path, Grader], summaries: Mapping[Path, Summary], config: GradeConfig
) -> dict[Path, Grader]:
    """Of a run and its regraded copies, one is enough, and none if one is current."""
    origins = {str(run.resolve()): summary.get("graded_from") for run, summary in summaries.items()}

    def origin(run: Path) -> str:
        seen = [str(run.resolve())]
        while (earlier := origins[seen[-1]]) in origins and earlier not in seen:
            seen.append(earlier)
        return seen[-1]

    covered = {
        (origin(run), grader)
        for run, grader in graders.items()
        if _is_current(summaries[run], grader, config)
    }
    outdated = {}
    for run, grader in graders.items():
        if (origin(run), grader) not in covered:
            covered.add((origin(run), grader))
            outdated[run] = grader
    return outdated


def _is_current(summary: Summary, grader: Grader, config: GradeConfig) -> bool:
    """A judge's name doesn't say what it was asked, and a dataset's may have other options."""
    if grader.name == JUDGE or config.dataset or summary.get("sandbox") == "later":
        return False
    facts = {"grader": "math", "grader_hash": None, **summary}
    same_tolerance = _tolerance(summary, config) == summary.get("settings", {}).get("tolerance", 0)
    return same_tolerance and all(facts.get(k) == v for k, v in grader_facts(grader).items())


def _tolerance(summary: Summary, config: GradeConfig) -> float:
    if config.tolerance is None:
        return summary.get("settings", {}).get("tolerance", 0.0)
    return config.tolerance


def _regrade(
    old: Run, folder: Path, grader: Grader, config: GradeConfig, resources: Resources
) -> bool:
    if not old.samples or not {"id", "response", "gold"} <= old.samples[0].keys():
        raise UserError(f"{old.folder} has no samples with an id, a response and a gold.")
    settings = old.summary.get("settings", {})
    # A request that failed has no response, and must not become a wrong answer.
    answered = [sample for sample in old.samples if _was_answered(sample)]
    config = replace(config, input=str(old.folder), tolerance=_tolerance(old.summary, config))
    problems, dataset, config = problems_of(old, answered, grader, config)
    grading = make_grading(config, problems, grader, resources)
    if not config.dataset:
        grading = replace(grading, options=settings.get("options", {}))
    responses = list(zip(problems, map(_response, answered), strict=True))
    results, effort = grade_all(responses, grading, config, resources)
    verdicts = (
        verdict_columns(result.verdict) | {"gold": problem.gold}
        for problem, result in zip(problems, results, strict=True)
    )
    samples = [_with(one, next(verdicts)) if _was_answered(one) else one for one in old.samples]
    changes = [
        {
            key: new.get(key)
            for key in ("id", "sample", "gold", "answer", "outcome", "rule", "score")
        }
        | {f"old_{key}": before.get(key) for key in ("outcome", "answer", "score")}
        for before, new in zip(old.samples, samples, strict=True)
        if (before.get("outcome"), before["score"]) != (new["outcome"], new["score"])
        and before["score"] is not None
    ]

    headline = config.dataset.metric if config.dataset else old.summary["headline"]
    if not any(headline in sample["metrics"] for sample in samples):
        headline = "accuracy"
    totals = scores(samples, is_greedy(settings), grader, headline, old.summary["lower_is_better"])
    summary = {name: value for name, value in old.summary.items() if name not in _OLD_FACTS}
    summary |= {**totals, "changed_verdicts": len(changes)}
    summary["complete"] = totals["complete"] and "dropped" not in summary
    kept = {name: value for name, value in settings.items() if name not in _OLD_SETTINGS}
    summary["settings"] = kept | grading.settings
    if changes or not (grader.built_in and _is_current(old.summary, grader, config)):
        summary["budget_curve"] = []  # It was graded from tokens, which only the model can decode.

    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(change, ensure_ascii=False) + "\n" for change in changes)
    write_text(folder / "changes.jsonl", "".join(lines))
    save_graded(folder, config, grading, dataset, effort, summary, samples)
    if old.summary.get("sandbox") != "later":
        terminal.say(f"{len(changes):,} of {len(samples):,} verdicts changed.")
    terminal.say_some(list(map(_change_line, changes)), folder / "changes.jsonl")
    return totals["complete"]


def _change_line(change: Mapping[str, Any]) -> str:
    line = _CHANGE if change["answer"] is change["gold"] is None else _CHANGE + _ANSWERS
    return line.format(**change)


def _was_answered(sample: Sample) -> bool:
    return sample.get("finish_reason") != "error" and sample.get("rule") != "bad_row"


def _response(sample: Sample) -> Response:
    reason = "length" if is_cut_off(sample) else None
    return Response(sample["response"] or "", reason, None, bool(sample.get("thinking_open")))


def _with(sample: Sample, verdict: Mapping[str, Any]) -> Sample:
    kept = {name: value for name, value in sample.items() if name not in _OLD_COLUMNS}
    return cast(Sample, kept | dict(verdict))
