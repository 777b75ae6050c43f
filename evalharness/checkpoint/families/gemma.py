"""Gemma 3 has norms on inputs and outputs, GELU, and a window in five layers of six."""

from typing import Any

from evalharness.checkpoint.architecture import Architecture, Layer, Norms
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import rope_settings_by_type

# The configs of models that also take images may leave out any of these.
DEFAULTS = {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "max_position_embeddings": 131_072,
    "sliding_window": 4096,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
MIXER_NORMS = Norms("input_layernorm", "post_attention_layernorm")
MLP_NORMS = Norms("pre_feedforward_layernorm", "post_feedforward_layernorm")


def gemma3_text(config: Config) -> Architecture:
    config = config.with_defaults(**DEFAULTS)
    config.only(
        attn_logit_softcapping=None, final_logit_softcapping=None, use_bidirectional_attention=False
    )
    ropes = rope_settings_by_type(config, config.number("rope_local_base_freq", 10_000.0))
    layers = [
        Layer(
            parts.attention(
                config,
                rope=ropes[kind],
                window=parts.window(config, kind),
                scale=config.number("query_pre_attn_scalar") ** -0.5,
                qk_norm="each head",
            ),
            parts.mlp(config),
            MIXER_NORMS,
            MLP_NORMS,
        )
        for kind in parts.layer_types(config, config.size("sliding_window_pattern", 6))
    ]
    return decoder(config, layers, norm_offset=1.0)


def decoder(config: Config, layers: list[Layer], **changes: Any) -> Architecture:
    scale = config.size("hidden_size") ** 0.5
    return parts.decoder(
        config, layers, activation="gelu_pytorch_tanh", embedding_scale=scale, **changes
    )
