"""LoRA adapters, against peft running them unmerged."""

import json
import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalharness.checkpoint.locate import locate
from evalharness.errors import UserError
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.backends.transformers_model import load_model
from evalharness.generate.requests import Continuation
from evalharness.generate.settings import EngineSettings
from tests.backends.test_transformers import GROUPED, SMALL, engine_for, save_family
from tests.generate.models import VOCAB, save_random_checkpoint
from tests.pins import need_pinned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to trainers

ENDS = ["embed_tokens", "lm_head"]
ADAPTERS = {
    "usual": {},
    "every layer": {"target_modules": "all-linear", "use_rslora": True},
    "patterns": {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 3}},
    "parameter": {"target_parameters": ["o_proj.weight"], "alpha_pattern": {"o_proj.weight": 3}},
    "dora": {"target_modules": ["k_proj", "down_proj"], "use_dora": True},
    "biases": {"bias": "all", "lora_bias": True},
    "dora on the embedding": {"target_modules": ["embed_tokens"], "use_dora": True},
    "some tokens": {"trainable_token_indices": [40, 9]},
    "some added tokens": {
        "trainable_token_indices": {"embed_tokens": [VOCAB + 1, VOCAB]},
        "vocab": VOCAB + 2,
    },
    "embedding": {"target_modules": ["embed_tokens"]},
    "head": {"target_modules": ["lm_head"]},
    "whole embedding": {"modules_to_save": ["embed_tokens", "norm"]},
    "kept tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "kept tied, low rank": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "added tokens": {"modules_to_save": ENDS, "vocab": VOCAB + 5},
    "added tokens, head": {"modules_to_save": ["lm_head"], "vocab": VOCAB + 5},
    "added tokens, low rank": {"target_modules": ENDS, "vocab": VOCAB + 5},
}


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "untied"])
def base(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return save_random_checkpoint("llama", folder, tie_word_embeddings=request.param)


def train(base, folder, vocab=None, step=0.05, auto="AutoModelForCausalLM", **config):
    """Save an adapter whose every trainable value has moved, and give peft's model."""
    model = getattr(transformers, auto).from_pretrained(base, dtype=torch.float32)
    if vocab:
        model.resize_token_embeddings(vocab, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=4, **config))
    torch.manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += step * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def assert_matches(model, base, adapter, backend, vocab=VOCAB):
    context, tokens = [9, 80, 200, 7, 31, vocab - 1], [3, 40, vocab - 1]
    with torch.no_grad():
        steps = model(torch.tensor([context + tokens[:-1]])).logits[0, -3:].log_softmax(-1)
    with engine_for(base, backend, adapter=adapter and str(adapter)) as engine:
        [score] = run_to_end(engine, [Continuation(context, tokens)])
    assert score.log_probability == pytest.approx(float(steps[range(3), tokens].sum()), abs=2e-4)


@pytest.mark.parametrize("config", ADAPTERS.values(), ids=ADAPTERS)
def test_a_merged_adapter_gives_pefts_likelihoods(base, tmp_path, config):
    model = train(base, tmp_path, **config)
    for backend in ("native", "transformers"):
        assert_matches(model, base, tmp_path, backend, config.get("vocab", VOCAB))


@pytest.mark.parametrize("use_dora", [False, True])
def test_an_adapter_on_transposed_weights(tmp_path, use_dora):
    base = save_family("gpt2", tmp_path / "base")
    model = train(base, tmp_path / "lora", target_modules=["c_attn", "c_proj"], use_dora=use_dora)
    assert_matches(model, base, tmp_path / "lora", "transformers")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("config", [{}, {"use_dora": True}], ids=["lora", "dora"])
