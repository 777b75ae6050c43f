"""Grade the labelled responses beside Math-Verify, then time the command on more rows.

Each grader runs in a fresh process. Its rows per CPU-second leave out its imports; the
whole-process time is wall clock, and for evalharness is the full command, results and page written.
"""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PEER = "Math-Verify"
SIZES = (1_000, 10_000, 100_000)


def ours() -> Callable[[str, str], bool]:
    import evalharness.grade.compare.parser
    import evalharness.grade.compare.shapes
    import evalharness.grade.compare.symbolic

    return lambda response, gold: evalharness.grade.grade(response, gold).correct


def peer() -> Callable[[str, str], bool]:
    from math_verify import parse, verify

    logging.disable()

    def correct(response: str, gold: str) -> bool:
        delimited = gold if re.search(r"(?<!\\)\$", gold) else f"${gold}$"
        return verify(parse(delimited), parse(response), allow_set_relation_comp=True)

    return correct


def read(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def score(grader: str, path: Path) -> dict[str, float]:
    rows, correct = read(path), peer() if grader == PEER else ours()
    started = time.process_time()
    verdicts = [(correct(row["response"], row["gold"]), row["correct"]) for row in rows]
    return {
        "rate": len(rows) / (time.process_time() - started),
        "false_positives": verdicts.count((True, False)),
        "false_negatives": verdicts.count((False, True)),
    }


def run(*arguments: object) -> tuple[str, float, float]:
    """A Python process's output, wall seconds and peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return output, time.perf_counter() - started, megabytes


def run_command(path: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        return run("-m", "evalharness.grade", f"input={path}", f"out={out}")[1:]


def compare(path: Path) -> None:
    print(f"\n{path.name:<14}{'false +':>9}{'false -':>9}{'rows/CPU-s':>12}{'process, s':>12}")
    figures = []
    for grader in (PEER, "evalharness"):
        output, seconds, _ = run("-m", "benchmarks.grading", "--score", grader, path)
        result = json.loads(output)
        seconds = seconds if grader == PEER else run_command(path)[0]
        figures.append((result["rate"], seconds))
        errors = f"{result['false_positives']:>9}{result['false_negatives']:>9}"
        print(f"{grader:<14}{errors}{result['rate']:>12,.0f}{seconds:>12.2f}")
    (peer_rate, peer_seconds), (rate, seconds) = figures
    print(f"{'ratio':<32}{rate / peer_rate:>11.1f}x{peer_seconds / seconds:>11.1f}x")


def scale(path: Path) -> None:
    rows = read(path)
    print(f"\n{'rows':>8}{'process, s':>12}{'peak MB':>9}")
    for size in SIZES:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            for number in range(size):
                lap, row = number // len(rows), rows[number % len(rows)]
                # Thin spaces make each lap's gold new to the grader's caches.
                gold = row["gold"] if row["gold"].isdigit() else row["gold"] + r"\," * lap
                file.write(json.dumps({"gold": gold, "response": row["response"]}) + "\n")
            file.flush()
            seconds, megabytes = run_command(Path(file.name))
        print(f"{size:>8,}{seconds:>12.2f}{megabytes:>9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", nargs=2, help=argparse.SUPPRESS)
    if job := parser.parse_args().score:
        print(json.dumps(score(job[0], Path(job[1]))))
        return
    folder = Path(os.environ.get("EVALHARNESS_SHARED", ""), "grading")
    if not (folder / "real.jsonl").is_file():
        print("Skipped: set EVALHARNESS_SHARED to the folder that holds grading/real.jsonl.")
        return
    compare(folder / "real.jsonl")
    compare(folder / "hard.jsonl")
    scale(folder / "real.jsonl")


if __name__ == "__main__":
    main()
