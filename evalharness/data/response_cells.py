"""What a cell of another tool's file holds: one response or several, and why each ended."""

from typing import Any

from evalharness.data.cells import BadCell, as_text, is_blank, parsed, parsed_texts, trimmed
from evalharness.data.columns import Table, check_encodable
from evalharness.data.messages import as_chat, content_text
from evalharness.data.rows import Row
from evalharness.data.spreadsheets import check_is_data

_CUT_OFF = ("length", "max_tokens")


def response_cells(table: Table, column: str) -> list[Any]:
    """In a CSV file, samples are lists only if all rows have them: one reply may spell a list."""
    values = table.cells(column)
    if not table.rows[0].delimiter:
        return values
    filled = (value for value in values if not is_blank(value))
    if all(_is_structured(value) for value in filled):
        return [parsed(value) for value in values]
    return values


def _is_structured(value: Any) -> bool:
    found = parsed(value)
    first = found[0] if isinstance(found, list) and found else found
    is_message = isinstance(first, dict) and not first.keys().isdisjoint(
        ("content", "role", "from")
    )
    return found == [] or is_message or isinstance(parsed_texts(value), list)


def checked_texts(row: Row, value: Any, columns: dict[str, str]) -> list[str]:
    check_encodable(row)
    check_is_data(row)
    if value in (None, []):
        raise BadCell(f"no value for '{columns['response']}'")
    if row.delimiter and None in row.values.values() and is_blank(value):
        raise BadCell("it has fewer cells than the header")
    return _texts(value)


def _texts(value: Any) -> list[str]:
    """A cell's responses: text, a list of several, or a chat that ends with one."""
    if isinstance(value, str):
        return [value]
    if chat := as_chat(value):
        if chat[-1]["role"] in ("user", "system"):
            raise BadCell("its chat does not end with a response")
        return [chat[-1]["content"]]
    if isinstance(value, dict) and "content" in value:
        return [content_text(value["content"])]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [as_text(value)]


def finish_reason(value: Any) -> str | None:
    reason = "" if value is None else trimmed(value).lower()
    return "length" if reason in _CUT_OFF else reason or None
