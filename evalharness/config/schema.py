"""Check plain values against a dataclass schema, and say what is wrong in a user's words."""

import dataclasses
import functools
import os
import re
import sys
import types
import typing
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from omegaconf import MISSING

from evalharness.config.advice import key_advice, shown
from evalharness.core.text import suggest
from evalharness.errors import UserError

T = TypeVar("T")

_PATH_KEY = re.compile(r"(path|_dir|\badapter|^runs|^out|^inputs?)$")

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list such as [a,b]",
    dict: "a mapping",
    type(None): "null",
}


@functools.cache
def key_types(schema: type, prefix: str = "") -> dict[str, Any]:
    """Every dotted key of a schema, sections included, with its type."""
    keys = {}
    for name, hint in _hints(schema).items():
        keys[prefix + name] = hint
        for option in alternatives(hint):
            if dataclasses.is_dataclass(option):
                keys |= key_types(option, f"{prefix}{name}.")  # type: ignore[arg-type]
    return keys


def unknown_key(key: str, schema: type, prefix: str = "", groups: Iterable[str] = ()) -> UserError:
    keys = dict.fromkeys([*key_types(schema, prefix), *groups])
    return UserError(f"There is no key {shown(key)}. {key_advice(key, keys)}")


def alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def build(schema: type[T], values: dict[str, Any], prefix: str = "") -> T:
    """An instance of `schema`. Keys left out take the schema's defaults."""
    hints = _hints(typing.cast(type, schema))
    if unknown := [name for name in values if name not in hints]:
        raise unknown_key(f"{prefix}{unknown[0]}", schema, prefix)
    for field in dataclasses.fields(schema):  # type: ignore[arg-type]
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise UserError(f"Set {prefix}{field.name}=. See --help.")
    return schema(**{key: _check(prefix + key, hints[key], value) for key, value in values.items()})


def _check(key: str, hint: Any, value: Any) -> Any:
    if value == MISSING:
        raise UserError(f"Set {key}=. See --help.")
    if isinstance(value, str):
        _check_text(key, value)
    words: list[str] = []
    kinds: list[str] = []
    for option in alternatives(hint):
        kind, arguments = typing.get_origin(option) or option, typing.get_args(option)
        if kind is Literal:
            words += map(str, arguments)
            if value in arguments:
                return value
        elif dataclasses.is_dataclass(kind):
            kinds.append(_KINDS[dict])
            if isinstance(value, dict):
                return build(kind, value, f"{key}.")  # type: ignore[arg-type]
        elif kind is list and isinstance(value, list):
            return [_check(key, arguments[0], item) for item in value]
        elif kind is dict and isinstance(value, dict):
            return {name: _check(f"{key}.{name}", arguments[1], value[name]) for name in value}
        elif kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
            return float(value)
        elif kind is Any or (kind is type(value) and kind is not float):
            return value
        else:
            kinds.append(_KINDS[kind])
    if words and not kinds:
        raise UserError(f"{key}={value} is not valid. {suggest(str(value), words)}")
    advice = " In YAML, put it in quotes." if "text" in kinds else ""
    raise UserError(f"{key} must be {' or '.join(kinds + words)}, not {value!r:.80}.{advice}")


def _check_text(key: str, text: str) -> None:
    if re.search("[\ud800-\udfff]", text):  # How Python holds bytes that it can't decode.
        raise UserError(f"{key}={text!a} is not UTF-8 text. Check the terminal's encoding.")
    if _PATH_KEY.search(key) and "\0" in text:
        raise UserError(f"{key}={text!r} holds a NUL, which no path can.")
    if _PATH_KEY.search(key) and os.path.expanduser(text).startswith("~"):  # noqa: PTH111
        raise UserError(f"{key}={text} names no user's home. Write ~/ for yours, or start with ./")


@functools.cache
def _hints(schema: type) -> dict[str, Any]:
    return typing.get_type_hints(schema)
