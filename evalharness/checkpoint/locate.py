"""From `model.path` to a folder on this machine."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from evalharness.checkpoint.architecture import Architecture, read_architecture, weight_files
from evalharness.checkpoint.tokenizer import Tokenizer
from evalharness.errors import UserError
from evalharness.hub import Repo, is_hub_id

_NEEDED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SMALL_FILES = (
    *_NEEDED,
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors.index.json",
)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    revision: str | None  # the Hub's commit
    architecture: Architecture
    tokenizer: Tokenizer


def locate(path: str, revision: str | None) -> Checkpoint:
    """A folder wins over a Hub id, and a cached checkpoint is used without asking the Hub."""
    local = Path(path).expanduser()
    if local.exists():
        return _read(_checked_folder(local), None)
    if any(character in path for character in "*?,"):
        raise UserError(f"There is no folder {path}. Add -m to sweep over several checkpoints.")
    if not is_hub_id(path):
        raise UserError(f"model.path={path} is neither a folder nor a Hub id.")
    repo = Repo("model", path, revision, f"give model.path= a folder (there is none at {path})")
    folder = repo.cached()
    if folder is None or not _is_whole(folder):
        folder = _download(repo)
    return _read(folder, folder.name)


def _read(folder: Path, revision: str | None) -> Checkpoint:
    return Checkpoint(folder, revision, read_architecture(folder), Tokenizer(folder))


def _checked_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise UserError(f"model.path={folder} is a file. Give the checkpoint's folder.")
    if (folder / "config.json").is_file():
        return folder.absolute()
    if (folder / "adapter_config.json").is_file():
        raise UserError(f"{folder} is an adapter. Merge it into its base model and save that.")
    inner = next(folder.glob("*/config.json"), None)
    advice = f"Did you mean {inner.parent}?" if inner else "Give a folder from save_pretrained."
    raise UserError(f"{folder} has no config.json. {advice}")


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(UserError):
        needed = [folder / name for name in _NEEDED] + weight_files(folder)
        return all(path.is_file() for path in needed)
    return False


def _download(repo: Repo) -> Path:
    """Weights come last: their presence marks a whole download, and we may refuse the config."""
    names = [file.rfilename for file in repo.info().siblings]
    weights = [name for name in names if name.startswith("model") and name.endswith(".safetensors")]
    if "config.json" not in names or not weights:
        raise UserError(f"{repo.id} lacks config.json or safetensors weights, which we need.")
    read_architecture(repo.download([name for name in _SMALL_FILES if name in names]))
    return repo.download([name for name in weights if "/" not in name])
