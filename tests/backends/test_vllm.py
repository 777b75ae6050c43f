"""`make test-vllm` runs these beside a real vLLM. Without one, only the first few run."""

import contextlib
import dataclasses
import json
import random
from importlib.util import find_spec

import psutil
import pytest

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.loader import EngineLoader
from evalharness.generate.memory import more_cards
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.settings import EngineSettings
from evalharness.generate.spread import local_host

needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="run `make test-vllm`")
NATIVE = EngineSettings()
VLLM = EngineSettings(backend="vllm", gpu_memory=0.5)
CONTEXT, ENDS = 256, frozenset(range(5, 12))


@pytest.mark.parametrize(("gigabytes", "cards"), [(81, 2), (141, 4), (470, 8)])
def test_a_model_that_does_not_fit_is_given_its_keys(gigabytes, cards):
    keys = f"model.backend=vllm model.tensor_parallel={cards}"
    assert more_cards(gigabytes * 10**9, 72 * 10**9).endswith(keys)


def test_each_copy_of_the_model_gets_its_own_cards(monkeypatch):
    monkeypatch.setattr(local_host, "card_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,3,4,5,6")

    def cards(gpus, size):
        teams = local_host.team_environments("cuda:1", gpus, size)
        return [team["CUDA_VISIBLE_DEVICES"] for team in teams]

    assert (cards(1, 2), cards(4, 2), cards(2, 1)) == (["3,4"], ["3,4", "5,6"], ["3", "4"])
    with pytest.raises(UserError, match="there are 4 GPUs"):
        cards(1, 8)
    with pytest.raises(UserError, match="don't divide"):
        cards(3, 2)


@pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")
def test_a_missing_vllm_names_its_extra(tiny_llama, tmp_path):
    keys = f"model.path={tiny_llama}", "dataset=starter", f"runs={tmp_path}"
    with pytest.raises(UserError, match=r"pip install \"\.\[vllm\]\""):
        evaluate(*keys, "model.backend=vllm")
    with pytest.raises(UserError, match=r"Add model\.backend=vllm"):
        evaluate(*keys, "model.tensor_parallel=2")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 256}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, **heads, max_position_embeddings=CONTEXT, initializer_range=0.2)
    made, folder = LlamaForCausalLM(config), tmp_path_factory.mktemp("llama")
    made.save_pretrained(folder)
    return made, folder


def mixed_work():
    rng = random.Random(0)

    def tokens(count):
        return [rng.randrange(12, 256) for _ in range(count)]

    penalised = Sampling(presence_penalty=1.0, frequency_penalty=0.5, repetition_penalty=1.3)
    requests = [Request(tokens(n), 40, ENDS) for n in (1, 7, 70, CONTEXT - 3)]
    requests += [Request(tokens(9), 30, sampling=penalised), Request([20], 9, generated_ids=[3, 4])]
    sizes = (1, 1), (30, 1), (30, 6), (1, CONTEXT), (CONTEXT, 1)
    return requests, [Continuation(tokens(before), tokens(after)) for before, after in sizes]


def assert_as_native(engine, folder, adapter=None, within=1e-4):
    requests, continuations = mixed_work()
    native = make_engine(folder, dataclasses.replace(NATIVE, adapter=adapter))
    ours, theirs = (run_to_end(one, [*requests, *continuations]) for one in (native, engine))
    assert {one.finish_reason for one in ours[: len(requests)]} == {"eos", "length"}
    assert theirs[: len(requests)] == ours[: len(requests)]
    likelihoods = [
        [one.log_probability for one in side[len(requests) :]] for side in (ours, theirs)
    ]
    assert likelihoods[1] == pytest.approx(likelihoods[0], rel=within)


@needs_vllm
def test_a_model_split_in_two_equals_our_engine_and_leaves_no_process(model):
    _, folder = model
    with contextlib.closing(EngineLoader()) as loader:
        engine = loader.open(folder, dataclasses.replace(VLLM, tensor_parallel=2))
        started = psutil.Process().children(recursive=True)
        assert_as_native(engine, folder)

        sampled = Request([20, 21], 30, seed=2**62, sampling=Sampling(1.0, top_k=50, top_p=0.9))
        whole, short, other = run_to_end(
            engine,
            [
                sampled,
                dataclasses.replace(sampled, max_new_tokens=10),
                dataclasses.replace(sampled, seed=1),
            ],
        )
        engine.cancel(engine.submit([sampled]))
        continued = dataclasses.replace(sampled, generated_ids=short.token_ids)
        assert run_to_end(engine, [continued])[0].token_ids == whole.token_ids != other.token_ids
    assert len(started) >= 3
    psutil.wait_procs(started, timeout=5)
    assert not [one for one in started if one.is_running() and one.status() != "zombie"]


@needs_vllm
def test_an_adapter_is_applied(model, tmp_path):
    import copy

    from peft import LoraConfig, get_peft_model

    made, folder = model
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(copy.deepcopy(made), config).save_pretrained(tmp_path)
    probe = [Continuation([20], list(range(30, 60)))]
    settings = dataclasses.replace(VLLM, adapter=str(tmp_path), dtype="bfloat16")
    with contextlib.closing(EngineLoader()) as loader:
        (theirs,) = run_to_end(loader.open(folder, settings), probe)
    (base,), (ours,) = (
        run_to_end(make_engine(folder, dataclasses.replace(NATIVE, adapter=adapter)), probe)
        for adapter in (None, str(tmp_path))
    )
    gain = abs(ours.log_probability - base.log_probability)
    assert theirs.log_probability == pytest.approx(ours.log_probability, abs=gain / 4)


@needs_vllm
def test_a_run_is_stored_and_a_bad_argument_is_named(tiny_llama, tmp_path):
    keys = [f"model.path={tiny_llama}", "dataset=starter", "limit=6", "max_new_tokens=24"]
    keys += ["dtype=float32", f"runs={tmp_path}"]
    ours = evaluate(keys)
    first, again = (evaluate(keys, "model.backend=vllm") for _ in range(2))
    assert [one["response"] for one in first.samples] == [one["response"] for one in ours.samples]
    assert first.summary["backend"] == "vllm"
    assert '"vllm' in json.dumps(first.summary["versions"])
    assert first.summary["generated_tokens"] > again.summary["generated_tokens"] == 0
    with pytest.raises(UserError, match=r"vLLM did not start.*no_such"):
        evaluate(keys, "model.backend=vllm", "model.vllm_args.no_such=1")
