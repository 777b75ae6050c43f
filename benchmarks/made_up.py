"""Made-up run folders, and the time and memory of the commands that read them."""

import hashlib
import os
import random
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from evalharness.results.run_folder import write_run
from evalharness.stats.summary import score_summary

_SETTINGS = {
    **{"template": "{problem}", "system": None, "stop": [], "chat": True, "thinking": None},
    **{"shots": 0, "max_new_tokens": 4096, "temperature": 0.6, "top_p": 1.0, "top_k": 0},
}
# A child's peak memory counts its parent's, so a small process of its own starts the command.
_WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
assert not done.returncode, done.stderr
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def cost(command: list[str], env: dict[str, str] | None = None) -> Cost:
    """Of a whole process: the median of up to three runs, and no more once 3 s are spent."""
    costs: list[Cost] = []
    while len(costs) < 3 and sum(one.seconds for one in costs) < 3:
        watched = [sys.executable, "-c", _WATCHER, *command]
        seconds, peak = subprocess.check_output(watched, env=os.environ | (env or {})).split()
        costs.append(Cost(float(seconds), int(peak) / 1000))
    return Cost(statistics.median(one.seconds for one in costs), costs[0].megabytes)


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def sentences(count: int = 50_000) -> list[str]:
    """Words of Zipf's frequencies, with formulas. zlib shrinks them about as it does prose."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlcum", k=draw.randint(2, 8))) for _ in range(600)]
    text = draw.choices(words, [1 / rank for rank in range(1, 601)], k=12 * count)
    return [
        f"{' '.join(text[12 * n : 12 * n + 12])} $x = \\frac{{{n % 97}}}{{{n % 89}}}$.\n"
        for n in range(count)
    ]


def made_up_run(
    folder: Path,
    model: int,
    problems: int,
    samples: int = 1,
    lines: list[str] | None = None,
    characters: int = 0,
) -> None:
    draw = random.Random(model)
    skill, rows = draw.uniform(0.6, 1), []
    for number in range(problems):
        for sample in range(samples):
            correct = draw.random() < skill * (number % 10) / 9
            text = "".join(draw.choices(lines, k=characters // 90)) if lines else ""
            rows.append(
                {"id": str(number), "sample": sample, "problem": f"Find $x$ in case {number}."}
                | {"problem_hash": hashlib.sha256(b"%d" % number).hexdigest()[:16], "gold": "1"}
                | {"response": f"{text} That ends number {number}.", "answer": str(2 - correct)}
                | {"correct": correct, "outcome": "correct" if correct else "wrong"}
                | {"score": float(correct), "metrics": {}}
                | {"response_tokens": len(text) // 3, "level": number % 5}
            )
    summary = {
        **{"model": f"step-{model}", "weights_hash": f"{model:08}", "prompt": "plain"},
        **{"dataset": "made-up", "dataset_hash": "made-up", "total_problems": problems},
        **{"created": "2026-05-01T00:00:00Z", "grader_version": "1"},
        **{
            "settings": _SETTINGS | {"samples": samples},
        },
        **score_summary(rows, greedy=False, answer_key=str),
    }
    folder.mkdir(parents=True)
    write_run(folder, "", summary, rows)
