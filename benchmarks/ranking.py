"""Time the ranking as a whole process: from a real server on loopback, a snapshot and runs.

The server's peer is the method's own recipe, with the same client: a request for each stub and
each model row, and no audit, intervals or files. A floor starts Python and parses the same rows.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.made_up import cost, made_up_run, python
from tests.rank.builder import SUITE, Registry
from tests.rank.local_server import LocalServer, Proxy, local_server, why_unavailable

ROOT = Path(__file__).parent.parent
ROW_CAP = 1000
# Models, and jobs for each.
REGISTRIES = {"3": (3, 12), "50": (50, 12), "500": (500, 12), "5000": (5000, 12)} | {
    "10,000-jobs": (100, 100),
    "100,000-jobs": (100, 1000),
}
RUNS = {"3": 3, "50": 50, "500": 500, "5000": 5000}
_PROBLEMS = 500
HARBOR_MODELS = {"3": 3, "50": 50}  # each with three jobs of 100 tasks and 3 attempts

_PEER = """
import os, sys, numpy, supabase
client = supabase.create_client(os.environ["SUPABASE_URL"], os.environ["SUPABASE_ANON_KEY"])
client.table("benchmarks").select("id,name,duplicate_of").execute()
for stub in sys.argv[2:]:
    for row in client.table("models").select("id,name").ilike("name", f"%{stub}%").execute().data:
        client.table("sandbox_jobs").select(sys.argv[1]).eq("model_id", row["id"]).execute()
"""
_SCORE_COLUMNS = "benchmark_id,metrics,job_status,hf_traces_link"
# Choosing among a model's runs also takes their settings, errors and dates.
_RULE_COLUMNS = (
    f"{_SCORE_COLUMNS},agent_id,n_rep_eval,n_trials,stats,ended_at,config->timeout_multiplier"
)
_SNAPSHOT_FLOOR = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("snapshot/*.jsonl"):
    for line in path.open():
        json.loads(line)
"""
_RUNS_FLOOR = """
import json, pathlib, sys, pyarrow.parquet as pq
for folder in pathlib.Path(sys.argv[1]).iterdir():
    json.loads((folder / "summary.json").read_bytes())
    pq.ParquetFile(folder / "samples.parquet").read(["id", "problem_hash", "correct"])
"""
_HARBOR_FLOOR = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/*/result.json"):
    json.loads(path.read_bytes())
"""


def make_registry(stubs: list[str], jobs_each: int) -> Registry:
    """Two model rows a stub and 800 others, with reruns, errors and other settings."""
    registry, chance = Registry(), random.Random(1)
    ours = [f"laion/nemotron-{stub}-sft{suffix}" for stub in stubs for suffix in ("", "-45-8B")]
    for number in range(800):
        registry.row("models", f"DCAgent/other-{number}-sft")
    for number in range(len(stubs) * jobs_each):
        usual = number < 3 * len(ours)
        registry.job(
            ours[number // 3 % len(ours)],
            SUITE[number % 3],
            chance.uniform(0.05, 0.35),
            day=chance.uniform(0, 60),
            multiplier=2.0 if usual else chance.choice([2.0, 2.0, 1.0]),
            errors={"AgentTimeoutError": chance.randrange(20), "DaytonaError": chance.randrange(4)},
            job_status="Finished" if usual else chance.choice(["Finished"] * 9 + ["Started"]),
            hf_traces_link=f"https://huggingface.co/datasets/example/traces-{number}",
        )
    return registry


def rank(scratch: Path, *overrides: str) -> list[str]:
    return python("-m", "evalharness.rank", f"runs={scratch}", *overrides)


def ranked(scratch: Path) -> set[int]:
    paths = scratch.glob("*/id_eval_ranking.json")
    return {len(json.loads(path.read_bytes())["ranked"]) for path in paths}


