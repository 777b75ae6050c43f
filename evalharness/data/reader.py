"""Rows become problems, and every fault in them is named before any weights load."""

import re
from dataclasses import dataclass, replace
from typing import Any

from evalharness.config.dataset import DatasetConfig
from evalharness.core.records import Message
from evalharness.data.cells import BadCell, as_text, parsed_texts, trimmed, unwrapped
from evalharness.data.choices import LETTERS, choice_columns, shuffled_order
from evalharness.data.columns import (
    ANSWER_NAMES,
    GOLD_NAMES,
    ID_NAMES,
    PROBLEM_NAMES,
    Table,
    cell,
    check_encodable,
)
from evalharness.data.expected_calls import as_chat_problem, expects_calls
from evalharness.data.golds import Answer, AnswerReader
from evalharness.data.messages import as_chat, last_user_turn, read_tools, split_reply
from evalharness.data.problems import MAX_CHARACTERS, Problem
from evalharness.data.rows import BadRow, Row
from evalharness.data.spreadsheets import check_is_data
from evalharness.errors import UserError

_CHAT_NAMES = ["messages", "conversations", "conversation", "chosen"]
REPLY_NAMES = ["solution", "completion", "chosen"]  # TRL's golds, in a file with no other
_MARKED = re.compile(r"\\boxed|<answer>|answer( is|:)", re.IGNORECASE)
_CHAT_TEXT = re.compile(r"""\[\{["'](role|content|from)["']:.*[\]}.]\Z""", re.DOTALL)
_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Columns:
    problem: list[str]
    answer: str | None
    id: str | None
    solution: str | None
    group: str | None
    tools: str | None
    system: str | None  # ShareGPT keeps it beside the turns
    choices: list[str]
    unsaved: list[str]


def header_names(config: DatasetConfig) -> list[str]:
    """Names by which a spreadsheet's header is told from its title."""
    answers = [config.answer_column] if config.answer_column else ANSWER_NAMES + GOLD_NAMES
    return (typed_problem_columns(config) or PROBLEM_NAMES + _CHAT_NAMES) + answers


def read_problems(
    table: Table, config: DatasetConfig, needs_gold: bool
) -> tuple[list[Problem], Columns]:
    """One problem for each of the table's rows."""
    if not table.rows:
        report_faults(table, table.bad_rows)
        raise UserError(f"{table.source} has no problems in it.")
    needs_gold |= config.grader == "tool_calls"  # It takes the row for the tools.
    columns, answers = _choose_columns(table, config, needs_gold)
    problems: list[Problem] = []
    faults: list[BadRow] = []
    places: dict[str, str] = {}
    next_answer = iter(answers)
    for number, row in enumerate(table.all_rows):
        if isinstance(row, BadRow):
            faults.append(row)
            continue
        try:
            problem = _problem(row, number, columns, next(next_answer))
            if problem.id in places:
                raise BadCell(
                    f"the id '{problem.id}' is also on {places[problem.id]} "
                    "(dataset.id_column=none numbers the rows instead, and reads a problem that "
                    "is repeated once, to be asked samples= times)"
                )
            places[problem.id] = row.place
            problems.append(problem)
        except BadCell as fault:
            faults.append(BadRow(row.place, str(fault)))
    report_faults(table, faults)
    if expects_calls(problems):
        return list(map(as_chat_problem, problems)), columns
    is_reply = columns.answer and not (
        config.answer_column or table.find(ANSWER_NAMES + GOLD_NAMES)
    )
    if is_reply and needs_gold and not config.grader:
        _check_replies_mark_answers(table, problems)
    if config.shuffle_choices and not columns.choices:
        raise UserError(f"dataset.shuffle_choices=true, but {table.source} has no choices.")
    return [_shuffled(one) for one in problems] if config.shuffle_choices else problems, columns


