"""Text to tokens and back, with the checkpoint's chat templates and end tokens."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from evalharness.checkpoint.chat_template import QUESTION, ChatTemplate
from evalharness.checkpoint.files import first_file, read_json, read_text
from evalharness.checkpoint.vocabulary import (
    VOCABULARIES,
    add_listed_tokens,
    listed_tokens,
    tokenizer_file,
)
from evalharness.errors import UserError, require

TEMPLATE = "chat_template.jinja"
MORE_TEMPLATES = "additional_chat_templates"
_CONFIGS = ("special_tokens_map.json", "tokenizer_config.json")


_last_loaded: dict[object, tuple[tokenizers.Tokenizer, list[str]]] = {}


def _load(file: Path, folders: Sequence[Path]) -> tuple[tokenizers.Tokenizer, list[str]]:
    """With the tokens that only `folders` list. A sweep's checkpoints share one: it is large."""
    key = file.read_bytes(), repr([listed_tokens(folder) for folder in folders])
    if key not in _last_loaded:
        try:
            backend = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{file} is damaged: {error}") from None
        # A tokenizer saved during training keeps these, and would cut prompts silently.
        backend.no_truncation()
        backend.no_padding()
        added = [one for folder in reversed(folders) for one in add_listed_tokens(backend, folder)]
        _last_loaded.clear()
        _last_loaded[key] = backend, added
    return _last_loaded[key]


class Tokenizer:
    def __init__(self, *folders: Path) -> None:
        """Trainers save only some of the files, so each comes from the first folder that has it."""
        self._folders = folders
        home = self._first_with(VOCABULARIES) or folders[-1]
        self.file = tokenizer_file(home)
        # The folders after its own list another vocabulary's tokens.
        self._backend, self.added_tokens = _load(self.file, folders[: folders.index(home) + 1])
        configured = self._first_with(_CONFIGS) or home
        named = read_json(configured / _CONFIGS[0]) | read_json(configured / _CONFIGS[1])
        self.special_tokens: dict[str, str] = {
            name: token.get("content", "") if isinstance(token, dict) else token
            for name, token in named.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def __reduce__(self) -> tuple[type, tuple[Path, ...]]:
        return Tokenizer, self._folders

    @property
    def size(self) -> int:
        return self._backend.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Exactly these texts, with no token added."""
        return [one.ids for one in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._backend.decode(token_ids, skip_special_tokens=False)

    def decode_all(self, responses: list[Sequence[int]]) -> list[str]:
        return self._backend.decode_batch(responses, skip_special_tokens=False)

    @functools.cached_property
    def start_ids(self) -> list[int]:
        """What the tokenizer puts before raw text: a BOS, or nothing."""
        encoding = self._backend.encode("a")
        return encoding.ids[: [*encoding.special_tokens_mask, 0].index(0)]

    @functools.cached_property
    def chat_templates(self) -> dict[str, str]:
        """Their sources by name. Most checkpoints have only `default`."""
        return next(filter(None, map(saved_templates, self._folders)), {})

    def end_ids(self, chat: ChatTemplate | None, extra: Sequence[str] = ()) -> frozenset[int]:
        """Every end token that the checkpoint declares anywhere, and the user's `extra` ones."""
        ids: list[int | None] = []
        for name, config in self._configs().items():
            declared = config.get("eos_token_id")
            if declared is None:
                declared = (config.get("text_config") or {}).get("eos_token_id")
            ids += declared if isinstance(declared, list) else [declared]
            if not all(isinstance(one, int | None) for one in ids):
                raise UserError(f"{name} sets eos_token_id={declared!r}. Give token numbers.")
        if "eos_token" in self.special_tokens:
            ids.append(self._backend.token_to_id(self.special_tokens["eos_token"]))
        if chat:
            ids.append(self._end_of_turn(chat))
        for token in extra:
            ids.append(self._backend.token_to_id(token))
            if ids[-1] is None:
                raise UserError(f"model.end_tokens: '{token}' is not one token. Use prompt.stop=.")
        return frozenset(one for one in ids if one is not None and one >= 0)

    def _configs(self) -> dict[str, dict[str, Any]]:
        names = ("config.json", "generation_config.json")
        files = (folder / name for folder, name in itertools.product(self._folders, names))
        return {str(file): read_json(file) for file in files}

    def _end_of_turn(self, chat: ChatTemplate) -> int | None:
        """The added token that closes a reply. Models tuned from a base often don't declare it."""

        def around(**thinking: str) -> tuple[str, str, str]:
            turns = [QUESTION, {"role": "assistant", "content": "REPLY", **thinking}]
            return (chat.attempt(turns, add_generation_prompt=False) or "").rpartition("REPLY")

        _, found, after = around()
        before = around(reasoning_content="THOUGHT", thinking="THOUGHT")[0]
        closing, within = self.encode([after.strip(), before.partition("THOUGHT")[2]])
        if not (found and closing) or closing[0] in within:  # It may close thinking too.
            return None
        return closing[0] if closing[0] in self._backend.get_added_tokens_decoder() else None

    def _first_with(self, names: Sequence[str]) -> Path | None:
        return next((folder for folder in self._folders if first_file(folder, names)), None)


class LiveTokenizer(Tokenizer):
    """A copy of one of transformers', since a trainer's is set to pad and to cut."""

    def __init__(self, given: Any, configs: dict[str, dict[str, Any]]) -> None:
        inner = getattr(given, "tokenizer", given)  # A processor holds one.
        require(
            hasattr(inner, "backend_tokenizer"),
            "A model in memory needs its fast tokenizer too: "
            "tokenizer=AutoTokenizer.from_pretrained(BASE_MODEL).",
        )
        self._backend = tokenizers.Tokenizer.from_str(inner.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        named = inner.special_tokens_map.items()
        self.special_tokens = {name: token for name, token in named if isinstance(token, str)}
        self.added_tokens = []
        written = given.chat_template or inner.chat_template or {}
        self.chat_templates = dict(written) if isinstance(written, dict) else {"default": written}
        self._given_configs = configs

    def _configs(self) -> dict[str, dict[str, Any]]:
        return self._given_configs


def saved_templates(folder: Path) -> dict[str, str]:
    """Template files come before the older places in JSON, as in transformers."""
    files = {path.stem: path for path in sorted(folder.glob(f"{MORE_TEMPLATES}/*.jinja"))}
    files["default"] = folder / TEMPLATE
    written: Any = None
    for name in ("tokenizer_config.json", "chat_template.json"):
        written = written or read_json(folder / name).get("chat_template")
    if isinstance(written, list):
        written = {entry["name"]: entry["template"] for entry in written}
    sources = written if isinstance(written, dict) else {"default": written}
    sources |= {name: read_text(path) for name, path in files.items() if path.is_file()}
    return {name: source for name, source in sources.items() if source}
