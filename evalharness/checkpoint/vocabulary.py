"""A checkpoint's vocabulary: its tokenizer.json, and the tokens that other files add to it."""

import hashlib
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tokenizers

from evalharness.checkpoint.files import first_file, read_json
from evalharness.core.paths import cache_folder
from evalharness.core.text import first_line, install_command
from evalharness.errors import UserError

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
TOKENIZER_FILES = (
    *VOCABULARIES,
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def tokenizer_file(folder: Path) -> Path:
    """The folder's own, or one that transformers converts, once, into the cache."""
    found = first_file(folder, VOCABULARIES)
    if found is None:
        raise UserError(
            f"{folder} has no tokenizer.json. Save the tokenizer beside the weights: "
            "AutoTokenizer.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)."
        )
    if found.name == "tokenizer.json":
        return found
    digest = hashlib.sha256()
    for name in (*TOKENIZER_FILES, "config.json"):
        digest.update((folder / name).read_bytes() if (folder / name).is_file() else b"\0")
    converted = cache_folder() / "tokenizers" / f"{digest.hexdigest()[:32]}.json"
    if not converted.is_file():
        _convert(found, converted)
    return converted


def add_listed_tokens(backend: tokenizers.Tokenizer, folder: Path) -> list[str]:
    """Add the tokens that only the folder's other files list, as transformers does on loading."""
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    added = []
    for number, token in listed_tokens(folder):
        if token.content in known:
            continue
        known.add(token.content)
        if backend.token_to_id(token.content) is None:
            added.append(token.content)
        backend.add_tokens([token])
        if number not in (None, given := backend.token_to_id(token.content)):
            raise UserError(
                f"{folder} lists the added token {token.content!r} as {number}, but by its "
                f"tokenizer.json it would be {given}. Save the tokenizer that the model was "
                "trained with there, with `save_pretrained`."
            )
    return added


def listed_tokens(folder: Path) -> list[tuple[int | None, tokenizers.AddedToken]]:
    """Those with numbers, in order, and then the special tokens that are only named."""
    config = read_json(folder / "tokenizer_config.json")
    named = read_json(folder / "special_tokens_map.json") | config
    special = [token for name, token in named.items() if name.endswith("_token")]
    try:
        for name in ("additional_special_tokens", "extra_special_tokens"):
            more = named.get(name) or []
            special += more.values() if isinstance(more, dict) else more
        tokens = [_token(one, special=True) for one in special if isinstance(one, str | dict)]
        by_text = {token.content: token for token in tokens if token.content}
        if decoder := config.get("added_tokens_decoder"):
            numbered = {int(number): _token(one, special=False) for number, one in decoder.items()}
        else:
            numbered = {
                int(number): by_text.get(text) or _token(text, special=False)
                for text, number in read_json(folder / "added_tokens.json").items()
            }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The lists of added tokens in {folder} are damaged ({error!r}). "
            "Save the tokenizer again."
        ) from None
    return [*sorted(numbered.items()), *((None, token) for token in by_text.values())]


def _token(saved: str | dict[str, Any], special: bool) -> tokenizers.AddedToken:
    saved = {"content": saved} if isinstance(saved, str) else saved
    flags = {"special": special} | {name: saved[name] for name in _TOKEN_FLAGS if name in saved}
    return tokenizers.AddedToken(saved["content"], **flags)


def _convert(source: Path, target: Path) -> None:
    problem = f"{source.parent} has {source.name} but no tokenizer.json"
    if not find_spec("transformers"):
        install = install_command("transformers")
        raise UserError(f"{problem}. Converting it needs transformers: {install}.")
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(source.parent, trust_remote_code=False)
        text = loaded.backend_tokenizer.to_str()
    except Exception as error:  # Each tokenizer's class raises its own.
        cause = first_line(error, 200)
        raise UserError(f"{problem}, and transformers can't convert it: {cause}") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (whole := Path(scratch, target.name)).write_text(text, encoding="utf-8")
        whole.replace(target)
