"""A LoRA adapter as peft saves it: its settings, its tensors' names, and what we refuse."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.checkpoint.families.granite import ROUTER_RENAME
from evalharness.checkpoint.families.mistral import MIXTRAL_RENAMES
from evalharness.checkpoint.files import (
    ADAPTER_WEIGHTS,
    WEIGHTS,
    first_file,
    read_json,
    tensor_shapes,
    unwrapped,
)
from evalharness.errors import UserError, require

CONFIG = "adapter_config.json"
MERGE_IT = (
    "Load it with peft in float32, save the result of `merge_and_unload`, and evaluate that with "
    "dtype=float32."
)

# Settings that we apply, that the saved tensors show, or that only matter in training.
# peft turns every other feature off with an empty value, so any other that is set is refused.
_UNDERSTOOD = re.compile(
    "r|lora_alpha|rank_pattern|alpha_pattern|use_rslora|use_dora|fan_in_fan_out|bias|lora_bias"
    "|target_modules|exclude_modules|layers_to_transform|layers_pattern|modules_to_save"
    "|base_model_name_or_path|revision|auto_mapping|peft_version|inference_mode|lora_dropout"
    "|eva_config|megatron_core|qalora_group_size|runtime_config|ensure_weight_tying"
    "|modules_to_tie|target_modules_to_tie|trainable_token_indices|target_parameters|merge_weights"
)
_ONE_OF = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    # The others (PiSSA, OLoRA, CorDA, LoftQ) change the base model's weights too.
    "init_lora_weights": (True, False, None, "gaussian", "eva", "orthogonal"),
}

# In order, what makes one name of the many that a tensor is saved under.
_RENAMES = {
    # peft's wrapper, and those of a model that also takes images
    r"^(base_model\.|model\.|language_model\.|text_model\.)+": "",
    # the adapter's name, in a state dict that peft did not save itself
    r"(lora_\w+|modules_to_save|trainable_tokens_delta)\.(?!weight$|bias$)[\w-]+": r"\1",
    r"(lora_magnitude_vector)\.weight$": r"\1",
    r"(base_layer\.)+(?=\w+$)|modules_to_save\.|token_adapter\.": "",
    **dict([*MIXTRAL_RENAMES, ROUTER_RENAME]),  # their names in older transformers
}
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings)\.weight$")


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]
    weights: Path

    @property
    def files(self) -> list[Path]:
        return [self.folder / CONFIG, self.weights]

    def rank(self, module: str) -> int:
        return int(self._for_module(module, "rank_pattern", "r"))

    def scale(self, module: str) -> float:
        alpha, rank = self._for_module(module, "alpha_pattern", "lora_alpha"), self.rank(module)
        return float(alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank))

    def trained_tokens(self, module: str) -> list[int]:
        tokens = self.config.get("trainable_token_indices") or []
        if isinstance(tokens, dict):
            return next((ids for name, ids in tokens.items() if module.endswith(name)), [])
        return tokens

    def targeted_parameters(self, module: str, parameters: Sequence[str]) -> list[str]:
        endings = tuple(f".{plain_name(one)}" for one in self.config.get("target_parameters") or [])
        return [one for one in parameters if f".{plain_name(module)}.{one}".endswith(endings)]

    def vocab(self, of_base: int) -> int:
        """The rows of its embedding, which are more than the base's if training added tokens."""
        for name, saved in self.names.items():
            if _EMBEDDING.search(name):
                return self._shapes[saved][0]
        tokens = self.config.get("trainable_token_indices") or []
        lists = tokens.values() if isinstance(tokens, dict) else [tokens]
        return max([of_base, *(token + 1 for ids in lists for token in ids)])

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """Each saved tensor's name by its plain name, less the untrained twins of trained ones."""
        names: dict[str, str] = {}
        for name in self._shapes:
            if ".original_module." not in name:
                twin = names.setdefault(plain_name(name), name)
                require(
                    twin == name or "lora_" not in name,
                    f"{self.weights} holds several adapters: {twin} and {name}. "
                    "Save each with peft's `save_pretrained`.",
                )
        return names

    def _not_gathered(self, found: str) -> UserError:
        return UserError(
            f"{self.weights} holds {found}, as happens when a sharded model (ZeRO-3, FSDP) is "
            "saved without being gathered. Save the adapter again."
        )

    @functools.cached_property
    def _shapes(self) -> dict[str, Sequence[int]]:
        shapes = {unwrapped(name): shape for name, shape in tensor_shapes(self.weights).items()}
        if not shapes:
            raise self._not_gathered("no tensors")
        for name, shape in shapes.items():
            if 0 in shape:
                raise self._not_gathered(f"an empty {name}")
        return shapes

    def _for_module(self, module: str, exceptions: str, usual: str) -> float:
        patterns = (self.config.get(exceptions) or {}).items()
        matches = (value for key, value in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
        return float(next(matches, self.config.get(usual, 8)))


def plain_name(name: str) -> str:
    """A tensor's or module's name, in the form that an adapter and its model have in common."""
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def is_adapter(folder: Path) -> bool:
    """Trainers put a base's config.json, or a value head's weights, beside one, but not both."""
    has_model = first_file(folder, WEIGHTS) and (folder / "config.json").is_file()
    return (folder / CONFIG).is_file() and not has_model


def is_step(name: str) -> bool:
    """Whether a folder of this name is one that a trainer saves along the way."""
    return re.fullmatch(r"checkpoint-\d+|last-checkpoint", name) is not None


def inner_adapters(folder: Path) -> list[Path]:
    """Those in folders of their own, as verl and peft save them. Earlier steps are not meant."""
    found = (path.parent for path in folder.glob(f"*/{CONFIG}"))
    return sorted(path for path in found if not is_step(path.name))


def read_adapter(folder: Path) -> Adapter:
    config = read_json(folder / CONFIG)
    weights = first_file(folder, ADAPTER_WEIGHTS)
    if not config or not weights:
        lacking = ADAPTER_WEIGHTS[0] if config else CONFIG
        raise UserError(f"{folder} has no {lacking}. Give a folder from peft's save_pretrained.")
    refused = [key for key, allowed in _ONE_OF.items() if config.get(key) not in allowed]
    refused += [
        key
        for key, value in config.items()
        if value and key not in _ONE_OF and not _UNDERSTOOD.fullmatch(key)
    ]
    if refused:
        setting = f"{refused[0]}={str(config.get(refused[0]))[:80]}"
        raise UserError(f"{folder / CONFIG} sets {setting}, which is not implemented. {MERGE_IT}")
    for key in ("r", "lora_alpha"):
        value = config.get(key, 8)
        require(
            type(value) in (int, float) and value != 0,
            f"{folder / CONFIG} sets {key}={value!r}, which cancels the adapter. verl writes 0 "
            "where it finds no record. Put the value from training there.",
        )
    return Adapter(folder, config, weights)
