"""A checkpoint's config.json, with each value checked as it is read."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.errors import UserError

NO_LIMIT = 2**20  # the context of a model that states none, such as one without positions
MOST_LAYERS = 10_000
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")

# Settings that change any family's forward pass, with the one value that we compute.
IMPLEMENTED = {
    "mlp_bias": False,
    "use_sliding_window": False,
    "rope_interleaved": False,
    "is_causal": True,
    "quantization_config": None,
    "dual_chunk_attention_config": None,
    "auto_map": None,
}


class UnsupportedModel(UserError):
    """A sound checkpoint that our own model would compute wrongly."""

    def __init__(self, folder: Path, setting: str, value: object) -> None:
        self.setting = f"{setting}={str(value)[:80]}"
        super().__init__(
            f"{folder / 'config.json'} sets {self.setting}, which our engine lacks. With "
            "model.backend=auto, transformers runs this model."
        )


@dataclass(frozen=True)
class Config:
    folder: Path
    values: dict[str, Any]

    @property
    def layers(self) -> range:
        count = self.size("num_hidden_layers")
        if count > MOST_LAYERS:
            raise self.malformed("num_hidden_layers", f"at most {MOST_LAYERS:,}")
        return range(count)

    @property
    def context(self) -> int:
        stated = next(filter(None, map(self.get, _CONTEXT_KEYS)), NO_LIMIT)
        rope = self.get("rope_scaling") or self.get("rope_parameters") or {}
        if rope.get("rope_type", rope.get("type")) == "yarn":
            original = rope.get("original_max_position_embeddings") or 0
            return int(max(stated, original * (rope.get("factor") or 1)))
        return int(stated) if stated > 0 else NO_LIMIT

    def with_defaults(self, **defaults: Any) -> "Config":
        """What the family's class in transformers takes for keys that are left out."""
        return Config(self.folder, defaults | self.values)

    def changed(self, **values: Any) -> "Config":
        return Config(self.folder, self.values | values)

    def without(self, name: str) -> "Config":
        """For a setting that the caller implements."""
        return self.changed(**{name: None})

    def section(self, name: str) -> "Config":
        if not isinstance(self.get(name) or {}, dict):
            raise self.malformed(name, "an object")
        return Config(self.folder, self.get(name) or {})

    def text_side(self, model_type: str) -> "Config":
        """Of a model that also takes images or sound. The outer config ties the head, or not."""
        text = self.section("text_config")
        text.only(model_type=model_type)
        text.refuse_unimplemented()
        tied = {name: self.values[name] for name in self.values.keys() & {"tie_word_embeddings"}}
        return text.changed(**tied)

    def get(self, name: str) -> Any:
        return self.values.get(name)

    def key(self, alias: str, name: str) -> str:
        """For a setting with two names. As in transformers, the alias wins."""
        return alias if alias in self.values else name

    def size(self, name: str, default: int | None = None) -> int:
        return int(self._positive(name, default, (int,), "a whole number"))

    def count(self, name: str) -> int:
        """A size that may be 0, or left out."""
        return self.size(name) if self.get(name) else 0

    def number(self, name: str, default: float | None = None) -> float:
        return self._positive(name, default, (int, float), "a number")

    def only(self, **implemented: object) -> None:
        """Leave the model to transformers if it sets any of these to another value."""
        for name, value in implemented.items():
            if self.get(name) not in (None, value):
                raise self.unsupported(name)

    def refuse_unimplemented(self) -> None:
        self.only(**IMPLEMENTED)

    def unsupported(self, name: str, value: object = None) -> UnsupportedModel:
        return UnsupportedModel(self.folder, name, self.get(name) if value is None else value)

    def malformed(self, name: str, wanted: str) -> UserError:
        setting = f"{name}={self.get(name)!r}"
        return UserError(f"{self.folder / 'config.json'} sets {setting}, which must be {wanted}.")

    def _positive(
        self, name: str, default: float | None, kinds: tuple[type, ...], wanted: str
    ) -> float:
        """The kernels trust these numbers, and check no bounds."""
        if default is not None and self.get(name) is None:
            return default
        if name not in self.values:
            raise UserError(f"{self.folder / 'config.json'} lacks {name!r}. Save the model again.")
        value: float = self.values[name]
        if type(value) not in kinds or not 0 < value < math.inf:
            raise self.malformed(name, f"{wanted} above 0")
        return value
