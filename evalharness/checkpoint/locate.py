"""From `model.path` and `model.adapter` to folders on this machine."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from evalharness.checkpoint import support
from evalharness.checkpoint.adapter import CONFIG as ADAPTER_CONFIG
from evalharness.checkpoint.adapter import Adapter, read_adapter
from evalharness.checkpoint.files import (
    ADAPTER_WEIGHTS,
    WEIGHTS,
    first_file,
    read_json,
    refuse_rank_shards,
    weight_files,
)
from evalharness.checkpoint.tokenizer import Tokenizer
from evalharness.checkpoint.vocabulary import TOKENIZER_FILES, VOCABULARIES
from evalharness.errors import UserError
from evalharness.hub import Repo, is_hub_id

_SMALL_FILES = (
    "config.json",
    ADAPTER_CONFIG,
    *TOKENIZER_FILES,
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
# Of each kind, the first pattern that a repository has is downloaded.
_HUB_WEIGHTS = (
    r"model[^/]*\.safetensors(\.index\.json)?",
    r"pytorch_model[^/]*\.bin(\.index\.json)?",
)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path  # the whole model's: an adapter's base
    revision: str | None  # the Hub's commit of `model.path`
    tokenizer: Tokenizer
    adapter: Path | None
    files: list[Path]  # all that decide its logits
    native_gap: str | None  # the setting that our engine lacks, as `name=value`
    context: int
    vocab: int


def locate(path: str, revision: str | None, adapter: str | None = None) -> Checkpoint:
    """A folder wins over a Hub id, and a cached checkpoint needs no Hub."""
    folder, commit = _find("model.path", path, revision)
    if revision and not commit:
        raise UserError(
            f"model.revision={revision} is for a Hub id, but {path} is a folder. "
            "Set model.revision=null, or run from where there is no such folder."
        )
    lora = read_adapter(_find("model.adapter", adapter, None)[0]) if adapter else None
    if _is_adapter(folder):
        if lora:
            raise UserError(f"model.path={path} is an adapter too. Give the base model there.")
        lora = read_adapter(folder)
        folder = _base_of(lora)
    elif not lora and first_file(folder, ADAPTER_WEIGHTS):
        raise UserError(
            f"{folder} holds both a whole model and an adapter. Name the model to apply the "
            f"adapter to: model.path=BASE_MODEL model.adapter={path}. For the whole model alone, "
            "move the adapter's files away."
        )
    gap = support.native_gap(folder)
    config = read_json(folder / "config.json")
    if lora and config.get("quantization_config"):
        raise UserError(
            f"{folder} is quantised, so an adapter can't be merged into it. Give the "
            f"unquantised model: model.path=BASE_MODEL model.adapter={lora.folder}"
        )
    files = [folder / "config.json", *weight_files(folder), *(lora.files if lora else [])]
    if config.get("auto_map"):
        files += sorted(folder.glob("*.py"))
    tokenizer = Tokenizer(_tokenizer_folder(folder, lora), folder)
    return Checkpoint(
        folder,
        commit,
        tokenizer,
        lora.folder if lora else None,
        files,
        gap,
        context=support.context_length(folder),
        vocab=(lora.vocab() if lora else None) or support.vocab_size(folder) or tokenizer.size,
    )


def _find(key: str, path: str, revision: str | None) -> tuple[Path, str | None]:
    """The folder of a model or an adapter, and its commit if it is the Hub's."""
    local = Path(path).expanduser()
    if local.exists():
        return _checked_folder(key, local), None
    if any(character in path for character in "*?,"):
        raise UserError(f"There is no folder {path}. Add -m to sweep over several checkpoints.")
    if not is_hub_id(path):
        raise UserError(f"{key}={path} is neither a folder nor a Hub id.")
    repo = Repo("model", path, revision, f"give {key}= a folder (there is none at {path})")
    folder = repo.cached()
    if folder is None or not _is_whole(folder):
        folder = _download(repo)
    if not _is_adapter(folder):
        with contextlib.suppress(UserError):  # Without the Hub, the cache is all that we know.
            repo.fill_in(folder, _optional_files(folder))
    return folder, folder.name


