"""What an evaluation's config adds to any command's: suites, and a dataset's own settings.

From weakest to strongest: conf/evaluate.yaml, the model preset, the dataset preset, the
experiment, the benchmark's entry in a suite, and the command line.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from evalharness.config import saved
from evalharness.config.command import Cell, Composer, resolved
from evalharness.config.dataset import DatasetConfig
from evalharness.config.evaluate import EvaluateConfig, RunConfig
from evalharness.config.overrides import Typed, as_overrides, pairs
from evalharness.config.presets import ConfigFile, Presets, Values, merged
from evalharness.config.schema import key_types
from evalharness.errors import UserError, require

DEFAULT_PROMPT = "boxed"
SOURCES = {
    "model.path": "checkpoint",
    "dataset.path": "file",
    "dataset.hub": "hub",
    "dataset.loader": "loader",
    "prompt.path": "file",
    "prompt.template": "custom",
}


T = TypeVar("T", bound=RunConfig)


class DatasetComposer(Composer[T]):
    """For a command that takes `dataset=`."""

    def check_sandbox(self, configs: Iterable[T], typed: Typed) -> None:
        require(
            "sandbox" in typed or all(config.sandbox != "unsafe" for config in configs),
            "A config file sets sandbox: unsafe, which counts only when you type it. "
            "Add sandbox=auto, or sandbox=unsafe to run a model's programs unconfined.",
        )

    def _run_values(self, presets: Presets, typed: Typed) -> Values:
        """One run's values. Unless the user chose a prompt, it is the dataset's."""
        values, layers = self._named_values(presets, typed)
        dataset, prompt = values.get("dataset"), values.get("prompt")
        if not (isinstance(dataset, dict) and isinstance(prompt, dict)):
            return values  # `build` says what is wrong.
        if typed.keys() & choosing("prompt"):
            chosen = True
        elif "prompt" in presets.groups:
            chosen = _option(layers, "prompt") != DEFAULT_PROMPT
        else:  # A saved config spells out the prompt that its own dataset had.
            was_chosen = prompt.get("wrap_messages", prompt.get("name") != DEFAULT_PROMPT)
            chosen = was_chosen or "dataset" not in typed
        if not chosen:
            option, settings = _default_prompt(dataset, layers)
            if option != _option(layers, "prompt"):
                values, _ = self._named_values(presets, typed | {"prompt": option})
            values["prompt"] = merged([settings, values["prompt"]])
        values["prompt"].setdefault("wrap_messages", chosen)
        files = [one.values for one in layers if one.group in ("dataset", "experiment")]
        if "max_new_tokens" in typed or any("max_new_tokens" in _lifted(one) for one in files):
            values["dataset"]["published_cap"] = None
        return values

    def _named_values(self, presets: Presets, typed: Typed) -> tuple[Values, list[ConfigFile]]:
        """A dataset or a prompt is named after its preset, unless it was given another source."""
        values, layers = self._values(presets, typed)
        layers = _with_graders_protocol(presets, values, layers)
        for group in ("dataset", "prompt"):
            section, option = values.get(group), _option(layers, group)
            has_source = option in SOURCES.values() or typed.keys() & choosing(group) - {group}
            if option and isinstance(section, dict) and not (has_source or section.get("name")):
                section["name"] = option
        return values, layers

    def _set_by(self, layer: ConfigFile, presets: Presets, typed: Typed) -> Values:
        if layer.group is None:
            return saved.reopened(presets, layer.values, typed)
        if layer.group == "dataset":  # Its prompt counts only if no other is chosen.
            return {key: value for key, value in _lifted(layer.values).items() if key != "prompt"}
        return layer.values


class EvaluateComposer(DatasetComposer[EvaluateConfig]):
    def cells(
        self,
        overrides: Sequence[str],
        config_dir: str | Path | None = None,
        config_name: str | None = None,
        sweep: bool = True,
    ) -> list[Cell[EvaluateConfig]]:
        """A judge serves the cells that ask it, and is no part of the others."""
        cells, typed = super().cells(overrides, config_dir, config_name, sweep), pairs(overrides)
        self.check_sandbox((cell.config for cell in cells), typed)
        has_judge = any(cell.config.judge for cell in cells)
        replaced = typed.keys() & {"dataset", "dataset.grader"} and not names_judge(typed)
        require(
            not has_judge or replaced or any(cell.config.asks_judge for cell in cells),
            "Nothing here asks the judge. Add dataset.grader=judge, or leave out the judge's keys.",
        )
        return [
            replace(cell, config=replace(cell.config, judge=None))
            if cell.config.judge and not cell.config.asks_judge
            else cell
            for cell in cells
        ]

    def _cells_at(self, presets: Presets, typed: Typed) -> list[Cell[EvaluateConfig]]:
        find = self._saved_cells if saved.is_sweep(presets) else self._fresh_cells
        return find(presets, typed)

    def _fresh_cells(self, presets: Presets, typed: Typed) -> list[Cell[EvaluateConfig]]:
        values = self._run_values(presets, typed)
        suite = values.pop("suite", None)
        if typed.get("suite", "null") != "null":
            require(suite, f"suite={typed['suite']} names no benchmark. Try suite=[gsm8k,math500].")
            if key := _first_of(typed, {*choosing("dataset"), "dataset.name"}):
                raise UserError(f"A suite chooses its own datasets. Leave out suite= or {key}=.")
        if not suite or typed.keys() & choosing("dataset"):
            return [Cell({}, self._build(values))]
        entries = _entries(resolved(values | {"suite": suite})["suite"])
        return [self._benchmark(presets, name, entries[name], typed) for name in entries]

    def _benchmark(
        self, presets: Presets, name: str, settings: Values, typed: Typed
    ) -> Cell[EvaluateConfig]:
        try:
            own = pairs(as_overrides([settings]))
            if key := _first_of(own, {"suite", "runs", "out", "dataset.name"}):
                raise UserError(f"A benchmark can't have its own {key}.")
            own |= {"dataset.name" if own.keys() & choosing("dataset") else "dataset": name}
            for group in ("model", "prompt"):
                if typed.keys() & choosing(group):
                    replaced = {*choosing(group), f"{group}.name"}
                    own = {key: text for key, text in own.items() if key not in replaced}
            values = self._run_values(presets, own | typed)
            values.pop("suite", None)
            return Cell({"dataset": name}, self._build(values), in_suite=True)
        except UserError as error:
            raise UserError(f"{name}, in the suite: {error}") from None

    def _saved_cells(self, presets: Presets, typed: Typed) -> list[Cell[EvaluateConfig]]:
        cells = []
        for cell in saved.sweep_cells(presets):
            varied = {"suite", *cell.varied}
            for keys in map(choosing, ("model", "dataset", "prompt")):
                varied |= keys if keys & varied else set()
            if key := _first_of(typed, varied):
                raise UserError(f"This sweep sets {key} itself. Give one of its runs' folders.")
            values = self._run_values(cell.config, typed)
            cells.append(Cell(cell.varied, self._build(values), cell.in_suite))
        return cells

    def _hint(self, key: str) -> Any:
        return list[str] if key == "suite" else super()._hint(key)


def choosing(group: str) -> set[str]:
    """The keys that say which model, dataset or prompt it is."""
    return {group, *(key for key in SOURCES if key.startswith(f"{group}."))}


def names_judge(typed: Typed) -> bool:
    return any(key.partition(".")[0] == "judge" for key in typed)


def _first_of(typed: Typed, keys: set[str]) -> str | None:
    return next((key for key in typed if key in keys), None)


def _option(layers: list[ConfigFile], group: str) -> str | None:
    return next((one.option for one in layers if one.group == group and one.option), None)


def _with_graders_protocol(
    presets: Presets, values: Values, layers: list[ConfigFile]
) -> list[ConfigFile]:
    """A user's rows under a benchmark's grader get that benchmark's prompt, cap and `rewrite`."""
    dataset = values.get("dataset")
    if not (isinstance(dataset, dict) and _option(layers, "dataset") in SOURCES.values()):
        return layers
    if (name := dataset.get("grader")) not in presets.options("dataset"):
        return layers
    found = presets.layers({"dataset": name})
    preset = _lifted(merged(layer.values for layer in found if layer.group == "dataset"))
    for key in preset["dataset"].keys() & {"rewrite", "published_cap"}:
        dataset.setdefault(key, preset["dataset"][key])
    return [ConfigFile("dataset", None, {"prompt": preset.get("prompt")}), *layers]