def test_an_update_far_below_the_last_bit_is_kept(tmp_path, dtype, config):
    """The share of peft's update that arrives is the projection of ours on it."""
    kind, folder = getattr(torch, dtype), save_random_checkpoint("qwen3", tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=kind)
    model.save_pretrained(folder)
    before = model.lm_head.weight.detach().float()
    step = torch.finfo(kind).eps / 200
    tuned = train(folder, tmp_path, step=step, target_modules=["lm_head"], **config)
    exact = tuned.merge_and_unload().lm_head.weight.detach()

    def share(weight):
        return float(((weight - before) * (exact - before)).sum() / (exact - before).square().sum())

    assert share(exact.to(kind)) < 0.2
    settings = {"adapter": str(tmp_path), "dtype": dtype, "kernels": "plain"}
    with engine_for(folder, "native", **settings) as engine:
        ours = engine.open().weights.head.weight
    assert share(ours) == pytest.approx(1, abs=0.1)
    assert torch.equal(ours, load_model(folder, EngineSettings(**settings)).lm_head.weight)


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": "all-linear"},
        {"target_parameters": ["down_proj", "gate_up_proj"], "rank_pattern": {"down_proj": 2}},
        {"target_modules": [], "target_parameters": ["mlp.experts.down_proj", "mlp.gate.weight"]},
    ],
)
def test_an_adapter_on_experts(tmp_path, config):
    base = save_family("mixtral", tmp_path / "base")
    assert_matches(
        train(base, tmp_path / "lora", **config), base, tmp_path / "lora", "transformers"
    )


def test_an_adapter_from_when_each_expert_was_a_module(tmp_path):
    base, adapter = save_family("mixtral", tmp_path / "base"), tmp_path / "lora"
    peft.LoraConfig(r=2, target_modules=["w1", "w2", "w3"]).save_pretrained(adapter)
    weights, tensors = load_file(base / "model.safetensors"), {}
    for name in [name for name in weights if ".experts." in name]:
        outputs, inputs = weights[name].shape
        a, b = 0.1 * torch.randn(2, inputs), 0.1 * torch.randn(outputs, 2)
        module = f"base_model.model.{name.removesuffix('.weight')}"
        tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        weights[name] += 8 / 2 * b @ a
    save_file(tensors, adapter / "adapter_model.safetensors")
    save_file(weights, shutil.copytree(base, tmp_path / "merged") / "model.safetensors")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    for backend in ("native", "transformers"):
        assert_matches(merged, base, adapter, backend)


@pytest.mark.parametrize("family", ["mistral3", "qwen3_5"])
def test_a_model_that_also_takes_images(tmp_path, family):
    """transformers has no text class for the first, and one with other names for the second."""
    text = GROUPED | {"vocab_size": VOCAB, "initializer_range": 0.3}
    vision = SMALL | {"intermediate_size": 8, "head_dim": 8}
    if family == "qwen3_5":
        need_pinned("transformers", "older ones need a recurrent layer")
        text["layer_types"] = ["full_attention"] * 2
        vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    settings = {"target_modules": "all-linear", "rank_pattern": {r"language_model\..*q_proj": 2}}
    model = train(tmp_path, tmp_path / "lora", auto="AutoModelForImageTextToText", **settings)
    assert_matches(model, tmp_path, tmp_path / "lora", "transformers")


@pytest.mark.parametrize("whole_state", [False, True])
def test_an_older_adapter(base, tmp_path, whole_state):
    config = {"modules_to_save": ENDS, "use_dora": True}
    model = train(base, tmp_path, VOCAB + 5, **config)
    change(tmp_path, merge_weights=True, enable_lora=None)
    state = model.state_dict() if whole_state else peft.get_peft_model_state_dict(model)
    torch.save(state | {"v_head.summary.bias": torch.ones(1)}, tmp_path / "adapter_model.bin")
    (tmp_path / "adapter_model.safetensors").unlink()
    for backend in ("native", "transformers"):
        assert_matches(model, base, tmp_path, backend, VOCAB + 5)


@pytest.fixture
def adapter(tiny_llama, tmp_path):
    train(tiny_llama, tmp_path / "lora")
    return tmp_path / "lora"


def change(adapter, **settings):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_an_adapter_finds_its_base_and_brings_its_own_tokenizer(tiny_llama, adapter):
    alone, paired = locate(str(adapter), None), locate(str(tiny_llama), None, str(adapter))
    assert (alone.folder, alone.adapter, alone.native_gap) == (tiny_llama, adapter, None)
    assert alone.files == paired.files
    assert {path.parent for path in alone.files} == {tiny_llama, adapter}

    (adapter / "chat_template.jinja").write_text("its own")
    assert locate(str(adapter)).tokenizer.chat_templates == {"default": "its own"}

    for name in ("tokenizer.json", "config.json"):
        shutil.copy(tiny_llama / name, adapter)
    tuned = locate(str(adapter), None)
    assert (tuned.folder, tuned.tokenizer.file.parent) == (tiny_llama, adapter)
    assert len(tuned.tokenizer.end_ids(None)) == 6
    assert tuned.store_key


