"""The keys of conf/grade.yaml."""

from dataclasses import dataclass, field
from pathlib import Path

from evalharness.config.benchmarks import DatasetComposer, choosing, names_judge
from evalharness.config.command import Cell, resolved
from evalharness.config.dataset import AnswerAs, AnswersAre, DatasetConfig, check_tolerance
from evalharness.config.evaluate import EvaluateConfig, RunConfig
from evalharness.config.judge import JUDGE
from evalharness.config.overrides import Typed, escaped
from evalharness.config.presets import SAVED_NAME, Presets, merged
from evalharness.config.prompt import PromptConfig
from evalharness.config.saved import reopened
from evalharness.config.schema import build, key_types
from evalharness.errors import UserError, require


@dataclass(frozen=True)
class _InputKeys:
    """A base class, so that these fields come first in a saved config."""

    input: str
    response_column: str | None
    gold_column: str | None
    id_column: str | None
    grader: str | None
    thinking_open: bool
    choices_column: str | list[str] | None = None
    answer_as: AnswerAs = "auto"
    answers_are: AnswersAre | None = None
    tolerance: float | None = None  # None is the dataset's or a run's own, and else 0
    dataset: DatasetConfig | None = None  # the benchmark that has the problems
    # It says which of a row's columns the model saw.
    prompt: PromptConfig = field(default_factory=lambda: PromptConfig(template="{problem}"))


@dataclass(frozen=True)
class GradeConfig(RunConfig, _InputKeys):
    def __post_init__(self) -> None:
        require(self.input, "Set input= to a file of responses or a run folder. See --help.")
        check_tolerance("tolerance", self.tolerance or 0)
        self.check_run(self.grader)
        require(
            not self.judge or self.grader == JUDGE,
            "Nothing here asks the judge. Add grader=judge, or leave out the judge's keys.",
        )
        for key in ("gold_column", "choices_column", "answers_are"):
            require(
                not (self.dataset and getattr(self, key)),
                f"{key} is for a file that has its own golds. Leave it out, or the dataset.",
            )


class GradeComposer(DatasetComposer[GradeConfig]):
    def _cells_at(self, presets: Presets, typed: Typed) -> list[Cell[GradeConfig]]:
        """`grader` and `dataset.grader` are one key, as are the two `tolerance`s."""
        both = ("grader", "tolerance")
        short = {f"dataset.{name}": name for name in both}
        typed = {short.get(key, key): text for key, text in typed.items()}
        values = self._run_values(presets, typed)
        if values.get("dataset") and "dataset" in presets.groups:
            chosen = typed.keys() & choosing("dataset") or values["dataset"].get("name")
            if not chosen:
                key = next(iter(values["dataset"]))
                raise UserError(f"dataset.{key} needs a dataset. Add dataset= or dataset.path=.")
        if isinstance(dataset := values.get("dataset"), dict):
            given = {name: values[name] for name in both if values.get(name) is not None}
            values = merged([values, {"dataset": given}])
            values |= {name: (dataset | given).get(name) for name in both}
        # A dataset's preset may also say how to generate.
        for key in key_types(EvaluateConfig).keys() - self.keys.keys():
            values.pop(key, None)
        if "grader" in typed and values["grader"] != JUDGE and not names_judge(typed):
            values["judge"] = None  # It was a preset's.
        config = self._build(values)
        self.check_sandbox([config], typed)
        return [Cell({}, config)]


def problems_source(folder: Path) -> tuple[DatasetConfig, PromptConfig, str | None] | None:
    """The dataset, prompt and `data_dir` of the run in `folder`, if it had a dataset."""
    if not (folder / f"{SAVED_NAME}.yaml").is_file():
        return None
    presets = Presets(SAVED_NAME, folder)
    if not presets.primary.get("dataset"):
        return None
    saved = reopened(presets, presets.primary, {})
    values = resolved(saved)
    # The folder may come from anyone, and a reference could read the environment.
    require(escaped(values) == saved, f"{presets.file} was edited. Name the dataset= yourself.")
    dataset = build(DatasetConfig, values["dataset"], "dataset.")
    return dataset, build(PromptConfig, values["prompt"], "prompt."), values.get("data_dir")
