"""Each row's right answer and its choices, for files of problems and files of responses alike."""

import re
from typing import Any, NamedTuple

from evalharness.config.dataset import DatasetConfig
from evalharness.config.grade import GradeConfig
from evalharness.data.cells import BadCell, as_text, is_blank, parsed, parsed_texts, unwrapped
from evalharness.data.choices import LETTERS, Choices, read_choices, right_choices
from evalharness.data.columns import Table, cell
from evalharness.data.expected_calls import as_golds
from evalharness.data.messages import as_chat, split_reply
from evalharness.data.rows import Row
from evalharness.data.spreadsheets import SpoiltAnswers

# GSM8K's answers are worked solutions that end with this line.
LAST_LINE = re.compile(r"(?:^|\s)####[ \t]*([^\n#]+)\Z")
# What JSON makes of \boxed, \frac, \text, \times or \right typed with one backslash.
_LOST_BACKSLASH = re.compile(r"[\x08\x0c][a-z]|\t(ext|imes|heta|frac|an\b)|\right")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ONE_NUMBER = re.compile(r"\[-?[\d.]+\]")


class Answer(NamedTuple):
    gold: str | None = None
    golds: tuple[str, ...] = ()
    written: str = ""  # with any working, as the file has it
    choices: tuple[str, ...] = ()


class AnswerReader:
    """Reads a whole column first, since what one cell means depends on the others."""

    def __init__(
        self,
        table: Table,
        column: str | None,
        config: DatasetConfig | GradeConfig,
        needed: bool,
        chats: str | None = None,
    ) -> None:
        """Where `column` is empty, the reply that ends a chat in `chats` is the gold."""
        self._table, self._column, self._config, self._needed = table, column, config, needed
        self._is_maths = needed and config.grader in (None, "math")
        self._is_own = not needed or config.grader not in (None, "math", "exact", "letter")
        self._delimiter = table.rows[0].delimiter
        pairs = zip(self._with_lists(table.cells(column)), table.cells(chats), strict=True)
        self._values = [chat if is_blank(value) else value for value, chat in pairs]
        if config.grader == "tool_calls" or (not config.grader and table.find(["tools"])):
            self._values = as_golds(self._values)
        self.texts = [as_text(unwrapped(value)).strip() for value in self._values]

    def read(self, choice_columns: list[str]) -> list[Answer | BadCell]:
        """One for each of the table's readable rows."""
        # Beside choices, a date or "1,5" is the text of one, and is checked by matching it.
        delimiter = "" if choice_columns else self._delimiter
        spoilt = SpoiltAnswers(self.texts, delimiter, self._is_maths and not choice_columns)
        answers: list[Answer | BadCell] = []
        choices: dict[int, tuple[str, Choices]] = {}
        for index, (row, value) in enumerate(zip(self._table.rows, self._values, strict=True)):
            try:
                answer = self._answer(value, spoilt, bool(choice_columns))
                if choice_columns and not self._needs_no_choices(row, choice_columns, answer):
                    listed = read_choices(row, choice_columns, self._table.prefix)
                    answer = answer._replace(choices=tuple(listed.texts))
                    if answer.gold is not None:
                        choices[index] = answer.gold.replace("\r\n", "\n"), listed
                answers.append(answer)
            except BadCell as fault:
                answers.append(fault)
        places = right_choices(list(choices.values()), self._config.answer_as, self._table)
        for (index, (gold, listed)), place in zip(choices.items(), places, strict=True):
            answers[index] = (
                BadCell(f"the answer {gold[:40]!r} names none of its {len(listed.texts)} choices")
                if place is None
                else Answer(LETTERS[place], (), LETTERS[place], tuple(listed.texts))
            )
        return answers

    def _needs_no_choices(self, row: Row, columns: list[str], answer: Answer) -> bool:
        """A response was written already, so only a gold that is a place needs the choices."""
        is_log = isinstance(self._config, GradeConfig)
        is_absent = all(is_blank(value := cell(row.values, one)) or value == [] for one in columns)
        is_place = self._config.answer_as.startswith("from") or (answer.gold or "").isdigit()
        return is_log and is_absent and not is_place

    def _with_lists(self, values: list[Any]) -> list[Any]:
        """Text that spells a list is one under `math`, or where a whole CSV column does so."""
        filled = [value for value in values if not is_blank(value)]
        if self._delimiter and all(_ONE_NUMBER.fullmatch(value) for value in map(as_text, filled)):
            return [parsed(value) for value in values]
        if self._is_maths or (
            self._delimiter and all(isinstance(parsed_texts(value), list) for value in filled)
        ):
            return [parsed_texts(value) for value in values]
        return values

    def _answer(self, value: Any, spoilt: SpoiltAnswers, has_choices: bool) -> Answer:
        written = list(dict.fromkeys(text for text in self._texts(value) if text))
        if not written or written == ["nan"] or (self._delimiter and written == ["NaN"]):
            if self._needed:  # pandas writes a missing value as nan, and other tools as NaN.
                raise BadCell("the answer is empty")
            return Answer()
        if self._needed:
            _check_unspoilt(written, spoilt)
        if len(written) == 1:
            return Answer(_gold(written[0]), (), written[0])
        if has_choices:
            raise BadCell("it has several answers, and only one choice can be right")
        if self._is_maths and not self._config.answers_are:
            key = f"{self._table.prefix}answers_are"
            column = "dataset.answer_column" if self._table.prefix else "gold_column"
            raise BadCell(
                f"the answer is a list; set {key}=alternatives if any one is right, {key}=parts "
                f"if all are needed, or take the first with {column}={self._column}.0"
            )
        golds = tuple(map(_gold, written))
        return Answer(golds[0], golds, written[0])

    def _texts(self, value: Any) -> list[str]:
        if chat := as_chat(value):
            return [_trimmed(split_reply(chat)[1])]
        value = unwrapped(value)
        items = value if isinstance(value, list) else [value]
        is_nested = any(isinstance(item, list | dict) for item in items)
        are_texts = all(isinstance(item, str) for item in items)
        if self._is_own and (is_nested or not (are_texts or self._config.answers_are)):
            return [_trimmed(value)]  # The user's function reads it, as JSON.
        if is_nested:
            field = f"{self._column}.{next(iter(value)) if isinstance(value, dict) else 0}"
            raise BadCell(f"the answer is an object; name the field that holds it, as in {field}")
        texts = [_trimmed(item) for item in items]
        return [", ".join(texts)] if self._config.answers_are == "parts" else texts


def _check_unspoilt(answers: list[str], spoilt: SpoiltAnswers) -> None:
    for text in answers:
        if _LOST_BACKSLASH.search(text):
            raise BadCell(r"the answer holds a control character; in JSON, write \frac as \\frac")
        if fault := spoilt.fault(text):
            raise BadCell(f"the answer {text} {fault}")


def _trimmed(value: Any) -> str:
    """Without outer blanks, but for a control character that shows a lost backslash."""
    text = as_text(value)
    return text.rstrip() if _LOST_BACKSLASH.match(text) else text.strip()


def _gold(answer: str) -> str:
    if not (last_line := LAST_LINE.search(answer)):
        return answer
    gold = last_line[1].strip()
    return gold.replace(",", "") if _THOUSANDS.fullmatch(gold) else gold