def test_an_adapter_below_its_base_is_not_passed_over(tiny_llama, adapter, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "merged")
    shutil.copytree(
        adapter, folder / "checkpoint-5"
    )  # as beside a model that was merged at the end
    assert locate(str(folder)).adapter is None
    inner = shutil.copytree(adapter, folder / "lora_adapter")
    with pytest.raises(UserError, match=f"add model.adapter={inner}"):
        locate(str(folder))
    assert locate(str(folder), None, str(inner)).adapter == inner
    assert locate(str(folder), None, "none").adapter is None


@pytest.mark.parametrize("place", ["huggingface/lora_adapter/default", "lora_adapter"])
def test_an_adapter_further_from_its_base_is_not_passed_over(tiny_llama, adapter, tmp_path, place):
    folder = shutil.copytree(tiny_llama, tmp_path / "actor" / "huggingface")
    shutil.copytree(adapter, folder / "checkpoint-5" / "ref")
    assert locate(str(folder)).adapter is None
    inner = shutil.copytree(adapter, folder.parent / place)
    with pytest.raises(UserError, match=f"add model.adapter={inner}"):
        locate(str(folder))


def test_a_named_adapter_takes_the_tokenizer_above_it(tiny_llama, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    peft.get_peft_model(model, peft.LoraConfig(), adapter_name="sft").save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_llama).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"Did you mean .*sft"):
        locate(str(tmp_path))
    assert locate(str(tmp_path / "sft")).tokenizer.file.parent == tmp_path


def test_a_base_that_has_moved_can_be_named(tiny_llama, adapter):
    change(adapter, base_model_name_or_path=str(adapter / "gone"))
    with pytest.raises(UserError, match=r"model\.path=BASE_MODEL model\.adapter="):
        locate(str(adapter), None)
    assert locate(str(tiny_llama), None, str(adapter)).adapter == adapter


def test_an_adapter_beside_whole_weights_is_neither_dropped_nor_applied_unasked(
    tiny_llama, adapter
):
    shutil.copytree(tiny_llama, adapter, dirs_exist_ok=True)
    with pytest.raises(UserError, match="both a whole model and an adapter"):
        locate(str(adapter), None)
    assert locate(str(adapter), None, str(adapter)).adapter == adapter


@pytest.mark.parametrize(
    "setting",
    [
        {"peft_type": "IA3"},
        {"task_type": "SEQ_CLS"},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 1]]},
        {"lora_alpha": 0},
        {"enable_lora": [True, False, True]},
        {"alora_invocation_tokens": [3]},
        {"a_later_feature": True},
    ],
    ids=str,
)
def test_a_feature_that_we_lack_is_refused_by_name(adapter, setting):
    change(adapter, **setting)
    with pytest.raises(UserError, match=f"sets {next(iter(setting))}="):
        locate(str(adapter), None)


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda w: {}, "holds no tensors"),
        (lambda w: {k: torch.empty(0) for k in w}, "without being gathered"),
        (lambda w: {k: v * ("lora_A" in k) for k, v in w.items()}, "would score as its base"),
        (lambda w: {"visual." + k: v for k, v in w.items()}, "would score as its base"),
        (lambda w: {k.replace("layers.0", "layers.7"): v for k, v in w.items()}, "has no place"),
        (lambda w: {k: v for k, v in w.items() if "lora_B" not in k}, "lacks .*lora_B"),
        (lambda w: {k: torch.cat([v, v]) for k, v in w.items()}, "no rank-4 update"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(tiny_llama, adapter, backend, damage, message):
    path = adapter / "adapter_model.safetensors"
    save_file(damage({name: one.clone() for name, one in load_file(path).items()}), path)
    with (
        pytest.raises(UserError, match=message),
        engine_for(tiny_llama, backend, adapter=str(adapter)) as engine,
    ):
        engine.open()


def test_our_engine_merges_without_peft_or_transformers(adapter):
    script = f"""
import sys
from evalharness.checkpoint.locate import locate
from evalharness.generate.backends.choice import EngineSettings, make_engine
found = locate({str(adapter)!r}, None)
assert "torch" not in sys.modules
make_engine(found.folder, EngineSettings(adapter=str(found.adapter), kernels="plain")).open()
assert not {{"peft", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
