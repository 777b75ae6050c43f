"""The quantised formats that our engine reads. Any other is left to transformers."""

from dataclasses import replace

from evalharness.checkpoint.architecture import Architecture, ClampedExperts, Fp8
from evalharness.checkpoint.families.config import Config

KEY = "quantization_config"


def with_quantisation(shape: Architecture, config: Config) -> Architecture:
    if config.get(KEY) is None:
        return shape
    stated = config.section(KEY)
    method, mlps = stated.get("quant_method"), [layer.mlp for layer in shape.layers]
    stated.only(kv_cache_scheme=None)
    if method == "fp8":
        stated.only(fmt="e4m3", expert_dtype="fp8")
        return replace(shape, fp8=Fp8(_block(stated, "weight_block_size")))
    if method == "compressed-tensors":
        return replace(shape, fp8=_compressed_tensors(stated))
    clamped = [mlp for mlp in mlps if isinstance(mlp, ClampedExperts)]
    if method == "mxfp4" and clamped == mlps:
        pairs = zip(shape.layers, clamped, strict=True)
        layers = (replace(layer, mlp=replace(mlp, packed=True)) for layer, mlp in pairs)
        return replace(shape, layers=tuple(layers))
    raise config.unsupported(KEY)


def _compressed_tensors(stated: Config) -> Fp8:
    for name in ("sparsity_config", "moe_sparsity_config", "transform_config"):
        if stated.get(name):
            raise stated.unsupported(name)
    blocks, groups = set(), stated.section("config_groups")
    if not groups.values:
        raise stated.unsupported("config_groups")
    for group in map(groups.section, groups.values):
        layout = group.get("format") or stated.get("format")
        if layout not in ("float-quantized", "naive-quantized"):
            raise stated.unsupported("format", layout)
        weights = group.section("weights").with_defaults(type="int")
        weights.only(num_bits=8, type="float", symmetric=True, dynamic=False, group_size=None)
        if weights.get("strategy") not in ("tensor", "channel", "block"):
            raise weights.unsupported("strategy")
        blocks.add(_block(weights, "block_structure"))
    if len(blocks - {None}) > 1:
        raise stated.unsupported("block_structure", blocks)
    return Fp8(next(filter(None, blocks), None))


def _block(stated: Config, name: str) -> tuple[int, int] | None:
    match stated.get(name):
        case None:
            return None
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
    raise stated.unsupported(name)
