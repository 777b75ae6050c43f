"""Gemma 3 has norms on inputs and outputs, GELU, and a window in five layers of six."""

from dataclasses import replace

from evalharness.checkpoint.architecture import Architecture, Layer, Norms
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import rope_settings_by_type

# The configs of models that also take images may leave out any of these.
_DEFAULTS = {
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


def gemma3_text(config: Config) -> Architecture:
    config = config.with_defaults(**_DEFAULTS)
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
            mixer_norms=Norms("input_layernorm", "post_attention_layernorm"),
            mlp_norms=Norms("pre_feedforward_layernorm", "post_feedforward_layernorm"),
        )
        for kind in parts.layer_types(config, config.size("sliding_window_pattern", 6))
    ]
    return parts.decoder(
        config,
        layers,
        activation="gelu_pytorch_tanh",
        norm_offset=1.0,
        embedding_scale=config.size("hidden_size") ** 0.5,
    )


def gemma3(config: Config) -> Architecture:
    """The text side of a model that also takes images."""
    text = config.with_defaults(tie_word_embeddings=True).text_side("gemma3_text")
    return replace(gemma3_text(text), renames=parts.TEXT_ALONE)
