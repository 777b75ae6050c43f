"""Answers in `\\boxed{...}`."""

import re
from collections import deque
from itertools import pairwise
from typing import NamedTuple

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-z])")
_MOST_BOXES = 64
_LONGEST_BOX = 20_000
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_OPENING = re.compile(r"(?:\[[^][]{0,20}\])?\s{0,20}\{")
# The prompt's own words, said back: "put your final answer within \boxed{}".
_INSTRUCTION = re.compile(
    r"\b(?:within|inside|in|into|using|form|format)(?: an?| the)?:? \W{0,3}\Z"
)
_BLANK = re.compile(r"[ .]*|(?:your |final )*answer")
# "\boxed 12" and "\boxed(12)"
_UNBRACED = re.compile(r" ?(-?\d+(?:\.\d+)?(?:/\d+)?)(?=[$\s]|[.,](?!\d)|\\[)\]]|$)|\(([^()]+)\)")

_MARKUP = re.compile(r"\\(?:text\w*|mbox|q?quad)|\\[][(),;! ]|[$*{}~]")
_LABEL = r"(?:(?:\\?[A-Za-z]+(?:_ ?\w+)? ?(?:\(\w+\))?|\([\w, ]+\)) ?=)?"
# Between boxes of one list: ", and x_2 ="
_JOINER = re.compile(rf"(?:[,;/]|,? ?(?:and|&)) ?{_LABEL}")
_NAME = re.compile(r"(\\?[A-Za-z]+)(?:_ ?\w+)? ?= ?\Z")
# Between boxes that are offered as alternatives: "or possibly", "; if exclusive,"
_HEDGE = re.compile(
    r"(?:^|^[^.\n]*\W|[.\n] ?)(?:or|alternatively)\b,?"
    r"(?: (?:else|maybe|perhaps|possibly|even|also|it|is|could|might|may|be|equivalently),?)* ?"
    + _LABEL
    + r"$|^[;, (]*(?:but )?if\b[^.\n]*$",
    re.IGNORECASE,
)
# After and before a box: "\boxed{17} or 18", "The answer is 16 or \boxed{17}"
_UNBOXED_HEDGE = re.compile(
    r"(?:[$,( ]|\\\)){1,4}or (?:maybe |perhaps |possibly )?\$?(-?\d+)\$?(?:\.(?!\d)|[\n)]| if |\Z)"
)
_HEDGE_BEFORE = re.compile(r"answer is (?:either )?\$?(-?\d+)\$? or \W{0,3}\Z")
_APPROXIMATELY = re.compile(r",? ?(?:\\approx|≈|\(?or (?:about|approximately))")
# Words that make a box replace the one before it, rather than join it
_REVISION = re.compile(
    r"\b(?:wait|actually|but|however|correct\w*|wrong|mistake|error|instead|no|not|final|oops"
    r"|rather|reject\w*|extraneous|fail\w*|discard\w*|invalid|only|so|thus|therefore|hence)\b",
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
                content = _unescaped(text, start, text[opening.end() : end])
                boxes.append(Box(start, end + 1, content))
        elif bare := _UNBRACED.match(text, match.end()):
            boxes.append(Box(start, bare.end(), bare[1] or bare[2]))
        elif match.end() == len(text):
            boxes.append(Box(start, match.end(), None))
    return [box for box in boxes if not _is_instruction(text, box)]


def final_group(text: str, boxes: list[Box], *, loosely: bool = False) -> str:
    """The last box, with the boxes listed or offered beside it, as one answer.

    `loosely` also takes boxes that are merely close by, as in a list of bullet points.
    """
    parts = [(boxes[-1].content or "").strip()]
    for later, earlier in pairwise(reversed(boxes)):
        if not earlier.content or not (separator := _separator(text, earlier, later, loosely)):
            break
        parts += [separator, earlier.content.strip()]
    if len(set(parts[::2])) == 1:
        parts = parts[:1]
    if other := _UNBOXED_HEDGE.match(text, boxes[-1].end) or _HEDGE_BEFORE.search(
        _before(text, boxes[-1])
    ):
        parts = [other[1], r" \text{ or } ", *parts]
    return "".join(reversed(parts))


def _separator(text: str, earlier: Box, later: Box, loosely: bool) -> str | None:
    """What joins two boxes in one answer, or None if the later stands alone."""
    if later.start - earlier.end > _LONGEST_GAP:
        return None
    between = text[earlier.end : later.start]
    gap = re.sub(r"[^\S\n]+", " ", _MARKUP.sub(" ", between)).strip()
    if _APPROXIMATELY.fullmatch(gap):
        return r" \approx "
    if _HEDGE.search(gap):
        return r" \text{ or } "
    if loosely and not _REVISION.search(gap):
        return ", "
    is_joined = _JOINER.fullmatch(" ".join(gap.split())) or not (gap or "\n" in between)
    # Boxes named a, b and ab are steps towards the last. Those named x_1 and x_2 are a list.
    names = [_NAME.search(_MARKUP.sub("", _before(text, box))) for box in (earlier, later)]
    is_step = names[0] and (names[0][1] != names[1][1] if names[1] else "\n" in between)
    return ", " if is_joined and not is_step else None


def _is_instruction(text: str, box: Box) -> bool:
    is_blank = box.content is not None and _BLANK.fullmatch(box.content)
    return bool(is_blank and _INSTRUCTION.search(_before(text, box)))


def _before(text: str, box: Box) -> str:
    return text[max(0, box.start - 40) : box.start]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for match in _BRACE.finditer(text, start, start + _LONGEST_BOX):
        depth += (match[0] == "{") - (match[0] == "}")
        if depth == 0:
            return match.start()
    return None


def _unescaped(text: str, start: int, content: str) -> str:
    """A box inside a JSON string has all its backslashes doubled."""
    doubled = text[start - 1 : start + 1] == "\\\\" and text[start - 2 : start - 1] != "\\"
    return content.replace("\\\\", "\\") if doubled else content
