"""What a spreadsheet changes or adds, which would be read without complaint and score wrongly."""

import re
from collections.abc import Sequence

from evalharness.data.cells import BadCell, is_blank, trimmed
from evalharness.data.rows import Row

_ENGLISH_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# Also as German, French, Spanish, Italian, Portuguese, Dutch and Nordic locales shorten them.
_MONTH = (
    rf"(?i:{_ENGLISH_MONTH}|jän|mrz|mär|mai|okt|dez|janv|févr|mars|avr|juin|juil|août|sept|déc"
    r"|ene|abr|ago|dic|gen|mag|giu|lug|set|ott|fev|out|mrt|mei|maj|des)\.?"
)
_DAY_AND_MONTH = re.compile(rf"\d\d?-{_ENGLISH_MONTH}")
_MADE_A_DATE = "looks like a fraction that a spreadsheet made into a date"
_COMMA_DECIMAL = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}\Z)-?\d+(\s\d{3})*,\d+")  # but not 1,250
_POINT_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
# Not the point of 1.200, which may group thousands where a comma marks decimals.
_DECIMAL_POINT = re.compile(r"\d\.(?!\d{3}(?!\d))\d|(?<!\d)0\.\d")

_NEVER_MEANT = {
    _MADE_A_DATE: rf"{_ENGLISH_MONTH}-\d\d",
    "is a spreadsheet's error": r"#(N/A|NV|[A-ZÀ-Ü¡¿/0_]+[!?])|#{3,}|Err:\d{3}",
    "is a spreadsheet's formula": r'="[^"]*"|=[A-Z]{2,}\(.*\)',
    "looks like a long number that a spreadsheet rounded": (
        r"-?\d(([.,]\d+)?E\+1[1-9]|[.,]\d{4,}E\+[2-9]\d)"  # but not 6.022E+23
    ),
}
# Any of these may be the real answer to a question that is not about maths.
_NOT_MATHS = {
    _MADE_A_DATE: (
        r"(\d\d?([/.-])\d\d?\2(19|20)\d\d|\d\d/\d\d/\d\d|(19|20)\d\d([/.-])\d\d?\5\d\d?)"
        r"([ T][\d:]+)?"
        rf"|\d\d?(\. ?|[ /-]){_MONTH}([ /-]\d{{2,4}})?|{_MONTH}[ /-]\d\d?|\d\d?月\d\d?日"
    ),
    "looks like a ratio that a spreadsheet made into a time": r"\d+:\d\d:\d\d( [AP]M)?",
    "looks like a negative number as accountants write it": r"\([$€£]?\d+(,\d{3})*(\.\d+)?\)"
    r"|[\d,.]*\d-",
    "marks a missing value": r"[-–—?]+",
}
_FORMS = [
    (re.compile(pattern), fault, forms is _NOT_MATHS)
    for forms in (_NEVER_MEANT, _NOT_MATHS)
    for fault, pattern in forms.items()
]
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)
_UNIT = re.compile(r"\([^\d()]+\)|\[[^\d\[\]'\"]+\]")


class SpoiltAnswers:
    """Judges an answer in the light of its file's others."""

    def __init__(self, answers: Sequence[str], delimiter: str, is_maths: bool) -> None:
        self._is_maths = is_maths
        self._comma_decimals = delimiter == ";" and not any(map(_DECIMAL_POINT.search, answers))
        # A quiz about dates has them in most rows, and a spreadsheet spoils only some.
        self._forms = [
            (pattern, fault)
            for pattern, fault, may_be_meant in (_FORMS if delimiter else [])
            if is_maths or not may_be_meant or not _most_match(pattern, answers)
        ]

    def fault(self, answer: str) -> str | None:
        """What is wrong with this answer, as the rest of a sentence about it."""
        if _DAY_AND_MONTH.fullmatch(answer):
            return _MADE_A_DATE
        if self._is_maths and answer in ("n/a", "N/A", "null", "NULL"):
            return "marks a missing value; fix or delete the row"
        for pattern, fault in self._forms:
            if pattern.fullmatch(answer):
                return f"{fault}; if it is meant, save the file as JSONL"
        if self._comma_decimals and _COMMA_DECIMAL.fullmatch(answer):
            number, pair = answer.replace(",", "."), answer.replace(",", ", ")
            return f"may be a decimal or a list; write {number} or {pair}"
        if self._comma_decimals and _POINT_THOUSANDS.fullmatch(answer):
            number = answer.replace(".", "").replace(",", ".")
            return f"may have points between its thousands; write {number}, or save it as JSONL"
        return None


def _most_match(pattern: re.Pattern[str], answers: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(answer)) for answer in answers) > len(answers)


def check_is_data(row: Row) -> None:
    """People put a row of units under a header, and a row of totals at the end."""
    if not row.delimiter:
        return
    texts = [trimmed(value) for value in row.values.values() if not is_blank(value)]
    if not texts:
        return
    if _TOTAL.fullmatch(texts[0]) and not any(char.isalpha() for char in "".join(texts[1:])):
        raise BadCell("it looks like a row of totals; delete it")
    if all(map(_UNIT.fullmatch, texts)):
        raise BadCell("it looks like a row of units; delete it")
