"""Each family, against transformers in float32."""

import json
import re
import shutil
import subprocess
import sys
from statistics import median

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalharness.checkpoint import families
from evalharness.checkpoint.support import native_gap
from evalharness.errors import UserError
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.loop import Loop
from evalharness.generate.model import Transformer
from evalharness.generate.parity import logit_error
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.scheduler import Scheduler
from evalharness.generate.sequences import NotFinite, Sequence
from evalharness.generate.settings import EngineSettings
from evalharness.generate.weights import load_weights
from tests.backends.test_adapters import assert_matches, change, train
from tests.generate.backends import fast_kernels
from tests.generate.models import (
    DEVICE,
    FAMILIES,
    LLAMA3_ROPE,
    OLDER_ORACLES,
    OTHER_FAMILIES,
    VOCAB,
    YARN,
    engine_for,
    generate,
    random_prompts,
    reference_logits,
    save_random_checkpoint,
)
from tests.pins import need_pinned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to trainers

EVERY_FAMILY = [*FAMILIES, *OTHER_FAMILIES]
HEADER, *TAILS = random_prompts([150, 30, 37])
PROMPTS = [*random_prompts([1, 60, 60], seed=1), *(HEADER + tail for tail in TAILS)]


def altered(folder, tmp_path, without=(), **changes):
    path = shutil.copytree(folder, tmp_path / "altered") / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: config[key] for key in config if key not in without}))
    return path.parent


def assert_equals_transformers(folder, prompts=PROMPTS[-1:], tokens=3, **settings):
    logits = []
    requests = [Request(prompt, tokens) for prompt in prompts]
    responses = generate(folder, requests, logits=logits, **settings)
    for prompt, response, ours in zip(prompts, responses, logits, strict=True):
        exact = reference_logits(folder, prompt, response)
        assert response == exact.argmax(-1).tolist()
        assert logit_error(ours, exact) < 1e-4


def test_every_family_has_a_test_model():
    tested = set(EVERY_FAMILY)
    assert tested | {name.removesuffix("_text") for name in tested} == set(families.FAMILIES)


@pytest.mark.parametrize("kernels", ["fast", "plain"])
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_tokens_and_logits_with_shared_prefixes_and_eviction(
    checkpoints, monkeypatch, family, kernels
):
    evictions, evict = [], Scheduler._evict_newest
    monkeypatch.setattr(Scheduler, "_evict_newest", lambda self: evictions.append(evict(self)))
    assert_equals_transformers(checkpoints[family], PROMPTS, 14, kernels=kernels)
    # Two start with one page to spare, and then each needs another.
    assert_equals_transformers(
        checkpoints[family], PROMPTS[1:3], 75, kernels=kernels, cache_tokens=192
    )
    assert evictions


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_likelihoods_on_the_fast_path(checkpoints, family):
    with engine_for(checkpoints[family]) as engine:
        scored = run_to_end(engine, [Continuation(HEADER, tail) for tail in TAILS])
        assert "plain torch" not in (engine.slow_path or "")
    for score, tail in zip(scored, TAILS, strict=True):
        table = reference_logits(checkpoints[family], HEADER, tail).log_softmax(-1)
        exact = table[range(len(tail)), tail].sum().item()
        assert score.log_probability == pytest.approx(exact, rel=1e-5)


