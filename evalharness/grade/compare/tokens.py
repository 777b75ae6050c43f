"""Turn an answer without markup into tokens, leaving out its units.

A token is a numeral, a letter, a `\\command`, a sign, or a word, which starts with a quote mark.
"""

import re

from evalharness.grade.compare.markup import PLAIN_NUMBER, TEXT_MARK
from evalharness.grade.compare.notation import NOTATION
from evalharness.grade.compare.rewrite import rewritten
from evalharness.grade.vocabulary import (
    DENOMINATORS,
    FOREIGN_WORD,
    MATHS_NAMES,
    NUMBERS,
    QUALIFIERS,
    SCALES,
    SHORT_UNITS,
    is_word,
)

_TOKEN = re.compile(
    r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+|\\.|[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
    rf'|"?(?:{FOREIGN_WORD}|[A-Za-z]+)|[^\W\d_]+|!!|\S'
)
_FOREIGN_WORD = re.compile(FOREIGN_WORD)
_THOUSANDS = re.compile(r"[][()]|\\[{}]|(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_WORD_SIGNS = {
    "and": ",", "or": r"\lor", "is": "=", "equals": "=", "infinity": r"\infty", "inf": r"\infty",
    "oo": r"\infty",
}  # fmt: skip
_ITEM_ENDS = frozenset([",", ")", "]", "=", ":", r"\}", r"\lor", r"\approx", ""])
_NOT_UNITS = QUALIFIERS | {"x", "y", "z", "n"} | NUMBERS.keys()


def tokenize(text: str, *, thousands: bool = True) -> tuple[str, ...]:
    """With `thousands`, "1,250" is one number, unless it is in brackets, as in the pair (1,250)."""
    if thousands and "," in text:
        text = _without_thousands(text)
    if not PLAIN_NUMBER.fullmatch(text):
        text = rewritten(text, NOTATION)
    tokens: list[str] = []
    for piece in _TOKEN.findall(text):
        _append(tokens, piece)
    return tuple(_without_units(tokens))


def _without_thousands(text: str) -> str:
    depth = 0

    def joined(match: re.Match[str]) -> str:
        nonlocal depth
        if not match[0][0].isdigit():
            depth += 1 if match[0][-1] in "([{" else -1
        return match[0].replace(",", "") if depth == 0 or ",0" in match[0] else match[0]

    return _THOUSANDS.sub(joined, text)


def _append(tokens: list[str], piece: str) -> None:
    letters = piece.removeprefix(TEXT_MARK)
    lower = letters.lower()
    previous = tokens[-1] if tokens else ""
    if not (letters.isalpha() or _FOREIGN_WORD.fullmatch(letters)):
        tokens.append("," if piece == ";" else piece)
    elif lower in _WORD_SIGNS:
        if previous == "," and lower in ("and", "or"):
            tokens.pop()
        tokens.append(_WORD_SIGNS[lower])
    elif lower in SCALES and previous and previous[0] != TEXT_MARK:
        tokens += ["*", str(SCALES[lower])]
    elif lower in NUMBERS and (not previous or previous in (",", "-", "=", r"\lor")):
        tokens.append(str(NUMBERS[lower]))
    elif 0 < NUMBERS.get(lower, 0) < 10 and len(tokens) == 1 and re.fullmatch("[2-9]0", previous):
        tokens[0] = str(int(previous) + NUMBERS[lower])
    elif len(tokens) == 1 and previous.isdigit() and _denominator(lower):
        tokens += ["/", str(_denominator(lower))]
    elif letters in ("min", "sec") and (previous[:1].isdigit() or previous in ("/", '"per')):
        tokens.append(TEXT_MARK + letters)  # A unit, or a function if more follows.
    elif letters in MATHS_NAMES:
        tokens.append("\\" + letters)
    elif letters[:-1] in MATHS_NAMES and not is_word(letters):
        tokens += ["\\" + letters[:-1], letters[-1]]
    elif letters in ("e", "i") or (piece != letters and len(letters) == 1 and not previous):
        tokens.append(letters)
    elif piece != letters or is_word(letters) or not letters.isascii():
        tokens.append(TEXT_MARK + (lower if len(letters) > 1 else letters))
    elif _continues_unit(previous, letters):
        tokens.append(TEXT_MARK + lower)
    else:
        tokens += letters


def _continues_unit(previous: str, letters: str) -> bool:
    """Whether letters too few to be a word follow a number as its unit, or follow a word."""
    if letters in SHORT_UNITS and (previous[-1:].isdigit() or previous[:1] in ("}", '"', "/")):
        return True
    return (
        previous[:1] == TEXT_MARK and len(previous) > 2 and (len(letters) > 1 or letters in "ahs")
    )


def _denominator(word: str) -> int | None:
    """The 3 of "two thirds". Several quarters are more often coins."""
    if word == "quarters":
        return None
    return DENOMINATORS.get(word.removesuffix("s"), DENOMINATORS.get(word))


def _without_units(tokens: list[str]) -> list[str]:
    """Drop each run of words that follows a value and ends an item."""
    kept: list[str] = []
    position = 0
    while position < len(tokens):
        token = tokens[position]
        if token[0] == TEXT_MARK and kept and _ends_value(kept[-1]):
            end = _unit_end(tokens, position)
            if "".join(tokens[end : end + 1]) in _ITEM_ENDS:
                position = end
                continue
        if token in ('"min', '"sec'):
            token = "\\" + token[1:]
        kept.append(token[1:] if token[0] == TEXT_MARK and len(token) == 2 else token)
        position += 1
    return kept


def _ends_value(token: str) -> bool:
    is_letter = len(token) == 1 and token.islower()
    return token[-1].isdigit() or token in ("}", ")", "!", r"\pi") or is_letter


def _unit_end(tokens: list[str], position: int) -> int:
    start = position
    while position < len(tokens):
        ahead = "".join(tokens[position : position + 5])
        if ahead.startswith('"times"the'):
            break
        token = tokens[position]
        is_unit = token[0] == TEXT_MARK and token[1:] not in _NOT_UNITS
        squares_unit = token == '"squared' and tokens[position - 1][0] == TEXT_MARK
        # "left over" and "more points than Ann" leave the number as it is; "more than" does not.
        is_idle = position - start >= {'"over': 1, '"than': 2}.get(token, len(tokens))
        if is_unit or squares_unit or is_idle or re.match(r'[/*]"', ahead):
            position += 1
        elif power := re.match(r"\^(?:[23](?!\d)|\{-?[123]\})", ahead):
            position += len(power[0])
        else:
            break
    return position
