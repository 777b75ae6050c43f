"""Registries made up for tests and the benchmark."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

SWE, LITE, TB2 = SUITE = ("swebench-verified-random-100-folders", "dev_set_v2", "terminal_bench_2")
CONFIG_KEY = "sk-only-in-a-job-config"


class Registry:
    def __init__(self):
        self.tables = {"models": [], "benchmarks": [], "agents": [], "sandbox_jobs": []}
        self._random = random.Random(0)
        self._rows = {}
        for name in SUITE:
            self.row("benchmarks", name)
        self.row("agents", "terminus-2")

    def row(self, table, name):
        if (table, name) not in self._rows:
            self._rows[table, name] = {"id": self._id(), "name": name, "duplicate_of": None}
            self.tables[table].append(self._rows[table, name])
        return self._rows[table, name]

    def link(self, table, name, duplicate_of):
        self.row(table, name)["duplicate_of"] = self.row(table, duplicate_of)["id"]

    def job(self, model, benchmark, accuracy, **changes):
        """A clean run in the preferred setting, but for `changes`. Unknown keys are columns."""
        stderr, errors = changes.pop("stderr", 0.015), changes.pop("errors", {})
        harness, planned = changes.pop("harness", "terminus-2"), 267 if benchmark == TB2 else 300
        date = datetime(2026, 5, 1, tzinfo=UTC) + timedelta(days=changes.pop("day", 0))
        exceptions = {kind: [f"t__{n}" for n in range(count)] for kind, count in errors.items()}
        job = {
            "id": self._id(),
            "model_id": self.row("models", model)["id"],
            "benchmark_id": self.row("benchmarks", benchmark)["id"],
            "agent_id": self.row("agents", harness)["id"],
            "job_name": f"eval-{len(self.tables['sandbox_jobs'])}",
            "job_status": "Finished",
            "n_rep_eval": 3,
            "n_trials": planned,
            "metrics": [
                {"name": "accuracy", "value": accuracy},
                {"name": "accuracy_stderr", "value": stderr},
            ],
            "stats": {
                "n_trials": changes.pop("completed", planned),
                "n_errors": sum(errors.values()),
                "evals": {"main": {"n_trials": planned, "exception_stats": exceptions}},
            },
            "config": {
                "timeout_multiplier": changes.pop("multiplier", 2.0),
                "agents": [{"name": harness, "kwargs": {"key": CONFIG_KEY}}],
            },
            "hf_traces_link": None,
            "created_at": (date - timedelta(hours=5)).isoformat(),
            "started_at": None,
            "ended_at": date.isoformat(),
        } | changes
        self.tables["sandbox_jobs"].append(job)
        return job

    def model(self, name, *accuracies, **changes):
        """One job on each benchmark. One accuracy stands for all three, and None for no job."""
        for benchmark, accuracy in zip(SUITE, accuracies * (3 // len(accuracies)), strict=True):
            if accuracy is not None:
                self.job(name, benchmark, accuracy, **changes)

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        for table, rows in self.tables.items():
            (folder / f"{table}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    def _id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
