"""Qwen2 has biases on its queries, keys and values. Qwen3 has norms there, and maybe experts.

Qwen3.5 has Gated DeltaNet in three layers of four, and a gate on the attention of the others.
"""

from evalharness.checkpoint.architecture import Architecture, DeltaNet, Experts, Layer, Mlp
from evalharness.checkpoint.families import parts
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.rope import LINEAR

_QWEN3_5 = {"head_dim": 256, "num_key_value_heads": 4, "partial_rotary_factor": 0.25}
_QWEN3_5_MOE = {"num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8}
_RENAMES = (
    # A text model may be saved under its parent's names, and transformers 5.5 repeated them.
    (r"^model\.(language_model\.)+", "model."),
    (r"^(model\.)?(mtp|visual)\..*", ""),  # `mtp` is a head for drafts
)


def qwen2(config: Config) -> Architecture:
    layer = Layer(parts.attention(config, qkv_bias=True, output_bias=False), parts.mlp(config))
    return parts.decoder(config, [layer for _ in config.layers])


def qwen3(config: Config) -> Architecture:
    config = config.with_defaults(head_dim=128)
    layer = Layer(parts.attention(config, qk_norm="each head"), parts.mlp(config))
    return parts.decoder(config, [layer for _ in config.layers])


def qwen3_moe(config: Config) -> Architecture:
    config = config.with_defaults(num_key_value_heads=4, num_experts_per_tok=8, num_experts=128)
    mixer = parts.attention(config, qk_norm="each head")
    return parts.decoder(config, [Layer(mixer, _mlp(config, index)) for index in config.layers])


def qwen3_5_text(config: Config) -> Architecture:
    return _hybrid(config, parts.mlp(config))


def qwen3_5_moe_text(config: Config) -> Architecture:
    config = config.with_defaults(**_QWEN3_5_MOE)
    config.only(norm_topk_prob=True, decoder_sparse_step=1, mlp_only_layers=[])
    shared, width = config.size("shared_expert_intermediate_size"), "moe_intermediate_size"
    return _hybrid(
        config, parts.experts(config, width, "num_experts", renormalized=True, shared=shared)
    )


def _hybrid(config: Config, mlp: Mlp | Experts) -> Architecture:
    config = config.with_defaults(**_QWEN3_5)
    config.only(attn_output_gate=True, linear_conv_kernel_dim=4, mamba_ssm_dtype="float32")
    if config.get("output_gate_type") != "silu":
        config.only(output_gate_type="swish")
    delta = DeltaNet(
        key_heads=config.size("linear_num_key_heads", 16),
        value_heads=config.size("linear_num_value_heads", 32),
        key_dim=config.size("linear_key_head_dim", 128),
        value_dim=config.size("linear_value_head_dim", 128),
        taps=4,
    )
    if delta.value_heads % delta.key_heads:
        raise config.malformed("linear_num_value_heads", "a multiple of linear_num_key_heads")
    attention = parts.attention(config, partial_rope=True, output_gate=True, qk_norm="each head")
    kinds = parts.layer_types(config, config.size("full_attention_interval", 4), others=LINEAR)
    layers = [Layer(delta if kind == LINEAR else attention, mlp) for kind in kinds]
    return parts.decoder(config, layers, norm_offset=1.0, renames=_RENAMES)


def _mlp(config: Config, index: int) -> Mlp | Experts:
    count = config.key("num_local_experts", "num_experts")
    if (
        config.get(count) == 0
        or index in (config.get("mlp_only_layers") or [])
        or (index + 1) % config.size("decoder_sparse_step", 1)
    ):
        return parts.mlp(config)
    renormalized = bool(config.get("norm_topk_prob"))
    return parts.experts(config, "moe_intermediate_size", count, renormalized=renormalized)
