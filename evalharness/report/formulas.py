"""The formulas in a page's texts, as MathML, which browsers lay out by themselves."""

import re
from collections.abc import Iterable

from math_core import LatexError, LatexToMathML

MAX_CHARACTERS = 32_000_000  # of a page's text, so that a huge report stays quick to write
_LONGEST = 2000
_INLINE = r"[^$\\\n]{0,500}(?:\\.[^$\\\n]{0,500}){0,100}"
_BLOCK = r"\{(?:align|equation|gather)\*?\}"


def _braces(depth: int) -> str:
    return r"\{(?:[^{}]" + (f"|{_braces(depth - 1)}" if depth else "") + r"){0,300}\}"


# The page's script finds formulas by this pattern too, so it keeps to what both languages read.
# No formula holds its own opening mark, so a response that repeats one costs linear time. It has
# no groups, and takes runs of plain characters at once: that makes a scan three times as quick.
FORMULA = re.compile(
    "|".join(
        [
            rf"\$\$[\s\S]{{1,{_LONGEST}}}?\$\$",
            # Prices are not formulas: a pair of dollars is padded on both sides or on neither,
            # and no digit follows it.
            rf"\$(?<!\\\$)(?:(?![ $]){_INLINE}(?<! )| (?=[^$]{{2}}){_INLINE}(?<= )(?!\$ \d))"
            r"\$(?!\d|<<)",
            r"\\(?<!\\\\)\[[^\\]*(?:\\[^\[\]][^\\]*){0,500}\\\]",
            r"\\\([^\\]*(?:\\[^()][^\\]*){0,500}\\\)",
            rf"\\begin{_BLOCK}(?:(?!\\begin{_BLOCK})[\s\S]){{1,{_LONGEST}}}?\\end{_BLOCK}",
            rf"\\boxed{_braces(3)}",
        ]
    ),
    re.ASCII,
)
_BARE_LATEX = re.compile(r"[\\^]")
_DELIMITED = re.compile(r"(?<!\\)\$|\\[(\[]")
_BLANKS = re.compile(r"[ \t\r\n]+")
# What models write and TeX reads otherwise: 50% starts a comment, 2^10 is 2¹0, and 1 1/2 is 11/2.
_AS_MEANT = [
    (re.compile(r"%(?<!\\%)"), r"\\%"),
    (re.compile(r"(?<!\\)([\^_]|\\sqrt) *(-?\d+(?:\.\d+)?|-[a-zA-Z]|\([^(){}]*\))"), r"\1{\2}"),
    (re.compile(r" (?<=\d )(?<!frac \d )(?<!binom \d )(?=\d)"), r"\\ "),
]


class Typesetter:
    """Makes the tables in which the page looks formulas up, until `MAX_CHARACTERS` are read."""

    def __init__(self) -> None:
        self._converter = LatexToMathML(annotation=True, fancy_error=False, max_expansions=200)
        self._found: set[str] = set()
        self.skipped = False
        self._characters = 0

    def read(self, texts: Iterable[str]) -> None:
        for text in texts:
            if "$" in text or "\\" in text:
                self._characters += len(text)
                if self._characters <= MAX_CHARACTERS:
                    self._found.update(FORMULA.findall(text))
                elif not self.skipped:
                    self.skipped = bool(FORMULA.search(text))

    def table(self, answers: Iterable[str] = ()) -> dict[str, str]:
        """The formulas read since the last table, by their text with its blanks collapsed.

        One that fails is left out. An answer has no delimiters, so it is typeset whole if it
        looks like LaTeX.
        """
        found = {written: _source(written) for written in sorted(self._found)}
        self._found.clear()
        for text in answers:
            if _BARE_LATEX.search(text) and not _DELIMITED.search(text):
                found[text] = text, False
        return {
            _BLANKS.sub(" ", written): mathml
            for written, (source, display) in found.items()
            if len(source) <= _LONGEST and (mathml := self._convert(source, display))
        }

    def _convert(self, source: str, display: bool) -> str | None:
        try:
            return self._converter.convert_with_local_state(_as_meant(source), displaystyle=display)
        except (LatexError, UnicodeEncodeError):
            return None


def _source(written: str) -> tuple[str, bool]:
    """What lies between the delimiters, and whether it stands on a line of its own."""
    if written.startswith(("$$", r"\[", r"\(")):
        return written[2:-2], written[1] != "("
    return written[1:-1] if written[0] == "$" else written, written.startswith(r"\begin")


def _as_meant(source: str) -> str:
    for pattern, replacement in _AS_MEANT:
        if pattern.search(source):  # It seldom does, and costs a third of a substitution.
            source = pattern.sub(replacement, source)
    return source
