"""Another tool's file of responses, read by the same rules as a file of problems."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from evalharness.config.grade import GradeConfig
from evalharness.config.judge import JUDGE
from evalharness.data.cells import BadCell, as_text, parsed_texts, trimmed, unwrapped
from evalharness.data.choices import LETTERS, choice_columns, lettered
from evalharness.data.columns import ANSWER_NAMES, GOLD_NAMES, ID_NAMES, Table, cell
from evalharness.data.datasets import Dataset
from evalharness.data.golds import Answer, AnswerReader
from evalharness.data.problems import Problem
from evalharness.data.response_cells import checked_texts, finish_reason, response_cells
from evalharness.data.rows import BadRow, Row, read_files
from evalharness.errors import UserError

_RESPONSE_NAMES = [
    "response",
    "responses",
    "completion",
    "generation",
    "model_output",
    "output",
    "prediction",
    "resps",
]
# A log's own order of trust, and then any other name that a file of problems may use.
_GOLD_NAMES = ["gold", "gold_answer", "ground_truth", "expected_answer", "target", "reference"]
_GOLD_NAMES += ["gt", *ANSWER_NAMES, *GOLD_NAMES]
_ID_NAMES = ["id", "problem_id", "question_id", *ID_NAMES, "doc_id"]
_MAY_BE_GOLD = re.compile(
    r"(.*[_ ])?(labels?|truth|true|gold|golden|gt|expected|correct|right|ref|reference|target"
    r"|actual|solution|answer_?key|reward_model)([_ ](answers?|labels?|value|output|result))?",
    re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_WORDS = re.compile(r"\D{4,}|")


@dataclass(frozen=True, slots=True)
class ResponseRow:
    problem: Problem  # Its text is empty if the file has none.
    sample: int
    text: str
    finish_reason: str | None
    thinking_open: bool


# A file's responses and bad rows in their order, and the column taken for each purpose.
Read = tuple[list[ResponseRow | BadRow], dict[str, str]]


def read_responses(path: Path, config: GradeConfig, needs_gold: bool = True) -> Read:
    """From a file that has its own golds."""
    table = _table(path, config)
    columns = _choose_columns(table, config, needs_gold)
    reader = AnswerReader(table, columns.get("gold"), config, needs_gold)
    # Any other grader is given the gold as the file has it.
    by_letter = config.grader in (None, "letter", JUDGE) or config.choices_column
    choices = []
    if by_letter and "gold" in columns:
        choices = choice_columns(table, config.choices_column, reader.texts)
    answers, ids = iter(reader.read(choices)), _Ids()

    def problem_of(row: Row, number: int) -> Problem:
        problem = _problem(row, next(answers), columns, choices)
        name = ids.of(problem, number)
        return problem if name == problem.id else replace(problem, id=name)

    return _responses(table, columns, problem_of, config.thinking_open), columns


def read_benchmark_responses(path: Path, config: GradeConfig, dataset: Dataset) -> Read:
    """From a file whose rows name the problems of `dataset` by id."""
    assert config.dataset
    table, label = _table(path, config), config.dataset.label
    # A row's own number may be called `id`, so the benchmark's name for its ids goes first.
    usual = [config.dataset.id_column, "id", "task_id", "key", *_ID_NAMES]
    names = [config.id_column] if config.id_column else list(filter(None, usual))
    columns = _response_columns(table, config) | {"id": table.require("id_column", names)}
    problems, shuffled = dataset_by_id(dataset), config.dataset.shuffle_choices

    def problem_of(row: Row, _: int) -> Problem:
        name = trimmed(unwrapped(cell(row.values, columns["id"])))
        if not (problem := problems.get(name) or problems.get(_as_number(name, label))):
            example = dataset.problems[0].id
            raise BadCell(f"the id '{name[:80]}' is not in {label}, whose ids are like '{example}'")
        if shuffled:
            _check_order(problem, row, columns["response"])
        taken = {*columns.values(), *problem.row}
        own = {column: value for column, value in row.values.items() if column not in taken}
        return replace(problem, columns=problem.columns | own) if own else problem

    found = _responses(table, columns, problem_of, config.thinking_open)
    if len(bad := [row for row in found if isinstance(row, BadRow)]) == len(found):
        raise UserError(f"No row of {path} can be graded. On {bad[0].place}: {bad[0].fault}.")
    return found, columns


def _check_order(problem: Problem, row: Row, response_column: str) -> None:
    """Each tool shuffles in its own way, and a letter means nothing under another's order."""
    texts = [as_text(value) for name, value in row.values.items() if name != response_column]
    if isinstance(listed := parsed_texts(row.values.get("choices")), list):
        texts.append(lettered(list(map(trimmed, listed))))
    shown = "\n".join(texts)
    for letter, choice in zip(LETTERS, problem.choices, strict=False):
        found = re.findall(rf'\b([A-Z])[).:] {re.escape(choice)}(?:$|\\n|")', shown, re.MULTILINE)
        if found and letter not in found:
            raise BadCell(
                "its choices are in another order than ours. Leave out dataset=, and grade "
                "against the file's own letters with gold_column= grader=letter"
            )


def dataset_by_id(dataset: Dataset) -> dict[str, Problem]:
    """A row that repeats a problem stands for its first copy."""
    problems = {problem.id: problem for problem in dataset.problems}
    return problems | {repeat: problems[first] for repeat, first in dataset.repeats.items()}


