"""The registry's tables, and the only columns of them that we read."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

Record = dict[str, Any]

NAME_TABLES = ("models", "benchmarks", "agents")
NAME_COLUMNS = ("id", "name", "duplicate_of")
JOBS = "sandbox_jobs"
# `config` is not here, because it can hold an API key. Only its multiplier is ever read.
JOB_COLUMNS = (
    *("id", "model_id", "benchmark_id", "agent_id", "job_name", "job_status", "n_rep_eval"),
    *("n_trials", "metrics", "stats", "hf_traces_link", "created_at", "started_at", "ended_at"),
)


@dataclass(frozen=True)
class Names:
    """The three small tables, each in order of id."""

    models: list[Record]
    benchmarks: list[Record]
    agents: list[Record]


class Registry(Protocol):
    def names(self) -> Names: ...

    def jobs(self, model_ids: list[str]) -> list[Record]:
        """Those models' jobs in order of id, each as `job_record` gives it."""

    def close(self) -> None: ...


def name_record(row: Record) -> Record:
    return {column: row.get(column) for column in NAME_COLUMNS}


def job_record(row: Record) -> Record:
    config = decoded(row.get("config"))
    multiplier = (config if isinstance(config, dict) else row).get("timeout_multiplier")
    return {column: row.get(column) for column in JOB_COLUMNS} | {
        "config": {} if multiplier is None else {"timeout_multiplier": multiplier}
    }


def decoded(value: Any) -> Any:
    """A jsonb value, which some writers store as a string of JSON."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return None


def chain(start: str, rows: dict[str, Record]) -> list[str]:
    """The names along a row's `duplicate_of` links, its own first, up to a row already seen."""
    seen: dict[str, str] = {}
    while start in rows and start not in seen:
        seen[start] = rows[start]["name"]
        start = rows[start]["duplicate_of"]
    return list(seen.values())
