"""The transformers back end, against transformers run one sequence at a time."""

import json
import shutil
from contextlib import closing

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalharness.checkpoint import support
from evalharness.checkpoint.locate import locate
from evalharness.checkpoint.responses import StopStrings
from evalharness.errors import UserError
from evalharness.generate.backends import padded
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.settings import EngineSettings
from tests.backends.open_engine import finish, tokens_of
from tests.generate.models import VOCAB, random_prompts, reference, reference_logits

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SMALL | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
FAMILIES = {
    "phi3": GROUPED
    | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 12, "pad_token_id": 0},
    "gpt2": SMALL | {"n_positions": 48},  # learned positions
    "bloom": SMALL,  # ALiBi, and no stated context
    "gemma2": GROUPED | {"sliding_window": 6},
    "mixtral": GROUPED | {"num_local_experts": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2},  # no keys or values
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 2},  # ignores the attention mask
    "qwen3": GROUPED | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
}


def save_family(family, folder):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCAB, bos_token_id=0, eos_token_id=None, **FAMILIES[family]
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return save_family(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_family("gpt2", tmp_path_factory.mktemp("gpt2"))


def engine_for(folder, backend="transformers", **settings):
    return closing(make_engine(folder, EngineSettings(backend=backend, **settings)))


def generate(folder, requests, **settings):
    with engine_for(folder, **settings) as engine:
        return run_to_end(engine, requests)


@torch.no_grad()
def uncached_greedy(folder, prompt, tokens):
    ids = list(prompt)
    for _ in range(tokens):
        ids.append(int(reference(folder)(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]


def likelihood(folder, context, tokens):
    steps = reference_logits(folder, context, tokens).log_softmax(-1)
    return float(steps[range(len(tokens)), list(tokens)].sum())


def altered(folder, tmp_path, file="config.json", **changes):
    copy = shutil.copytree(folder, tmp_path / "altered", dirs_exist_ok=True)
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | changes))
    return copy


def test_batches_give_the_tokens_of_single_sequences(family):
    prompts, caps = random_prompts([1, 9, 9, 30, 4]), [14, 2, 9, 3, 12]
    requests = [Request(prompt, cap) for prompt, cap in zip(prompts, caps, strict=True)]
    expected = [uncached_greedy(family, r.prompt_ids, r.max_new_tokens) for r in requests]
    assert [one.token_ids for one in generate(family, requests, batch_size=3)] == expected


@pytest.mark.parametrize(("contexts", "choices"), [([20, 3, 9], [1, 9, 4]), ([1, 8], [1, 3])])
def test_likelihoods_are_those_of_single_sequences(family, contexts, choices):
    pairs = [(a, b) for a in random_prompts(contexts) for b in random_prompts(choices, seed=1)]
    with engine_for(family) as engine:
        scores = run_to_end(engine, [Continuation(*pair) for pair in pairs])
    expected = [likelihood(family, *pair) for pair in pairs]
    assert [score.log_probability for score in scores] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("choices", "fed"), [([3, 3, 3, 3], 29 + 4 * 3), ([1, 1, 1, 1], 30)])
def test_a_context_is_computed_once_for_its_choices(gpt2, choices, fed):
    [context], sizes = random_prompts([30]), []
    with engine_for(gpt2) as engine:
        embedding = engine.open()._model.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
        run_to_end(engine, [Continuation(context, c) for c in random_prompts(choices, seed=1)])
    assert sum(sizes) == fed


def test_samples_ends_stops_and_continuations_are_those_of_our_engine(tiny_llama, tmp_path):
    folder = altered(tiny_llama, tmp_path, "generation_config.json", repetition_penalty=9.0)
    tokenizer = locate(str(folder), None).tokenizer
    stop, ends = StopStrings(tokenizer, ["{1}"], False), tokenizer.end_ids(False)
    samplings = [
        Sampling(0.9, top_k=60, top_p=0.95),
        Sampling(),
        Sampling(1.2, min_p=0.1, presence_penalty=1.5),
        Sampling(repetition_penalty=1.7),
        Sampling(0.7, frequency_penalty=-0.6),
    ]
    requests = [
        Request([5 + n] * (n % 7 + 1), 14, ends, n << 50, [7, 8][: n % 3], stop, samplings[n % 5])
        for n in range(30)
    ]
    ours = generate(folder, requests, backend="native", kernels="plain")
    assert {one.finish_reason for one in ours} == {"eos", "stop", "length"}
    assert generate(folder, requests, batch_size=8) == ours


