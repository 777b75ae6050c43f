"""Text to tokens and back, with the checkpoint's chat template and end tokens."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from evalharness.checkpoint.chat_template import ChatTemplate
from evalharness.checkpoint.files import read_json
from evalharness.checkpoint.vocabulary import tokenizer_file
from evalharness.errors import UserError


class Tokenizer:
    def __init__(self, folder: Path, model_folder: Path | None = None) -> None:
        """`model_folder` holds the weights, where they were saved apart from the tokenizer."""
        self.file = tokenizer_file(folder)
        try:
            self._backend = tokenizers.Tokenizer.from_file(str(self.file))
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{self.file} is damaged: {error}") from None
        # A tokenizer saved during training keeps these, and would cut prompts silently.
        self._backend.no_truncation()
        self._backend.no_padding()
        self._folder = folder
        self._model_folder = model_folder or folder
        self._config = read_json(folder / "tokenizer_config.json")
        named = read_json(folder / "special_tokens_map.json") | self._config
        self._special = {
            name: token.get("content", "") if isinstance(token, dict) else token
            for name, token in named.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def __reduce__(self) -> tuple[type, tuple[Path, Path]]:
        return Tokenizer, (self._folder, self._model_folder)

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
    def chat_template(self) -> ChatTemplate | None:
        file = self._folder / "chat_template.jinja"
        try:
            source = file.read_text(encoding="utf-8-sig") if file.is_file() else None
        except UnicodeDecodeError:
            raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        source = source or self._config.get("chat_template")
        source = source or read_json(self._folder / "chat_template.json").get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        return ChatTemplate(source, self._special) if source else None

    def end_ids(self, chat: bool, extra: Sequence[str] = ()) -> frozenset[int]:
        """Every end token that the checkpoint declares anywhere, and the user's `extra` ones."""
        ids: list[int | None] = []
        folders, names = {self._folder, self._model_folder}, ("config", "generation_config")
        for folder, name in itertools.product(folders, names):
            config = read_json(folder / f"{name}.json")
            declared = ((config.get("text_config") or {}) | config).get("eos_token_id")
            ids += declared if isinstance(declared, list) else [declared]
            if not all(isinstance(one, int | None) for one in ids):
                raise UserError(
                    f"{folder / name}.json sets eos_token_id={declared!r}. Give token numbers."
                )
        if "eos_token" in self._special:
            ids.append(self._backend.token_to_id(self._special["eos_token"]))
        if chat:
            ids.append(self._end_of_turn())
        for token in extra:
            ids.append(self._backend.token_to_id(token))
            if ids[-1] is None:
                raise UserError(f"model.end_tokens: '{token}' is not one token. Use prompt.stop=.")
        return frozenset(one for one in ids if one is not None and one >= 0)

    def _end_of_turn(self) -> int | None:
        """The special token that closes a reply. Models tuned from a base often omit it."""
        assert self.chat_template
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "REPLY"}]
        try:
            _, found, after = self.chat_template.render(turns, open_turn=False).rpartition("REPLY")
        except UserError:
            return None
        added = self._backend.get_added_tokens_decoder().items()
        closers = (id for id, token in added if token.special and after.startswith(token.content))
        return next(closers, None) if found else None
