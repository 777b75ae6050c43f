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
from evalharness.generate.requests import Continuation
from tests.backends.test_transformers import engine_for, save_family
from tests.data.test_hub import ask
from tests.generate.models import VOCAB, save_random_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to trainers

ENDS = ["embed_tokens", "lm_head"]
ADAPTERS = {
    "usual": {},
    "every layer": {"target_modules": "all-linear", "use_rslora": True},
    "patterns": {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 3}},
    "dora": {"target_modules": ["k_proj", "down_proj"], "use_dora": True},
    "biases": {"bias": "all", "lora_bias": True},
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


def train(base, folder, vocab=None, **config):
    """Save an adapter whose every trainable value has moved, and give peft's model."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if vocab:
        model.resize_token_embeddings(vocab, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=4, **config))
    torch.manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def assert_matches(model, base, adapter, backend, vocab=VOCAB):
    context, tokens = [9, 80, 200, 7, 31, vocab - 1], [3, 40, vocab - 1]
    with torch.no_grad():
        steps = model(torch.tensor([context + tokens[:-1]])).logits[0, -3:].log_softmax(-1)
    with engine_for(base, backend, adapter=adapter and str(adapter)) as engine:
        [score] = engine.score([Continuation(context, tokens)])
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

    for name in ("tokenizer.json", "config.json"):
        shutil.copy(tiny_llama / name, adapter)
    (adapter / "chat_template.jinja").write_text("its own")
    tuned = locate(str(adapter), None)
    assert (tuned.folder, tuned.tokenizer.chat_template.source) == (tiny_llama, "its own")
    assert len(tuned.tokenizer.end_ids(False)) == 5


def test_an_adapter_and_its_base_come_from_the_hub(tiny_llama, adapter, mock_hub):
    change(adapter, base_model_name_or_path="org/base")
    (adapter / "optimizer.pt").write_text("not needed")
    for name, folder in (("base", tiny_llama), ("lora", adapter)):
        mock_hub.repos[f"models/org/{name}"] = {
            path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".md"
        }
    assert ask(mock_hub, "model.path=org/lora") == [mock_hub.commit]
    fetched = {path.rpartition("/")[2] for path in mock_hub.requests}
    assert {"model.safetensors", "adapter_model.safetensors"} <= fetched
    assert "optimizer.pt" not in fetched
    mock_hub.stop()
    assert ask(mock_hub, "model.path=org/lora") == [mock_hub.commit]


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
        {"trainable_token_indices": [3]},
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
