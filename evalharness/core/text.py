"""Text for people: safe to print and to save, cut to a line, and the advice in errors."""

import difflib
import re
from collections.abc import Iterable


def printable(text: object) -> str:
    """Text with the characters that would command a terminal spelt out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def storable(text: object) -> str:
    """JSON and paths can hold half of a surrogate pair, which no UTF-8 file can."""
    return str(text).encode(errors="replace").decode()


def clipped(text: str, longest: int) -> str:
    """Its start and its end, if it is too long."""
    if len(text) <= longest:
        return text
    half = longest // 2
    gap = f"\n[{len(text) - 2 * half:,} characters left out]\n"
    return text[:half] + gap + text[len(text) - half :]


def first_line(error: BaseException, longest: int) -> str:
    """A library's message, without the pages that may follow it."""
    return str(error).strip().partition("\n")[0][:longest]


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" in the evalharness folder'


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence with the valid names nearest to `name`, or all of them if none is near."""
    lowered = {option.lower(): option for option in valid}
    near = difflib.get_close_matches(name.lower(), lowered, n=3)
    if near:
        return f"Did you mean {' or '.join(lowered[option] for option in near)}?"
    return f"Choose from {', '.join(sorted(lowered.values()))}."
