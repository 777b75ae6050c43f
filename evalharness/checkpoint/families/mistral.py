"""Mistral is Llama with a window, if it sets one. Ministral lists the layers that have it.

Mixtral has experts.
"""

from evalharness.checkpoint.architecture import Architecture, Layer
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import SLIDING

MIXTRAL_RENAMES = (
    (r"\.block_sparse_moe\b", ".mlp"),
    (r"(experts\.\d+)\.w1\.", r"\1.gate_proj."),
    (r"(experts\.\d+)\.w2\.", r"\1.down_proj."),
    (r"(experts\.\d+)\.w3\.", r"\1.up_proj."),
)


def mistral(config: Config) -> Architecture:
    config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
    config.only(attention_bias=False)
    layers = [
        Layer(parts.attention(config, window=parts.window(config, kind)), parts.mlp(config))
        for kind in parts.layer_types(config, full_every=None)
    ]
    return parts.decoder(config, layers)


def mixtral(config: Config) -> Architecture:
    config = config.with_defaults(
        num_key_value_heads=8,
        num_local_experts=8,
        num_experts_per_tok=2,
        rms_norm_eps=1e-5,
        rope_theta=1e6,
    )
    config.only(attention_bias=False)
    count = config.key("num_experts", "num_local_experts")
    layer = Layer(
        parts.attention(config, window=parts.window(config, SLIDING)),
        parts.experts(config, "intermediate_size", count, renormalized=True),
    )
    return parts.decoder(config, [layer for _ in config.layers], renames=MIXTRAL_RENAMES)
