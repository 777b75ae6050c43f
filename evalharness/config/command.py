"""From `key=value` overrides and presets to a command's checked config, or to a sweep's.

A schema is a dataclass of bool, int, float, str, Literal, list, dict, unions of these and other
dataclasses; its `__post_init__` may raise UserError. Keys typed `str` or `list[str]` take their
values as typed. A key that is in the primary config's defaults list chooses from that group.
"""

import dataclasses
import itertools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from evalharness.config.overrides import (
    MAX_CELLS,
    Typed,
    escaped,
    pairs,
    read_value,
    sweep_values,
    unquote,
)
from evalharness.config.presets import LITERAL_ADVICE, ConfigFile, Presets, Values, merged, nested
from evalharness.config.schema import alternatives, build, key_types, unknown_key
from evalharness.errors import UserError, require

T = TypeVar("T")

# These describe a section's source, and go when it is replaced.
_OF_THE_SOURCE = ("name", "revision", "base_revision", "raw_template", "raw_stop")


@dataclass(frozen=True)
class Cell(Generic[T]):
    """One config of a sweep or a suite, and its value for each key that is varied."""

    varied: dict[str, str]
    config: T
    in_suite: bool = False  # then varied["dataset"] is its benchmark's name


@dataclass(frozen=True)
class Composer(Generic[T]):
    name: str  # of its primary config in conf/
    schema: type[T]
    _: KW_ONLY
    # The keys that give a section its source, each with the option that stands in for the group's
    # default when it is set: {"dataset.path": "file"}.
    implies: Mapping[str, str] = field(default_factory=dict)
    # For a key under -m, a function from one typed value to the values that it stands for.
    expands: Mapping[str, Callable[[str], list[str]]] = field(default_factory=dict)

    @property
    def keys(self) -> Mapping[str, Any]:
        """Every dotted key, with its type."""
        return key_types(typing.cast(type, self.schema))

    def compose(self, overrides: Sequence[str] = (), config_dir: str | Path | None = None) -> T:
        first, *others = self.cells(overrides, config_dir, sweep=False)
        require(not (others or first.in_suite), "This is a suite or a sweep, and not one run.")
        return first.config

    def cells(
        self,
        overrides: Sequence[str],
        config_dir: str | Path | None = None,
        config_name: str | None = None,
        sweep: bool = True,
    ) -> list[Cell[T]]:
        """Under `sweep`, every combination of the comma-separated values."""
        presets, typed = Presets.for_command(self.name, config_dir, config_name), pairs(overrides)
        axes = {
            key: self._axis(presets, key, text) if sweep else [text] for key, text in typed.items()
        }
        too_many = f"A sweep holds up to {MAX_CELLS:,} cells. Split this one."
        require(math.prod(map(len, axes.values())) <= MAX_CELLS, too_many)
        cells: list[Cell[T]] = []
        for row in itertools.product(*axes.values()):
            point = dict(zip(axes, row, strict=True))
            varied = {key: unquote(point[key]) for key in axes if len(axes[key]) > 1}
            for cell in self._cells_at(presets, point):
                cells.append(dataclasses.replace(cell, varied=varied | cell.varied))
            require(len(cells) <= MAX_CELLS, too_many)
        return cells

    def _axis(self, presets: Presets, key: str, text: str) -> list[str]:
        hint = str if self._is_group(presets, key, text) else self._type_of(presets, key)
        texts = sweep_values(key, text, hint)
        require(texts, f"{key}={text} holds no value.")
        if key in self.expands:
            texts = [one for some in texts for one in self.expands[key](unquote(some))]
        return list(dict.fromkeys(texts))

    def _cells_at(self, presets: Presets, typed: Typed) -> list[Cell[T]]:
        values, _ = self._values(presets, typed)
        return [Cell({}, self._build(values))]

    def _values(self, presets: Presets, typed: Typed) -> tuple[Values, list[ConfigFile]]:
        """The presets, then the command line."""
        choices = {
            k: unquote(text) for k, text in typed.items() if self._is_group(presets, k, text)
        }
        keys = {
            key: escaped(read_value(key, text, self._type_of(presets, key)))
            for key, text in typed.items()
            if key not in choices
        }
        layers = presets.layers(self._implied(presets, choices, typed) | choices)
        values = merged(self._set_by(layer, presets, typed) for layer in layers)
        for group in choices:
            preset = merged(layer.values for layer in layers if layer.group == group)
            self._replace_source(presets, values, group, preset.get(group))
        overrides = merged(nested(key, value) for key, value in keys.items())
        for group, section in overrides.items():
            if isinstance(section, dict):
                given = {name: value for name, value in section.items() if value is not None}
                self._replace_source(presets, values, group, given)
        return merged([values, overrides]), layers

    def _set_by(self, layer: ConfigFile, presets: Presets, typed: Typed) -> Values:
        return layer.values

    def _implied(self, presets: Presets, choices: Mapping[str, str], typed: Typed) -> Typed:
        """A source that is typed, or set by another group's file, takes nothing from a default."""
        sources = {key: key.partition(".") for key in self.implies}
        sources = {key: parts for key, parts in sources.items() if parts[0] in presets.groups}
        implied = {group: self.implies[key] for key, (group, *_) in sources.items() if key in typed}
        layers = presets.layers(implied | dict(choices))
        options = {layer.group: layer.option for layer in layers if layer.option}
        for key, (group, _, name) in sources.items():
            others = [one.values.get(group) for one in layers if one.group not in (None, group)]
            is_set = any(isinstance(section, dict) and section.get(name) for section in others)
            if is_set and options.get(group) == presets.groups[group]:
                implied[group] = self.implies[key]
        return implied

    def _replace_source(self, presets: Presets, values: Values, group: str, chosen: Any) -> None:
        """A source on the command line replaces one that a file gave, and that one's name."""
        names = [key.partition(".")[2] for key in self.implies if key.startswith(f"{group}.")]
        section = values.get(group)
        if not (isinstance(section, dict) and isinstance(chosen, dict)):
            return
        if all(chosen.get(name, MISSING) == MISSING for name in names):
            return
        differs = any(section.get(name) not in (None, MISSING, chosen.get(name)) for name in names)
        if differs or group not in presets.groups:  # A saved config has no groups.
            replaced = {*_OF_THE_SOURCE, *names}
            values[group] = {name: section[name] for name in section if name not in replaced}
            values[group] |= {name: chosen[name] for name in chosen if name in replaced}

    def _is_group(self, presets: Presets, key: str, text: str) -> bool:
        hint = self._hint(key)
        if text.startswith("[") and list[str] in alternatives(hint):
            return False
        is_value = key in self.keys and not dataclasses.is_dataclass(hint)
        if key in presets.groups or is_value:
            return key in presets.groups
        return key.isidentifier() and bool(presets.options(key))

    def _hint(self, key: str) -> Any:
        """The type of a key, or of an entry in a mapping. None if there is no such key."""
        parent = key.rpartition(".")[0]
        if key in self.keys or not parent:
            return self.keys.get(key)
        outer = self._hint(parent)
        mappings = [one for one in alternatives(outer) if typing.get_origin(one) is dict]
        return typing.get_args(mappings[0])[1] if mappings else Any if outer is Any else None

    def _type_of(self, presets: Presets, key: str) -> Any:
        if (hint := self._hint(key)) is None:
            raise unknown_key(key, self.schema, groups=presets.groups)
        return hint

    def _build(self, values: Values) -> T:
        _check_packages(values, self.keys)
        return build(self.schema, resolved(values))


def resolved(values: Values) -> Values:
    """`values` with each `${...}` worked out."""
    if "${" not in repr(values):
        return values
    try:
        return typing.cast(Values, OmegaConf.to_container(OmegaConf.create(values), resolve=True))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        advice = LITERAL_ADVICE if isinstance(error, InterpolationResolutionError) else ""
        raise UserError(f"Can't work out {error.full_key}: {cause}.{advice}") from None


def to_yaml(config: Any) -> str:
    """A config, or its plain values, as YAML that composes to the same config again."""
    values = config if isinstance(config, dict) else dataclasses.asdict(config)
    return OmegaConf.to_yaml(escaped(values))


def _check_packages(values: Values, keys: Mapping[str, Any]) -> None:
    """Hydra puts a preset's keys inside its group, unless its first line says otherwise."""
    for group, section in values.items():
        if dataclasses.is_dataclass(keys.get(group)) and isinstance(section, dict):
            for key in section:
                if key in keys and f"{group}.{key}" not in keys:
                    raise UserError(
                        f"There is no key '{group}.{key}'. To set {key}, a preset starts with the "
                        f"line `# @package _global_`, and puts its other keys under `{group}:`."
                    )
