"""A Hub repository's model or adapter, as a folder in the Hub's cache."""

import contextlib
import re
from pathlib import Path

from evalharness.checkpoint import support
from evalharness.checkpoint.adapter import CONFIG as ADAPTER_CONFIG
from evalharness.checkpoint.adapter import inner_adapters, is_adapter, is_step
from evalharness.checkpoint.files import ADAPTER_WEIGHTS, first_file, read_json, weight_files
from evalharness.checkpoint.tokenizer import MORE_TEMPLATES, TEMPLATE, saved_templates
from evalharness.checkpoint.vocabulary import TOKENIZER_FILES, VOCABULARIES
from evalharness.errors import UserError
from evalharness.hub import Repo, is_settled

_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    support.QUANTISATION,
    ADAPTER_CONFIG,
    *TOKENIZER_FILES,
    TEMPLATE,
    "chat_template.json",
)
# Of each kind, the first pattern that a repository has is downloaded.
_WEIGHTS = (
    r"model[^/]*\.safetensors(\.index\.json)?",
    r"pytorch_model[^/]*\.bin(\.index\.json)?",
)


def fetch(repo: Repo, with_weights: bool = True) -> Path:
    """The newest commit's folder. Without the Hub, the cached one's."""
    folder = repo.cached()
    if folder is None or not is_whole(folder):
        folder = _download(repo, with_weights)
    # Another tool may have left out small files. Where we can't add them, the cache must do.
    with contextlib.suppress(UserError, OSError):
        if _is_out_of_date(repo, folder):
            _download(repo, with_weights)
        optional = ["tokenizer_config.json", "generation_config.json"]
        repo.fill_in(folder, optional if saved_templates(folder) else [*optional, TEMPLATE])
    return folder


def is_whole(folder: Path) -> bool:
    if is_adapter(folder):
        return first_file(folder, ADAPTER_WEIGHTS) is not None
    if not (folder / "config.json").is_file():
        adapters = inner_adapters(folder)
        return bool(adapters) and all(map(is_whole, adapters))
    with contextlib.suppress(UserError):
        has_files = bool(weight_files(folder) and first_file(folder, VOCABULARIES))
        return has_files and is_settled(folder, "tokenizer_config.json")
    return False


def _is_out_of_date(repo: Repo, folder: Path) -> bool:
    """The answer that named the newest commit also lists its files. A pin has no such list."""
    if repo.newest_commit in (None, repo.revision):
        return False
    has_files = all((folder / name).is_file() for name in _small_files(_listed(repo)))
    return not has_files or repo.last_seen_commit != folder.name


def _download(repo: Repo, with_weights: bool) -> Path:
    """Weights come last: their presence marks a whole download, and we may refuse the config."""
    names = _listed(repo)
    matches = ([name for name in names if re.fullmatch(kind, name)] for kind in _WEIGHTS)
    whole = next(filter(None, matches), []) if "config.json" in names else []
    weights = list(whole)
    for place in _adapter_places(names):
        weights += [place + name for name in ADAPTER_WEIGHTS if place + name in names][:1]
    if not weights:
        raise UserError(f"{repo.id} lacks config.json or PyTorch weights, which we need.")
    folder = repo.download(_small_files(names), last=False)
    if whole and support.native_gap(folder):
        if read_json(folder / "config.json").get("auto_map"):
            # Fetching runs nothing: only model.trust_remote_code does.
            weights = [name for name in names if re.fullmatch(r"[^/]+\.py", name)] + weights
        elif not all((folder / name).is_file() for name in whole):
            support.check_transformers(folder)
    return repo.download(weights) if with_weights else folder


def _listed(repo: Repo) -> list[str]:
    return [file.rfilename for file in repo.info().siblings]


def _small_files(names: list[str]) -> list[str]:
    unneeded = (*VOCABULARIES[1:], "merges.txt") if "tokenizer.json" in names else ()
    wanted = {name for name in _SMALL_FILES if name not in unneeded}
    wanted |= {place + ADAPTER_CONFIG for place in _adapter_places(names)}
    return [name for name in names if name in wanted or name.startswith(f"{MORE_TEMPLATES}/")]


def _adapter_places(names: list[str]) -> list[str]:
    """The top of the repository if an adapter is there, or else the folders that hold one."""
    if ADAPTER_CONFIG in names:
        return [""]
    parts = (name.partition("/") for name in names)
    return [f"{top}/" for top, _, rest in parts if rest == ADAPTER_CONFIG and not is_step(top)]
