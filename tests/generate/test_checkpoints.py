"""Real weights, unusual checkpoints, and what is refused."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from evalharness.checkpoint.families import read_architecture
from evalharness.errors import UserError
from evalharness.generate import hardware, memory, saved
from evalharness.generate.kernels.cpu import kernels as cpu_kernels
from evalharness.generate.parity import logit_error
from evalharness.generate.requests import Request
from tests.generate.models import (
    generate,
    greedy_reference,
    random_prompts,
    reference_logits,
    save_random_checkpoint,
)

QUESTIONS = ["What is 17 + 25?", "Solve $x^2 - 5x + 6 = 0$.", "Name a prime.", "Why is $0! = 1$?"]


@pytest.fixture(scope="module")
def smollm2():
    files = ["*.json", "model.safetensors"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    encoded = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        chats, add_generation_prompt=True
    )
    return folder, [tuple(ids) for ids in encoded["input_ids"]]


@pytest.fixture
def altered(checkpoints, tmp_path):
    def alter(weights=None, **config):
        folder = shutil.copytree(checkpoints["qwen3"], tmp_path / "altered")
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))
        if weights:
            save_file(weights(load_file(folder / "model.safetensors")), tmp_path / "new")
            (tmp_path / "new").replace(folder / "model.safetensors")
        return folder

    return alter


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": 1}, {"batch_size": 128}, {"batch_size": 3, "compile": True}],
    ids=str,
)
def test_real_weights_give_the_tokens_of_transformers(smollm2, settings):
    folder, prompts = smollm2
    responses = generate(folder, [Request(prompt, 24) for prompt in prompts], **settings)
    assert responses == [greedy_reference(folder, prompt, 24) for prompt in prompts]


def test_real_weights_in_bfloat16_err_no_more_than_in_transformers(smollm2):
    (folder, prompts), logits = smollm2, []
    [response] = generate(folder, [Request(prompts[1], 40)], logits=logits, dtype="bfloat16")
    exact = reference_logits(folder, prompts[1], response)
    theirs = reference_logits(folder, prompts[1], response, torch.bfloat16)
    assert logit_error(logits[0], exact) <= 1.2 * logit_error(theirs, exact)


def assert_matches_transformers(folder):
    prompts = random_prompts([3, 90])
    responses = generate(folder, [Request(prompt, 8) for prompt in prompts])
    assert responses == [greedy_reference(folder, prompt, 8) for prompt in prompts]


def test_a_shape_that_the_fast_kernels_lack(tmp_path):
    assert_matches_transformers(save_random_checkpoint("llama", tmp_path, head_dim=24))


def test_weights_outlive_the_mapping_that_they_were_read_from(checkpoints, monkeypatch):
    monkeypatch.setattr(saved, "MOST_MAPPED", 0)
    assert_matches_transformers(checkpoints["llama"])


def test_a_cpu_without_avx512(checkpoints, monkeypatch):
    for module in (hardware, cpu_kernels):
        monkeypatch.setattr(module, "cpu_has", lambda feature: False)
    assert hardware.choose_dtype("auto", "cpu") == "float32"
    assert_matches_transformers(checkpoints["qwen2"])


def test_rope_as_transformers_4_wrote_it(altered):
    scaling = {"type": "linear", "factor": 4.0}
    assert_matches_transformers(altered(rope_parameters=None, rope_theta=1e6, rope_scaling=scaling))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "gemma2"}, "model_type=gemma2"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, "architectures="),
        ({"hidden_act": "gelu"}, "hidden_act=gelu"),
        ({"use_sliding_window": True}, "use_sliding_window=True"),
        ({"layer_types": ["sliding_attention"] * 2}, "layer_types=sliding_attention"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "rope_type=dynamic"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor=0.5"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config="),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(altered, config, named):
    with pytest.raises(UserError, match=named):
        read_architecture(altered(**config))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "model.norm.weight"}, "lacks model.norm"),
        (lambda w: w | {"model.norm.weight": torch.ones(3)}, r"as \[3\], not \[192\]"),
        (lambda w: w | {"model.layers.0.mlp.up_proj.bias": torch.ones(320)}, "no place for"),
        (lambda w: w | {"model.norm.weight": torch.full([192], torch.nan)}, "NaN"),
        (lambda w: w | {"model.norm.weight": torch.zeros(192)}, "end in zeros"),
    ],
)
def test_faulty_weights_are_named(altered, weights, message):
    with pytest.raises(UserError, match=message):
        generate(altered(weights), [Request([1, 2], 3)])


def test_a_cut_weights_file_is_named(altered):
    path = altered() / "model.safetensors"
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(UserError, match=r"Cannot read .*model\.safetensors"):
        generate(path.parent, [Request([1, 2], 3)])


def test_a_model_too_large_is_refused_before_it_loads(altered):
    with pytest.raises(UserError, match="The model needs"):
        generate(altered(intermediate_size=10**11), [Request([1], 1)])


def test_a_batch_too_large_for_memory_runs_with_fewer_rows(checkpoints, monkeypatch):
    folder, prompts = checkpoints["qwen3"], random_prompts([70] * 40)
    requests = [Request(prompt, 4) for prompt in prompts]
    roomy = generate(folder, requests)
    monkeypatch.setattr(memory, "free_bytes", lambda *_: memory.OVERHEAD + 15_000_000)

    assert generate(folder, requests, batch_size=10**6) == roomy
    with pytest.raises(UserError, match="Lower max_new_tokens"):
        generate(folder, [Request([1], 8000)])


def test_a_cap_ends_at_the_context_and_a_longer_prompt_is_refused(altered):
    folder = altered(max_position_embeddings=20)
    assert len(generate(folder, [Request([1] * 15, 100)])[0]) == 5
    with pytest.raises(UserError, match="A prompt has 20 tokens"):
        generate(folder, [Request([1] * 20, 100)])


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_never_falls_back():
    with pytest.raises(UserError, match="device=cpu"):
        hardware.choose_device("cuda")


def test_a_large_tensor_leaves_memory_with_its_last_use(tmp_path, monkeypatch):
    """Even if nothing more is read from its file, as with a shard of one embedding."""
    monkeypatch.setattr(saved, "MOST_MAPPED", 2**20)
    save_file({"table": torch.ones(2**22)}, path := tmp_path / "shard.safetensors")

    def resident():
        return sum(one.rss for one in psutil.Process().memory_maps() if one.path == str(path))

    with ExitStack() as files:
        table = saved.open_tensors([path], files)["table"]()
        assert table.sum() == 2**22 and resident() >= table.nbytes
        del table
        assert resident() < 2**22
