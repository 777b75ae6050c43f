"""From `model.path` and `model.adapter` to folders on this machine."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.checkpoint import support
from evalharness.checkpoint.adapter import CONFIG as ADAPTER_CONFIG
from evalharness.checkpoint.adapter import (
    Adapter,
    inner_adapters,
    is_adapter,
    is_step,
    read_adapter,
)
from evalharness.checkpoint.download import fetch, is_whole
from evalharness.checkpoint.files import (
    ADAPTER_WEIGHTS,
    WEIGHTS,
    first_file,
    read_json,
    refuse_rank_shards,
    weight_files,
)
from evalharness.checkpoint.tokenizer import Tokenizer, saved_templates
from evalharness.checkpoint.vocabulary import VOCABULARIES
from evalharness.config.model import NO_ADAPTER
from evalharness.errors import UserError, require
from evalharness.hub import Repo, is_hub_id


@dataclass(frozen=True)
class Checkpoint:
    folder: Path  # the whole model's: an adapter's base
    commits: dict[str, str]  # of the parts from the Hub, by the `model.` key that pins each
    tokenizer: Tokenizer
    adapter: Path | None
    files: list[Path]  # all that decide its logits
    native_gap: str | None  # the setting that our engine lacks, as `name=value`
    context: int
    vocab: int
    store_key: dict[str, Any]  # what else decides its samples; empty for most
    notes: list[str]

    @property
    def revision(self) -> str | None:
        """The Hub's commit of `model.path`."""
        return self.commits.get("revision")


def locate(
    path: str,
    revision: str | None = None,
    adapter: str | None = None,
    adapter_revision: str | None = None,
    base_revision: str | None = None,
    with_weights: bool = True,
) -> Checkpoint:
    """A folder wins over a Hub id, and a cached checkpoint runs without the Hub.

    Unless `with_weights`, none are downloaded, and a checkpoint that lacks some has no `files`.
    """
    finder, lora = _Finder(with_weights), None
    folder = finder.find("model.path", path, "revision", revision)
    if adapter and adapter != NO_ADAPTER:
        found = finder.find("model.adapter", adapter, "adapter_revision", adapter_revision)
        lora = finder.adapter(found)
    if not _is_whole_model(folder):
        require(not adapter, f"model.path={path} is an adapter. Give the base model there.")
        lora = finder.adapter(folder)
        folder = finder.base_of(lora, base_revision)
    elif not adapter:
        _refuse_unnamed_adapter(path, folder)
    pins = {
        "revision": revision,
        "adapter_revision": adapter_revision,
        "base_revision": base_revision,
    }
    for key, pin in pins.items():
        require(
            not pin or key in finder.commits,
            f"model.{key}={pin} is for a Hub id, but that part of this model is a folder, or is "
            f"not given. Set model.{key}=null, or run from where there is no such folder.",
        )
    return _describe(folder, lora, finder)


class _Finder:
    """Finds a model's parts, and keeps which commit of the Hub each came from."""

    def __init__(self, with_weights: bool) -> None:
        self._with_weights = with_weights
        self.lacks_weights = False
        self.commits: dict[str, str] = {}
        self.notes: list[str] = []

    def find(self, key: str, path: str, revision_key: str, revision: str | None) -> Path:
        local = Path(path).expanduser()
        if local.exists():
            return _checked_folder(key, local)
        if any(character in path for character in "*?,"):
            raise UserError(f"There is no folder {path}. Add -m to sweep over several checkpoints.")
        require(is_hub_id(path), f"{key}={path} is neither a folder nor a Hub id.")
        repo = Repo("model", path, revision, f"give {key}= a folder (there is none at {path})")
        folder = fetch(repo, self._with_weights)
        self.lacks_weights |= not (self._with_weights or is_whole(folder))
        self.commits[revision_key] = folder.name
        if not repo.newest_commit:
            self.notes.append(
                f"Using the cached commit {folder.name[:7]} of {path}: the Hub was not reached."
            )
        return folder

    def adapter(self, folder: Path) -> Adapter:
        folder = _adapter_in(folder)
        if self.lacks_weights and not first_file(folder, ADAPTER_WEIGHTS):
            return Adapter(folder, read_json(folder / ADAPTER_CONFIG), folder / ADAPTER_WEIGHTS[0])
        return read_adapter(folder)

    def base_of(self, adapter: Adapter, revision: str | None) -> Path:
        name = adapter.config.get("base_model_name_or_path")
        way_out = f"Name it: model.path=BASE_MODEL model.adapter={adapter.folder}"
        if not name:
            raise UserError(f"{adapter.folder} is an adapter that names no base model. {way_out}")
        revision = revision or adapter.config.get("revision")
        try:
            folder = self.find("base_model_name_or_path", name, "base_revision", revision)
        except UserError as error:
            raise UserError(f"The adapter's base model was not found. {error} {way_out}") from None
        require(_is_whole_model(folder), f"The adapter's base, {name}, is an adapter. {way_out}")
        return folder


