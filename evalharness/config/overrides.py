"""Read `key=value`. Hydra's grammar reads numbers and switches; text arrives as typed."""

import contextlib
import functools
import itertools
import json
import numbers
import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from evalharness.config.advice import shown
from evalharness.config.schema import alternatives
from evalharness.errors import UserError

MAX_CELLS = 10_000
LAUNCHER_KEY = re.compile(r"\+*hydra(/launcher|\.launcher\.[^=]+)=")

Typed = dict[str, str]  # each key of a command line, and its value as it was typed

# No schema types the entries of these mappings, so Python's values go there as JSON.
_UNTYPED_KEY = re.compile(r"\.(template_args|vllm_args|options)\.")

# From a key and a Python value to the setting that stands for them, if any does.
Naming = Callable[[str, Any], tuple[str, Any] | None]

# One item of a comma-separated list: quoted, in brackets, or bare.
_ITEM = re.compile(r"""\s*('[^']*'|"(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^,]*?)\s*(?:,|\Z)""")


def pairs(overrides: Sequence[str]) -> Typed:
    typed: Typed = {}
    for number, override in enumerate(overrides, 1):
        key, equals, text = override.partition("=")
        if not (key and equals):
            # Anything but a key's name may be an API key with a space before it.
            is_name = re.fullmatch(r"[a-z_.]{1,32}", override) and "" not in typed.values()
            what = f"'{override}'" if is_name else f"setting {number}"
            raise UserError(f"Expected key=value, with no spaces around '=', in place of {what}.")
        if LAUNCHER_KEY.match(override):
            raise UserError(f"{key} launches the cells of a sweep: python -m evalharness -m ...")
        if key.lstrip("+").startswith(("hydra.", "hydra/")):
            raise UserError(f"{key} is not used. Choose where results go with runs= or out=.")
        typed[key.lstrip("+")] = text
    return typed


def read_value(key: str, text: str, hint: Any) -> Any:
    """The value that `text` stands for, under a key of type `hint`."""
    kinds = alternatives(hint)
    if text == "null":
        return None
    if hint is Any or typing.get_origin(hint) is dict:
        return _untyped(key, text)
    if list[str] in kinds and _is_list(text):
        return [_list_item(item) for item in split_commas(text[1:-1])]
    if str in kinds:
        return unquote(text)
    if list[str] in kinds and not any(text in typing.get_args(kind) for kind in kinds):
        if text.isspace() or "\n" in text:  # A stop string, whose white space counts.
            return [unquote(text)]
        return [_list_item(item) for item in split_commas(text)]
    override = _parse(key, text)
    if override.is_sweep_override():
        raise UserError(f"{key}={text} gives several values. Add -m to sweep over them.")
    return override.value()


def _untyped(key: str, text: str) -> Any:
    """A switch, a number, a list or a mapping, in JSON or in Hydra's grammar; or else text."""
    with contextlib.suppress(ValueError):
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    return _parse(key, text).value() if text.startswith(("{", "[")) else unquote(text)


def sweep_values(key: str, text: str, hint: Any) -> list[str]:
    """The texts that `text` sweeps over under -m: `a,b`, and for numbers `range(0,5)` too."""
    with contextlib.suppress(ValueError):
        json.loads(text)
        return [text]
    if {str, list[str]} & set(alternatives(hint)) or (hint is Any and not text.startswith("{")):
        return items if len(items := split_commas(text)) > 1 else [text]
    override = _parse(key, text)
    if not override.is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise UserError(f"{key}={text} has no list of values. Write a,b,c or range(0,5).")
    return list(itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1))


def as_overrides(items: Iterable[Any], named: Naming = lambda *setting: setting) -> list[str]:
    """Strings, lists and mappings from a Python caller, as a command line would give them."""
    overrides = []
    for item in items:
        if isinstance(item, str):
            overrides.append(item)
        elif isinstance(item, Mapping):
            overrides += [f"{key}={_typed(key, value)}" for key, value in _flattened(item, named)]
        elif isinstance(item, Sequence | Iterator | Set) and not isinstance(item, bytes):
            overrides += as_overrides(item, named)
        else:
            raise UserError(
                f"A setting is a key=value string, a list of them or a mapping, not a "
                f"{type(item).__name__}. Give an object by name: model=, tokenizer=, dataset= or "
                "grader=."
            )
    return overrides


def _flattened(
    mapping: Mapping[Any, Any], named: Naming, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, given in mapping.items():
        if setting := named(f"{prefix}{name}", given):
            key, value = setting
            if isinstance(value, Mapping) and not _UNTYPED_KEY.search(key):
                yield from _flattened(value, named, f"{key}.")
            else:
                yield setting


def _typed(key: str, value: Any) -> str:
    if _UNTYPED_KEY.search(key):
        return json.dumps(value, default=_plain)
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    for item in value if is_list else [value]:
        if not isinstance(item, str | numbers.Number | os.PathLike | None):
            raise UserError(
                f"{shown(key)} takes text, a number, a path or a list of those, "
                f"not a {type(item).__name__}."
            )
    if is_list:
        return json.dumps([item if type(item) is int else str(item) for item in value])
    if isinstance(value, str) and (value == "null" or unquote(value) != value):
        quote = '"' if value[0] == "'" else "'"  # A Python string is already the text itself.
        return value if quote in value else quote + value + quote
    return "null" if value is None else str(value)


def _plain(value: Any) -> Any:
    """For JSON: another Hydra app's containers, and dates."""
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else str(value)


def split_commas(text: str) -> list[str]:
    return [item for item in _ITEM.findall(text) if item]


def unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] in "'\"" and text.find(text[0], 1) == len(text) - 1
    return text[1:-1] if quoted else text


def escaped(value: Any) -> Any:
    """`value` with every `${` in it hidden from OmegaConf, which would interpolate it."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    return value


def _list_item(text: str) -> str:
    """An item in double quotes is a JSON string if it can be, so that "\\n" is a line break."""
    try:
        return json.loads(text) if text.startswith('"') else unquote(text)
    except ValueError:
        return unquote(text)


def _is_list(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


@functools.lru_cache(maxsize=1024)  # Each cell of a sweep asks again.
def _parse(key: str, text: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"value={text}")
    except (HydraException, ValueError):
        raise UserError(f"Can't read the value in {key}={text}. See --help.") from None