def _lifted(values: Values) -> Values:
    """A dataset preset, with `shots` and the run's other keys moved out from under `dataset`."""
    section, keys = values.get("dataset"), key_types(EvaluateConfig)
    if not isinstance(section, dict):
        return values
    outer = {k: v for k, v in section.items() if k in keys and f"dataset.{k}" not in keys}
    return values | {"dataset": {k: v for k, v in section.items() if k not in outer}} | outer


def _default_prompt(dataset: Values, layers: list[ConfigFile]) -> tuple[str, Values]:
    """The prompt preset that suits a dataset, and the prompt keys that its own preset sets."""
    preset = merged(_lifted(layer.values) for layer in layers if layer.group == "dataset")
    scoring = dataset.get("scoring", DatasetConfig.scoring)
    # A prompt that asks for a written answer is no way to put a likelihood, nor the reverse.
    suits = scoring == preset.get("dataset", {}).get("scoring", DatasetConfig.scoring)
    own = (preset.get("prompt") if suits else None) or {}
    if not isinstance(own, dict):
        return str(own), {}
    for key in ("path", "template"):
        if key in own:
            return SOURCES[f"prompt.{key}"], {"name": dataset.get("name")} | own
    if scoring == "likelihood":
        return str(dataset.get("likelihood_prompt", DatasetConfig.likelihood_prompt)), own
    if dataset.get("grader") == "code":
        return "code", own
    has_choices = dataset.get("choices_column") not in (None, "none")
    return "letter" if has_choices else DEFAULT_PROMPT, own


def _entries(suite: Any) -> dict[str, Values]:
    """Each benchmark's name and its settings."""
    if isinstance(suite, list) and all(isinstance(name, str) for name in suite):
        return {name: {} for name in suite}
    if isinstance(suite, dict) and all(isinstance(one, dict | None) for one in suite.values()):
        return {str(name): settings or {} for name, settings in suite.items()}
    raise UserError(
        "A suite is a list of datasets, or a line for each with its settings: `gsm8k: {shots: 4}`."
    )