def test_each_row_of_a_batch_can_fill_the_context(gpt2):
    prompts = random_prompts([46, 5])
    ended = generate(gpt2, [Request(prompt, 100) for prompt in prompts])
    expected = [uncached_greedy(gpt2, prompt, 48 - len(prompt)) for prompt in prompts]
    assert [one.token_ids for one in ended] == expected
    with pytest.raises(UserError, match="A prompt has 48 tokens"):
        generate(gpt2, [Request([1] * 48, 1)])


def test_requests_join_and_leave_a_running_batch(gpt2):
    first, cancelled, late, context = random_prompts([5, 6, 3, 7])
    with engine_for(gpt2) as engine:
        assert engine.step() == []
        assert engine.submit([Request(first, 40), Request(cancelled, 3)]) == range(2)
        assert (engine.step(), engine.tokens, torch.is_grad_enabled()) == ([], 2, True)
        engine.cancel([1])
        with pytest.raises(UserError, match="A prompt has 48 tokens"):
            engine.submit([Request([1], 1), Request([1] * 48, 1)])
        assert engine.submit([Request(late, 2), Continuation(context, late)]) == range(2, 4)
        [short, score], [long] = finish(engine, 2), finish(engine, 1)
        assert (engine.step(), engine.tokens) == ([], 40 + 1 + 2 + 3)
    assert (short.index, short.token_ids) == (2, uncached_greedy(gpt2, late, 2))
    assert score.log_probability == pytest.approx(likelihood(gpt2, context, late), abs=1e-3)
    assert (long.index, long.token_ids) == (0, uncached_greedy(gpt2, first, 40))


def test_running_out_of_memory_halves_the_batch_and_changes_no_token(gpt2):
    prompts = random_prompts([4] * 8)
    requests = [Request(prompt, 12, seed=9, sampling=Sampling(1.0)) for prompt in prompts]

    def short_of_memory(_, __, inputs):
        if len(inputs["input_ids"]) * (inputs["position_ids"].max() + 1) > room:
            torch.empty(2**60, dtype=torch.uint8)

    with engine_for(gpt2) as engine:
        roomy, room = tokens_of(run_to_end(engine, requests)), 48
        engine.open()._model.register_forward_pre_hook(short_of_memory, with_kwargs=True)
        assert tokens_of(run_to_end(engine, requests)) == roomy
        room = 0
        with pytest.raises(UserError, match="One sequence of 4 tokens does not fit"):
            run_to_end(engine, requests)
        assert engine.step() == []


def test_real_weights():
    checkpoint = locate("distilbert/distilgpt2", None)
    assert checkpoint.native_gap == "model_type=gpt2"
    assert (checkpoint.context, checkpoint.vocab) == (1024, 50257)
    folder = checkpoint.folder
    prompts = checkpoint.tokenizer.encode(["Hello", "The capital of France is the city of"])
    with engine_for(folder) as engine:
        ended = run_to_end(engine, [Request(prompt, 8) for prompt in prompts])
        [score] = run_to_end(engine, [Continuation(prompts[1], prompts[0] * 2)])
    assert [one.token_ids for one in ended] == [uncached_greedy(folder, p, 8) for p in prompts]
    expected = likelihood(folder, prompts[1], prompts[0] * 2)
    assert score.log_probability == pytest.approx(expected, abs=1e-3)


