"""Which part of a response counts, and which of the answers in it is the final one."""

import re
from typing import NamedTuple

from evalharness.grade.extract.boxes import BOX, final_group, last_boxes
from evalharness.grade.extract.fields import FIELD, last_field, last_tag
from evalharness.grade.extract.statements import (
    STATEMENT,
    conclusion,
    last_statement,
    stated_value,
)

_THINKING = (("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]"))
_SPECIAL_TOKEN = re.compile(r"<[|｜][\w▁]{1,30}[|｜]>|</s>|<end_of_turn>")
_NEW_QUESTION = re.compile(
    r"\n[#*[ ]{0,6}(?:(?:(?:New|Next|Another) )?(?:[Qq]uestion|[Pp]roblem|Exercise|Q|User|Human)"
    r" ?#?\d{0,4}\**(?:[]:.]| *\n)|Here(?: is|'s) (?:a new|another|the next) (?:question|problem)"
    r"|You are an? (?:helpful|AI)\b)"
    r"|<\|(?:endoftext|im_end|im_start|eot_id|end_of_text)\|>|(?<=[.$])(?:Human|Question):"
)
_PLACEHOLDER = re.compile(r"(?:[\s{}_?.…$~]|\\[,;! ]|\\q?quad|\\text|\\phantom\{[^{}]*\})*+")


class Extraction(NamedTuple):
    answer: str | None
    rule: str
    # The last box with those near it, for a gold that lists several values.
    nearby_boxes: str | None = None


def final_answer(response: str, *, thinking_open: bool, truncated: bool) -> Extraction:
    """The answer that a response ends on. It takes time linear in the response's length."""
    if "\r" in response:
        response = response.replace("\r\n", "\n")
    if cut := _run_on(response):
        own = _extract(response[:cut], thinking_open, truncated=False)
        if own.answer is not None:
            return own
    return _extract(response, thinking_open, truncated)


def _run_on(response: str) -> int | None:
    """Where a model that has given its answer goes on to make up another question."""
    question = _NEW_QUESTION.search(response, max(0, response.find("</think>")))
    if question is None:
        return None
    start = max(0, response.find("</think>"))
    answers = [found.end() for p in (BOX, STATEMENT, FIELD) if (found := p.search(response, start))]
    if answers and min(answers) > question.start() and question.start() < 20:
        # The response opened by restating its own question.
        question = _NEW_QUESTION.search(response, min(answers))
    elif answers and min(answers) > question.start():
        if conclusion(response[start : question.start()]) is None:
            question = _NEW_QUESTION.search(response, min(answers))
    return question.start() if question else None


def _extract(response: str, thinking_open: bool, truncated: bool) -> Extraction:
    text = _after_thinking(response, thinking_open)
    if text is None:
        return Extraction(None, "unclosed_thinking")
    text = _SPECIAL_TOKEN.sub("\n", text)

    boxes, field = last_boxes(text), last_field(text)
    if field and field[1] and (not boxes or boxes[-1].start < field[0]):
        return _found(stated_value(field[1]), "json")
    if boxes:
        content = boxes[-1].content
        if content is None:
            return Extraction(None, "unclosed_box")
        if _PLACEHOLDER.fullmatch(content):
            return Extraction(None, "empty_box")
        answer, nearby = final_group(text, boxes), final_group(text, boxes, loosely=True)
        return Extraction(answer, "box", nearby if nearby != answer else None)
    if field:
        return Extraction(None, "empty_json")
    if (tag := last_tag(text)) is not None:
        return _found(last_statement(tag) or stated_value(tag[-1000:]), "tag")
    if truncated:
        # "The answer is 12" may have been going to say 125.
        text = text[: max(text.rfind("\n"), text.rfind(". "), _full_stop(text)) + 1]
    if answer := last_statement(text) or "":
        return _found(answer, "statement")
    if not truncated and (answer := conclusion(text) or ""):
        return _found(answer, "conclusion")
    return Extraction(None, "no_statement")


def _after_thinking(response: str, thinking_open: bool) -> str | None:
    for opening, closing in _THINKING:
        _, closed, response = response.rpartition(closing)
        thinking_open = thinking_open and not closed
        if opening in response:
            return None
    return None if thinking_open else response


def _full_stop(text: str) -> int:
    return len(text) - 1 if text.endswith(".") else -1


def _found(answer: str, rule: str) -> Extraction:
    if _PLACEHOLDER.fullmatch(answer):
        return Extraction(None, f"empty_{rule}")
    return Extraction(answer, rule)
