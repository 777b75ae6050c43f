"""gpt-oss has sinks, a short window in every other layer, and experts with biases and a clamp."""

from evalharness.checkpoint.architecture import Architecture, ClampedExperts, Layer
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config

_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}


def gpt_oss(config: Config) -> Architecture:
    config = config.with_defaults(
        head_dim=64,
        num_key_value_heads=8,
        attention_bias=True,
        sliding_window=128,
        rms_norm_eps=1e-5,
        rope_theta=150_000.0,
        num_experts_per_tok=4,
    )
    if not (config.get("rope_scaling") or config.get("rope_parameters")):
        config = config.changed(rope_parameters=_YARN)
    experts = parts.experts(
        config,
        width="intermediate_size",
        count=config.key("num_experts", "num_local_experts"),
        kind=ClampedExperts,
        renormalized=True,
        slope=config.number("swiglu_alpha", 1.702),
        limit=config.number("swiglu_limit", 7.0),
    )
    layers = [
        Layer(parts.attention(config, window=parts.window(config, kind), sinks=True), experts)
        for kind in parts.layer_types(config, full_every=2)
    ]
    return parts.decoder(config, layers)