def test_the_lacking_setting_is_named_where_transformers_cannot_step_in(
    tiny_llama, tmp_path, monkeypatch
):
    folder = altered(tiny_llama, tmp_path, hidden_act="gelu")
    assert locate(str(folder), None).native_gap == "hidden_act=gelu"
    assert support.choose_backend(folder, "auto", False) == "transformers"
    with pytest.raises(UserError, match="hidden_act=gelu"):
        support.choose_backend(folder, "native", False)
    monkeypatch.setattr(support.metadata, "version", lambda name: "4.57.1")
    with pytest.raises(UserError, match=r"needs transformers 5\.6 or later"):
        support.choose_backend(folder, "auto", False)
    monkeypatch.setattr(support, "find_spec", lambda name: None)
    assert support.choose_backend(tiny_llama, "auto", False) == "native"
    with pytest.raises(UserError, match=r"hidden_act=gelu.*pip install .*\[transformers\]"):
        support.choose_backend(folder, "auto", False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_layer": 3}, r"lacks transformer\.h\.2"),
        ({"n_layer": 1}, r"holds transformer\.h\.1"),
        ({"n_embd": 64}, "in another shape"),
        ({"model_type": "unheard-of"}, "unheard-of"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "not a decoder-only"),
    ],
)
def test_weights_that_do_not_fit_are_refused(gpt2, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        generate(altered(gpt2, tmp_path, **changes), [Request([1], 1)])


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    config = transformers.BertConfig(vocab_size=VOCAB, initializer_range=0.3, **SMALL)
    transformers.BertLMHeadModel(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="attends to later tokens"):
        generate(tmp_path, [Request([1], 1)])


def test_diverged_weights_give_no_score(gpt2, tmp_path):
    path = altered(gpt2, tmp_path) / "model.safetensors"
    save_file({k: v * torch.nan for k, v in load_file(gpt2 / path.name).items()}, path)
    with pytest.raises(UserError, match="NaN"):
        generate(path.parent, [Request([1], 3)])


CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM
Path({mark!r}).touch()
class Config(LlamaConfig):
    model_type = {model_type!r}
class Model(LlamaForCausalLM):
    config_class = Config
"""


@pytest.mark.parametrize("model_type", ["home-made", "llama"])
def test_a_checkpoints_own_code_runs_only_when_asked(tiny_llama, tmp_path, monkeypatch, model_type):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = altered(tiny_llama, tmp_path, model_type=model_type, auto_map=classes)
    mark, requests = tmp_path / "ran", [Request([1, 2], 5)]
    (folder / "own.py").write_text(CODE.format(mark=str(mark), model_type=model_type))

    assert folder / "own.py" in locate(str(folder), None).files
    with pytest.raises(UserError, match=r"model\.trust_remote_code=true"):
        generate(folder, requests)
    assert not mark.exists()
    if model_type != "llama":  # Trusting it would replace transformers' Llama for later tests.
        assert generate(folder, requests, trust_remote_code=True) == generate(tiny_llama, requests)
        assert mark.exists()


@pytest.mark.parametrize("contexts", [(1, 4, 4), (3, 7, 7)], ids=["no heads", "heads"])
def test_long_targets_are_scored_in_pieces(family, monkeypatch, contexts):
    monkeypatch.setitem(padded.MOST_LOGITS, "cpu", 6 * VOCAB)
    pairs = list(zip(random_prompts(contexts), random_prompts([9, 1, 5], seed=1), strict=True))
    with engine_for(family) as engine:
        scored = run_to_end(engine, [Continuation(*pair) for pair in pairs])
    expected = [likelihood(family, *pair) for pair in pairs]
    assert [one.log_probability for one in scored] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_scoring_may_feed_the_whole_context(tiny_llama, tmp_path, backend):
    folder = altered(tiny_llama, tmp_path, max_position_embeddings=64)
    targets = list(range(2, 66))
    with engine_for(folder, backend) as engine:
        [score] = run_to_end(engine, [Continuation([1], targets)])
        with pytest.raises(UserError, match="takes 1 to 64"):
            engine.submit([Continuation([1, 1], targets)])
    assert score.log_probability == pytest.approx(likelihood(folder, [1], targets), abs=1e-3)


@pytest.mark.parametrize("work", [lambda ids: Request(ids, 2), lambda ids: Continuation(ids, [1])])
def test_the_head_is_not_repeated_for_each_row(gpt2, work):
    """Which took 13 GB for 32 rows of a 1B model."""
    with engine_for(gpt2) as engine, torch.profiler.profile(record_shapes=True) as profile:
        run_to_end(engine, [work([row + 1] * 9) for row in range(5)])

    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [32, VOCAB] in shapes
    assert [5, 32, VOCAB] not in shapes
