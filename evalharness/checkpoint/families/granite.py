"""Granite is Llama with four multipliers, and may have experts."""

from dataclasses import replace

from evalharness.checkpoint.architecture import Architecture, Experts, Layer, Mlp
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config

ROUTER_RENAME = (r"router\.layer\.", "router.")
_RENAMES = (
    (r"input_linear\.weight$", "experts.gate_up_proj"),
    (r"output_linear\.weight$", "experts.down_proj"),
    ROUTER_RENAME,
)


def granite(config: Config) -> Architecture:
    return _decoder(config, parts.mlp(config))


def granite_moe(config: Config) -> Architecture:
    experts = parts.experts(
        config.with_defaults(num_local_experts=8, num_experts_per_tok=2),
        width="intermediate_size",
        count="num_local_experts",
        renormalized=True,
        module="block_sparse_moe",
        router="router",
    )
    return replace(_decoder(config, experts), renames=_RENAMES)


def _decoder(config: Config, mlp: Mlp | Experts) -> Architecture:
    config.only(sliding_window=None)
    layer = Layer(parts.attention(config, scale=config.number("attention_multiplier", 1.0)), mlp)
    return parts.decoder(
        config,
        [layer for _ in config.layers],
        embedding_scale=config.number("embedding_multiplier", 1.0),
        residual_scale=config.number("residual_multiplier", 1.0),
        logit_scale=1 / config.number("logits_scaling", 1.0),
    )
