"""The rules that drop a run for what happened in it, whatever its setting or date."""

from collections import Counter
from collections.abc import Iterable, Set
from typing import NamedTuple

from evalharness.rank.registry.jobs import Job, JobSetting
from evalharness.rank.settings import Rules

SUMMARIZATION = frozenset({"SummarizationTimeout", "SummarizationTimeoutError"})
BENIGN = SUMMARIZATION | {
    "AgentTimeoutError",
    "BadRequestError",
    "ContextLengthExceededError",
    "NonZeroAgentExitCodeError",
    "VerifierRuntimeError",
}
# The rules whose thresholds are our own, and which an experiment's grid may therefore overrule.
OVERRULED_BY_GRID = ("summarization", "degenerate")
_SLACK = 1e-9  # 0.07 - 0.02 must count as 0.05


class Decision(NamedTuple):
    rule: str
    reason: str
    kept: bool = False


def screen(jobs: list[Job], rules: Rules, tasks: Set[str]) -> dict[Job, Decision]:
    """The jobs of one cell that are not clean, each with the first rule that it breaks."""
    dropped = {
        job: decision for job in jobs if (decision := _unsound(job, rules) or _apart(job, tasks))
    }
    remaining = [(job, job.accuracy or 0.0) for job in jobs if job not in dropped]
    best: dict[JobSetting, float] = {}
    for job, accuracy in remaining:
        best[job.setting] = max(accuracy, best.get(job.setting, 0.0))
    for job, accuracy in remaining:
        gap = best[job.setting] - accuracy
        if is_low(job, rules) and gap > 0 and gap >= rules.degenerate_gap - _SLACK:
            reason = f"{accuracy:.2%}, where a run with its setting has {best[job.setting]:.2%}"
            dropped[job] = Decision("degenerate", reason)
    return dropped


def column_tasks(jobs: Iterable[Job], rules: Rules) -> frozenset[str]:
    """The most that a sound job ran, so that a smoke test displaces nothing."""
    counts = Counter(frozenset(j.rewards) for j in jobs if j.rewards and not _unsound(j, rules))
    return max(counts, key=lambda one: (len(one), counts[one], sorted(one)), default=frozenset())


def is_low(job: Job, rules: Rules) -> bool:
    return job.accuracy is not None and job.accuracy <= rules.degenerate_accuracy + _SLACK


def _unsound(job: Job, rules: Rules) -> Decision | None:
    return _unscored(job) or _invalid(job, rules) or _deflated(job, rules)


def _apart(job: Job, tasks: Set[str]) -> Decision | None:
    """A task that was planned, but left no result, has counted as 0."""
    if not tasks or (job.rewards.keys() <= tasks and (job.tasks or 0) >= len(tasks)):
        return None
    shared = len(job.rewards.keys() & tasks)
    return Decision("tasks", f"its {job.tasks} tasks hold {shared} of the column's {len(tasks)}")


def _unscored(job: Job) -> Decision | None:
    if job.is_scored:
        return None
    if job.status != "Finished":
        return Decision("unfinished", f"its status is {job.status}")
    if job.accuracy is None:
        return Decision("unscored", "it has no numeric accuracy")
    return Decision("unscored", f"its accuracy, {job.accuracy:g}, is not a fraction from 0 to 1")


def _invalid(job: Job, rules: Rules) -> Decision | None:
    if not job.planned:
        return None
    harmful = sum(count for kind, count in job.errors.items() if kind not in BENIGN)
    if harmful > (allowed := round(rules.max_errors * job.planned)):
        reason = f"{harmful} non-benign errors in {job.planned:g} trials, where {allowed} may be"
        return Decision("validity", reason)
    if job.completed is not None and job.completed < rules.min_completed * job.planned - _SLACK:
        return Decision("validity", f"only {job.completed:g} of {job.planned:g} trials completed")
    return None


def _deflated(job: Job, rules: Rules) -> Decision | None:
    timeouts = sum(job.errors.get(kind, 0) for kind in SUMMARIZATION)
    trials = job.planned or job.completed
    if trials and timeouts > rules.max_summarization_errors * trials + _SLACK:
        return Decision("summarization", f"{timeouts} summarization time-outs in {trials:g} trials")
    return None
