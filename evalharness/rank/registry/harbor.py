"""Harbor's job folders, read as a registry: a row for each agent, model and dataset of a job."""

import json
import logging
import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalharness.errors import UserError, require
from evalharness.rank.registry.jobs import REWARDS, as_mapping, as_number
from evalharness.rank.registry.tables import Names, Record, job_record

log = logging.getLogger(__name__)

SOURCE = "harbor"  # in a snapshot's manifest


class Trial(NamedTuple):
    agent: str
    provider: str
    model: str
    dataset: str
    task: str
    reward: float | None  # None where it has none, and NaN where it is not one share
    error: str | None


class HarborJobs:
    """Configs can hold keys, so nothing is kept of them but two numbers."""

    def __init__(self, path: str) -> None:
        root = Path(path).expanduser()
        require(root.is_dir(), f"There is no folder {path}. Give Harbor's jobs as registry.path=.")
        trials = _find_trials(root.absolute())
        if not trials:
            raise UserError(f"{path} holds no result.json of a Harbor trial. Check registry.path=.")
        named = {(one.model, one.provider) for own in trials.values() for one in own}
        providers = Counter(model for model, _ in named)
        self._rows = [
            row
            for folder, own in sorted(trials.items())
            for row in _job_rows(folder, root.absolute().parent, own, providers)
        ]

    def names(self) -> Names:
        def table(column: str) -> list[Record]:
            names = sorted({row[column] for row in self._rows})
            return [{"id": name, "name": name, "duplicate_of": None} for name in names]

        return Names(*map(table, ("model_id", "benchmark_id", "agent_id")))

    def jobs(self, model_ids: list[str]) -> list[Record]:
        wanted = set(model_ids)
        rows = (row for row in self._rows if row["model_id"] in wanted)
        return sorted(rows, key=lambda row: row["id"])

    def close(self) -> None:
        """Nothing stays open."""


def _find_trials(root: Path) -> dict[Path, list[Trial]]:
    """By their jobs' folders."""
    found, seen = defaultdict(list), set()
    for folder, inner, files in os.walk(root, followlinks=True):
        status = Path(folder).stat()
        if (place := (status.st_dev, status.st_ino)) in seen:  # A link led here again.
            inner.clear()
            continue
        seen.add(place)
        inner.sort()
        result = _read(Path(folder, "result.json")) if "result.json" in files else {}
        if "task_name" in result and "agent_info" in result:
            found[Path(folder).parent].append(_trial(result))
            inner.clear()
    return found


def _read(path: Path) -> Record:
    """A file that is missing or half written leaves its trial undone, or its job unfinished."""
    try:
        return as_mapping(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except ValueError:
        log.warning("%s is not valid JSON, so it counts as missing.", path)
        return {}


def _trial(result: Record) -> Trial:
    agent = as_mapping(result["agent_info"])
    model = as_mapping(agent.get("model_info"))
    steps = map(as_mapping, [result, *(result.get("step_results") or [])])
    errors = (as_mapping(step.get("exception_info")).get("exception_type") for step in steps)
    reward = _reward(as_mapping(as_mapping(result.get("verifier_result")).get("rewards")))
    return Trial(
        agent=str(agent.get("name")),
        provider=str(model.get("provider") or ""),
        model=str(model.get("name") or agent.get("name")),  # The oracle has no model.
        dataset=str(result.get("source") or "adhoc"),
        task=str(result["task_name"]),
        reward=reward,
        error=next(filter(None, errors), "NoReward" if reward is None else None),
    )


def _reward(rewards: dict[str, Any]) -> float | None:
    values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    if values in ([], [None]):
        return None
    reward = as_number(values[0]) if len(values) == 1 else None
    return reward if reward is not None and 0 <= reward <= 1 else math.nan


def _job_rows(
    folder: Path, base: Path, trials: list[Trial], providers: Counter[str]
) -> Iterator[Record]:
    result, config = _read(folder / "result.json"), _read(folder / "config.json")
    groups, tasks = defaultdict(list), defaultdict(set)
    for trial in trials:
        # Harbor takes an organisation for a provider, so two of them may be two models.
        is_ambiguous = providers[trial.model] > 1 and trial.provider
        model = f"{trial.provider}/{trial.model}" if is_ambiguous else trial.model
        groups[trial.agent, model, trial.dataset].append(trial)
        tasks[trial.dataset].add(trial.task)
    multipliers = (config.get(key) for key in ("agent_timeout_multiplier", "timeout_multiplier"))
    multiplier = next(filter(as_number, multipliers), 1.0)
    for (agent, model, dataset), own in groups.items():
        most = max(Counter(trial.task for trial in own).values())
        repeats = int(as_number(config.get("n_attempts")) or most)
        planned = max(len(own), repeats * len(tasks[dataset]))
        name = folder.relative_to(base).as_posix()
        if len(groups) == 1:
            planned = max(planned, int(as_number(result.get("n_total_trials")) or 0))
        else:
            name += f" ({agent}, {model}, {dataset})"
        yield job_record(
            {
                "id": name,
                "job_name": folder.name,
                "model_id": model,
                "benchmark_id": dataset,
                "agent_id": agent,
                "job_status": "Finished" if result.get("finished_at") else "Started",
                "n_rep_eval": repeats,
                "n_trials": planned,
                "timeout_multiplier": multiplier,
                "created_at": result.get("started_at"),
                "ended_at": result.get("finished_at"),
                **_scores(own, repeats, planned),
            }
        )


def _scores(trials: list[Trial], repeats: int, planned: int) -> Record:
    """Harbor's own mean has changed between its versions. Here, no reward counts as 0."""
    by_task = defaultdict(list)
    for trial in trials:
        by_task[trial.task].append(trial.reward or 0.0)
    total = math.fsum(reward for own in by_task.values() for reward in own)
    errors = Counter(trial.error for trial in trials if trial.error)
    stats = {"n_trials": len(trials), "evals": {"all": {"exception_stats": dict(errors)}}}
    if math.isnan(total):
        return {"metrics": {}, "stats": stats}
    means = {task: math.fsum(own) / max(repeats, len(own)) for task, own in sorted(by_task.items())}
    metrics = {"accuracy": total / planned}
    if len(means) > 1:
        metrics["accuracy_stderr"] = statistics.stdev(means.values()) / math.sqrt(len(means))
    return {"metrics": metrics, "stats": stats | {REWARDS: means}}
