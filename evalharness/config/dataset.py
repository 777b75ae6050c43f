"""The keys under `dataset.`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evalharness.config.sampling import check_at_least
from evalharness.core.objects import IN_MEMORY
from evalharness.errors import require

AnswerAs = Literal["auto", "letter", "text", "from_0", "from_1"]
AnswersAre = Literal["alternatives", "parts"]


@dataclass(frozen=True)
class DatasetConfig:
    name: str | None = None
    part: str | None = None  # shown beside the name, where the rows are not the whole benchmark
    path: str | None = None
    train_path: str | None = None
    hub: str | None = None
    subset: str | None = None
    split: str = "test"
    train_subset: str | None = None
    train_split: str | None = None
    revision: str | None = None
    problem_column: str | list[str] | None = None  # a list is joined, a paragraph each
    answer_column: str | None = None
    id_column: str | None = None
    solution_column: str | None = None
    choices_column: str | list[str] | None = None  # a list names one column for each choice
    answer_as: AnswerAs = "auto"
    answers_are: AnswersAre | None = None  # where a row lists several
    ignore_columns: list[str] = field(default_factory=list)  # meant to stay out of the prompt
    limit_takes: Literal["first", "spread"] = "first"
    shots_by: str | None = None  # examples share the problem's value of this column
    rewrite: str | None = None  # a benchmark's name, or file.py:function
    loader: str | None = None  # likewise, for a source that is not one table
    options: dict[str, Any] = field(default_factory=dict)  # a benchmark's own settings
    unsaved_columns: list[str] = field(default_factory=list)  # for graders, but too big for samples
    keep_repeats: bool = False  # also examples that are problems, as a published protocol may
    shuffle_choices: bool = False
    published_cap: int | None = None  # in place of max_new_tokens, for a model that doesn't think
    scoring: Literal["generate", "likelihood", "perplexity"] = "generate"
    window: int | None = None  # the tokens that perplexity reads at once; None is the context
    original_column: str | None = None  # the text whose bytes and words perplexity divides by
    # The headline. Likelihoods have `acc` and `acc_norm`, and a user's grader names its own.
    metric: str = "acc"
    lower_is_better: list[str] = field(default_factory=list)  # names of such metrics
    likelihood_prompt: str = "qa"
    grader: str | None = None  # None is `letter` for problems with choices, and else `math`
    tolerance: float = 0.0  # relative, for golds that are themselves rounded
    task: str | None = None  # a user's own episode, as file.py:function
    built_in: bool = False  # the starter problems

    def __post_init__(self) -> None:
        has_source = self.path or self.hub or self.loader or self.name
        require(bool(has_source), "The dataset has no source. Set dataset.path= or dataset.hub=.")
        check_tolerance("dataset.tolerance", self.tolerance)
        check_at_least("dataset.published_cap", self.published_cap, 1)
        require(
            not {"true", "false"} & {name.lower() for name in self.lower_is_better},
            "dataset.lower_is_better names metrics, as in dataset.lower_is_better=[loss].",
        )
        check_at_least("dataset.window", self.window, 1)

    @property
    def label(self) -> str:
        if self.name or self.path:
            return self.name or Path(str(self.path).removeprefix(IN_MEMORY)).stem
        return self.hub.split("/")[-1] if self.hub else Path(str(self.loader).split(":")[0]).stem

    @property
    def scope(self) -> str:
        """What a reader must know beside the name: the part, and the options that are set."""
        options = [f"{key}={value}" for key, value in self.options.items() if value]
        return ", ".join(filter(None, [self.part, *options]))


def check_tolerance(key: str, tolerance: float) -> None:
    require(0 <= tolerance < 1, f"{key} is a share of the gold, from 0 to below 1: 0.01 is 1%.")
