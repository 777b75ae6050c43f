import asyncio
import functools
import gc
import json
import random
import threading
import weakref
from pathlib import Path

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.generate import memory
from evalharness.generate.engine import Engine
from evalharness.generate.live.model import LiveModel
from evalharness.generate.settings import EngineSettings
from tests.generate import models


@pytest.fixture
def run(small, tokenizer):
    return lambda model, *overrides, **keys: evaluate(
        small, {"tokenizer": tokenizer}, overrides, model=model, quiet=True, **keys
    )


def tokens(run):
    return [sample["response_token_ids"] for sample in run.samples]


def own_tokens(model, tokenizer, run):
    """What the model's own forward pass gives for the run's prompts."""
    responses = []
    for sample in run.samples:
        ids = tokenizer(sample["prompt"], add_special_tokens=False).input_ids
        for _ in sample["response_token_ids"]:
            ids.append(int(model.eval()(torch.tensor([ids])).logits[0, -1].argmax()))
        responses.append(ids[sample["prompt_tokens"] :])
    return responses


def trained(model):
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad or "lora_" in name:
                parameter += 0.1 * torch.randn_like(parameter)
    return model


def lora(model, **keys):
    return peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": "all-linear"} | keys))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_answers_as_its_saved_checkpoint_and_writes_only_results(run, small, load, dtype):
    model, keys = trained(lora(load())), {"dtype": dtype, "temperature": 0.8}

    live = run(model, step=500, **keys)

    assert list(Path().iterdir()) == [Path("runs")]
    assert list(Path("runs").iterdir()) == [live.folder]
    assert (live.summary["backend"], live.summary["step"]) == ("native", 500)
    assert live.summary["model"].endswith("llama/step-500")
    assert all(type(value) is float for value in live.metrics.values())
    assert live.metrics["accuracy"] == live.summary["accuracy"]
    model.save_pretrained("saved")
    assert tokens(live) == tokens(evaluate(small, "model.path=saved", quiet=True, **keys))


def test_a_later_call_sees_new_weights_and_an_untrained_adapter_is_its_base(run, load, tokenizer):
    base, model = run(load(), step=0), lora(load())
    before = run(model, step=0)
    after = run(trained(model), step=1)

    assert tokens(base) == tokens(before) != tokens(after) == own_tokens(model, tokenizer, after)
    assert before.summary["weights_hash"] != after.summary["weights_hash"]
    assert before.summary["training_run"] == after.summary["training_run"]
    with model.disable_adapter():
        assert tokens(run(model)) == tokens(base)


def two_adapters(model):
    model = lora(model)
    model.add_adapter("other", peft.LoraConfig(r=2, target_modules=["q_proj"], use_rslora=True))
    model.base_model.set_adapter(["default", "other"])
    return model


def merged(model):
    model = trained(lora(model))
    model.merge_adapter()
    return model


def tied(model):
    model.config.tie_word_embeddings = True
    model.lm_head.weight = model.model.embed_tokens.weight
    return model


def ia3(model):
    config = peft.IA3Config(target_modules=["v_proj", "up_proj"], feedforward_modules=[])
    return peft.get_peft_model(model, config)


