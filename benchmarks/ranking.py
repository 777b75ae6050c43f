"""Time `python -m evalharness.rank` as a whole process, against a real server on loopback."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table
from supabase import create_client

from tests.rank.builder import SUITE, Registry
from tests.rank.local_server import LocalServer, Proxy, local_server, why_unavailable

STUBS = [f"arm{number}-mix" for number in range(100)]
ROW_CAP = 1000
# Name: jobs, the share of them that the stubs match, and whether `stats` names every trial.
CASES = {
    "small": (1_000, 1.0, False),
    "target": (10_000, 1.0, False),
    "tenfold": (100_000, 1.0, False),
    "trial-names": (10_000, 0.1, True),
    "trial-names-all": (10_000, 1.0, True),
}


def make_registry(jobs: int, matched: float, trial_names: bool) -> Registry:
    """Two model rows for each stub among 1,000, with reruns, errors and other settings."""
    registry, chance = Registry(), random.Random(1)
    ours = [f"laion/{stub}{suffix}" for stub in STUBS for suffix in ("", "-45-8B")]
    others = [f"DCAgent/other-{number}-sft" for number in range(800)]
    for name in others:
        registry.row("models", name)
    trials = [f"django__django-{10000 + number}__{number:07x}" for number in range(300)]
    for number in range(jobs):
        models = ours if number < jobs * matched else others
        usual = number < 3 * len(ours)
        job = registry.job(
            models[number // 3 % len(models)],
            SUITE[number % 3],
            chance.uniform(0.05, 0.35),
            day=chance.uniform(0, 60),
            multiplier=2.0 if usual else chance.choice([2.0, 2.0, 1.0]),
            errors={"AgentTimeoutError": chance.randrange(20), "DaytonaError": chance.randrange(4)},
            job_status="Finished" if usual else chance.choice(["Finished"] * 9 + ["Started"]),
            hf_traces_link=f"https://huggingface.co/datasets/example/traces-{number}",
        )
        if trial_names:
            rewards = {"1.0": trials[:60], "0.0": trials[60:]}
            job["stats"]["evals"]["main"]["reward_stats"] = {"reward": rewards}
    return registry


def rank(url: str, key: str, out: Path, *overrides: str) -> float:
    env = os.environ | {"SUPABASE_URL": url, "SUPABASE_SERVICE_ROLE_KEY": key}
    command = [sys.executable, "-m", "evalharness.rank", f"out={out}", *overrides]
    start = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    assert len(json.loads((out / "id_eval_ranking.json").read_text())["ranked"]) == len(STUBS)
    return seconds


def requests_one_by_one(server: LocalServer) -> int:
    """Count what the method's own way sends: a request for each stub and each model row."""
    with Proxy(server) as proxy:
        client = create_client(proxy.url, server.service_key)
        client.table("benchmarks").select("id,name,duplicate_of").execute()
        for stub in STUBS:
            rows = client.table("models").select("id").ilike("name", f"%{stub}%").execute().data
            for row in rows:
                client.table("sandbox_jobs").select("id").eq("model_id", row["id"]).execute()
        return len(proxy.requests)


def measure(server: LocalServer, case: str, repeats: int) -> list[str]:
    jobs, matched, trial_names = CASES[case]
    server.load(make_registry(jobs, matched, trial_names).tables)
    stubs, key = f"stubs=[{','.join(STUBS)}]", server.service_key
    with tempfile.TemporaryDirectory() as scratch, Proxy(server) as proxy:
        folder = Path(scratch)
        rank(proxy.url, key, folder / "counted", stubs)
        live = [rank(server.url, key, folder / f"live{n}", stubs) for n in range(repeats)]
        saved = f"registry.path={folder / 'counted'}"
        offline = [rank("", "", folder / f"offline{n}", saved) for n in range(repeats)]
        size = (folder / "counted/snapshot/sandbox_jobs.jsonl").stat().st_size
    return [
        case,
        f"{jobs:,}",
        f"{jobs * matched:,.0f}",
        f"{size / 1e6:.0f}",
        f"{statistics.median(live):.2f}",
        f"{statistics.median(offline):.2f}",
        str(len(proxy.requests)),
        str(requests_one_by_one(server)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if reason := why_unavailable():
        print(f"Skipped: {reason}.")
        return
    headings = [
        "Case",
        "Jobs",
        "Read",
        "MB",
        "Server (s)",
        "Snapshot (s)",
        "Requests",
        "One by one",
    ]
    table = Table(*headings, title=f"Ranking {len(STUBS)} stubs, row cap {ROW_CAP:,}")
    with local_server(ROW_CAP) as server:
        for case in arguments.cases:
            table.add_row(*measure(server, case, arguments.repeats))
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
