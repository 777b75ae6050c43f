"""Turn an answer without markup into tokens, leaving out its units.

A token is a numeral, a letter, a `\\command`, a sign, or a word, which starts with a quote mark.
"""

import re

from evalharness.grade.compare.markup import TEXT_MARK
from evalharness.grade.vocabulary import (
    DENOMINATORS,
    MATHS_NAMES,
    NUMBERS,
    ONE_LETTER_UNITS,
    QUALIFIERS,
    SCALES,
    SHORT_UNITS,
    is_word,
)

_TOKEN = re.compile(
    r'\\(?:begin|end)\{\w+\}|\\[A-Za-z]+|\\.|[0-9]+(?:\.[0-9]+)?|\.[0-9]+|"?[A-Za-z]+|[^\W\d_]+|!!|\S'
)
_THOUSANDS = re.compile(r"[][()]|\\[{}]|(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_ARGUMENT = r"\s*(\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}|\\[A-Za-z]+|\w)"
_TWO_ARGUMENTS = re.compile(rf"(\\frac|\\binom){_ARGUMENT}{_ARGUMENT}")
_MIXED = re.compile(
    r"(?<![\d.^_/])(?<!sqrt )(?<!sqrt)(\d+)(?:\s*\\frac\{\s*(\d+)\s*\}\{\s*(\d+)\s*\}"
    r"| +(\d+)/(\d+)(?!\.?\d))"
)
_REPEATING = re.compile(
    r"(?<!\d)(\d*)\.(\d*) ?(?:\\overline ?\{(\d+)\}|\\overline ?(\d)|\((\d+)\))"
)
_TRAILING_OFF = re.compile(r"(\.\d{0,6}?)(\d{1,6}?)\2{2,20} ?\\dots")
_DOTTED = re.compile(r"\\dot ?\{?(\d)\}?(?:(\d*)\\dot ?\{?(\d)\}?)?")
_SCRIPT = re.compile(
    r"(?<!\\log)_ ?(?:\{((?:[^{}]|\{[^{}]*\})*)\}|(\d+|\\?[A-Za-z](?:(?<=\\.)\w+)?))"
)

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r'(?i)^"?(?:(?:the|final) "?)*answer(?: "?is:?| ?:)', ""),
        (r'(?i)^(?:=|\\approx|"?(?:about|approximately|exactly|only)\b)', ""),
        (r'\((?:\\approx|\s*"?(?:about|approx\w*)\b)[^()]*\)$', ""),
        (r'\(\s*("?or\b[^()]*)\)$', r" \1"),
        (r'(?<=\d) +\(((?: ?"?[A-Za-z]{4,})+) ?\)$', r" \1"),
        (r',? "?for "?(?:all|every|any)(?: "?real)? "?[a-z](?: \\in ?\\reals)?$', ""),
        (
            r'(?i)^"?(?:no "?(?:real "?)?(?:solutions?|roots?)|none|empty "?set)$|\\\{ ?\\\}',
            r"\\emptyset",
        ),
        (r'(?i)^"?all "?real(?:s| "?numbers)$', r"\\reals"),
        (r'(?i)^"?does "?not "?exist$', '"DNE'),
        (r'(?i)^"?(?:the|an?) (?="?[a-z]{3})', ""),
        (r'(?i)^"?(?:negative|minus) ', "-"),
        (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)$", r"\1*10^{\2}"),
        (r"(sin|cos|tan|cot|sec|csc)((?:\^\{?\d\}?)? ?[({]? ?)([\d.]+) ?°", r"\1\2{\3\\pi/180}"),
        (r'°(?: ?"?[CF]\b)?', " "),
        (r'(?<![\\a-z])"?log(?:_?(10|2)(?=\()|(?=_))', r"\\log\1"),
        (r"\\log(10|2)(?=\()", r"\\log_{\1}"),
        (r"\\log ?_ ?(\d)", r"\\log_{\1}"),
        (r"\\log _", r"\\log_"),
        (r'(?<=\d) ?(?:\^ ?\{ ?"?(?:st|nd|rd|th) ?\}|(?:st|nd|rd|th)\b)', " "),
        (r"(?<![A-Za-z])C(?:\((\d+), ?(\d+)\)|_\{?(\d+)\}?\^\{?(\d+)\}?)", r"\\binom{\1\3}{\2\4}"),
        (r"(?<![\\A-Za-z])([A-Za-z]{3,}) ?:(?= ?[-\d\\(])", r"\1="),
        (r'(?i)\b(m(?:ax|in)imum)(?: "?value)?(?: "?of)? (?=[-\d\\])', r"\1="),
        (r'(?i)(?<![\\a-z])"?(max|min) ?=|\\(max|min) ?=', r'"\1\2imum='),
        (r'^((?:(?![<>]|\\[lg]e).)*?)(?:[,(]| "?(?:for|where)) ?[kn] ?\\in ?"?Z ?\)?$', r"\1"),
        (r"^(?:[A-Za-z] ?\\equiv ?)?(\d+) ?\\pmod ?\{?\d+\}?$", r"\1"),
        (r"^(?:[fgh]\^\{-1\} ?\(x\)|\\frac\{dy\}\{dx\}) ?=", "f(x)="),
        (r"(?<=\d)(?: x |(?<!\b0)x)(?=\d)", "*"),
        (r"^<(?=[^<>]*,)([^<>]*)>$", r"(\1)"),
        (r"^([a-z]) ?\\notin", r"\1\\in\\reals\\setminus"),
        (r"\\reals ?\^\{?\+\}?", r"(0,\\infty)"),
        (r'(?i)^"?all "?real(?:s| "?numbers) "?except (-?\d+)$', r"x\\ne \1"),
        (r'\\frac\{ ?("[A-Za-z]+) ?\}\{ ?("[A-Za-z]+) ?(?:\^\{?2\}?)?\}$', r" \1/\2"),
        (r'(?<=\d) ?/ ?(?="[a-z]{3,}$|(?:hour|day|week|month|year)$)', ' "per '),
        (r"(?<=[a-z]{3})'s?(?= )|\b[A-Z]-(?=\"?[a-z]{4})", ""),
        (r'"?(?:third|[a-z]+th)[ -]"?(?=grader)|(?<=[a-z]{2})\.(?= ?\^)', ""),
        (r'(?<=\d) "k$', "*1000"),  # A capital is kelvin, but for money.
        (r'^(\d+) "?to (\d+)$', r"\1:\2"),
        (r"^[A-Z](?=\([^()=]*,[^()=]*\)$)|(?<=\d) \\Omega$", ""),
        (r"^([^&]*\))\^\{?(?:T|\\top)\}?$", r"\1"),
        (r"(?<=[a-z]{2})/(?=[hs]\b)", '/"'),
        (r"\\begin\{array\}\{[^{}]*\}", r"\\begin{matrix}"),
        (r"\\(begin|end)\{(?:[pb]?matrix|array|smallmatrix)\}", r"\\\1{matrix}"),
        (r"(?:\\cr ?)+(?=\\end)", ""),
        (r"\\sqrt ?\[([^][]*)\]", r"\\root{\1}"),
        (r"(\\\{ ?[a-z] ?(?:\\in ?\\reals ?)?)[|:]", r"\1\\where "),
        (r"\|([^|]+)\|", r"\\abs(\1)"),
        (r"\\l(floor|ceil)", r"\\\1("),
        (r"\\r(?:floor|ceil)", ")"),
        (r"(?<=[])}]) ?U ?(?=[([\\])", r"\\cup "),
        (r'(?<=[a-z]{2})\.(?= ?"?[a-z]{2})|(?<=[a-z]{3})-(?="?[a-z]{3})', " "),
    ]
]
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
    text = _TWO_ARGUMENTS.sub(_braced_arguments, text)
    text = _TRAILING_OFF.sub(r"\1\\overline{\2}", text)
    text = _DOTTED.sub(r"\\overline{\1\2\3}", text)
    text = _REPEATING.sub(_repeating_fraction, _MIXED.sub(_mixed_sum, text))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _SCRIPT.sub(_subscript_name, text)
    if unit := re.fullmatch(r"(-?[\d.]+) ([A-Za-z])(?:\^\{?[23]\}?|/[sh](?:\^\{?2\}?)?)?", text):
        text = unit[1] if unit[2] in ONE_LETTER_UNITS else text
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


