"""Answers that a spreadsheet changed, which would be read without complaint and score wrongly."""

import re

_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY_AND_MONTH = re.compile(rf"\d\d?-{_MONTH}")
_MONTH_AND_YEAR = re.compile(rf"{_MONTH}-\d\d")
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|ERROR!)")
_COMMA_DECIMAL = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}\Z)-?\d+,\d+")  # but not 1,250
_MADE_A_DATE = "looks like a fraction that a spreadsheet made into a date"


def spoilt(answer: str, in_spreadsheet: bool, comma_decimals: bool) -> str | None:
    """What is wrong with this answer, as the rest of a sentence about it."""
    if comma_decimals and _COMMA_DECIMAL.fullmatch(answer):
        number, pair = answer.replace(",", "."), answer.replace(",", ", ")
        return f"may be a decimal or a list; write {number} or {pair}"
    if _DAY_AND_MONTH.fullmatch(answer):
        return _MADE_A_DATE
    if in_spreadsheet and _MONTH_AND_YEAR.fullmatch(answer):
        return f"{_MADE_A_DATE}; if it is meant, save the file as JSONL"
    if in_spreadsheet and _FORMULA_ERROR.fullmatch(answer):
        return "is a spreadsheet's error; if it is meant, save the file as JSONL"
    return None
