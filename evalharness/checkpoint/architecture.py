"""A checkpoint's shape, from its config.json."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.checkpoint.files import read_json
from evalharness.errors import UserError

FAMILIES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}

# Settings that change the forward pass, with the one value that our model computes.
IMPLEMENTED = {
    "hidden_act": "silu",
    "mlp_bias": False,
    "use_sliding_window": False,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "is_causal": True,
    "quantization_config": None,
    "dual_chunk_attention_config": None,
    "auto_map": None,
}

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "vocab_size",
)
_NUMBERS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_SIZES, (int,)),
    **dict.fromkeys(["num_key_value_heads", "head_dim"], (int, type(None))),
    **dict.fromkeys(["max_position_embeddings", "rms_norm_eps", "rope_theta"], (int, float)),
}


class UnsupportedModel(UserError):
    """A sound checkpoint that our own model would compute wrongly."""

    def __init__(self, folder: Path, setting: str, value: object) -> None:
        self.setting = f"{setting}={str(value)[:80]}"
        super().__init__(
            f"{folder / 'config.json'} sets {self.setting}, which our engine lacks. It runs "
            "unquantised Llama, Qwen2 and Qwen3 checkpoints with full attention and default, "
            "linear or llama3 rope. With model.backend=auto, transformers runs the rest."
        )


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int
    norm_eps: float
    rope_frequencies: tuple[float, ...]  # radians a position, for each pair of a head's channels
    qkv_bias: bool
    output_bias: bool
    qk_norm: bool
    tied: bool

    @property
    def layer_parameters(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return self.hidden * (attention + 3 * self.intermediate)

    @property
    def parameters(self) -> int:
        embeddings = self.vocab * self.hidden * (1 if self.tied else 2)
        return self.layers * self.layer_parameters + embeddings

    @property
    def cache_values_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_dim


def read_architecture(folder: Path) -> Architecture:
    config = read_json(folder / "config.json")
    _refuse_unimplemented(folder, config)
    _refuse_malformed(folder, config)
    family = config["model_type"]
    try:
        heads = config["num_attention_heads"]
        usual_head_dim = 128 if family == "qwen3" else config["hidden_size"] // heads
        head_dim = config.get("head_dim") or usual_head_dim
        attention_bias = family != "qwen2" and bool(config.get("attention_bias"))
        return Architecture(
            layers=config["num_hidden_layers"],
            hidden=config["hidden_size"],
            intermediate=config["intermediate_size"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=head_dim,
            vocab=config["vocab_size"],
            context=int(config["max_position_embeddings"]),
            norm_eps=config.get("rms_norm_eps", 1e-6),
            rope_frequencies=_rope_frequencies(folder, config, head_dim),
            qkv_bias=family == "qwen2" or attention_bias,
            output_bias=attention_bias,
            qk_norm=family == "qwen3",
            tied=bool(config.get("tie_word_embeddings")),
        )
    except KeyError as key:
        raise UserError(f"{folder / 'config.json'} lacks {key}. Save the model again.") from None


def _refuse_unimplemented(folder: Path, config: dict[str, Any]) -> None:
    family = config.get("model_type")
    if family not in FAMILIES:
        raise UnsupportedModel(folder, "model_type", family)
    # FSDP saves the class under a prefixed name.
    if any(not name.endswith(FAMILIES[family]) for name in config.get("architectures") or []):
        raise UnsupportedModel(folder, "architectures", config["architectures"])
    if other_layers := set(config.get("layer_types") or []) - {"full_attention"}:
        raise UnsupportedModel(folder, "layer_types", ", ".join(sorted(other_layers)))
    settings = config | _rope_settings(config)
    for name, value in IMPLEMENTED.items():
        if settings.get(name) not in (None, value):
            raise UnsupportedModel(folder, name, settings[name])


def _refuse_malformed(folder: Path, config: dict[str, Any]) -> None:
    """The kernels trust these numbers, and check no bounds."""
    settings = config | _rope_settings(config)
    for name, kinds in _NUMBERS.items():
        value = settings.get(name, 1)
        if type(value) not in kinds or (value is not None and not 0 < value < math.inf):
            wanted = "a number" if float in kinds else "a whole number"
            raise UserError(
                f"{folder / 'config.json'} sets {name}={value!r}, which must be {wanted} above 0."
            )
    heads, kv_heads = config.get("num_attention_heads", 0), config.get("num_key_value_heads") or 1
    if heads % kv_heads:
        raise UserError(
            f"{folder / 'config.json'} sets num_attention_heads={heads}, which must be a multiple "
            f"of num_key_value_heads={kv_heads}."
        )


def _rope_settings(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 writes `rope_scaling` beside `rope_theta`; 5 writes `rope_parameters`."""
    written = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_theta": config.get("rope_theta", 10_000.0), **written}


def _rope_frequencies(folder: Path, config: dict[str, Any], head_dim: int) -> tuple[float, ...]:
    rope = _rope_settings(config)
    kind = rope.get("rope_type", rope.get("type", "default"))
    frequencies = [rope["rope_theta"] ** (-channel / head_dim) for channel in range(0, head_dim, 2)]
    if kind == "default":
        return tuple(frequencies)
    if kind == "linear":
        return tuple(frequency / rope["factor"] for frequency in frequencies)
    if kind == "llama3":
        return tuple(_llama3_frequency(frequency, rope) for frequency in frequencies)
    raise UnsupportedModel(folder, "rope_scaling.rope_type", kind)


def _llama3_frequency(frequency: float, rope: dict[str, Any]) -> float:
    """Slow channels are stretched by `factor`, fast ones kept, and those between are blended."""
    turns = rope["original_max_position_embeddings"] * frequency / math.tau
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = 0.0 if turns <= low else 1.0 if turns >= high else (turns - low) / (high - low)
    return frequency * (kept + (1 - kept) / rope["factor"])
