"""Answers in `\\boxed{...}`."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-z])")
_MOST_BOXES = 64
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_OPENING = re.compile(r"\s{0,20}\{")
_UNBRACED = re.compile(r" ?(-?\d+(?:\.\d+)?(?:/\d+)?)(?=[$\s]|[.,](?!\d)|\\[)\]]|$)|\(([^()]+)\)")

_MARKUP = re.compile(r"\\(?:text\w*|mbox|q?quad)|\\[][(),;! ]|[$*{}~]")
_LABEL = r"(?:(?:\\?[A-Za-z]+(?:_ ?\w+)? ?(?:\(\w+\))?|\([\w, ]+\)) ?=)?"
_JOINER = re.compile(rf"(?:[,;]|,? ?(?:and|&)) ?{_LABEL}")
_HEDGE = re.compile(
    r"(?:^|^[^.\n]*\W|[.\n] ?)(?:or|alternatively)\b,?"
    r"(?: (?:else|maybe|perhaps|possibly|even|also|it|is|could|might|may|be|equivalently),?)* ?"
    + _LABEL
    + "$",
    re.IGNORECASE,
)
_UNBOXED_HEDGE = re.compile(
    r"(?:[$, ]|\\\)){1,4}or (?:maybe |perhaps |possibly )?\$?(-?\d+)\$?(?:\.(?!\d)|\n|\Z)"
)
_REVISION = re.compile(
    r"\b(?:wait|actually|but|however|correct\w*|wrong|mistake|error|instead|no|not|final|oops"
    r"|rather|reject\w*|extraneous|so|thus|therefore|hence)\b",
    re.IGNORECASE,
)
_LONGEST_GAP = 120


class Box(NamedTuple):
    start: int
    end: int
    content: str | None  # None if the box is never closed


def last_boxes(text: str) -> list[Box]:
    """The boxes at the end of `text`, in order. One inside another is part of its content."""
    boxes: list[Box] = []
    for match in deque(_BOX.finditer(text), maxlen=_MOST_BOXES):
        if boxes and match.start() < boxes[-1].end:
            continue
        start = match.start()
        if opening := _OPENING.match(text, match.end()):
            end = _closing_brace(text, opening.end())
            if end is None:
                boxes.append(Box(start, opening.end(), None))
            else:
                boxes.append(
                    Box(start, end + 1, _unescaped(text, start, text[opening.end() : end]))
                )
        elif bare := _UNBRACED.match(text, match.end()):
            boxes.append(Box(start, bare.end(), bare[1] or bare[2]))
        elif match.end() == len(text):
            boxes.append(Box(start, match.end(), None))
    return boxes


def final_group(text: str, boxes: list[Box], *, loosely: bool = False) -> str:
    """The last box, with the boxes listed or offered beside it, as one answer.

    `loosely` also takes boxes that are merely close by, as in a list of bullet points.
    """
    parts = [(boxes[-1].content or "").strip()]
    for later, earlier in pairwise(reversed(boxes)):
        if later.start - earlier.end > _LONGEST_GAP or not earlier.content:
            break
        gap = re.sub(r"[^\S\n]+", " ", _MARKUP.sub(" ", text[earlier.end : later.start])).strip()
        if _HEDGE.search(gap):
            separator = r" \text{ or } "
        elif _JOINER.fullmatch(" ".join(gap.split())) or (loosely and not _REVISION.search(gap)):
            separator = ", "
        else:
            break
        parts += [separator, earlier.content.strip()]
    if len(set(parts[::2])) == 1:
        parts = parts[:1]
    if other := _UNBOXED_HEDGE.match(text, boxes[-1].end):
        parts = [other[1], r" \text{ or } ", *parts]
    return "".join(reversed(parts))


def _closing_brace(text: str, start: int, longest: int = 20_000) -> int | None:
    depth = 1
    for position, step in _braces(text, start, start + longest):
        depth += step
        if depth == 0:
            return position
    return None


def _braces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in _BRACE.finditer(text, start, end):
        if len(match[0]) == 1:
            yield match.start(), 1 if match[0] == "{" else -1


def _unescaped(text: str, start: int, content: str) -> str:
    """A box inside a JSON string has all its backslashes doubled."""
    doubled = text[start - 1 : start + 1] == "\\\\" and text[start - 2 : start - 1] != "\\"
    return content.replace("\\\\", "\\") if doubled else content