def _braced_arguments(match: re.Match[str]) -> str:
    arguments = (
        _TWO_ARGUMENTS.sub(_braced_arguments, part) if part[0] == "{" else f"{{{part}}}"
        for part in match.group(2, 3)
    )
    return match[1] + "".join(arguments)


def _mixed_sum(match: re.Match[str]) -> str:
    whole, top, bottom = (group for group in match.groups() if group)
    return f"{{{whole}+{top}/{bottom}}}" if int(top) < int(bottom) else match[0]


def _repeating_fraction(match: re.Match[str]) -> str:
    whole, fixed, period = match[1], match[2], match[match.lastindex or 0]
    top = int(whole + fixed + period) - int(whole + fixed or 0)
    return f"{{{top}/{'9' * len(period)}{'0' * len(fixed)}}}"


def _subscript_name(match: re.Match[str]) -> str:
    """A subscript is part of a name, so it is spelt as one token that no later step splits."""
    name = re.sub(r'[\s{}\\"]', "", match[1] or match[2] or "")
    return rf"\sub{name.encode(errors='replace').hex().translate(_HEX_LETTERS)} "


_HEX_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def _append(tokens: list[str], piece: str) -> None:
    letters = piece.removeprefix(TEXT_MARK)
    lower = letters.lower()
    previous = tokens[-1] if tokens else ""
    if not letters.isalpha():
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
    return (
        None
        if word == "quarters"
        else DENOMINATORS.get(word.removesuffix("s"), DENOMINATORS.get(word))
    )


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
