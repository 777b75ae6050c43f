"""From the arguments of `evaluate` to configs, in which each object has a name."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

from evalharness.cli.command import as_user_errors
from evalharness.cli.evaluate import COMMAND
from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.config.overrides import as_overrides
from evalharness.core.collector import collect_rarely
from evalharness.core.objects import IN_MEMORY, holding
from evalharness.errors import UserError, require

_SHORT_KEYS = {"step": "model.step", "grader": "dataset.grader"}
_ROWS = {"dataset": "rows", "dataset.path": "rows", "dataset.train_path": "examples"}
_FUNCTIONS = ("dataset.grader", "dataset.task", "dataset.rewrite", "dataset.loader")


@contextlib.contextmanager
def configured(
    settings: Iterable[Any], config_dir: str | Path | None
) -> Iterator[list[Cell[EvaluateConfig]]]:
    """The cells can run until the block ends, and then all is as the caller had it."""
    with contextlib.ExitStack() as last_first:
        last_first.callback(gc.set_threshold, *gc.get_threshold())
        collect_rarely()
        last_first.enter_context(as_user_errors())
        arguments = _Arguments()
        overrides = as_overrides(settings, arguments.named)
        if arguments.model is not None:
            from evalharness.generate.live.model import LiveModel
            from evalharness.generate.live.state import undisturbed

            require(
                not any(one.startswith("model.path=") for one in overrides),
                "Give model= or model.path=, not both.",
            )
            live = LiveModel(arguments.model, arguments.tokenizer)
            overrides.append(f"model.path={arguments.hold(live.name, live)}")
            last_first.enter_context(undisturbed(live.module))
        else:
            require(arguments.tokenizer is None, "tokenizer= goes with a model in memory: model=.")
        last_first.enter_context(holding(arguments.objects))
        yield COMMAND.cells(overrides, config_dir, sweep=False)


class _Arguments:
    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self.model: Any = None
        self.tokenizer: Any = None

    def named(self, key: str, value: Any) -> tuple[str, Any] | None:
        """The setting, with a name in place of an object. The model's is made last."""
        key = _SHORT_KEYS.get(key, key)
        if key == "tokenizer" or (key == "model" and not isinstance(value, str | Mapping | None)):
            setattr(self, key, value)
            return None
        if key in _ROWS and (rows := _rows(key, value)) is not None:
            return "dataset.path" if key == "dataset" else key, self.hold(_ROWS[key], rows)
        if key in _FUNCTIONS and callable(value):
            name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
            return key, self.hold(re.sub(r"\W", "", name), value)
        return key, value

    def hold(self, name: str, value: Any) -> str:
        name = IN_MEMORY + name
        while name in self.objects:
            name += "_"
        self.objects[name] = value
        return name


def _rows(key: str, value: Any) -> list[dict[str, Any]] | None:
    """None where the value is a name, a path or more settings."""
    datasets, pandas = sys.modules.get("datasets"), sys.modules.get("pandas")
    if datasets and isinstance(value, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise UserError(f"{key}= has the splits {', '.join(value)}. Give one of them.")
    if pandas and isinstance(value, pandas.DataFrame):
        value = value.astype(object).where(value.notna(), None).to_dict("records")
    if isinstance(value, str | os.PathLike | Mapping) or not hasattr(value, "__getitem__"):
        return None
    require(isinstance(value, Sized), f"{key}= is a stream. Give a list of its first rows.")
    rows = [value[number] for number in range(len(value))]
    require(rows, f"{key}= holds no rows.")
    if all(isinstance(row, str) for row in rows):
        return None
    for number, row in enumerate(rows, 1):
        require(
            isinstance(row, Mapping) and all(isinstance(name, str) for name in row),
            f"Each row of {key}= must be a dict of columns, and row {number} is not.",
        )
    return [_plain(row) for row in rows]


def _plain(value: Any) -> Any:
    """A copy, as a file would hold it: without numpy's and torch's types."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
