"""Compose config groups with Hydra, leaving its global state alone.

`hydra.main` and `hydra.compose` own a process-wide singleton, so neither can be called from
inside another Hydra app, and both also compose Hydra's own config, which we never read.
"""

import copy
import functools
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from evalharness.config.schema import suggest
from evalharness.errors import UserError

_PACKAGE = Path(__file__).resolve().parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


class Composer:
    """The primary config `name` and its groups. A user's folder is searched before ours."""

    def __init__(self, name: str, config_dir: str | Path | None = None) -> None:
        search_path = ConfigSearchPathImpl()
        if config_dir is not None:
            folder = Path(config_dir).expanduser().resolve()
            if not folder.is_dir():
                raise UserError(f"--config-dir {config_dir} is not a folder.")
            search_path.append("command-line", f"file://{folder}")
        search_path.append("main", f"file://{CONF}")
        search_path.append("schema", "structured://")
        SourcesRegistry.instance().register(FileConfigSource)
        SourcesRegistry.instance().register(StructuredConfigSource)
        self._loader = ConfigLoaderImpl(search_path)
        self._repository = self._loader.repository
        self._name = name.removesuffix(".yaml")
        self._composed: dict[tuple[str, ...], tuple[DictConfig, dict[str, Any]]] = {}
        if not self._repository.config_exists(self._name):
            raise UserError(f"There is no {self._name}.yaml. Give its folder with --config-dir.")

    @functools.cached_property
    def groups(self) -> list[str]:
        """The groups in the primary config's defaults list."""
        try:
            primary = self._repository.load_config(self._name)
        except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
            raise UserError(f"{self._name}.yaml is not a valid config: {error}") from None
        entries = (primary.defaults_list if primary else None) or []
        return [entry.group for entry in entries if hasattr(entry, "group")]

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def compose(self, choices: dict[str, str]) -> tuple[DictConfig, dict[str, Any]]:
        """A config that the caller may change, and the option that each group ended up with."""
        overrides = tuple(self._override(group, option) for group, option in choices.items())
        if overrides not in self._composed:
            # Composing changes the configs that a repository has cached, so each gets its own.
            repository = CachingConfigRepository(self._repository)
            try:
                parsed = OverridesParser.create().parse_overrides(list(overrides))
                defaults = create_defaults_list(
                    repository, self._name, parsed, prepend_hydra=False, skip_missing=False
                )
                config = self._loader._compose_config_from_defaults_list(
                    defaults.defaults, repository
                )
            except (HydraException, yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
                cause = str(error).partition("Config search path")[0].strip()
                raise UserError(f"A config file is not valid. {cause}") from None
            self._composed[overrides] = config, defaults.overrides.known_choices
        return copy.deepcopy(self._composed[overrides])

    def _override(self, group: str, option: str) -> str:
        if option == "null":
            return f"~{group}"
        if option not in self.options(group) and not self._in_subfolder(group, option):
            advice = suggest(option, self.options(group))
            if "," in option:
                advice = "Add -m to sweep over several."
            elif "/" in option or "." in option:
                advice += f" A path goes in {group}.path=."
            raise UserError(f"There is no {group} '{option}'. {advice}")
        return f"{'' if group in self.groups else '+'}{group}='{option}'"

    def _in_subfolder(self, group: str, option: str) -> bool:
        return "/" in option and self._repository.config_exists(f"{group}/{option}")