def _as_number(name: str, benchmark: str) -> str:
    """pandas writes the id 2 as 2.0, and EvalPlus as Mbpp/2."""
    found = re.fullmatch(r"(?:(\w+)/)?(\d+)(?:\.0)?", name)
    return found[2] if found and benchmark.lower().startswith((found[1] or "").lower()) else name


def _table(path: Path, config: GradeConfig) -> Table:
    expected = [config.response_column] if config.response_column else _RESPONSE_NAMES
    expected = expected + ([config.gold_column] if config.gold_column else _GOLD_NAMES)
    table = Table(read_files([path], expected, str(path)), str(path), prefix="")
    if not table.rows:
        first = "".join(f" ({row.place}: {row.fault})" for row in table.bad_rows[:1])
        raise UserError(f"{path} has no rows to grade{first}.")
    return table


def _responses(
    table: Table,
    columns: dict[str, str],
    problem_of: Callable[[Row, int], Problem],  # called once for each readable row
    thinking_open: bool,
) -> list[ResponseRow | BadRow]:
    responses: list[ResponseRow | BadRow] = []
    samples: Counter[str] = Counter()
    values = iter(response_cells(table, columns["response"]))
    for number, row in enumerate(table.all_rows):
        if isinstance(row, BadRow):
            responses.append(row)
            continue
        value = next(values)
        try:
            problem = problem_of(row, number)
            texts = checked_texts(row, value, columns)
        except BadCell as fault:
            responses.append(BadRow(row.place, str(fault)))
            continue
        reasons = parsed_texts(cell(row.values, columns.get("finish_reason")))
        if not (isinstance(reasons, list) and len(reasons) == len(texts)):
            reasons = [reasons] * len(texts)
        marked = _text(row, columns.get("thinking_open")).lower() in ("true", "1")
        for text, reason in zip(texts, map(finish_reason, reasons), strict=True):
            sample = samples[problem.id]
            responses.append(ResponseRow(problem, sample, text, reason, thinking_open or marked))
            samples[problem.id] += 1
    return responses


class _Ids:
    """An id reused with another gold is another problem."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str, str | None], str] = {}
        self._uses: Counter[str] = Counter()

    def of(self, problem: Problem, number: int) -> str:
        key = (problem.id or ("" if problem.text else str(number)), problem.statement, problem.gold)
        if key not in self._ids:
            name = problem.id or str(number)
            self._uses[name] += 1
            self._ids[key] = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        return self._ids[key]


def _response_columns(table: Table, config: GradeConfig) -> dict[str, str]:
    typed = config.response_column
    columns = {
        "response": table.require("response_column", [typed] if typed else _RESPONSE_NAMES),
        "finish_reason": table.choose("", None, ["finish_reason", "stop_reason"]),
        "thinking_open": table.choose("", None, ["thinking_open"]),
    }
    return {purpose: name for purpose, name in columns.items() if name}


def _choose_columns(table: Table, config: GradeConfig, needs_gold: bool) -> dict[str, str]:
    of_response = _response_columns(table, config)
    gold = table.choose("gold_column", config.gold_column, _GOLD_NAMES)
    if gold is None and needs_gold:
        table.require("gold_column", ["gold"])
    if gold and not config.gold_column and gold == table.find(ANSWER_NAMES):
        _check_no_rival(table, gold)
    apart = "none" if config.id_column == "none" else None
    columns = {
        "gold": gold,
        "id": table.choose("id_column", config.id_column, _ID_NAMES),
        "problem": table.choose("id_column", apart, ["problem", "question"]),
    }
    return of_response | {purpose: name for purpose, name in columns.items() if name}


def _check_no_rival(table: Table, gold: str) -> None:
    """`answer` may be what a tool found in the response, which would be marked against itself."""
    answers = [trimmed(value) for value in table.cells(gold)]
    for name in filter(_MAY_BE_GOLD.fullmatch, table.free_names):
        texts = [trimmed(value) for value in table.cells(name)]
        if _are_verdicts(name, texts) and not _are_verdicts("", answers):
            continue
        if all(map(_DIGIT.search, answers)) and all(map(_WORDS.fullmatch, texts)):
            continue  # Words beside numbers, as a label of `easy` is.
        pairs = list(zip(texts, answers, strict=True))
        if name.lower().endswith("solution"):  # A worked one is no rival.
            pairs = [(text, answer) for text, answer in pairs if not re.search(r"\s|boxed", text)]
        if any(text and text != answer for text, answer in pairs):
            raise UserError(
                f"The columns '{gold}' and '{name}' of {table.source} differ, and either may be "
                f"the right answer. Say which with gold_column={name} or gold_column={gold}."
            )


def _are_verdicts(name: str, texts: list[str]) -> bool:
    marks = {"0", "1", "0.0", "1.0"} if name.lower().endswith("correct") else set()
    return {text.lower() for text in texts} <= {"", "true", "false", *marks}


def _problem(
    row: Row, answer: Answer | BadCell, columns: dict[str, str], choices: list[str]
) -> Problem:
    if isinstance(answer, BadCell):
        raise answer
    used = [*columns.values(), *choices]
    return Problem(
        id=_text(row, columns.get("id")),
        text=_text(row, columns.get("problem")),
        gold=answer.gold,
        solution=answer.written,
        columns={name: value for name, value in row.values.items() if name not in used},
        choices=answer.choices,
        golds=answer.golds,
        row=row.values,
    )


def _text(row: Row, column: str | None) -> str:
    return trimmed(cell(row.values, column)) if column else ""
