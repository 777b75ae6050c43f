"""Gemma 4 has Gemma 3's norms, and wider heads in its full layers. Its sizes differ in the rest."""

from dataclasses import replace
from typing import Any

from evalharness.checkpoint.architecture import Architecture, Attention, DenseAndExperts, Layer, Mlp
from evalharness.checkpoint.families import gemma, parts
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import FULL, SLIDING

_FULL_ROPE = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
_ROPES: dict[str, Any] = {FULL: _FULL_ROPE, SLIDING: {"rope_theta": 10_000.0}}
_DEFAULTS = gemma.DEFAULTS | {
    "vocab_size": 262_144,
    "vocab_size_per_layer_input": 262_144,
    "hidden_size_per_layer_input": 256,
    "num_hidden_layers": 30,
    "sliding_window": 512,
}


def gemma4_text(config: Config) -> Architecture:
    config = config.with_defaults(**_DEFAULTS)
    config.only(use_bidirectional_attention="vision", rope_scaling=None)
    kinds = [*parts.layer_types(config, full_every=6)[:-1], FULL]
    own = len(kinds) - config.count("num_kv_shared_layers")  # layers with a cache of their own
    sources = {kind: index for index, kind in enumerate(kinds[: max(own, 0)])}
    if set(sources) != set(kinds):
        raise config.malformed("num_kv_shared_layers", "few enough to leave a layer of each type")
    layers: list[Layer] = []
    for index, kind in enumerate(kinds):
        mixer, shares = _attention(config, index, kind), index >= own
        if shares:
            if mixer != layers[sources[kind]].mixer:
                raise config.unsupported("per_layer_config")
            mixer = replace(mixer, shares=sources[kind])
        layers.append(_layer(config, mixer, wide=shares and config.get("use_double_wide_mlp")))
    if embedding := config.count("hidden_size_per_layer_input"):
        config.only(vocab_size_per_layer_input=config.size("vocab_size"))
    cap = config.get("final_logit_softcapping")
    return gemma.decoder(
        config.without("per_layer_config"),
        layers,
        layer_embedding=embedding,
        logit_cap=None if cap is None else config.number("final_logit_softcapping"),
    )


def gemma4_unified_text(config: Config) -> Architecture:
    config = config.with_defaults(max_position_embeddings=262_144, sliding_window=1024)
    config.only(hidden_size_per_layer_input=0, enable_moe_block=False)
    return gemma4_text(config.changed(hidden_size_per_layer_input=0))


def _attention(config: Config, index: int, kind: str) -> Attention:
    return parts.attention(
        config.changed(**_heads(config, index, kind)),
        rope=(config.get("rope_parameters") or _ROPES).get(kind),
        window=parts.window(config, kind),
        scale=1.0,
        qk_norm="each head",
        value_norm=True,
        keys_as_values=kind == FULL and bool(config.get("attention_k_eq_v")),
    )


def _heads(config: Config, index: int, kind: str) -> dict[str, Any]:
    """The published configs say what full layers change. transformers now saves it by layer."""
    if "per_layer_config" in config.values:
        by_layer = config.get("per_layer_config") or {}
        heads: dict[str, Any] = next(
            (by_layer[key] for key in by_layer if key.isdecimal() and int(key) == index), {}
        )
        if heads.keys() - {"head_dim", "num_key_value_heads"}:
            raise config.unsupported("per_layer_config", heads)
        return heads
    heads = {"head_dim": config.size("global_head_dim", 512)}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads"):
        heads["num_key_value_heads"] = config.size("num_global_key_value_heads")
    return heads if kind == FULL else {}


def _layer(config: Config, mixer: Attention, wide: bool) -> Layer:
    dense = Mlp(config.size("intermediate_size") * (2 if wide else 1))
    layer = Layer(mixer, dense, gemma.MIXER_NORMS, gemma.MLP_NORMS, scaled=True)
    if not config.get("enable_moe_block"):
        return layer
    keys = "moe_intermediate_size", "num_experts", "top_k_experts"
    both = parts.experts(config, *keys, DenseAndExperts, renormalized=True, shared=dense.width)
    return replace(layer, mlp=both, mlp_norms=gemma.MLP_NORMS._replace(before=None))