ADAPTED = {
    "dora": (lambda model: lora(model, use_dora=True), "native"),
    "pissa": (lambda model: lora(model, init_lora_weights="pissa"), "native"),
    "embedding": (lambda model: lora(tied(model), target_modules=["embed_tokens"]), "native"),
    "whole head": (lambda model: lora(tied(model), modules_to_save=["lm_head"]), "native"),
    "tokens": (lambda model: lora(tied(model), trainable_token_indices=[*range(99)]), "native"),
    "two": (two_adapters, "native"),
    "merged": (merged, "native"),
    "compiled": (lambda model: torch.compile(lora(model), backend="eager"), "native"),
    "ia3": (ia3, "transformers"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ADAPTED)
def test_adapters_act_as_in_the_models_own_forward_pass(run, load, tokenizer, kind):
    adapt, backend = ADAPTED[kind]
    model = trained(adapt(load()))

    done = run(model)

    assert done.summary["backend"] == backend
    assert tokens(done) == own_tokens(getattr(model, "_orig_mod", model), tokenizer, done)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", [*models.FAMILIES, *models.OTHER_FAMILIES])
def test_each_family_runs_on_our_engine_under_its_names_in_memory(run, tokenizer, family, tmp_path):
    folder = models.save_random_checkpoint(family, tmp_path / family)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if family == "qwen3_moe":
        model = trained(lora(model, target_modules=[], target_parameters=["experts.down_proj"]))

    done = run(model, limit=1, max_new_tokens=3)

    assert done.summary["backend"] == "native"
    assert tokens(done) == own_tokens(model, tokenizer, done)


def test_another_family_runs_on_transformers_with_the_same_object(run, tokenizer):
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    model.generation_config.repetition_penalty = 5.0

    done = run(model)

    assert (done.summary["backend"], done.summary["native_gap"]) == (
        "transformers",
        "model_type=gpt2",
    )
    assert tokens(done) == own_tokens(model, tokenizer, done)


def test_added_tokens_and_the_tokenizers_own_template_count(run, load, tokenizer):
    model = load()
    tokenizer.add_tokens(["<ask>"])
    tokenizer.chat_template = "<ask>{{ messages[0].content }}"
    tokenizer("cut", truncation=True, max_length=2)
    with pytest.raises(UserError, match="resize its embeddings"):
        run(model)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

    done = run(model)

    assert done.samples[0]["prompt"] == "<ask>0 is"
    assert tokens(done) == own_tokens(model, tokenizer, done)


def state_of(model):
    return {
        "weights": {name: one.tolist() for name, one in model.state_dict().items()},
        "places": [(id(one), one.data_ptr(), one.requires_grad) for one in model.parameters()],
        "gradients": [one.grad.tolist() for one in model.parameters() if one.grad is not None],
        "modules": [
            (one.training, sorted(vars(one)), *one._forward_hooks) for one in model.modules()
        ],
        "configs": (model.config.to_dict(), model.generation_config.to_dict()),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "torch": (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
    }


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_training_goes_on_as_if_nothing_had_happened(run, load, backend):
    def grader(response, gold):
        return random.random() * np.random.rand() * float(torch.rand(()))

    def losses(evaluates):
        transformers.set_seed(0)
        model = lora(load(attention_dropout=0.3), lora_dropout=0.3).train()
        model.base_model.model.lm_head.eval()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for step in range(3):
            ids = torch.randint(200, (2, 9))
            (loss := model(ids, labels=ids).loss).backward()
            if evaluates:
                before = state_of(model)
                run(model, f"model.backend={backend}", step=step, temperature=1, grader=grader)
                assert state_of(model) == before
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    assert list(losses(True)) == list(losses(False))


def test_the_callers_modes_change_nothing_and_stay(run, load):
    model = load()
    expected = tokens(run(model))

    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert tokens(run(model)) == expected
        assert torch.is_autocast_enabled("cpu") and torch.is_inference_mode_enabled()


def test_weights_are_shared_and_nothing_is_kept(run, load, tokenizer, monkeypatch):
    model, opened = load(), []
    live = LiveModel(model, tokenizer)
    weights = live.engine(EngineSettings(kernels="plain")).open().weights
    assert weights.embedding.data_ptr() == model.model.embed_tokens.weight.data_ptr()
    assert weights.head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    live.release()

    def watched(engine, real=Engine.open):
        opened.append(weakref.ref(made := real(engine)))
        return made

    monkeypatch.setattr(Engine, "open", watched)
    gc.disable()
    try:
        run(model)
        assert opened and not any(one() for one in opened)
    finally:
        gc.enable()


def test_without_room_for_a_copy_transformers_runs_it(run, load, monkeypatch, caplog):
    model = load()
    expected = tokens(run(model))
    monkeypatch.setattr(memory, "free_bytes", lambda *_: 2**20)

    done = run(model)

    assert (done.summary["backend"], tokens(done)) == ("transformers", expected)
    assert "no room" in caplog.text


def test_hooks_of_the_users_own_are_run(run, load, caplog):
    model = load()
    model.enable_input_require_grads()
    plain = run(model)
    assert plain.summary["backend"] == "native"

    model.model.norm.register_forward_hook(lambda module, inputs, output: -output)

    assert tokens(run(model)) != tokens(plain) == tokens(run(model, "model.backend=native"))
    assert "hooks" in caplog.text


@pytest.mark.parametrize("patched", ["the instance", "the class"])
def test_a_forward_pass_of_the_users_own_is_run(run, load, monkeypatch, patched):
    model = load()
    plain, norm = run(model), model.model.norm
    owner = norm if patched == "the instance" else type(norm)
    theirs = owner.forward
    monkeypatch.setattr(owner, "forward", functools.wraps(theirs)(lambda *given: -theirs(*given)))

    done = run(model)

    assert (plain.summary["backend"], done.summary["backend"]) == ("native", "transformers")
    assert tokens(done) != tokens(plain)


def test_rows_and_any_function_serve_a_checkpoint_on_disk_too(small, tiny_llama):
    lock, seen = threading.Lock(), []
    rows = datasets.Dataset.from_list(small["dataset"]).with_format("numpy")

    def closure(response, row):
        with lock:
            seen.append(row["answer"])
        return {"score": row["answer"], "length": 7}

    async def waits(response, gold):
        await asyncio.sleep(0)
        return gold == "1"

    async def in_a_notebook():
        return evaluate(small, f"model.path={tiny_llama}", grader=waits, quiet=True)

    done = evaluate(small, f"model.path={tiny_llama}", dataset=rows, grader=closure, quiet=True)

    assert sorted(seen) == [0, 0, 1, 1]
    assert (done.metrics["accuracy"], done.metrics["length"]) == (0.5, 7)
    assert asyncio.run(in_a_notebook()).metrics["accuracy"] == 0.5


def test_a_suite_gives_flat_metrics_too(load, tokenizer):
    Path("data").mkdir()
    choices = {"text": ["ice", "fire"], "label": ["A", "B"]}
    row = {"id": "a", "question": "Hot?", "choices": choices, "answerKey": "B"}
    Path("data/arc_easy.jsonl").write_text(json.dumps(row))
    keys = {"limit": 2, "max_new_tokens": 2, "data_dir": "data", "kernels": "plain", "step": 3}

    runs = evaluate("suite=[starter,arc_easy]", keys, model=load(), tokenizer=tokenizer, quiet=True)

    assert {"starter/accuracy", "arc_easy/acc_norm"} <= runs.metrics.keys()
    assert [run.summary["step"] for run in runs.values()] == [3, 3]


def test_a_saved_config_says_that_its_objects_are_gone(run, small, load, tokenizer, tiny_llama):
    first, again = run(load()), {}
    for key, given in [
        ("model.path", {"model": load(), "tokenizer": tokenizer}),
        ("dataset.grader", {"grader": small["grader"]}),
        ("dataset.path", {"dataset": small["dataset"]}),
    ]:
        with pytest.raises(UserError, match=f"{key}=<memory>.* was an object in Python's memory"):
            evaluate(again, config_dir=first.folder, quiet=True)
        again |= given

    assert tokens(evaluate(again, config_dir=first.folder, quiet=True)) == tokens(first)


def test_what_cannot_be_evaluated_is_refused_before_any_work(run, small, load, tokenizer):
    zero3, prompted = load(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    zero3.lm_head.weight.data, zero3.lm_head.weight.ds_id = torch.empty(0), 0
    for message, call in {
        "needs its fast tokenizer": lambda: evaluate(small, model=load()),
        "Give an object by name": lambda: evaluate(load(), "dataset=starter"),
        "takes a transformers or peft model": lambda: run(torch.nn.Linear(1, 1)),
        "with its head": lambda: run(load().model),
        "only a shard": lambda: run(zero3),
        "meta device": lambda: run(load().to("meta")),
        "PROMPT_TUNING": lambda: run(peft.get_peft_model(load(), prompted)),
        "not both": lambda: run(load(), "model.path=other"),
        "Leave out gpus": lambda: run(load(), gpus=2, device="cpu"),
        "dtype=float32": lambda: run(load(), "model.backend=transformers", dtype="bfloat16"),
        "Give one of them": lambda: run(load(), dataset=datasets.DatasetDict(test=None)),
        "row 2 is not": lambda: run(load(), dataset=[{"problem": "?"}, 3]),
        "Give a function of": lambda: run(load(), grader=lambda: 1),
    }.items():
        with pytest.raises(UserError, match=message) as refusal:
            call()
        assert len(str(refusal.value)) < 250
    assert not list(Path().glob("runs/*"))
