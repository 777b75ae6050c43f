"""The columns of samples.parquet."""

from typing import TYPE_CHECKING, Any

from evalharness.grade import Verdict

if TYPE_CHECKING:
    from evalharness.plan import Task
    from evalharness.results.store import Response

COLUMNS = (
    "id",
    "sample",
    "problem",
    "prompt",
    "response",
    "gold",
    "answer",
    "correct",
    "outcome",
    "rule",
    "finish_reason",
    "prompt_tokens",
    "response_tokens",
    "problem_hash",
    "thinking_open",
    "response_token_ids",
)


def sample_row(task: "Task", response: "Response", text: str, verdict: Verdict) -> dict[str, Any]:
    row = {
        "id": task.problem.id,
        "sample": task.sample,
        "problem": task.problem.text,
        "prompt": task.prompt.text,
        "response": text,
        "gold": task.problem.gold,
        "answer": verdict.answer,
        "correct": verdict.correct,
        "outcome": verdict.outcome,
        "rule": verdict.rule,
        "finish_reason": response.finish_reason,
        "prompt_tokens": len(task.prompt.token_ids),
        "response_tokens": len(response.token_ids),
        "problem_hash": task.problem.hash,
        "thinking_open": task.ending.thinking_open,
        "response_token_ids": response.token_ids,
    }
    return row | {own_column(name): value for name, value in task.problem.columns.items()}


def own_column(name: str) -> str:
    """The name under which a dataset's column is kept. DuckDB ignores the case of names."""
    return f"dataset_{name}" if name.lower() in COLUMNS else name