def report_faults(table: Table, faults: list[BadRow]) -> None:
    if faults:
        lines = [f"{row.place}: {row.fault}" for row in faults[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            lines.append(f"and {len(faults) - _FAULTS_SHOWN} more")
        raise UserError("\n  ".join([f"Fix these in {table.source}:", *lines]))


def _check_replies_mark_answers(table: Table, problems: list[Problem]) -> None:
    """`math` finds the answer in a worked reply only where it is marked."""
    golds = [str(problem.gold) for problem in problems]
    prose = [gold for gold in golds if len(gold.split()) > 20 and not _MARKED.search(gold)]
    if 2 * len(prose) > len(golds):
        raise UserError(
            f"The only golds in {table.source} are whole replies that mark no final answer. Set "
            "dataset.answer_column= to a column of answers, or choose a dataset.grader= for text."
        )


def typed_problem_columns(config: DatasetConfig) -> list[str]:
    typed = config.problem_column or []
    return [typed] if isinstance(typed, str) else typed


def _choose_columns(
    table: Table, config: DatasetConfig, needs_gold: bool
) -> tuple[Columns, list[Answer | BadCell]]:
    problem = [table.require("problem_column", [name]) for name in typed_problem_columns(config)]
    if not problem:
        problem = [table.require("problem_column", PROBLEM_NAMES + _chat_columns(table))]
    answer = _answer_column(table, config, problem[0], needs_gold)
    chats = problem[0] if _chat(table, problem[0]) else None
    answers = AnswerReader(table, answer, config, needs_gold, chats if answer else None)
    system = table.find(["system", "system_prompt"]) if chats else None
    tools = table.find(["tools"]) if "tools" not in config.ignore_columns else None
    columns = Columns(
        problem,
        answer,
        id=table.choose("id_column", config.id_column, ID_NAMES),
        solution=table.find([config.solution_column or "solution"]),
        group=table.find([config.shots_by]) if config.shots_by else None,
        tools=tools if chats or _has_schemas(table, tools) else None,
        system=None if system in config.ignore_columns else system,
        choices=choice_columns(table, config.choices_column, answers.texts),
        unsaved=[found for name in config.unsaved_columns if (found := table.find([name]))],
    )
    return columns, answers.read(columns.choices)


def _answer_column(table: Table, config: DatasetConfig, problem: str, needed: bool) -> str | None:
    usual = ANSWER_NAMES + GOLD_NAMES
    if column := table.choose("answer_column", config.answer_column, usual):
        return column
    # Beside a label, a reply may be one that the label marks as wrong.
    if config.answer_column != "none" and not table.find(["label"]):
        if split_reply(_chat(table, problem))[1]:
            return problem
        if column := table.choose("answer_column", None, REPLY_NAMES + _chat_columns(table)):
            return column
    if needed and config.answer_column == "none":
        raise UserError("dataset.answer_column=none needs a dataset.grader that takes `row`.")
    return table.require("answer_column", usual) if needed else None


def _chat_columns(table: Table) -> list[str]:
    return [found for name in _CHAT_NAMES if (found := table.find([name])) and _chat(table, found)]


def _chat(table: Table, column: str) -> list[Message]:
    """The turns of the first row that has any in this column."""
    for row in table.rows:
        try:
            if turns := as_chat(cell(row.values, column)):
                return turns
        except BadCell as fault:
            report_faults(table, [BadRow(row.place, str(fault))])
    return []


def _has_schemas(table: Table, column: str | None) -> bool:
    """Beside a plain question, `tools` may only be a note on what solving it takes."""
    return any(
        '"name"' in trimmed(cell(row.values, column)).replace("'", '"') for row in table.rows
    )


def _problem(row: Row, number: int, columns: Columns, answer: Answer | BadCell) -> Problem:
    check_encodable(row)
    check_is_data(row)
    text, messages = _asked(row, columns)
    if not text:
        raise BadCell("the problem is empty")
    if isinstance(answer, BadCell):
        raise answer
    used = [*columns.problem, columns.answer, *columns.choices, *columns.unsaved]
    # `unique_id` and the like stay, since people join on them.
    used += [columns.id] if columns.id and columns.id.lower() == "id" else []
    solution = cell(row.values, columns.solution)
    solution = split_reply(chat)[1] if (chat := as_chat(solution)) else unwrapped(solution)
    problem = Problem(
        id=trimmed(unwrapped(cell(row.values, columns.id)))
        or f"{'row-' if columns.id else ''}{number}",
        text=text,
        gold=answer.gold,
        solution=as_text(solution).strip() or answer.written,
        columns={
            name: value.strip() if isinstance(value, str) else value
            for name, value in row.values.items()
            if name not in used
        },
        choices=answer.choices,
        group=trimmed(unwrapped(cell(row.values, columns.group))),
        golds=answer.golds,
        messages=tuple(messages),
        tools=read_tools(cell(row.values, columns.tools), row.from_parquet),
        row=row.values,
    )
    if len(problem.statement) > MAX_CHARACTERS:
        raise BadCell(f"the problem is over the limit of {MAX_CHARACTERS:,} characters")
    return problem


def _asked(row: Row, columns: Columns) -> tuple[str, list[Message]]:
    """The problem's text, and its turns if it is a chat."""
    values = [cell(row.values, column) for column in columns.problem]
    if len(values) == 1 and (chat := as_chat(values[0])):
        turns = split_reply(chat)[0]
        if chat[0]["role"] != "system" and (system := trimmed(cell(row.values, columns.system))):
            turns.insert(0, {"role": "system", "content": system})
        return trimmed(turns[last_user_turn(turns)]["content"]), turns
    paragraphs = [_paragraph(value, row) for value in values]
    return "\n\n".join(filter(None, paragraphs)), []


def _paragraph(value: Any, row: Row) -> str:
    listed = unwrapped(parsed_texts(value) if row.delimiter else value)
    if isinstance(listed, str):
        if _CHAT_TEXT.match(listed):
            raise BadCell("the problem looks like a list of messages, but is not valid JSON")
        return trimmed(listed)
    if isinstance(value, list | dict):
        is_by_column = isinstance(value, dict) and "0" in value
        advice = ' (from pandas, use orient="records")' if is_by_column else ""
        raise BadCell(f"the problem is a list or an object, and no chat; write it as text{advice}")
    return trimmed(value)


def _shuffled(problem: Problem) -> Problem:
    """Its solution becomes the letter alone, since a worked one would cite the old letters."""
    order = shuffled_order(problem.text, problem.choices)
    gold = problem.gold and LETTERS[order.index(LETTERS.index(problem.gold))]
    choices = tuple(problem.choices[index] for index in order)
    return replace(problem, choices=choices, gold=gold, solution=gold or "")
