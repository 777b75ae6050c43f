"""python -m evalharness.report: compare runs or sweeps."""

from dataclasses import dataclass
from pathlib import Path

from evalharness.config.command import Command
from evalharness.errors import UserError
from evalharness.results.files import new_folder, write_json
from evalharness.results.run_folder import Run, find_runs, read_run

HELP = """
Compare finished runs, and say which differences are real. No model is loaded.

  python -m evalharness.report inputs=[runs/before,runs/after]
  python -m evalharness.report inputs=[runs/my-sweep]
  python -m evalharness.report 'inputs=[runs/*gsm8k*]' out=gsm8k-report

It prints a table, and writes report.html (one file, which works offline) and comparison.json.
Runs are paired on the problems that they share.

Keys:
  inputs   run folders, or folders that hold runs, such as a sweep's; * matches any name
  labels   a name for each run, in order; by default, what sets it apart from the others
  out      the folder to write, which must be new or empty; by default a new one under runs
  runs     the root for that new folder (runs)
"""


@dataclass(frozen=True)
class ReportConfig:
    inputs: list[str]
    labels: list[str]
    out: str | None
    runs: str

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UserError("Name the runs to compare, as in inputs=[runs/a,runs/b].")


def report(config: ReportConfig) -> None:
    from evalharness.report.comparison_table import print_comparison
    from evalharness.report.page import write_comparison_page
    from evalharness.report.standings import compare_runs

    folders = run_folders(config.inputs)
    if config.labels and not len(config.labels) == len(set(config.labels)) == len(folders):
        raise UserError(f"labels= needs {len(folders)} different names, one for each run found.")
    standings = compare_runs([_read(folder) for folder in folders], config.labels)
    out = new_folder(config.runs, config.out, "report")
    write_json(out / "comparison.json", standings.as_json())
    page = write_comparison_page(out, standings)
    print_comparison(standings)
    print(f"Report: {page}")


def run_folders(inputs: list[str]) -> list[Path]:
    """Every run under `inputs`, once each: a run named twice is not a second opinion."""
    import glob

    from evalharness.stats.scores import natural_order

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


def _read(folder: Path) -> Run:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        names = pq.read_schema(folder / "samples.parquet").names
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Can't read {folder / 'samples.parquet'}: {error}") from None
    # Token ids as Python lists would take most of the time and memory, and no page shows them.
    run = read_run(folder, [name for name in names if name != "response_token_ids"])
    if not run.samples or not {"id", "correct", "outcome"} <= set(names):
        raise UserError(f"{folder} holds no graded samples. Leave it out of inputs=.")
    return run


COMMAND = Command("report", ReportConfig, HELP)

if __name__ == "__main__":
    COMMAND.main(report)
