"""python -m evalharness.report: compare runs or sweeps."""

from evalharness.cli.command import Command
from evalharness.cli.startup import start_lean
from evalharness.report.settings import ReportConfig

HELP = """
Compare finished runs, and say which differences are real. No model is loaded.

  evalharness report inputs=[runs/before,runs/after]
  evalharness report inputs=[runs/my-sweep]
  evalharness report 'inputs=[runs/*gsm8k*]' out=gsm8k-report

It prints a table, and writes it as table.md, table.csv and table.tex, with comparison.json and
report.html (one file, which works offline). Runs are paired on the problems that they share,
and the checkpoints of a training run make a curve.

Keys:
  inputs   run folders, or folders that hold runs, such as a sweep's; * matches any name
  labels   a name for each run, in order; by default, what sets it apart from the others
  out      the folder to write, which must be new or empty; by default a new one under runs
  runs     the root for that new folder (runs)
"""


COMMAND = Command("report", ReportConfig, HELP)


def report(config: ReportConfig) -> None:
    from evalharness.report.stage import make_report  # --help and bad keys need none of this

    make_report(config)


def main() -> None:
    start_lean()
    COMMAND.main(report)
