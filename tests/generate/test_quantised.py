"""FP8 and MXFP4 checkpoints, against transformers in float32."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from evalharness.checkpoint.families import read_architecture
from evalharness.checkpoint.support import native_gap
from evalharness.errors import UserError
from evalharness.generate.parity import logit_error
from evalharness.generate.requests import Request
from tests.generate.models import generate, random_prompts, reference_logits, save_random_checkpoint
from tests.pins import need_pinned

[PROMPT] = random_prompts([30])
BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def compressed(strategy, weights=None, **changes):
    stated = {"num_bits": 8, "type": "float", "strategy": strategy, "symmetric": True}
    stated |= {"block_structure": [128, 128] if strategy == "block" else None} | (weights or {})
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": stated}},
        "kv_cache_scheme": None,
        "sparsity_config": {},
    } | changes


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_random_checkpoint("qwen3_moe", tmp_path_factory.mktemp("base"))


def save(base, folder, tensors, quantisation=None):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((base / "config.json").read_text())
    config |= {"quantization_config": quantisation} if quantisation else {}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def in_fp8(tensors, ending, block):
    """As saved, and the weights that those stand for. A block of None covers a whole side."""
    saved, exact = dict(tensors), dict(tensors)
    for name in [name for name in tensors if "_proj" in name]:
        *experts, rows, columns = tensors[name].shape
        height, width = block[0] or rows, block[1] or columns
        scales = (0.5 + torch.rand(*experts, -(-rows // height), -(-columns // width))) / 500
        each = scales[..., torch.arange(rows)[:, None] // height, torch.arange(columns) // width]
        saved[name] = (tensors[name] / each).to(torch.float8_e4m3fn)
        saved[name + ending] = scales.view(1) if scales.numel() == 1 else scales
        exact[name] = saved[name].float() * each
    return saved, exact


def assert_same_logits(ours, theirs, **settings):
    logits = []
    [response] = generate(ours, [Request(PROMPT, 3)], logits=logits, **settings)
    assert logit_error(logits[0], reference_logits(theirs, PROMPT, response)) < 1e-4


@pytest.mark.parametrize(
    ("quantisation", "ending", "block"),
    [
        (BLOCKS, "_scale_inv", (128, 128)),  # The model's widths cut the last blocks short.
        ({"quant_method": "fp8", "activation_scheme": "static"}, "_scale", (None, None)),
        (compressed("tensor", format="naive-quantized"), "_scale", (None, None)),
        (compressed("channel"), "_scale", (1, None)),
        (compressed("block"), "_scale", (128, 128)),
    ],
)
def test_fp8_weights_are_multiplied_by_their_scales(base, tmp_path, quantisation, ending, block):
    saved, exact = in_fp8(load_file(base / "model.safetensors"), ending, block)
    saved["model.layers.0.self_attn.q_proj.input_scale"] = torch.ones(1)
    ours = save(base, tmp_path / "ours", saved, quantisation)
    assert_same_logits(ours, save(base, tmp_path / "exact", exact))


def test_fp8_as_transformers_dequantises_it(base, tmp_path):
    need_pinned("transformers", "older ones leave experts in FP8")
    saved, _ = in_fp8(load_file(base / "model.safetensors"), "_scale_inv", (32, 64))
    folder = save(base, tmp_path, saved, BLOCKS | {"weight_block_size": [32, 64]})
    assert_same_logits(folder, folder)


def test_fp8_experts_that_are_saved_stacked(base, tmp_path):
    state = transformers.AutoModelForCausalLM.from_pretrained(base).state_dict()
    saved, exact = in_fp8({k: v.clone() for k, v in state.items()}, "_scale_inv", (128, 128))
    ours = save(base, tmp_path / "ours", saved, BLOCKS)
    assert_same_logits(ours, save(base, tmp_path / "exact", exact))


@pytest.mark.parametrize(
    ("scale", "message"),
    [(None, "without a scale"), (torch.ones(3, 3), r"as \[192, 192\], with scales as \[3, 3\]")],
)
def test_a_scale_that_is_missing_or_misshapen_is_named(base, tmp_path, scale, message):
    saved, _ = in_fp8(load_file(base / "model.safetensors"), "_scale_inv", (128, 128))
    saved["model.layers.0.self_attn.o_proj.weight_scale_inv"] = scale
    save(base, tmp_path, {name: one for name, one in saved.items() if one is not None}, BLOCKS)
    with pytest.raises(UserError, match=f"o_proj.weight .*{message}"):
        generate(tmp_path, [Request(PROMPT, 1)])


@pytest.mark.parametrize(
    ("quantisation", "gap"),
    [
        ({"quant_method": "mxfp4"}, "quantization_config="),
        ({"quant_method": "fbgemm_fp8"}, "quantization_config="),
        (BLOCKS | {"expert_dtype": "fp4"}, "expert_dtype=fp4"),
        (BLOCKS | {"weight_block_size": [0, 128]}, "weight_block_size="),
        (compressed("channel", {"type": "int"}), "type=int"),
        (compressed("channel", {"symmetric": False}), "symmetric=False"),
        (compressed("group"), "strategy=group"),
        (compressed("tensor", format="nvfp4-pack-quantized"), "format=nvfp4"),
        (compressed("tensor", kv_cache_scheme={"num_bits": 8}), "kv_cache_scheme="),
        (compressed("tensor", transform_config={"config_groups": {}}), "transform_config="),
    ],
)
def test_any_other_quantisation_goes_to_transformers(base, tmp_path, quantisation, gap):
    assert native_gap(save(base, tmp_path, {}, quantisation)).startswith(gap)


@pytest.mark.parametrize("kernels", ["fast", "plain"])
def test_mxfp4_experts_stay_packed(tmp_path, kernels):
    base = save_random_checkpoint("gpt_oss", tmp_path / "base")
    saved = load_file(base / "model.safetensors")
    exact = dict(saved)
    for name in [name for name in saved if name.endswith("_proj")]:
        experts, inputs, outputs = saved.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        saved |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        exact[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    ours = save(base, tmp_path / "ours", saved, {"quant_method": "mxfp4"})
    assert_same_logits(ours, save(base, tmp_path / "exact", exact), kernels=kernels)
    size = sum(tensor.nbytes for tensor in saved.values())
    assert read_architecture(ours).weight_bytes(4) == pytest.approx(size, rel=0.02)

    shutil.copy(base / "config.json", ours)
    with pytest.raises(UserError, match="applies this quantisation's scales"):
        generate(ours, [Request(PROMPT, 1)])