def from_registry(server: LocalServer, case: str, scratch: Path) -> Iterator[list[str]]:
    models, jobs_each = REGISTRIES[case]
    stubs = [f"arm{number}-mix" for number in range(models)]
    server.load(make_registry(stubs, jobs_each).tables)
    size = f"{models:,} models, {models * jobs_each:,} jobs"
    env = {"SUPABASE_URL": server.url, "SUPABASE_ANON_KEY": server.service_key}
    env["SUPABASE_SERVICE_ROLE_KEY"] = server.service_key
    live = rank(scratch, f"stubs=[{','.join(stubs)}]")
    ours, beside = cost(live, env), ""
    if models <= 500:
        peer, with_rules = (
            cost(python("-c", _PEER, columns, *stubs), env)
            for columns in (_SCORE_COLUMNS, _RULE_COLUMNS)
        )
        beside = f"peer: {peer}; with the rules' columns {with_rules.seconds:.2f} s"
    yield [size, "server", str(ours), beside]
    if case in ("3", "500"):
        make = ["make", "-sC", str(ROOT), "--old-file=install", "rank", f"VENV={sys.prefix}"]
        make += [f"STUBS={' '.join(stubs)}", f"ARGS=runs={scratch}"]
        yield [size, "server, make rank", str(cost(make, env)), ""]
    if case == "10,000-jobs":
        with Proxy(server) as proxy:
            runs = len(list(scratch.iterdir()))
            cost(live, env | {"SUPABASE_URL": proxy.url})
            sent = len(proxy.requests) // (len(list(scratch.iterdir())) - runs)
        yield [size, "requests", str(sent), f"peer: {1 + 3 * models}"]
    saved = min(scratch.iterdir())
    ours = cost(rank(scratch, f"registry.path={saved}"))
    yield [size, "snapshot", str(ours), f"floor: {cost(python('-c', _SNAPSHOT_FLOOR, saved))}"]
    assert ranked(scratch) == {models}


def from_runs(case: str, scratch: Path) -> list[str]:
    root = scratch / "inputs"
    for model in range(RUNS[case]):
        if model < 100:
            made_up_run(root / str(model), model, _PROBLEMS)
        else:  # Writing thousands afresh would take most of the benchmark's time.
            _copy_run(root / str(model % 100), root / str(model))
    ours = cost(rank(scratch, "registry=runs", f"registry.path={root}"))
    assert ranked(scratch) == {RUNS[case]}
    floor = cost(python("-c", _RUNS_FLOOR, root))
    return [f"{RUNS[case]:,} runs of {_PROBLEMS} problems", "runs", str(ours), f"floor: {floor}"]


def from_harbor(case: str, scratch: Path) -> list[str]:
    root, chance, models = scratch / "jobs", random.Random(1), HARBOR_MODELS[case]
    config = {f"setting_{number}": "value" for number in range(100)}  # A real trial takes 3 KB.
    for model, dataset, trial in itertools.product(range(models), SUITE, range(300)):
        folder = root / f"{model}-{dataset}" / f"trial-{trial}"
        folder.mkdir(parents=True)
        result = {"task_name": f"task-{trial // 3}", "source": dataset, "config": config}
        result["agent_info"] = {"name": "terminus-2", "model_info": {"name": f"arm{model}"}}
        result["verifier_result"] = {"rewards": {"reward": float(chance.random() < 0.3)}}
        (folder / "result.json").write_text(json.dumps(result))
    for job in root.iterdir():
        (job / "result.json").write_text(json.dumps({"finished_at": "2026-05-01T10:00:00"}))
    ours = cost(rank(scratch, "registry=harbor", f"registry.path={root}"))
    assert ranked(scratch) == {models}
    floor = cost(python("-c", _HARBOR_FLOOR, root))
    return [f"{models} models, {models * 900:,} trials", "harbor", str(ours), f"floor: {floor}"]


def _copy_run(source: Path, folder: Path) -> None:
    folder.mkdir()
    (folder / "samples.parquet").hardlink_to(source / "samples.parquet")
    summary = json.loads((source / "summary.json").read_bytes())
    (folder / "summary.json").write_text(json.dumps(summary | {"model": f"step-{folder.name}"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(REGISTRIES), default=list(REGISTRIES))
    cases = parser.parse_args().cases
    table = Table("Input", "From", "evalharness", "Beside", title=f"Ranking, row cap {ROW_CAP:,}")
    if reason := why_unavailable():
        print(f"The server and snapshots are skipped: {reason}.")
    else:
        with local_server(ROW_CAP) as server:
            for case in cases:
                with tempfile.TemporaryDirectory() as scratch:
                    for row in from_registry(server, case, Path(scratch)):
                        table.add_row(*row)
    for case in filter(RUNS.__contains__, cases):
        with tempfile.TemporaryDirectory() as scratch:
            table.add_row(*from_runs(case, Path(scratch)))
    for case in filter(HARBOR_MODELS.__contains__, cases):
        with tempfile.TemporaryDirectory() as scratch:
            table.add_row(*from_harbor(case, Path(scratch)))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
