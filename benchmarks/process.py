"""Timing a whole process, as its user waits for it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    seconds: float
    generate_seconds: float
    tokens: int
    peak_bytes: int  # resident, summed over its processes and sampled twice a second


def data_keys() -> list[str]:
    """Datasets come from EVALHARNESS_SHARED if it is set, and otherwise from the Hub."""
    shared = os.environ.get("EVALHARNESS_SHARED")
    return [f"data_dir={Path(shared).resolve() / 'datasets'}"] if shared else []


def seconds_of(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - started


def time_ours(overrides: list[str], out: Path, env: dict[str, str] | None = None) -> Timing:
    command = [sys.executable, "-m", "evalharness", *overrides, f"runs={out}-runs", f"out={out}"]
    return time_command(command, out / "summary.json", env or {})


def time_peer(
    peer: str, job: dict, python: str = sys.executable, env: dict[str, str] | None = None
) -> Timing:
    """A peer is handed token ids and only generates: it neither tokenises, grades nor writes."""
    with tempfile.TemporaryDirectory() as scratch:
        job_file, result = Path(scratch, "job.json"), Path(scratch, "result.json")
        job_file.write_text(json.dumps(job))
        command = [python, "-m", "benchmarks.peers", peer, str(job_file), str(result)]
        return time_command(command, result, env or {})


def time_command(command: list[str], result: Path, env: dict[str, str]) -> Timing:
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env, cwd=ROOT)
        peak = 0
        while process.returncode is None:
            peak = max(peak, _resident_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            raise Failed(f"{' '.join(command)} failed:\n{log.read()[-2000:]}")
    facts = json.loads(result.read_text())
    return Timing(seconds, facts["generate_seconds"], facts["generated_tokens"], peak)


def _resident_bytes(pid: int) -> int:
    try:
        root = psutil.Process(pid)
        return sum(process.memory_info().rss for process in [root, *root.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0
