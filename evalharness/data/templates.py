"""A prompt's template: its text, and the placeholders in it."""

import functools
import re
from collections.abc import Mapping

from evalharness.config.prompt import PromptConfig
from evalharness.core.paths import read_text
from evalharness.data.problems import MAX_CHARACTERS
from evalharness.errors import UserError

PROBLEM = "{problem}"
CHOICES = "{choices}"
# A tab or carriage return before a letter is what is left of \text or \right.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)|(?<=[^\n\t])\t(?=[a-z])")
_QUOTES_ADVICE = (
    r"Double quotes in YAML or Python turn the \b of \boxed into one: "
    "use single quotes in YAML, a raw string in Python, or a text file."
)
_PLACEHOLDER = re.compile(r"\{([^{}\n]{1,200})\}")
# A LaTeX command up to its first group, or a brace. A shell leaves \n as it was typed.
_LATEX = re.compile(r"(?P<command>\\(?![nt]\{)[A-Za-z]+\*?(?:\[[^\]\n]{0,50}\])?\{)|\}\{|[{}]")


def read_template(config: PromptConfig) -> str:
    source, template = f"The prompt '{config.label}'", config.template or ""
    if config.path:
        source = config.path
        template = read_text(config.path, "prompt.path", MAX_CHARACTERS + 2)
        template = template.removesuffix("\n")  # Editors add it.
    if len(template) > MAX_CHARACTERS:
        raise UserError(f"{source} is over a template's limit of {MAX_CHARACTERS:,} characters.")
    for name, text in ((source, template), ("prompt.system", config.system or "")):
        if found := _CONTROL.search(text):
            advice = "Remove it." if name == config.path else _QUOTES_ADVICE
            raise UserError(f"{name} holds the control character {found[0]!r}. {advice}")
    if not split(template)[1::2]:
        raise UserError(f"{source} has no {PROBLEM}. Put it where the problem should go.")
    return template


def placeholders(config: PromptConfig) -> frozenset[str]:
    """The names in braces that may be columns."""
    texts = read_template(config), config.raw_template or "", config.system or ""
    return frozenset(name for text in texts for name in split(text)[1::2]) - {"problem", "choices"}


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never searched for placeholders. Other names stay text."""
    return "".join(
        values.get(piece, f"{{{piece}}}") if index % 2 else piece
        for index, piece in enumerate(split(template))
    )


@functools.lru_cache(maxsize=32)
def split(template: str) -> tuple[str, ...]:
    """Text and the names in braces, in turn. The groups of a LaTeX command are text."""
    in_latex = bytearray(len(template))
    for start, end in _latex_groups(template):
        in_latex[start:end] = b"\1" * (end - start)
    pieces, done = [], 0
    for found in _PLACEHOLDER.finditer(template):
        if found[0] in (PROBLEM, CHOICES) or not in_latex[found.start()]:
            pieces += [template[done : found.start()], found[1]]
            done = found.end()
    return (*pieces, template[done:])


def _latex_groups(text: str) -> list[tuple[int, int]]:
    r"""Where each outermost command is, with all its groups: \frac{a}{\text{b}} is one."""
    spans, start, depth = [], 0, 0
    for found in _LATEX.finditer(text):
        if not depth:
            start, depth = found.start(), 1 if found["command"] else 0
        elif found[0] != "}{":
            depth += -1 if found[0] == "}" else 1
            if not depth:
                spans.append((start, found.end()))
    return spans
