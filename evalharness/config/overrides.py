"""Read `key=value`. Hydra's grammar reads numbers and switches; text arrives as typed."""

import itertools
import json
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from evalharness.config.schema import alternatives
from evalharness.errors import UserError

MAX_CELLS = 10_000

# One item of a comma-separated list: quoted, in brackets, or bare.
_ITEM = re.compile(r"""\s*('[^']*'|"(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^,]*?)\s*(?:,|\Z)""")


def read_value(key: str, text: str, hint: Any) -> Any:
    """The value that `text` stands for, under a key of type `hint`."""
    kinds = alternatives(hint)
    if text == "null":
        return None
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


def sweep_values(key: str, text: str, hint: Any) -> list[str]:
    """The texts that `text` sweeps over under -m: `a,b`, and for numbers `range(0,5)` too."""
    if {str, list[str]} & set(alternatives(hint)):
        return items if len(items := split_commas(text)) > 1 else [text]
    override = _parse(key, text)
    if not override.is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise UserError(f"{key}={text} has no list of values. Write a,b,c or range(0,5).")
    return list(itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1))


def as_overrides(items: Iterable[Any]) -> list[str]:
    """Strings, lists and mappings from a Python caller, as a command line would give them."""
    overrides = []
    for item in items:
        if isinstance(item, str):
            overrides.append(item)
        elif isinstance(item, Mapping):
            for key, value in item.items():
                if isinstance(value, Mapping):
                    overrides += as_overrides([{f"{key}.{name}": value[name] for name in value}])
                else:
                    overrides.append(f"{key}={_typed(value)}")
        else:
            overrides += as_overrides(item)
    return overrides


def _typed(value: Any) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return json.dumps([str(item) for item in value])
    if isinstance(value, str) and (value == "null" or unquote(value) != value):
        quote = '"' if value[0] == "'" else "'"  # A Python string is already the text itself.
        return value if quote in value else quote + value + quote
    return "null" if value is None else str(value)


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


def _parse(key: str, text: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"value={text}")
    except (HydraException, ValueError):
        raise UserError(f"Can't read the value in {key}={text}. See --help.") from None