def _optional_files(folder: Path) -> list[str]:
    """A filtered download may have left these out, and with them the template or end tokens."""
    has_template = read_json(folder / "tokenizer_config.json").get("chat_template")
    return ["generation_config.json", *([] if has_template else ["chat_template.jinja"])]


def _is_adapter(folder: Path) -> bool:
    """Some trainers put the base model's config.json beside an adapter, but not its weights."""
    return (folder / ADAPTER_CONFIG).is_file() and not first_file(folder, WEIGHTS)


def _base_of(adapter: Adapter) -> Path:
    name = adapter.config.get("base_model_name_or_path")
    way_out = f"Name it: model.path=BASE_MODEL model.adapter={adapter.folder}"
    if not name:
        raise UserError(f"{adapter.folder} is an adapter that names no base model. {way_out}")
    try:
        folder, _ = _find("base_model_name_or_path", name, adapter.config.get("revision"))
    except UserError as error:
        raise UserError(f"The adapter's base model was not found. {error} {way_out}") from None
    if _is_adapter(folder):
        raise UserError(f"The adapter's base, {name}, is an adapter too. {way_out}")
    return folder


def _tokenizer_folder(folder: Path, adapter: Adapter | None) -> Path:
    """The nearest tokenizer. A trainer often saves it only above its `checkpoint-N` folders."""
    for saved in [adapter.folder, folder] if adapter else [folder]:
        if first_file(saved, VOCABULARIES):
            return saved
        if re.fullmatch(r"checkpoint-\d+", saved.name) and first_file(saved.parent, VOCABULARIES):
            return saved.parent
    return folder


def _checked_folder(key: str, folder: Path) -> Path:
    if not folder.is_dir():
        raise UserError(f"{key}={folder} is a file. Give the checkpoint's folder.")
    if (folder / ADAPTER_CONFIG).is_file():
        return folder.absolute()
    has_config = (folder / "config.json").is_file()
    if has_config and first_file(folder, WEIGHTS):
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
    names = (*WEIGHTS, *ADAPTER_WEIGHTS)
    found = {file.parent for name in names for file in folder.glob(f"*/{name}")}
    return sorted(found, key=lambda path: ([*map(int, re.findall(r"\d+", path.name))], path))


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(UserError):
        if _is_adapter(folder):
            return first_file(folder, ADAPTER_WEIGHTS) is not None
        needed = [folder / "config.json", folder / "tokenizer_config.json", *weight_files(folder)]
        return all(path.is_file() for path in needed) and bool(first_file(folder, VOCABULARIES))
    return False


def _download(repo: Repo) -> Path:
    """Weights come last: their presence marks a whole download, and we may refuse the config."""
    names = [file.rfilename for file in repo.info().siblings]
    matches = ([name for name in names if re.fullmatch(kind, name)] for kind in _HUB_WEIGHTS)
    whole = next(filter(None, matches), [])
    weights = whole + [name for name in ADAPTER_WEIGHTS if name in names][:1]
    if not weights or ("config.json" if whole else ADAPTER_CONFIG) not in names:
        raise UserError(f"{repo.id} lacks config.json or PyTorch weights, which we need.")
    unneeded = (*VOCABULARIES[1:], "merges.txt") if "tokenizer.json" in names else ()
    folder = repo.download(
        [name for name in _SMALL_FILES if name in names and name not in unneeded]
    )
    if whole and support.native_gap(folder) and read_json(folder / "config.json").get("auto_map"):
        # Fetching runs nothing: only model.trust_remote_code does.
        weights = [name for name in names if re.fullmatch(r"[^/]+\.py", name)] + weights
    return repo.download(weights)
