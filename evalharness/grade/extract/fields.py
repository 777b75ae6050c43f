"""Answers in a JSON field or an `<answer>` tag.

Models' JSON is often invalid (raw newlines, bare LaTeX, a lost brace), so only the field is read.
"""

import json
import re
from collections import deque
from contextlib import suppress

_FIELD = re.compile(r"""(["'])(?:final[_ ]?)?answer\1\s{0,20}:\s{0,20}""", re.IGNORECASE)
_VALUE = re.compile(
    r""""(?P<double>(?:[^"\\]|\\.)*+)"|'(?P<single>[^']*+)'|\[(?P<array>[^][]*+)\]"""
    r"""|(?P<bare>[^\s"'{[](?:[^\n{},]|\{[^{}]*+\}|,(?=\d))*+)""",
    re.DOTALL,
)
# "\frac" and "\times" are LaTeX, although they start with an escape of JSON's.
_ESCAPE = re.compile(r'(\\[\\"/]|\\u[0-9a-fA-F]{4}|\\[nt](?![a-z]))|\\')
_LONGEST_VALUE = 5000


def last_field(text: str) -> tuple[int, str] | None:
    """Where the last JSON answer field starts, and its value, which is empty if unfinished."""
    for key in deque(_FIELD.finditer(text), maxlen=1):
        value = _VALUE.match(text, key.end(), key.end() + _LONGEST_VALUE)
        if value is None or value["bare"] == "null":
            return key.start(), ""
        found = value[value.lastgroup or 0]
        if value.lastgroup == "double":
            with suppress(ValueError):
                escaped = _ESCAPE.sub(lambda match: match[1] or "\\\\", found)
                found = json.loads(f'"{escaped}"', strict=False)
        # An escaped half of a surrogate pair could not be written to a results file.
        return key.start(), found.encode(errors="replace").decode().replace('"', "").strip()
    return None


def last_tag(text: str) -> str | None:
    """What the last `<answer>` tag holds, which is empty if it is never closed."""
    _, opened, rest = text.rpartition("<answer>")
    content, closed, _ = rest.partition("</answer>")
    return None if not opened else content.strip() if closed else ""