@pytest.mark.skipif(DEVICE != "cpu", reason="a card chooses its drafts by other costs")
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_kept_drafts_have_the_logits_of_transformers(checkpoints, family):
    looping, logits, steps = Sampling(frequency_penalty=-5.0), [], 1
    with engine_for(checkpoints[family]) as engine:
        engine.on_logits = lambda _, step: logits.append(step)
        engine.submit([Request(HEADER, 60, sampling=looping)])
        while not (ended := engine.step()):
            steps += 1
    assert steps < 50
    exact = reference_logits(checkpoints[family], HEADER, ended[0].token_ids)
    assert logit_error(torch.stack(logits), exact) < 1e-4


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        *((family, None) for family in EVERY_FAMILY),
        ("qwen3_moe", ["experts.down_proj", "gate.weight"]),
        ("mixtral", ["experts.gate_up_proj", "gate.weight"]),
        ("gpt_oss", ["experts.gate_up_proj", "experts.down_proj"]),
        ("gemma4_text", ["experts.gate_up_proj", "experts.down_proj"]),
        ("granitemoe", ["experts.gate_up_proj", "experts.down_proj", "router.weight"]),
    ],
)
def test_an_adapter(checkpoints, tmp_path, family, parameters):
    model = train(
        checkpoints[family], tmp_path, target_modules="all-linear", target_parameters=parameters
    )
    assert_matches(model, checkpoints[family], tmp_path, "native")


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_an_adapter_from_when_granites_router_was_a_layer(checkpoints, tmp_path, backend):
    """As "all-linear" saves it under transformers 5.6."""
    base, path = checkpoints["granitemoe"], tmp_path / "adapter_model.safetensors"
    model = train(base, tmp_path, target_modules="all-linear", target_parameters=["router.weight"])
    older = {re.sub(r"router\.(?=lora)", "router.layer.", k): v for k, v in load_file(path).items()}
    assert any("router.layer.lora_A" in name for name in older)
    save_file(older, path)
    change(tmp_path, target_parameters=None)
    assert_matches(model, base, tmp_path, backend)


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_a_model_saved_with_its_adapter_unmerged_is_named(checkpoints, tmp_path, backend):
    model = train(checkpoints["mistral"], tmp_path / "lora").get_base_model()
    folder = altered(checkpoints["mistral"], tmp_path)
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="LoRA layers unmerged"):
        make_engine(folder, EngineSettings(backend=backend)).open()


@pytest.mark.parametrize("family", ["qwen3_moe", "granitemoe", "mixtral"])
def test_experts_as_a_state_dict_has_them(checkpoints, tmp_path, family):
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoints[family])
    folder = altered(checkpoints[family], tmp_path, norm_topk_prob=True)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    assert_equals_transformers(folder)


@pytest.mark.skipif(DEVICE != "cpu", reason="cuBLAS chooses its algorithm by the batch")
@pytest.mark.parametrize("family", ["granitemoe", "olmo3"])
def test_a_row_has_the_same_bits_in_any_batch(tmp_path, monkeypatch, family):
    from evalharness.generate.kernels.cpu import kernels

    monkeypatch.setattr(kernels, "cpu_has", lambda feature: feature != "amx-bf16")  # not oneDNN
    folder, alone, together = save_random_checkpoint(family, tmp_path, vocab_size=576), [], []
    requests = [Request(prompt, 6) for prompt in PROMPTS]
    generate(folder, requests, logits=alone, dtype="bfloat16", batch_size=1)
    generate(folder, requests, logits=together, dtype="bfloat16")
    assert all(map(torch.equal, alone, together))


@pytest.mark.parametrize("family", ["granitemoe", "gpt_oss"])
def test_experts_in_bfloat16_err_about_as_much_as_in_transformers(checkpoints, family):
    assert_errs_as_transformers_does(checkpoints[family])


def assert_errs_as_transformers_does(folder):
    logits = []
    [response] = generate(folder, [Request(HEADER, 40)], logits=logits, dtype="bfloat16")
    exact = reference_logits(folder, HEADER, response)
    theirs = reference_logits(folder, HEADER, response, torch.bfloat16)
    # Rounding gives a few tokens other experts, and so a far larger error than the median.
    errors = [median(map(logit_error, each, exact)) for each in (logits[0], theirs)]
    assert errors[0] <= 1.3 * errors[1]


