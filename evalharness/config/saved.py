"""A run's or a sweep's config.yaml: writing it, opening it again, and noticing what has changed."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.config.command import Cell, resolved, to_yaml
from evalharness.config.evaluate import EvaluateConfig, RunConfig
from evalharness.config.overrides import Typed, escaped
from evalharness.config.presets import SAVED_NAME, Presets, Values, merged, nested
from evalharness.config.schema import build
from evalharness.core.functions import anchored
from evalharness.core.paths import absolute
from evalharness.errors import UserError

MAX_COPY_BYTES = 2_000_000  # for each file
COPIES = "inputs"  # a run's folder holds COPIES/<key>/<file>
_FILE_NAME = f"{SAVED_NAME}.yaml"

_FILE_KEYS = (
    *("dataset.path", "dataset.train_path", "model.chat_template"),
    *("judge.chat_template", "judge.rubric_path"),
)
_FUNCTION_KEYS = ("dataset.grader", "dataset.task", "dataset.rewrite", "dataset.loader")
_FOLDER_KEYS = (
    *("model.path", "model.adapter", "data_dir", "input"),
    *("judge.path", "judge.adapter", "judge.against"),
)

_WEIGHT_KEYS = {
    "model",
    *("model.path", "model.revision", "model.base_revision", "model.base_url"),
    *("model.adapter", "model.adapter_revision"),
}
_HASHES = ("weights_hash", "dataset_hash", "grader_hash", "grader_version")
# Every other key under `dataset.` may change what the problems are.
_NOT_PROBLEMS = {
    "name",
    "grader",
    "task",
    "tolerance",
    "metric",
    "lower_is_better",
    "unsaved_columns",
}


@dataclass(frozen=True)
class Facts:
    """What a run found, where its config left it open. A server shows no weights and no device."""

    backend: str | None = None
    model_path: str | None = None  # the same from any working folder
    model_revision: str | None = None
    base_revision: str | None = None
    adapter_revision: str | None = None
    step: int | None = None
    training_run: str | None = None
    device: str | None = None
    dtype: str | None = None
    weights_hash: str | None = None
    dataset_source: str | None = None  # a file, or a Hub id and commit joined by "@"
    dataset_hash: str | None = None
    template: str | None = None
    grader_hash: str | None = None
    grader_version: str | None = None


@dataclass(frozen=True)
class SavedConfig:
    values: Values  # for config.yaml
    copies: dict[Path, bytes]  # by their places in the run's folder
    notes: list[str]  # for the user to read before the work starts


def saved_config(config: RunConfig, facts: Facts) -> SavedConfig:
    """Call this before any work: it stops a repeated run whose inputs have changed."""
    values = _pinned(config, facts)
    files = _user_files(values, facts.dataset_source)
    digests, copies = {}, {}
    for key, file in files:
        status = file.stat()
        digest, content = _read(file, status.st_size, status.st_ctime_ns)
        if key not in ("dataset.grader", "data_dir"):  # The run's own hashes cover these.
            digests[key.replace(".", "_")] = digest
        if content is not None:
            copies[Path(COPIES, key, file.name)] = content
    values["recorded"] = {name: getattr(facts, name) for name in _HASHES} | {"files": digests}
    return SavedConfig(values, copies, _check_unchanged(config, facts, digests))


def _pinned(config: RunConfig, facts: Facts) -> Values:
    """The config with nothing left to the machine, the working folder or a template's file."""
    values = dataclasses.asdict(config)
    hub, prompt = _get(values, "dataset.hub"), getattr(config, "prompt", None)
    found = {
        "model.path": facts.model_path,
        "model.revision": facts.model_revision,
        "model.base_revision": facts.base_revision,
        "model.adapter_revision": facts.adapter_revision,
        "model.backend": facts.backend,
        "dataset.revision": (facts.dataset_source or "").partition(f"{hub}@")[2],
        "prompt.name": prompt and prompt.label,
        "device": facts.device,
        "dtype": facts.dtype,
    }
    changes: Values = {key: value for key, value in found.items() if value}
    changes |= {"runs": "runs", "out": None}
    if values.get("log"):  # Whoever runs it again has other trackers, or none.
        changes["log"] = []
    if facts.step is not None:  # A pinned commit no longer shows it.
        changes |= {"model.step": facts.step, "model.training_run": facts.training_run}
    for key in (*_FILE_KEYS, *_FOLDER_KEYS, "prompt.path"):
        path = _get(values, key)
        served = key.endswith(".path") and _get(values, key.replace(".path", ".base_url"))
        if path and not served and os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111
            changes.setdefault(key, absolute(path))
    for key in (*_FUNCTION_KEYS, "grader"):
        if {":", "."} & set(name := _get(values, key) or ""):  # Ours have neither.
            changes[key] = anchored(name)
    if config.sandbox in ("unsafe", "later"):  # Whoever runs it again must choose that anew.
        changes["sandbox"] = "auto"
    if facts.template not in (None, _get(values, "prompt.raw_template")):
        changes |= {"prompt.path": None, "prompt.template": facts.template}
    return merged([values, *(nested(key, value) for key, value in changes.items())])


