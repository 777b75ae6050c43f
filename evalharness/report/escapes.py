"""Users' text in Markdown, spreadsheets and LaTeX, where it must stay text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from evalharness.core.text import printable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# An underscore inside a word is never emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_PLAIN = re.compile(r"[A-Za-z0-9 .,:/()%-]*")
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_READ_AS_TEXT = re.compile(
    r"\s*[=+\-@＝＋－＠]|[\t\r\n]|[\d\s.,:/%$()-]+(e[+-]?\d+)?$|(true|false)$", re.IGNORECASE
)
_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "#$%&_{}"},
        # In braces, a mark can't be taken for an argument of the row before.
        **{mark: f"{{{mark}}}" for mark in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "'": r"\textquotesingle{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "→": r"$\rightarrow$",
        "−": "$-$",
        "…": r"\dots{}",
        "—": r"\textemdash{}",
        "µ": r"$\mu$",
        "·": r"$\cdot$",
        "↓": r"$\downarrow$",
        "–": r"\textendash{}",
    }
)
# What pdflatex can set with no package: these letters, and these accents on a Latin letter.
_LETTERS = "ßæÆœŒøØłŁı"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def markdown_text(text: str) -> str:
    if _PLAIN.fullmatch(text):  # as most cells are, which is several times quicker to see
        return text
    return _MARKUP.sub(r"\\\g<0>", _CONTROL.sub(" ", text))


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of cells that are already Markdown."""
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spreadsheet_text(text: str) -> str:
    """A CSV file is as often shown on a terminal, so control characters are spelt out too."""
    text = printable(text)
    return f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text


def latex_text(text: str) -> str:
    """In ASCII but for a few letters. What the standard fonts lack is spelt, as in [U+6570]."""
    text = _CONTROL.sub(" ", unicodedata.normalize("NFC", text)).translate(_LATEX)
    return re.sub(rf"[^ -~{_LETTERS}]", _latex_letter, re.sub("-(?=-)", "-{}", text))


def _latex_letter(found: re.Match[str]) -> str:
    letter = found[0]
    if letter in _GREEK:
        name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if letter.islower() else name.title()}$"
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        base = r"\i" if base == "i" else base
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[}}U+{ord(letter):04X}{{]}}"
