"""The keys of conf/grade.yaml."""

from dataclasses import dataclass
from typing import Literal

from evalharness.config.command import Command
from evalharness.errors import UserError

HELP = """
Grade responses against their gold answers, with no model.

  python -m evalharness.grade input=responses.jsonl
  python -m evalharness.grade input=log.csv response_column=output gold_column=target
  python -m evalharness.grade input=runs/my-run      grade again, and list what changed

Keys:
  input            a JSONL, JSON, Parquet, CSV or TSV file; a run folder; or a folder of runs
  response_column  the model's text (default: response, completion, generation, output, ...)
  gold_column      the right answer (default: gold, ground_truth, target, answer, ...)
                   A dot reaches into a field, as in doc.answer.
  id_column        rows that share an id are samples of one problem; none keeps them apart
  grader           math, exact, letter or file.py:function (default: a run's own, else math)
  thinking_open    true if the prompts ended in <think>
  workers          grading processes, or auto
  out              the folder to write (default: a new one under runs=)

It writes samples.parquet, samples.jsonl, summary.json and report.html. A row that can't be read
is named by its line and gets the outcome `error`; the rest are graded, and the exit status is 1.
"""


@dataclass(frozen=True)
class GradeConfig:
    input: str
    response_column: str | None
    gold_column: str | None
    id_column: str | None
    grader: str | None
    thinking_open: bool
    workers: int | Literal["auto"]
    runs: str
    out: str | None

    def __post_init__(self) -> None:
        if not self.input:
            raise UserError("Set input= to a file of responses or a run folder. See --help.")
        if self.workers != "auto" and not 1 <= self.workers <= 256:
            raise UserError(f"workers must be auto or from 1 to 256, not {self.workers}.")


COMMAND = Command("grade", GradeConfig, HELP)
