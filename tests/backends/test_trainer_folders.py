"""Checkpoints as training leaves them."""

import fractions
import json
import pickle
import shutil

import peft
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalharness.checkpoint import vocabulary
from evalharness.checkpoint.locate import locate
from evalharness.checkpoint.responses import StopStrings
from evalharness.errors import UserError
from evalharness.generate.requests import Request
from tests.backends.test_adapters import assert_matches
from tests.backends.test_transformers import generate
from tests.generate.models import save_random_checkpoint

BACKENDS = ["native", "transformers"]
REQUESTS = [Request([5, 6, 7], 8)]


@pytest.mark.parametrize("lora", [False, True])
def test_what_transformers_trainer_leaves(tiny_llama, tmp_path, lora):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama, use_cache=False)
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=10, save_steps=5, learning_rate=0.01, use_cpu=True, report_to="none"
    )
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
    transformers.Trainer(model, arguments, train_dataset=rows).train()

    with pytest.raises(UserError, match=r"Did you mean .*checkpoint-10\? For all 2"):
        locate(str(tmp_path), None)
    if not lora:
        with pytest.raises(UserError, match="Save the tokenizer"):
            locate(str(tmp_path / "checkpoint-10"), None)
    transformers.AutoTokenizer.from_pretrained(tiny_llama).save_pretrained(tmp_path)
    found = locate(str(tmp_path / "checkpoint-10"), None)
    assert found.tokenizer.file.parent == tmp_path
    assert found.tokenizer.chat_templates == locate(str(tiny_llama)).tokenizer.chat_templates
    for backend in BACKENDS:
        assert_matches(model.eval(), found.folder, found.adapter, backend, found.vocab)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_wrapped_names_and_pickled_weights(tiny_llama, tmp_path, backend, file):
    folder = shutil.copytree(
        tiny_llama, tmp_path / "saved", ignore=lambda *_: ["model.safetensors"]
    )
    weights = {
        "module._orig_mod." + name.replace(".mlp", "._checkpoint_wrapped_module.mlp"): tensor
        for name, tensor in load_file(tiny_llama / "model.safetensors").items()
    }
    (torch.save if file.endswith(".bin") else save_file)(weights, folder / file)
    assert folder / file in locate(str(folder), None).files
    assert generate(folder, REQUESTS, backend=backend) == generate(tiny_llama, REQUESTS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pickle_of_other_objects_is_not_loaded(tiny_llama, tmp_path, backend):
    shutil.copy(tiny_llama / "config.json", tmp_path)
    torch.save({"weight": fractions.Fraction(1, 2)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"could run code|Weights only load failed"):
        generate(tmp_path, REQUESTS, backend=backend)


def test_tied_weights_saved_under_the_heads_name(tmp_path):
    folder = save_random_checkpoint("qwen3", tmp_path / "usual")
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file(weights, tmp_path / "model.safetensors")
    shutil.copy(folder / "config.json", tmp_path)
    assert generate(tmp_path, REQUESTS, backend="native") == generate(folder, REQUESTS)


@pytest.mark.parametrize(
    ("file", "advice"),
    [
        ("zero_to_fp32.py", "DeepSpeed"),
        ("pytorch_model_fsdp_0", "accelerate merge-weights"),
        ("model_world_size_8_rank_0.pt", "verl"),
        ("optimizer.pt", "no model.safetensors"),
    ],
)
def test_a_folder_without_whole_weights_says_how_to_get_them(tiny_llama, tmp_path, file, advice):
    shutil.copy(tiny_llama / "config.json", tmp_path)
    (tmp_path / file).touch()
    with pytest.raises(UserError, match=advice):
        locate(str(tmp_path), None)


@pytest.mark.parametrize("given", [".", "global_step_10", "global_step_10/actor/huggingface"])
def test_each_of_verls_folders_gets_its_advice(tiny_llama, tmp_path, given):
    (config := tmp_path / "global_step_10/actor/huggingface").mkdir(parents=True)
    shutil.copy(tiny_llama / "config.json", config)
    (config.parent / "model_world_size_8_rank_0.pt").touch()
    with pytest.raises(UserError, match="actor holds verl's shards"):
        locate(str(tmp_path / given))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("prefix", ["", "pretrained_model."])
def test_a_value_head_is_left_out(tiny_llama, tmp_path, backend, prefix):
    weights = {
        prefix + name: one for name, one in load_file(tiny_llama / "model.safetensors").items()
    }
    weights |= {"v_head.summary.weight": torch.ones(1, 64), "v_head.summary.bias": torch.ones(1)}
    weights["score.weight"] = torch.ones(1, 64)
    torch.save(weights, tmp_path / "pytorch_model.bin")
    shutil.copy(tiny_llama / "config.json", tmp_path)
    assert generate(tmp_path, REQUESTS, backend=backend) == generate(tiny_llama, REQUESTS)


def save_fp8(source, folder, scale_name, scale_shape, **quantisation):
    """Give the unquantised weights that the saved ones stand for."""
    weights, saved = load_file(source / "model.safetensors"), {}
    for name in [name for name in weights if "_proj" in name]:
        saved[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        saved[name + scale_name] = torch.full(scale_shape, 1 / 64)
        weights[name] = saved[name].float() / 64
    save_file(weights | saved, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config |= {"quantization_config": quantisation} if quantisation else {}
    (folder / "config.json").write_text(json.dumps(config))
    return weights


@pytest.mark.parametrize(
    ("backend", "quantisation"),
    [
        ("native", {}),
        ("transformers", {}),
        ("transformers", {"quant_method": "fp8", "weight_block_size": None}),
        ("auto", {"quant_method": "modelopt", "quant_algo": "FP8"}),
    ],
)
def test_scales_are_never_dropped(tiny_llama, tmp_path, backend, quantisation):
    save_fp8(tiny_llama, tmp_path, "_scale", (), **quantisation)
    with pytest.raises(UserError, match="applies this quantisation's scales"):
        generate(tmp_path, REQUESTS, backend=backend)


def test_scales_that_transformers_applies(tiny_llama, tmp_path):
    blocks = {"quant_method": "fp8", "weight_block_size": [64, 64]}
    weights = save_fp8(tiny_llama, tmp_path, "_scale_inv", (1, 1), **blocks)
    save_file(weights, shutil.copytree(tiny_llama, tmp_path / "plain") / "model.safetensors")
    scaled = generate(tmp_path, REQUESTS, backend="transformers")
    assert scaled == generate(tmp_path / "plain", REQUESTS)


def test_an_older_tokenizer_is_converted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    real = locate("distilbert/distilgpt2", None)
    for file in real.files:
        (tmp_path / file.name).symlink_to(file)
    tokenizers.Tokenizer.from_file(str(real.tokenizer.file)).model.save(str(tmp_path))
    texts = ["Is  1/2 ≥ 0.5?\n\nYes<|endoftext|>"]
    assert locate(str(tmp_path), None).tokenizer.encode(texts) == real.tokenizer.encode(texts)

    monkeypatch.setattr(vocabulary, "find_spec", lambda name: None)
    assert locate(str(tmp_path), None).tokenizer.size == 50257
    (tmp_path / "added_tokens.json").write_text('{"<new>": 50257}')
    with pytest.raises(UserError, match="needs transformers"):
        locate(str(tmp_path), None)


def test_a_stop_rule_can_be_sent_to_a_worker(tiny_llama):
    tokenizer = locate(str(tiny_llama), None).tokenizer
    rule = pickle.loads(pickle.dumps(StopStrings(tokenizer, ["b"], False)))
    assert list(map(rule.watch(), tokenizer.encode(["ab"])[0])) == [False, True]
