"""Answers in a JSON field or an `<answer>` tag.

Models' JSON is often invalid (raw newlines, bare LaTeX, a lost brace), so only the field is read.
"""

import json
import re
from collections import deque
from contextlib import suppress

from evalharness.core.text import storable

_FIELD = re.compile(
    r"""(["'])(?i:(final[_ ]?)?answer|答案|答え|정답|ответ|antwort|respuesta|réponse)\1"""
    r"""\s{0,20}:\s{0,20}(?:\{\s{0,20}"value": ?)?"""
)
_TAG = re.compile(r"<(?i:(?:final_)?answer)>")
_VALUE = re.compile(
    r""""(?P<double>(?:[^"\\]|\\.)*+)"|'(?P<single>[^']*+)'|\[(?P<array>[^][]*+)\]"""
    r"""|(?P<bare>[^\s"'{[](?:[^\n{},]|\{[^{}]*+\}|,(?=\d))*+)""",
    re.DOTALL,
)
# "\frac" and "\times" are LaTeX, although they start with an escape of JSON's.
_ESCAPE = re.compile(r'(\\[\\"/]|\\u[0-9a-fA-F]{4}|\\[nt](?![a-z]))|\\')
_LONGEST_VALUE = 5000
_MOST_FIELDS = 64


def last_field(text: str) -> str | None:
    """The value of the last JSON answer field, which is empty if unfinished."""
    if not (keys := deque(_FIELD.finditer(text), maxlen=_MOST_FIELDS)):
        return None
    # "final_answer" may come before steps that each have an "answer".
    key = max(reversed(keys), key=lambda key: bool(key[2]))
    value = _VALUE.match(text, key.end(), key.end() + _LONGEST_VALUE)
    if value is None or value["bare"] == "null":
        return ""
    found = value[value.lastgroup or 0]
    if value.lastgroup == "double":
        with suppress(ValueError):
            escaped = _ESCAPE.sub(lambda match: match[1] or "\\\\", found)
            found = json.loads(f'"{escaped}"', strict=False)
    return storable(found).replace('"', "").strip()


def last_tag(text: str) -> str | None:
    """What the last `<answer>` tag holds, which is empty if it is never closed."""
    if not (tags := deque(_TAG.finditer(text), maxlen=1)):
        return None
    content, closed, _ = text[tags[0].end() :].partition(tags[0][0].replace("<", "</"))
    return content.strip() if closed else ""
