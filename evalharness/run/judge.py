"""All that a run's judge will be shown, checked before anything is spent."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalharness.checkpoint.files import read_json
from evalharness.config.judge import JudgeConfig
from evalharness.config.prompt import PromptConfig
from evalharness.core.paths import read_text
from evalharness.data.cells import trimmed
from evalharness.data.columns import cell
from evalharness.data.problems import Problem
from evalharness.data.templates import fill, placeholders, split
from evalharness.errors import UserError, require
from evalharness.results.run_folder import find_runs, read_samples, read_summary
from evalharness.run.models.judge import model_settings
from evalharness.run.models.model import Model
from evalharness.stats.summary import was_generated
from evalharness.tasks.judge import JUDGE_VERSION, Case, Judge
from evalharness.tasks.needs import Response

_QUESTION_NAMES = ("prompt", "query", "instruction", "input", "messages")


def make_judge(
    config: JudgeConfig, model: Model, problems: Sequence[Problem], prompt: PromptConfig
) -> tuple[Judge, dict[str, Any]]:
    """The judge as a grader, and the settings that say what its scores mean."""
    rubric = _read_rubric(config)
    columns = _rubric_columns(rubric, problems) if rubric else []
    shown = sorted(placeholders(prompt))
    others, against = _other_responses(config.against, problems) if config.against else ({}, None)
    cases = {
        problem.id: Case(
            _question(problem, shown),
            problem.golds or [problem.gold or ""],
            rubric and fill(rubric, {name: _value(problem, name) for name in columns}),
            others.get(problem.id),
        )
        for problem in problems
    }
    settings = model_settings(config, model) | {"version": JUDGE_VERSION}
    used = {"rubric": rubric and _digest(rubric), "scale": config.scale, "against": against}
    settings |= {name: value for name, value in used.items() if value}
    kind = "win rate" if against else "score" if config.scale else "accuracy"
    # Tables, paired tests and rankings keep runs apart by the name of their `metric`.
    named = {"judge": settings, "metric": f"{kind} by judge {_digest(settings)[:6]}"}
    return Judge(cases, config.scale, _added_tokens(model)), named


def _read_rubric(config: JudgeConfig) -> str | None:
    path = config.rubric_path
    rubric = config.rubric if path is None else read_text(path, "judge.rubric_path")
    if rubric is None:
        return None
    require(rubric.strip(), "The judge's rubric is empty. Write one, or leave the key out.")
    require(
        not re.fullmatch(r"\S+\.(txt|md)", rubric),
        f"judge.rubric is the text itself. For a file, write judge.rubric_path={rubric}.",
    )
    require(
        config.scale or config.against or not re.search(r"(?i)\bscore: *\W?[N\d]\b", rubric),
        "The rubric asks for a score. Give its lowest and highest, as in judge.scale=[1,10].",
    )
    return rubric.strip()


def _rubric_columns(rubric: str, problems: Sequence[Problem]) -> list[str]:
    columns = []
    for name in dict.fromkeys(split(rubric)[1::2]):
        lacking = [problem.id for problem in problems if not _value(problem, name)]
        if len(lacking) < len(problems) or re.fullmatch(r"[^\W\d][\w.]+", name):
            columns.append(name)
            if lacking:
                raise UserError(
                    f"The rubric has {{{name}}}, and problem {lacking[0]} has no value in such "
                    f"a column. For plain text, write {{ {name} }}."
                )
    return columns


def _value(problem: Problem, column: str) -> str:
    return trimmed(cell(problem.row, column))


def _question(problem: Problem, shown: Sequence[str]) -> str:
    """With the other columns that the model's prompt showed, such as a passage."""
    if not problem.text:  # Another tool's file may keep it under any of these.
        shown = [name for name in _QUESTION_NAMES if _value(problem, name)][:1]
    values = {name: _value(problem, name) for name in shown}
    others = [f"{name}: {text}" for name, text in values.items() if text not in problem.statement]
    return "\n\n".join([*others, problem.statement]).strip()


def _other_responses(against: str, problems: Sequence[Problem]) -> tuple[dict[str, str], str]:
    """The other run's first answer to each problem, by our ids, and a digest of all its answers."""
    runs = find_runs(Path(against).expanduser())
    runs = [run for run in runs if was_generated(read_summary(run))]
    require(runs, f"judge.against={against} holds no finished run with responses.")
    answers = {run: _answers(run) for run in runs}
    lacking = {
        run: [problem.id for problem in problems if (problem.hash, None) not in answers[run]]
        for run in runs
    }
    whole = [run for run in runs if not lacking[run]]
    if not whole:
        run = min(runs, key=lambda run: len(lacking[run]))
        raise UserError(
            f"{run} has no response to {len(lacking[run]):,} of these {len(problems):,} problems, "
            f"such as {lacking[run][0]}. Give judge.against= a complete run on the same dataset, "
            "with no lower limit=."
        )
    require(len(whole) == 1, f"judge.against={against} holds {len(whole)} such runs. Give one.")
    found = answers[whole[0]]
    texts = {one.id: found.get((one.hash, one.id), found[one.hash, None]) for one in problems}
    return texts, _digest(sorted([key[0], text] for key, text in found.items() if key[1]))


def _answers(run: Path) -> dict[tuple[str, str | None], str]:
    """By hash, and by hash and id, since problems with one text may differ in another column."""
    columns = ["id", "problem_hash", "response", "finish_reason", "thinking_open"]
    answers: dict[tuple[str, str | None], str] = {}
    for sample in reversed(read_samples(run, columns)):
        reason, problem = sample.get("finish_reason"), sample.get("problem_hash")
        if problem and reason != "error":
            response = Response(sample["response"], reason, None, bool(sample.get("thinking_open")))
            answers[problem, None] = answers[problem, sample["id"]] = response.content
    return answers


def _added_tokens(model: Model) -> list[str]:
    """Those that mark something, and are no mere words."""
    if not (checkpoint := getattr(model, "checkpoint", None)):
        return []
    listed = read_json(checkpoint.tokenizer.file).get("added_tokens") or []
    marks = [one["content"] for one in listed if one.get("special") or one["content"][0] in "<["]
    return [*marks, *checkpoint.tokenizer.added_tokens]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
