"""The report command: find the runs, compare them, and write the comparison."""

import contextlib
import glob
import json
from pathlib import Path

from evalharness.core.text import printable
from evalharness.errors import UserError
from evalharness.report.comparison import print_comparison, write_comparison
from evalharness.report.settings import ReportConfig
from evalharness.report.standings import compare_runs
from evalharness.results.files import claimed_folder
from evalharness.results.run_folder import Run, find_runs, read_run
from evalharness.results.samples import BULKY
from evalharness.stats.scores import natural_order


def make_report(config: ReportConfig) -> None:
    folders = _run_folders(config.inputs)
    if config.labels and not len(config.labels) == len(set(config.labels)) == len(folders):
        raise UserError(f"labels= needs {len(folders)} different names, one for each run found.")
    with claimed_folder(config.runs, config.out, ["report"], repr(config)) as out:
        runs = [_read(folder) for folder in folders]
        runs = runs if config.labels else _without_superseded(runs)
        standings = compare_runs(
            runs, config.labels, _failed_cells(folders), shorten=not config.labels
        )
        print_comparison(standings)
        write_comparison(out, standings)
    print(f"Saved in {printable(out)}")


def _run_folders(inputs: list[str]) -> list[Path]:
    """Every run under `inputs`, once each: a run named twice is not a second opinion."""
    found: dict[Path, Path] = {}
    for typed in inputs:
        path = Path(typed).expanduser()
        roots = [path] if path.exists() else [Path(p) for p in glob.glob(str(path))]  # noqa: PTH207
        if not roots:
            raise UserError(
                f"There is no folder {typed}. Give inputs= a run's or a sweep's folder."
            )
        folders = [folder for root in roots for folder in find_runs(root)]
        if not folders:
            raise UserError(
                f"{typed} holds no finished run. Give a folder that has summary.json and "
                "samples.parquet, or one above it. A stopped run resumes when it is run again."
            )
        for folder in sorted(folders, key=lambda folder: natural_order(str(folder))):
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _without_superseded(runs: list[Run]) -> list[Run]:
    """A candidate that a race dropped, and that was finished later, is shown once."""

    def job(run: Run) -> list[object]:
        keys = ("model", "weights_hash", "dataset", "dataset_hash", "grader", "settings")
        return [run.summary.get(key) for key in keys]

    whole = [job(run) for run in runs if run.summary.get("complete")]
    return [run for run in runs if "dropped" not in run.summary or job(run) not in whole]


def _failed_cells(folders: list[Path]) -> dict[str, str]:
    """For each sweep whose every run is compared, the cells that left no run."""
    failures: dict[str, str] = {}
    names = {folder.resolve() for folder in folders}
    for sweep in dict.fromkeys(folder.parent for folder in folders):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Not a sweep.
            cells = json.loads((sweep / "sweep.json").read_bytes())["cells"]
            errors = {(sweep / cell["folder"]).resolve(): cell["error"] for cell in cells}
            if all(error or cell in names for cell, error in errors.items()):
                failures |= {c.name: e for c, e in errors.items() if e and c not in names}
    return failures


def _read(folder: Path) -> Run:
    run = read_run(folder, without=BULKY)  # The page reads the texts itself, bit by bit.
    if not run.samples or not {"id", "score", "outcome"} <= run.samples[0].keys():
        raise UserError(f"{folder} holds no graded samples. Leave it out of inputs=.")
    return run