def _user_files(values: Values, dataset_source: str | None) -> list[tuple[str, Path]]:
    files = [(key, _file_of(values, key)) for key in (*_FILE_KEYS, *_FUNCTION_KEYS)]
    folder = values["data_dir"]
    if folder and dataset_source and Path(dataset_source).parent == Path(folder):
        problems = Path(dataset_source)
        beside = problems.parent.iterdir() if values.get("shots") else []
        examples = [file for file in beside if file.stem == f"{problems.stem}.train"]
        if not values["dataset"]["path"]:
            files += [("data_dir", file) for file in (problems, *examples)]
    return [(key, file) for key, file in files if file and os.path.isfile(file)]  # noqa: PTH113


@functools.lru_cache(maxsize=64)
def _read(file: Path, size: int, changed_at: int) -> tuple[str, bytes | None]:
    """A file's digest, and its content if it is small. `changed_at` is only for the cache's key."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    return digest, file.read_bytes() if size <= MAX_COPY_BYTES else None


def _check_unchanged(config: RunConfig, facts: Facts, digests: Mapping[str, str]) -> list[str]:
    if (before := config.recorded) is None:
        return []
    values = dataclasses.asdict(config)
    data_key = (
        "data_dir" if config.data_dir and not _get(values, "dataset.path") else "dataset.path"
    )
    checks = [
        ("The weights have", "model.path", before.weights_hash, facts.weights_hash),
        ("The problems have", data_key, before.dataset_hash, facts.dataset_hash),
        ("The grader has", "dataset.grader", before.grader_hash, facts.grader_hash),
    ]
    for name, digest in before.files.items():
        key = name.replace("_", ".", 1)
        checks.append((f"The file in {key} has", key, digest, digests.get(name)))
    for subject, key, then, now in checks:
        if then and now and then != now:
            copy = before.folder and _copy_of(values, key, Path(before.folder))
            unused = copy and copy != _get(values, key)
            # The run's own folder is named, since a suite's would give the file to every benchmark.
            with_copy = f"use --config-dir {before.folder} {key}={copy}"
            repeat = with_copy if unused else f"give the original in {key}="
            raise UserError(
                f"{subject} changed since this config was saved. To repeat that run, {repeat}. "
                "To evaluate what is there now, add recorded=null."
            )
    then, now = before.grader_version, facts.grader_version
    built_in = _get(values, "dataset.scoring") == "generate" and not before.grader_hash
    if built_in and then and now and then != now:
        return [
            f"The saved run was graded by grader version {then}. This one is graded by "
            f"version {now}, so verdicts can differ on the same responses."
        ]
    return []


def reopened(presets: Presets, primary: Values, typed: Typed) -> Values:
    """A primary config's values. A saved one's lose what `typed` replaces on purpose."""
    folder = presets.file.parent
    if primary.get("recorded"):
        values = merged([primary])
    elif "input" in primary:  # A release's grading recorded nothing.
        return primary
    elif presets.file.name == _FILE_NAME and (folder / "summary.json").is_file():
        values = merged([primary, {"runs": "runs", "recorded": _from_summary(folder)}])
    else:
        return primary
    sections = ("recorded",) if "input" in values else ("model", "dataset", "prompt", "recorded")
    if not all(isinstance(values.get(key), dict) for key in sections):
        raise UserError(f"{presets.file} is not the config of an evaluation.")
    for key in (*_FILE_KEYS, *_FUNCTION_KEYS, "data_dir"):  # The folder may be on another disk.
        file = _file_of(values, key)
        if file and not os.path.exists(file) and (copy := _copy_of(values, key, folder)):  # noqa: PTH110
            values = merged([values, nested(key, escaped(copy))])
    values["recorded"]["folder"] = escaped(str(folder))
    _forget_replaced(values, typed)
    return values


def _forget_replaced(values: Values, typed: Typed) -> None:
    recorded, replaced = values["recorded"], set(typed)
    if typed.keys() & _WEIGHT_KEYS:
        recorded["weights_hash"] = None
        for name in ("backend", "step", "training_run"):  # They were the other model's.
            values["model"].pop(name, None)
    if typed.keys() & {"judge.rubric", "judge.rubric_path"} and values.get("judge"):
        values["judge"] |= {"rubric": None, "rubric_path": None}
    if "model.adapter" in typed:
        values["model"].pop("adapter_revision", None)
    for group in typed.keys() & {"model", "dataset"}:  # A preset is whole, columns and all.
        replaced |= {f"{group}.{name}" for name in values[group] or ()}
        values[group] = {}
    if typed.keys() & {"prompt", "prompt.path", "prompt.template"} and values["prompt"]:
        values["prompt"].pop("wrap_messages", None)
        if "prompt" in typed:
            values["prompt"].pop("stop", None)
    changed = {key.removeprefix("dataset.") for key in replaced if key.startswith("dataset.")}
    if changed - _NOT_PROBLEMS or "data_dir" in typed:
        recorded["dataset_hash"] = None
    if "dataset.hub" in typed:
        replaced.add("dataset.path")
    if "grader" in {*changed, *typed}:
        recorded["grader_hash"] = recorded["grader_version"] = None
    for key in replaced:
        (recorded.get("files") or {}).pop(key.replace(".", "_"), None)


def _from_summary(folder: Path) -> Values:
    """Format 1 kept the hashes in summary.json alone."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        return {name: summary.get(name) for name in _HASHES}
    except (ValueError, AttributeError):
        raise UserError(
            f"{folder / 'summary.json'} is damaged, so the run's inputs can't be checked. "
            "To run it unchecked, copy config.yaml to a folder of its own."
        ) from None


