"""What each way in adds to the generation itself: `python -m benchmarks.interfaces`."""

import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.process import data_keys, seconds_of
from evalharness import evaluate

JOB = ["model=smollm2", "dataset=aime25", "limit=1", "max_new_tokens=64", "reuse=false"]
SWEEP = ["model=smollm2,smollm2_360m", "dataset=gsm8k,math500", "prompt=boxed,plain,direct"]
SCRIPT = "import sys; from evalharness import evaluate; evaluate(sys.argv[1:])"


def python(*arguments: str) -> float:
    return seconds_of([sys.executable, *arguments])


def in_this_process(*keys: str) -> float:
    started = time.perf_counter()
    evaluate(keys, quiet=True)
    return time.perf_counter() - started


def show(label: str, run, keys: list[str], repeats: int = 3) -> None:
    """The median, each time with an empty store."""
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as runs:
            whole = run(*keys, *data_keys(), "device=cpu", f"runs={runs}")
            summaries = [json.loads(path.read_bytes()) for path in Path(runs).rglob("summary.json")]
        timings.append((whole, sum(summary["generate_seconds"] for summary in summaries)))
    whole, generating = statistics.median_low(timings)
    print(f"{label:52}{whole:8.2f} s{generating:10.2f} s", flush=True)


if __name__ == "__main__":
    command = partial(python, "-m", "evalharness")
    print(f"{'':52}{'whole':>10}{'generation':>12}")
    for label, arguments in [
        ("--help", ["-m", "evalharness", "--help"]),
        ("importing torch and numba", ["-c", "import os, numba, torch; os._exit(0)"]),
    ]:
        print(f"{label:52}{statistics.median(python(*arguments) for _ in range(3)):8.2f} s")
    show("one problem, command line", command, JOB)
    show("one problem, a script that calls evaluate()", partial(python, "-c", SCRIPT), JOB)
    show("one problem, a later call of evaluate()", in_this_process, JOB)
    demo = ["-m", "experiment=demo", "prompt=plain,boxed,direct"]
    show("the sweep in `make demo`", command, demo, repeats=1)
    sweep = ["-m", *SWEEP, "limit=16", "max_new_tokens=128"]
    show("12 cells: 2 models, 2 datasets, 3 templates", command, sweep, repeats=1)
