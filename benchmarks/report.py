"""Time the report command, and its page in Chromium, on made-up runs with long responses."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evalharness.results.run_folder import Run, write_run

SIZES = [(1, 500, 2_000), (1, 10_000, 12_000), (20, 500, 12_000)]  # runs, samples, characters


def made_up_run(folder: Path, samples: int, characters: int, seed: int) -> Run:
    draw = random.Random(seed)
    steps = [
        f"Then we put $x = \\frac{{{draw.randrange(999)}}}{{{draw.randrange(999)}}}$ into the "
        f"equation, and check it against {draw.randrange(10**6)}.\n"
        for _ in range(5000)
    ]
    rows = []
    for number in range(samples):
        correct = draw.random() < 0.5
        response = "".join(draw.choices(steps, k=characters // len(steps[0])))
        rows.append(
            {
                "id": str(number),
                "sample": 0,
                "problem": f"Find $x$ in problem {number}.",
                "problem_hash": f"hash{number}",
                "response": f"{response} That ends number {number}.",
                "gold": "1",
                "answer": "1" if correct else "2",
                "correct": correct,
                "outcome": "correct" if correct else "wrong",
                "response_tokens": len(response) // 3,
                "level": number % 5,
            }
        )
    folder.mkdir(parents=True)
    return write_run(folder, "", {"model": f"step-{seed}", "dataset": "made-up"}, rows)


def browser_seconds(page_path: Path, sought: str) -> list[float]:
    """Until the first rows show, until a filter is applied, and until a first search ends."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        seconds = []
        for action in (
            lambda: page.goto(page_path.as_uri()),
            lambda: page.select_option("[name=outcome]", "correct"),
            lambda: page.fill("[name=search]", sought),
        ):
            started = time.perf_counter()
            action()
            page.wait_for_selector("#samples .rows[aria-busy=false]", state="attached")
            seconds.append(time.perf_counter() - started)
        return seconds


def main() -> None:
    print("runs  samples  characters  command s  page MB  open s  filter s  search s")
    for runs, samples, characters in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            root, page = Path(scratch, "runs"), Path(scratch, "out", "report.html")
            for seed in range(runs):
                made_up_run(root / str(seed), samples, characters, seed)
            command = ["-m", "evalharness.report", f"inputs=[{root}]", f"out={page.parent}"]
            started = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
            took, size = time.perf_counter() - started, page.stat().st_size / 1e6
            line = f"{runs:4}{samples:9,}{characters:12,}{took:11.2f}{size:9.1f}"
            if not shutil.which("chromium"):
                print(line, " (no chromium on PATH)")
                continue
            opened, filtered, searched = browser_seconds(page, "ends number 499.")
            print(f"{line}{opened:8.2f}{filtered:10.2f}{searched:10.2f}", flush=True)


if __name__ == "__main__":
    main()