def _describe(folder: Path, lora: Adapter | None, finder: _Finder) -> Checkpoint:
    gap, config = support.native_gap(folder), read_json(folder / "config.json")
    if lora and config.get("quantization_config"):
        raise UserError(
            f"{folder} is quantised, and adapters run only on unquantised models. Give that "
            f"model: model.path=BASE_MODEL model.adapter={lora.folder}"
        )
    files = []
    if not finder.lacks_weights:
        files = [folder / "config.json", *weight_files(folder), *(lora.files if lora else [])]
    if files and config.get("auto_map"):
        files += sorted(folder.glob("*.py"))
    tokenizer = Tokenizer(*(_saved_with(lora.folder) if lora else []), *_saved_with(folder))
    vocab = support.vocab_size(folder) or tokenizer.size
    # Stored samples that lack these may have lost an adapter's update, added tokens or scales.
    store_key = {
        "adapter": "rounded stochastically" if lora else None,
        "added_tokens": tokenizer.added_tokens,
        "checked_scales": bool(config.get("quantization_config")),
    }
    return Checkpoint(
        folder,
        finder.commits,
        tokenizer,
        lora.folder if lora else None,
        files,
        gap,
        context=support.context_length(folder),
        vocab=max(vocab, tokenizer.size) if not files else lora.vocab(vocab) if lora else vocab,
        store_key={name: value for name, value in store_key.items() if value},
        notes=finder.notes,
    )


def _is_whole_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and not is_adapter(folder)


def _adapter_in(folder: Path) -> Path:
    """peft saves a named adapter in a folder of that name."""
    inner = [] if (folder / ADAPTER_CONFIG).is_file() else inner_adapters(folder)
    require(
        len(inner) < 2,
        f"{folder} holds the adapters {', '.join(one.name for one in inner)}. Give one's folder.",
    )
    return inner[0] if inner else folder


def _refuse_unnamed_adapter(path: str, folder: Path) -> None:
    """Nothing says whether the weights beside an adapter are its base, or have it merged in."""
    places = [folder, *(one for one in sorted(folder.glob("*/")) if not is_step(one.name))]
    found = [folder] if first_file(folder, ADAPTER_WEIGHTS) else []
    found += [adapter for place in places for adapter in inner_adapters(place)]
    if folder.name == "huggingface":  # verl's, beside its actor's adapter
        found += inner_adapters(folder.parent)
    if found:
        adapter = found[0] if Path(path).expanduser().exists() else path
        raise UserError(
            f"{path} holds both a whole model and an adapter, in or near it. If the model is the "
            f"adapter's base, as verl's is, add model.adapter={adapter}. For the whole model "
            f"alone, add model.adapter={NO_ADAPTER}."
        )


def _saved_with(folder: Path) -> list[Path]:
    """The folder, and those near it in which a trainer left the tokenizer or its template."""
    above, has_vocabulary = folder.parent, first_file(folder, VOCABULARIES)
    if is_step(folder.name):
        adds_template = saved_templates(above) and not saved_templates(folder)
        adds_vocabulary = first_file(above, VOCABULARIES) and not has_vocabulary
        return [folder, above] if adds_template or adds_vocabulary else [folder]
    if is_adapter(folder) and not has_vocabulary:  # peft's named adapters, and verl's
        for near in (above, above / "huggingface"):
            if first_file(near, VOCABULARIES) or is_step(near.name):
                return [folder, *_saved_with(near)]
    return [folder]


def _checked_folder(key: str, folder: Path) -> Path:
    require(folder.is_dir(), f"{key}={folder} is a file. Give the checkpoint's folder.")
    has_config = (folder / "config.json").is_file()
    if (folder / ADAPTER_CONFIG).is_file() or (has_config and first_file(folder, WEIGHTS)):
        return folder.absolute()
    inner = _inner_checkpoints(folder)
    if not inner:
        refuse_rank_shards(folder)
    advice = f"Did you mean {inner[-1]}?" if inner else "Give a folder from save_pretrained."
    if len(inner) > 1:
        advice += f" For all {len(inner)} checkpoints in it, sweep over them with -m."
    lacking = "model.safetensors or other weights" if has_config else "config.json"
    raise UserError(f"{folder} has no {lacking}. {advice}")


def _inner_checkpoints(folder: Path) -> list[Path]:
    """Those saved below this folder, with the last step last."""
    places = ("*", "actor/*", "global_step_*/actor/*")  # The others are verl's.
    patterns = [f"{place}/{name}" for place in places for name in (*WEIGHTS, *ADAPTER_WEIGHTS)]
    found = {file.parent for pattern in patterns for file in folder.glob(pattern)}
    return sorted(found, key=lambda path: ([*map(int, re.findall(r"\d+", str(path)))], path))
