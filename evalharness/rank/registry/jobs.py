"""Read one `sandbox_jobs` row, in any of the shapes that its writers have used."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from evalharness.rank.registry.tables import Record, decoded

REWARDS = "reward_by_task"  # in the `stats` of a job that was read from its folder
_UNDATED = datetime.max.replace(tzinfo=UTC)


class JobSetting(NamedTuple):
    harness: str
    repeats: float | None
    multiplier: float

    def __str__(self) -> str:
        repeats = "?" if self.repeats is None else f"{self.repeats:g}"
        return f"{self.harness}, n={repeats}, timeout ×{self.multiplier:g}"


@dataclass(eq=False, slots=True)  # Frozen, it would take three times as long to make.
class Job:
    id: str
    name: str
    model_id: str
    benchmark: str  # its family's name if that is in the suite, otherwise its own
    status: str
    accuracy: float | None
    stderr: float | None
    trace: str | None
    setting: JobSetting
    has_multiplier: bool
    date: datetime | None
    planned: float | None
    completed: float | None
    errors: dict[str, int]  # by kind
    rewards: dict[str, float]  # by task, where they are known

    @property
    def when(self) -> datetime:
        return self.date or _UNDATED

    @property
    def tasks(self) -> int | None:
        return round(self.planned / (self.setting.repeats or 1)) if self.planned else None

    @property
    def is_scored(self) -> bool:
        return self.status == "Finished" and self.accuracy is not None and 0 <= self.accuracy <= 1


def read_job(row: Record, benchmark: str, harness: str) -> Job:
    metrics, stats = _metrics(decoded(row["metrics"])), as_mapping(decoded(row["stats"]))
    evals = [as_mapping(one) for one in as_mapping(stats.get("evals")).values()]
    multiplier = as_number(decoded(row["config"].get("timeout_multiplier")))
    stderr, trace = as_number(metrics.get("accuracy_stderr")), row["hf_traces_link"]
    return Job(
        id=row["id"],
        name=str(row["job_name"] or ""),
        model_id=row["model_id"],
        benchmark=benchmark,
        status=str(row["job_status"]),
        accuracy=as_number(metrics.get("accuracy")),
        stderr=stderr if stderr is not None and 0 <= stderr <= 1 else None,
        trace=(trace.strip() or None) if isinstance(trace, str) else None,
        setting=JobSetting(
            harness, as_number(decoded(row["n_rep_eval"])), 1 if multiplier is None else multiplier
        ),
        has_multiplier=multiplier is not None,
        date=_date(row["ended_at"]) or _date(row["created_at"]),
        planned=as_number(decoded(row["n_trials"])),
        completed=_completed(stats, evals),
        errors=_errors(evals),
        rewards=as_mapping(stats.get(REWARDS)),
    )


def _metrics(metrics: Any) -> Record:
    """A dict, a list of name and value pairs, or a list of dicts: the first value of each name."""
    found: Record = {}
    for entry in map(as_mapping, metrics if isinstance(metrics, list) else [metrics]):
        is_pair = "name" in entry and "value" in entry
        for name, value in [(str(entry["name"]), entry["value"])] if is_pair else entry.items():
            if value is not None:
                found.setdefault(name, value)
    return found


def _completed(stats: Record, evals: list[Record]) -> float | None:
    for key in ("n_trials", "n_completed_trials"):
        if (outer := as_number(stats.get(key))) is not None:
            return outer
    inner = [count for one in evals if (count := as_number(one.get("n_trials"))) is not None]
    return sum(inner) if inner else None


def _errors(evals: list[Record]) -> dict[str, int]:
    errors: dict[str, int] = {}
    for one in evals:
        for kind, trials in as_mapping(one.get("exception_stats")).items():
            count = len(trials) if isinstance(trials, list) else int(as_number(trials) or 0)
            errors[kind] = errors.get(kind, 0) + count
    return errors


def as_mapping(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def as_number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and math.isfinite(value) else None


def _date(text: Any) -> datetime | None:
    try:
        date = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return None
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
