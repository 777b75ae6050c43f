"""What a run's folder holds: a record for each sample, and one for the whole.

Both are plain dicts, as users get them from `evaluate`. docs/outputs.md describes each key.
"""

from typing import Any, Literal, NotRequired, TypedDict

Message = dict[str, Any]  # a chat's turn: `role`, `content`, and whatever else a template reads
Outcome = Literal["correct", "wrong", "no_answer", "truncated", "timeout", "error"]


class Sample(TypedDict):
    """One row of samples.parquet. The dataset's own columns follow these."""

    id: str
    sample: int
    problem: NotRequired[str]  # Another tool's file may not have it.
    prompt: NotRequired[str | None]
    response: str
    gold: str | None
    answer: str | None
    correct: bool  # whether `score` is 1
    score: float | None  # 0 to 1; None where only metrics are measured
    metrics: dict[str, float]
    weights: NotRequired[dict[str, float]]  # of metrics that are not plain means over problems
    outcome: str
    rule: str
    details: NotRequired[str | None]  # JSON: what else the grader said
    finish_reason: NotRequired[str | None]
    prompt_tokens: NotRequired[int | None]
    response_tokens: NotRequired[int | None]
    problem_hash: NotRequired[str]
    thinking_open: NotRequired[bool]
    response_token_ids: NotRequired[list[int] | None]
    golds: NotRequired[list[str] | None]  # every accepted answer, where there are several
    turns: NotRequired[str | None]  # JSON: every exchange of an episode that had several
    choices: NotRequired[list[str]]
    # Only where choices are scored by likelihood.
    log_likelihoods: NotRequired[list[float]]
    answer_acc: NotRequired[str]
    answer_acc_norm: NotRequired[str]


class Mean(TypedDict):
    """A mean over problems, with its 95% interval."""

    mean: float
    stderr: float | None
    low: float
    high: float
    problems: int


class Scores(TypedDict):
    """The part of a summary that follows from the samples alone."""

    accuracy: float | None  # the mean of `score` over problems
    stderr: float | None
    interval: list[float] | None
    problems: int
    outcomes: dict[str, int]
    cut_off: int
    complete: bool
    metrics: dict[str, Mean]
    headline: str  # what runs are compared by: `accuracy`, or the name of a sample's metric
    lower_is_better: list[str]  # names of metrics
    breakdowns: dict[str, list[dict[str, Any]]]


class Dropped(TypedDict):
    """A run that left a race: the problems that it was asked, of those in a full run."""

    after: int
    of: int
    behind: str  # the label of the candidate that led then


class Summary(Scores, total=False):
    """summary.json. A graded file has only those keys that need no model."""

    format_version: int
    created: str
    model: str
    step: int | None  # of training. Runs from before it was recorded lack both of these.
    training_run: str | None
    dataset: str
    prompt: str
    scoring: str
    total_problems: int
    dropped: Dropped
    budget_curve: list[dict[str, Any]]
    settings: dict[str, Any]

    generated_samples: int
    continued_samples: int
    reused_samples: int
    failed_samples: int
    generated_tokens: int
    judge_tokens: int
    generate_seconds: float
    load_seconds: float

    model_path: str
    model_revision: str | None
    adapter_revision: str
    base_revision: str
    weights_hash: str | None
    dataset_source: str
    dataset_hash: str
    dataset_scope: str
    sandbox: str
    judge_model: str
    grader: str
    grader_version: str
    grader_hash: str | None
    backend: str
    native_gap: str | None
    device: str | None
    device_name: str | None
    slow_path: str | None
    versions: dict[str, str]

    graded_from: str
    graded: str
    changed_verdicts: int
