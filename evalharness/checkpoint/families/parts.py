"""The parts that families share, read from the keys that they share. Keywords change a field."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from evalharness.checkpoint.architecture import Architecture, Attention, Experts, Layer, Mlp
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import FULL, LINEAR, SLIDING, read_rope, rope_settings

# The renames for a checkpoint that also has parts for images or sound.
TEXT_ALONE = (
    (r"^(model\.)?(visual|vision_\w+|audio_\w+|embed_(vision|audio)|multi_modal_\w+)\..*", ""),
    (r"^language_model\.", ""),
    (r"^model\.language_model\.", "model."),
)


def attention(
    config: Config, rope: dict[str, Any] | None = None, partial_rope: bool = False, **changes: Any
) -> Attention:
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        wanted = f"a multiple of num_key_value_heads={kv_heads}"
        raise config.malformed("num_attention_heads", wanted)
    head_dim = config.size("head_dim", config.size("hidden_size") // heads)
    if head_dim % 2 or not head_dim:
        raise config.unsupported("head_dim", head_dim)
    biased = bool(config.get("attention_bias"))
    rotation = read_rope(config, rope or rope_settings(config), head_dim, partial_rope)
    usual = Attention(heads, kv_heads, head_dim, head_dim**-0.5, rotation)
    return replace(usual, **{"qkv_bias": biased, "output_bias": biased, **changes})


def mlp(config: Config) -> Mlp:
    return Mlp(config.size("intermediate_size"))


def experts(
    config: Config,
    width: str,
    count: str,
    chosen: str = "num_experts_per_tok",
    kind: type[Experts] = Experts,
    **fields: Any,
) -> Experts:
    """`width`, `count` and `chosen` are the keys that give them."""
    if config.size(chosen) > config.size(count):
        raise config.malformed(chosen, f"at most {count}={config.size(count)}")
    return kind(config.size(width), config.size(count), config.size(chosen), **fields)


def layer_types(config: Config, full_every: int | None, others: str = SLIDING) -> list[str]:
    """As the config lists them, or else full for every so many."""
    stated: list[str] | None = config.get("layer_types")
    if not stated:
        return [FULL if full_every and (i + 1) % full_every == 0 else others for i in config.layers]
    if other := set(stated) - {FULL, others}:
        raise config.unsupported("layer_types", ", ".join(sorted(other)))
    if len(stated) != len(config.layers):
        raise config.malformed("layer_types", "one for each layer")
    return stated


def window(config: Config, layer_type: str) -> int | None:
    slides = layer_type == SLIDING and config.get("sliding_window") is not None
    return config.size("sliding_window") if slides else None


def decoder(config: Config, layers: Iterable[Layer], **changes: Any) -> Architecture:
    config.number("max_position_embeddings")
    usual = Architecture(
        layers=tuple(layers),
        hidden=config.size("hidden_size"),
        vocab=config.size("vocab_size"),
        context=config.context,
        norm_eps=config.number("rms_norm_eps", 1e-6),
        tied=bool(config.get("tie_word_embeddings")),
    )
    shape = replace(usual, **changes)
    config.only(
        hidden_act=shape.activation, hidden_activation=shape.activation, per_layer_config=None
    )
    for stated, layer in zip(config.get("layer_types") or [], shape.layers, strict=False):
        if stated != _layer_type(layer):
            raise config.unsupported("layer_types", stated)
    return shape


def text_side(
    family: Callable[[Config], Architecture], model_type: str, tied: bool
) -> Callable[[Config], Architecture]:
    """The family within a model that also takes images or sound. `tied` is its default."""

    def read(config: Config) -> Architecture:
        shape = family(config.with_defaults(tie_word_embeddings=tied).text_side(model_type))
        return replace(shape, renames=(*TEXT_ALONE, *shape.renames))

    return read


def _layer_type(layer: Layer) -> str:
    if not isinstance(layer.mixer, Attention):
        return LINEAR
    return SLIDING if layer.mixer.window else FULL
