"""Which part of a response counts, and which of the answers in it is the final one."""

import re
from itertools import islice
from typing import NamedTuple

from evalharness.grade.extract.boxes import final_group, last_boxes
from evalharness.grade.extract.fields import last_field, last_tag
from evalharness.grade.extract.sentences import CHOICE, VALUE, stated_value
from evalharness.grade.extract.statements import conclusion, last_statement

_THINKING = (("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]"))
_SPECIAL_TOKEN = re.compile(r"<[|｜][\w▁]{1,30}[|｜]>|</s>|<end_of_turn>")
_NEW_QUESTION = re.compile(
    r"\n[#*[ ]{0,6}(?:(?:(?:New|Next|Another) )?(?:[Qq]uestion|[Pp]roblem|Exercise|Q|User|Human)"
    r" ?#?\d{0,4}\*{0,2}(?:[]:.]| ?\n)"
    r"|Here(?: is|'s) (?:a new|another|the next) (?:question|problem)"
    r"|You are an? (?:helpful|AI)\b"
    # A question with no label is known by the label of its solution.
    r"|(?<=\n\n)(?:\d{1,2}\. )?(?:Find|What|How|Compute|Evaluate|Simplify|Solve|Determine|If|Let)\b"
    r"[^\n]{5,500}+(?:\n{1,3}Solution:|(?<=\?)\n{1,3}Answer:))"
    r"|<\|(?:endoftext|im_end|im_start|eot_id|end_of_text)\|>|\.(?:Human|Question):"
)
_MOST_QUESTIONS = 3
_LONGEST_FIELD = 2001  # Long enough to be refused as an answer.
# The first two are what JSON, YAML or Python make of \boxed and \frac written with one backslash.
_MISREAD = {"\b": r"\b", "\f": r"\f", "\r\n": "\n"}
_PLACEHOLDER = re.compile(r"(?:[\s{}_?.…$~]|\\[,;! ]|\\q?quad|\\text|\\phantom\{[^{}]*\})*+")


class Extraction(NamedTuple):
    answer: str | None
    rule: str
    # The last box with those near it, for a gold that lists several values.
    nearby_boxes: str | None = None


def final_answer(response: str, *, thinking_open: bool, truncated: bool) -> Extraction:
    """The answer that a response ends on. It takes time linear in the response's length."""
    for character, meant in _MISREAD.items():
        response = response.replace(character, meant)
    # A base model that has given its answer may go on to make up another question.
    questions = _NEW_QUESTION.finditer(response, max(0, response.find("</think>")))
    for question in islice(questions, _MOST_QUESTIONS):
        own = _extract(response[: question.start()], thinking_open, truncated=False)
        answer = own.answer or ""
        if answer and (own.rule != "conclusion" or VALUE.search(answer) or CHOICE.match(answer)):
            return own
    return _extract(response, thinking_open, truncated)


def own_part(response: str) -> str:
    """A response up to where, having said something, it makes up another question."""
    start = max(0, response.find("</think>"))
    for question in islice(_NEW_QUESTION.finditer(response, start), _MOST_QUESTIONS):
        if response[start : question.start()].removeprefix("</think>").strip():
            return response[: question.start()]
    return response


def _extract(response: str, thinking_open: bool, truncated: bool) -> Extraction:
    text = after_thinking(response, thinking_open)
    if text is None:
        return Extraction(None, "unclosed_thinking")
    text = _SPECIAL_TOKEN.sub("\n", text)

    boxes, field = last_boxes(text), last_field(text)
    if field and field[1] and (not boxes or boxes[-1].start < field[0]):
        return _found(stated_value(field[1][:_LONGEST_FIELD]), "json")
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
        return _found(last_statement(tag) or stated_value(tag[:_LONGEST_FIELD]), "tag")
    if truncated:
        # "The answer is 12" may have been going to say 125.
        text = text[: max(text.rfind("\n"), text.rfind(". "), _full_stop(text)) + 1]
    if stated := last_statement(text):
        return _found(stated, "statement")
    if not truncated and (concluded := conclusion(text)):
        return _found(concluded, "conclusion")
    return Extraction(None, "no_statement")


def after_thinking(response: str, thinking_open: bool) -> str | None:
    """What follows the last thinking block, or None if one is left open."""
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