def _get(values: Values, key: str) -> Any:
    section, _, name = key.rpartition(".")
    holder = values.get(section) if section else values
    return holder.get(name) if isinstance(holder, dict) else None


def _file_of(values: Values, key: str) -> Path | None:
    """Our own graders, and a tokenizer's templates, have names and no file."""
    text = _get(values, key)
    if not isinstance(text, str):
        return None
    if key in _FUNCTION_KEYS:
        text = text.rpartition(":")[0]
    return Path(text) if os.path.isabs(text) or Path(text).suffix else None  # noqa: PTH117


def _copy_of(values: Values, key: str, folder: Path) -> str | None:
    """The value under which `key` reads the copy in a run's folder."""
    copies = sorted(file for file in (folder / COPIES / key).glob("*") if file.is_file())
    if not copies:
        return None
    if key in _FUNCTION_KEYS:
        return f"{copies[0]}:{_get(values, key).rpartition(':')[2]}"
    return str(copies[0].parent if key == "data_dir" else copies[0])


@dataclass(frozen=True)
class _SavedCell:
    config: str  # a file in the sweep's folder
    varied: dict[str, str]
    in_suite: bool = False


@dataclass(frozen=True)
class _SavedSweep:
    cells: list[_SavedCell]


def write_sweep_config(folder: Path, cells: Mapping[str, Cell[EvaluateConfig]]) -> None:
    """`cells` by their folders' names. One that left no config.yaml gets one under `not-run`."""
    saved = []
    for name, cell in cells.items():
        file = Path(name, _FILE_NAME)
        if not (folder / file).is_file():
            file = Path("not-run", f"{name}.yaml")
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(to_yaml(_pinned(cell.config, Facts())), encoding="utf-8")
        saved.append(_SavedCell(str(file), cell.varied, cell.in_suite))
    (folder / _FILE_NAME).write_text(to_yaml(_SavedSweep(saved)), encoding="utf-8")


def is_sweep(presets: Presets) -> bool:
    return "cells" in presets.primary


def sweep_cells(presets: Presets) -> list[Cell[Presets]]:
    """A saved sweep's cells, each with its own saved config."""
    cells = []
    for cell in build(_SavedSweep, resolved(presets.primary)).cells:
        file = presets.file.parent / cell.config
        if not file.is_file():
            raise UserError(f"{file} is missing. Copy the sweep's whole folder, or give a run's.")
        cells.append(Cell(cell.varied, Presets(file.stem, file.parent), cell.in_suite))
    if not cells:
        raise UserError(f"{presets.file} lists no cells.")
    return cells
