"""Compare two answers by the cheapest means that settles it."""

import re
from functools import lru_cache

from evalharness.grade.compare.literals import (
    contrasts_differ,
    rational,
    same_choice,
    same_in_base,
    same_time,
)
from evalharness.grade.compare.markup import TEXT_MARK, strip_markup
from evalharness.grade.compare.tokens import tokenize
from evalharness.grade.compare.tree import Node
from evalharness.grade.compare.units import as_share, restatements, units_differ

LONGEST_ANSWER = 2000  # Characters. A longer answer must match its gold letter for letter.
MOST_BRACES = 300

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_OPTION_LABEL = re.compile(r'(?:\( ?"?[A-E] ?\):?|"?[A-E][.)]) (?=[-\d\\])')
_MAY_BE_LIST = re.compile(r"\d,[1-9]\d\d")
_MULTIPLE = re.compile(r"\d[A-Za-z](?:\^\{?\d\}?)?")
_DENIALS = frozenset(['"no', '"not'])
# Left sides that are beyond the parser, and only name the value.
_QUANTITY = re.compile(r"(?:\\(?:det|lim|sum|prod|int|overline)\b|\S+ \\bmod)[^,<>]*")
_LITERALS = (("choice", same_choice), ("time", same_time), ("base", same_in_base))


def compare(answer: str, gold: str) -> tuple[bool, str]:
    """Whether `answer` says what `gold` does, and the name of the rule that decided."""
    answer, gold = answer.strip(), gold.strip()
    if answer == gold:
        return True, "text"
    if _INTEGER.fullmatch(answer) and _INTEGER.fullmatch(gold):
        return False, "number"
    if any(len(text) > LONGEST_ANSWER or text.count("{") > MOST_BRACES for text in (answer, gold)):
        return False, "too_long"
    same, rule = _compare_values(_stripped(answer), _stripped(gold))
    if same:
        return (False, "unit") if units_differ(answer, gold) else (True, rule)
    if any(compare(measure, gold)[0] for measure in restatements(answer)):
        return True, "unit"
    # A gold of 1 or more is a number of percent far more often than it is a share.
    if (share := as_share(answer, gold)) and 0 < (
        rational(_tokens(_stripped(gold), True)) or 0
    ) < 1:
        return _compare_values(_stripped(share), _stripped(gold))[0], "percent"
    return False, rule


def _compare_values(answer: str, gold: str) -> tuple[bool, str]:
    plain = answer.replace(TEXT_MARK, ""), gold.replace(TEXT_MARK, "")
    for rule, same_literal in _LITERALS:
        if (same := same_literal(*plain)) is not None:
            return same, rule
    if all(text.isalpha() for text in plain) and _are_words(answer, gold):
        return plain[0].casefold() == plain[1].casefold(), "text"
    if contrasts_differ(*plain):
        return False, "text"
    if (label := _OPTION_LABEL.match(answer)) and not _OPTION_LABEL.match(gold):
        answer = answer[label.end() :]
    if _MULTIPLE.fullmatch(gold) and answer.replace(" ", "", 1) == gold:
        return True, "text"  # "2 m" is no length if the gold is 2m.

    same, rule = _compare_tokens(_tokens(answer, True), _tokens(gold, True))
    if not same and "," in answer and "," in gold:
        # "120,240" is also a list of two numbers, if the other side is a list.
        readings = [_tokens(text, not _MAY_BE_LIST.search(text)) for text in (answer, gold)]
        either_is_list = any("," in _tokens(text, True) for text in (answer, gold))
        if either_is_list and _MAY_BE_LIST.search(f"{answer} {gold}"):
            return _compare_tokens(*readings)
    return same, rule


def _are_words(answer: str, gold: str) -> bool:
    """Whether two runs of letters are to be spelt alike, not multiplied: BCA is not ABC."""
    longest = max(len(text.removeprefix(TEXT_MARK)) for text in (answer, gold))
    return longest > 1 and not (
        answer.islower() and gold.islower() and TEXT_MARK not in answer + gold
    )


def _compare_tokens(answer: tuple[str, ...], gold: tuple[str, ...]) -> tuple[bool, str]:
    if answer == gold:
        return bool(answer), "text"
    value, gold_value = rational(answer), rational(gold)
    if value is not None and gold_value is not None:
        return value == gold_value, "number"
    if "=" in answer and not _DENIALS.isdisjoint({*answer} - {*gold}):
        return False, "text"
    tree, gold_tree = _tree(answer), _tree(gold)
    if tree is None and answer.count("=") == 1 and "=" not in gold:
        sign = answer.index("=")
        if _QUANTITY.fullmatch(" ".join(answer[:sign])):
            return _compare_tokens(answer[sign + 1 :], gold)
    if tree is None or gold_tree is None:
        return _spelling(answer) == _spelling(gold), "text"

    from evalharness.grade.compare.shapes import same_tree

    return same_tree(tree, gold_tree)


def _spelling(tokens: tuple[str, ...]) -> str:
    """What must match where the notation is beyond the parser. A leading "x =" is still ignored."""
    text = re.sub(r"\{ (\S+) \}", r"\1", " ".join(tokens))
    return re.sub(r"^\\?[A-Za-z]+ (?:\\sub\w* )?= (?!.*=)", "", text)


_stripped = lru_cache(maxsize=4096)(strip_markup)


@lru_cache(maxsize=4096)
def _tokens(text: str, thousands: bool) -> tuple[str, ...]:
    return tokenize(text, thousands=thousands)


@lru_cache(maxsize=512)
def _tree(tokens: tuple[str, ...]) -> Node | None:
    from evalharness.grade.compare.parser import parse

    return parse(tokens)
