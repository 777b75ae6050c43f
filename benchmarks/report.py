"""Time the report command, and its page in Chromium, on made-up runs with long responses.

The command's floor starts Python and reads the same Parquet files. The page's floor is the same
file opened with scripts off.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.made_up import cost, made_up_run, python, sentences

# Runs, problems, samples a problem, and characters a response.
CASES = {
    "1": (1, 1, 1, 2_000),
    "500": (1, 500, 1, 2_000),
    "10,000": (1, 625, 16, 12_000),
    "100,000": (1, 6_250, 16, 12_000),
    "12-cells": (12, 500, 1, 4_000),
    "100-cells": (100, 500, 1, 4_000),
    "100-cells-sampled": (100, 30, 16, 4_000),
}
_FLOOR = """
import pathlib, sys, pyarrow.parquet as pq
for path in pathlib.Path(sys.argv[1]).glob("*/samples.parquet"):
    pq.ParquetFile(path).read()
"""


def browser_seconds(path: Path) -> list[float]:
    """To open with scripts off; to show the first rows; to filter; to end a first search."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        inert = browser.new_page(java_script_enabled=False)
        started = time.perf_counter()
        inert.goto(path.as_uri())
        seconds = [time.perf_counter() - started]
        inert.close()
        page = browser.new_page()
        for action in (
            lambda: page.goto(path.as_uri()),
            lambda: page.select_option("[name=outcome]", index=1),
            lambda: page.fill("[name=search]", "ends number 29."),
        ):
            started = time.perf_counter()
            action()
            page.wait_for_selector("#samples .rows[aria-busy=false]", state="attached")
            seconds.append(time.perf_counter() - started)
        return seconds


def measure(case: str, lines: list[str], scratch: Path) -> list[str]:
    runs, problems, samples, characters = CASES[case]
    root = scratch / "inputs"
    for model in range(runs):
        made_up_run(root / str(model), model, problems, samples, lines, characters)
    ours = cost(python("-m", "evalharness.report", f"inputs=[{root}]", f"runs={scratch}"))
    floor = cost(python("-c", _FLOOR, root))
    page = next(scratch.glob("*/report.html"))
    seconds = browser_seconds(page) if shutil.which("chromium") else []
    size = f"{runs} × {problems:,} × {samples} × {characters:,}"
    megabytes = f"{page.stat().st_size / 1e6:.1f} MB"
    return [size, str(ours), str(floor), megabytes, *(f"{one:.2f} s" for one in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    cases, lines = parser.parse_args().cases, sentences()
    table = Table("Runs × problems × samples × characters", "Command", "Floor", "Page")
    for heading in ("Open, scripts off", "Open", "Filter", "Search"):
        table.add_column(heading)
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            table.add_row(*measure(case, lines, Path(scratch)))
    Console(width=150).print(table)


if __name__ == "__main__":
    main()