def test_a_router_that_gives_nan_gives_no_score(checkpoints, tmp_path):
    path = altered(checkpoints["granitemoe"], tmp_path) / "model.safetensors"
    weights = load_file(checkpoints["granitemoe"] / path.name)
    save_file({k: v * torch.nan if "router" in k else v for k, v in weights.items()}, path)
    with pytest.raises(NotFinite):
        generate(path.parent, [Request([1, 2], 2)])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attention_factor": 0.8, "beta_fast": 8, "beta_slow": 2},
        {"truncate": False},
        {"mscale": 2.0, "mscale_all_dim": 0.5},
    ],
)
def test_yarn_also_lengthens_the_context(checkpoints, tmp_path, changes):
    rope = {"rope_scaling": YARN | changes, "rope_theta": 1e6, "max_position_embeddings": 128}
    assert_equals_transformers(altered(checkpoints["qwen3"], tmp_path, ["rope_parameters"], **rope))


@pytest.mark.parametrize(
    ("family", "without", "changes"),
    [
        ("olmo3", [], {"rope_theta": 5e5, "rope_scaling": YARN}),
        ("gpt_oss", ["layer_types", "swiglu_alpha"], {}),
        ("mistral", [], {"sliding_window": None}),
        ("mixtral", ["rms_norm_eps", "sliding_window"], {}),
        ("llama", [], {"rope_scaling": LLAMA3_ROPE, "original_max_position_embeddings": 16}),
        ("mistral", [], {"layer_types": ["full_attention", "sliding_attention"], "head_dim": 96}),
        ("smollm3", ["no_rope_layers", "tie_word_embeddings"], {}),
        (
            "gemma3_text",
            ["layer_types", "_sliding_window_pattern", "tie_word_embeddings"],
            {
                "sliding_window_pattern": 2,
                "rope_local_base_freq": 300.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
        ),
    ],
)
def test_configs_as_transformers_4_wrote_them(checkpoints, tmp_path, family, without, changes):
    without = ["rope_parameters", *without]
    assert_equals_transformers(altered(checkpoints[family], tmp_path, without, **changes))


SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
TOWER = SIZES | {"num_attention_heads": 1}


@pytest.mark.parametrize(
    ("family", "others"),
    [
        ("gemma3", {"vision_config": TOWER}),
        (
            "gemma4",
            {
                "vision_config": TOWER | {"num_key_value_heads": 1, "position_embedding_size": 8},
                "audio_config": TOWER | {"output_proj_dims": 64},
            },
        ),
        (
            "gemma4_unified",
            {
                "vision_config": {"mm_embed_dim": 64, "output_proj_dims": 64, "patch_size": 2},
                "audio_config": {},
            },
        ),
    ],
)
def test_the_text_side_of_a_model_with_images_or_sound(tmp_path, family, others):
    if why := OLDER_ORACLES.get(f"{family}_text"):
        need_pinned("transformers", why)
    text = SIZES | OTHER_FAMILIES[f"{family}_text"] | {"vocab_size": VOCAB, "pad_token_id": 0}
    text |= {"initializer_range": 0.1}
    config = transformers.AutoConfig.for_model(family, text_config=text, **others)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    assert_equals_transformers(tmp_path)
    model = train(tmp_path, tmp_path / "lora", target_modules="all-linear")
    assert_matches(model, tmp_path, tmp_path / "lora", "native")


@pytest.mark.skipif(DEVICE != "cpu", reason="a card runs them in every other test")
@pytest.mark.parametrize("family", ["gemma4_text", "gpt_oss"])
def test_a_whole_model_in_tritons_interpreter(checkpoints, family):
    folder, prompt = checkpoints[family], HEADER[:5]
    kernels = fast_kernels(
        "triton", families.read_architecture(folder), torch.device("cpu"), torch.float32
    )
    kernels.speculative, logits = False, []
    sequence = Sequence(0, Request(prompt, 2), kernels.shape.context)
    runner = Runner(Transformer(load_weights(folder, kernels), kernels), slots=1, pages=4)
    Loop(runner).run([sequence], lambda _, step: logits.append(step))
    exact = reference_logits(folder, prompt, sequence.response)
    assert logit_error(torch.stack(logits), exact) < 1e-4


def test_gemma_4_as_it_was_published(tmp_path):
    """In bfloat16, with the keys' weights of layers that share a cache, and heads by layer type."""
    heads = {"num_key_value_heads": 2, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    folder = save_random_checkpoint("gemma4_text", tmp_path / "base", **heads)
    weights = {k: v.bfloat16() for k, v in load_file(folder / "model.safetensors").items()}
    for part in ("k_proj", "v_proj", "k_norm"):
        name = f"model.layers.%d.self_attn.{part}.weight"
        weights[name % 2] = weights[name % 0].clone()
    folder = altered(folder, tmp_path, ["per_layer_config"], global_head_dim=128, **heads)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert_equals_transformers(folder)
    assert_errs_as_transformers_does(folder)


@pytest.mark.parametrize("kernels", ["fast", "plain"])
@pytest.mark.parametrize("family", ["gemma4_text", "gpt_oss", "granitemoe"])
def test_a_loaded_model_outlives_its_file(checkpoints, tmp_path, family, kernels):
    folder, request = altered(checkpoints[family], tmp_path), Continuation(HEADER[:9], TAILS[0])
    path = folder / "model.safetensors"
    with engine_for(folder, kernels=kernels) as engine:
        [before] = run_to_end(engine, [request])
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
        [after] = run_to_end(engine, [request])
    assert after.log_probability == pytest.approx(before.log_probability, rel=1e-5)


@pytest.mark.parametrize(
    ("family", "changes", "gap"),
    [
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping=30.0"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention=True"),
        ("gemma3_text", {"hidden_activation": "relu"}, "hidden_activation=relu"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention=all"),
        ("gemma4_text", {"vocab_size_per_layer_input": 9}, "vocab_size_per_layer_input=9"),
        ("gemma4_text", {"per_layer_config": {"0": {"skip": 1}}}, "per_layer_config={'skip': 1}"),
        ("gemma4_unified_text", {"enable_moe_block": True}, "enable_moe_block=True"),
        ("gpt_oss", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("gpt_oss", {"per_layer_config": {"0": {}}}, "per_layer_config={'0': {}}"),
        ("granite", {"mlp_bias": True}, "mlp_bias=True"),
        ("granitemoe", {"hidden_act": "gelu"}, "hidden_act=gelu"),
        ("ministral", {"layer_types": ["chunked_attention"] * 2}, "layer_types=chunked_attention"),
        ("mistral", {"rope_scaling": YARN | {"attn_factor": 0.9}}, "rope_scaling.attn_factor=0.9"),
        ("olmo2", {"sliding_window": 8}, "sliding_window=8"),
        ("olmo3", {"rope_scaling": {"rope_type": "dynamic"}}, "rope_scaling.rope_type=dynamic"),
        ("qwen3_moe", {"use_sliding_window": True}, "use_sliding_window=True"),
        ("smollm3", {"layer_types": ["sliding_attention"] * 2}, "layer_types=sliding_attention"),
    ],
)
def test_a_setting_that_we_lack_goes_to_transformers(checkpoints, tmp_path, family, changes, gap):
    assert native_gap(altered(checkpoints[family], tmp_path, **changes)) == gap


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gemma4_text", {"num_kv_shared_layers": 3}, "a layer of each type"),
        ("granitemoe", {"num_experts_per_tok": 9}, "at most num_local_experts=8"),
        ("mistral", {"sliding_window": 0}, "sliding_window=0, which must be a whole number"),
        ("mistral", {"num_hidden_layers": 10**8}, "at most 10,000"),
        ("olmo3", {"layer_types": ["full_attention"]}, "one for each layer"),
    ],
)
def test_a_malformed_setting_is_named(checkpoints, tmp_path, family, changes, message):
    with pytest.raises(UserError, match=message):
        native_gap(altered(checkpoints[family], tmp_path, **changes))


def test_choosing_the_back_end_imports_no_torch(checkpoints):
    program = (
        "import pathlib, sys; from evalharness.checkpoint.support import native_gap;"
        "print(native_gap(pathlib.Path(sys.argv[1])), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, checkpoints["olmo3"]], text=True
    )
    assert printed.split() == ["None", "False"]
