"""Qwen3.5's states and sliding windows, beyond the cases in `test_families.py`."""

from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalharness.checkpoint.architecture import DeltaNet
from evalharness.checkpoint.support import native_gap
from evalharness.errors import UserError
from evalharness.generate import parity
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.kernels.plain_delta import DeltaWeights, States
from evalharness.generate.requests import Request
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import Batch, decode_step, pack
from evalharness.generate.updates import NONE, ZEROS, Updates, accepted_updates, plan_updates
from tests.backends.test_adapters import assert_matches, train
from tests.generate.backends import fast_kernels, one_layer
from tests.generate.models import (
    DEVICE,
    OTHER_FAMILIES,
    VOCAB,
    engine_for,
    generate,
    random_prompts,
    reference,
)
from tests.generate.test_families import HEADER, TAILS, altered, assert_equals_transformers
from tests.generate.test_gpu_path_on_cpu import gpu_path, slow_path_with  # noqa: F401 (a fixture)
from tests.generate.trees import with_trees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to trainers

MIXER = DeltaNet(key_heads=1, value_heads=2, key_dim=64, value_dim=128, taps=4)


class Rule:
    """One layer on random inputs."""

    def __init__(self, backend, dtype, tokens):
        device, shape = torch.device("cpu" if backend == "numba" else DEVICE), one_layer(*[64] * 5)
        shape = replace(shape, layers=(replace(shape.layers[0], mixer=MIXER),))
        self.kernels = Kernels(shape, device, dtype)
        if backend != "plain":
            self.kernels = fast_kernels(backend, shape, device, dtype)
        torch.manual_seed(0)
        self.x = torch.randn(tokens, MIXER.channels + 2 * 130).to(device, dtype)
        drawn = torch.randn(2, 4, 256), torch.rand(2) / 2, torch.randn(2), torch.randn(128)
        self.weights = DeltaWeights(*(each.to(device) for each in drawn), 1e-6)
        self.states: States = self.kernels.new_cache(1, 1, 4)[0]

    def __call__(self, table, starts):
        updates = Updates(*(torch.as_tensor(each).to(self.x.device) for each in (table, starts)))
        return self.kernels.delta_rule(MIXER, self.x, self.weights, updates, self.states).clone()

    def alone(self, tokens):
        """The last one's output."""
        table = [[token, NONE if i else ZEROS, NONE] for i, token in enumerate(tokens)]
        return self(table, [0, len(table)])[tokens[-1]]


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_the_kernels_equal_their_plain_twin(backend):
    # A prompt with a snapshot, a branch from it, a run of no tokens, and another prompt.
    table = [[0, ZEROS, NONE], [1, NONE, 3], [2, NONE, 1], [3, 3, NONE], [4, NONE, 2]]
    table += [[5, ZEROS, 0]]
    fast, plain = (
        [rule(table, [0, 5, 5, 6]), rule([[i, i, i] for i in range(4)], range(5))[:4]]
        for rule in (Rule(each, torch.float32, 6) for each in (backend, "plain"))
    )
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_a_tree_and_its_accepted_path_have_the_bits_of_a_prompt(backend):
    rule = Rule(backend, torch.bfloat16, 10)
    rule([[8, ZEROS, 1], [8, ZEROS, 2]], [0, 2])
    rows = [Sequence(0, Request([1, 1], 9), 99) for _ in range(2)]
    for slot, seq in enumerate(rows, 1):
        seq.slot, seq.pages, seq.cached = slot, [slot], 1
    batch = with_trees(decode_step(rows, 2).batch, [[0, 1, 0, 1, 4], [None]])
    packed, spans = pack(replace(batch, batch_slots=[1] * 6 + [2] * 2))
    batch = Batch(*(torch.from_numpy(packed[span]) for span in spans))

    out = rule(*plan_updates(batch))
    for path in ([0, 1, 2], [0, 3], [0, 1, 4, 5], [6]):
        assert torch.equal(out[path[-1]], rule.alone([8, *path]))
    assert out[:8].isfinite().all()
    rule(*accepted_updates(batch, torch.tensor([4, 6])))
    for slot, path in ((1, [0, 1, 4]), (2, [6])):
        assert torch.equal(rule([[9, slot, NONE]], [0, 1])[9], rule.alone([8, *path, 9]))


@pytest.mark.parametrize("family", ["qwen3_5_text", "olmo3"])
def test_later_turns_have_the_bits_of_a_new_prompt(checkpoints, family):
    prompt, turns, fresh = HEADER, [], []
    with engine_for(checkpoints[family], dtype="bfloat16") as engine:
        engine.on_logits = lambda _, logits: turns.append(logits)
        for tail in TAILS * 2:
            request = Request(prompt, 12, expects_turn=True)
            [completion] = run_to_end(engine, [request])
            generate(checkpoints[family], [request], logits=fresh, dtype="bfloat16")
            prompt = (*prompt, *completion.token_ids, *tail)
    assert torch.equal(torch.stack(turns), torch.cat(fresh))


@pytest.mark.parametrize("kernels", ["fast", "plain"])
@pytest.mark.parametrize("family", ["mistral", "olmo3"])
def test_a_long_row_fits_a_cache_that_could_not_hold_it_whole(checkpoints, family, kernels):
    prompts = random_prompts([700])
    assert_equals_transformers(checkpoints[family], prompts, 140, kernels=kernels, cache_tokens=576)


def test_the_full_layers_still_limit_a_row(checkpoints):
    with pytest.raises(UserError, match="may reach 1,001 tokens"):
        generate(checkpoints["olmo3"], [Request([1] * 1000, 1)], cache_tokens=576)


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_the_text_side_of_a_published_checkpoint(tmp_path, family):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": VOCAB}
    published = {"attn_output_gate": True, "mamba_ssm_dtype": "float32", "mlp_only_layers": []}
    published |= {"mtp_num_hidden_layers": 1, "output_gate_type": "swish"}
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    rope |= {"mrope_interleaved": True, "mrope_section": [3, 3, 2]}
    text = OTHER_FAMILIES[f"{family}_text"] | sizes | published
    text |= {"rope_parameters": rope, "initializer_range": 0.1}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision)
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.save_pretrained(folder := tmp_path / "base")
    weights = load_file(path := folder / "model.safetensors") | {"mtp.fc.weight": torch.ones(2)}
    save_file({name: each.clone() for name, each in weights.items()}, path, {"format": "pt"})
    assert_equals_transformers(folder)
    reference(folder).save_pretrained(tmp_path / "tuned")
    assert_equals_transformers(tmp_path / "tuned")
    model = train(folder, tmp_path / "lora", target_modules="all-linear")
    assert_matches(model, folder, tmp_path / "lora", "native")


def test_names_as_transformers_5_5_saved_them(checkpoints, tmp_path):
    folder, requests = altered(checkpoints["qwen3_5_text"], tmp_path), [Request(HEADER, 5)]
    weights = load_file(folder / "model.safetensors") | {"model.visual.weight": torch.ones(2)}
    nested = "model." + "language_model." * 3
    weights = {name.replace("model.", nested): each.clone() for name, each in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert generate(folder, requests) == generate(checkpoints["qwen3_5_text"], requests)


@pytest.mark.parametrize("family", ["qwen3_5_text", "olmo3"])
def test_padded_buckets_and_lookahead(checkpoints, gpu_path, family):  # noqa: F811
    prompts = [HEADER[:60], HEADER[:60], HEADER[:40] + TAILS[0], TAILS[1], HEADER]
    assert_equals_transformers(checkpoints[family], prompts, 70, kernels="plain", cache_tokens=576)


def test_the_first_use_check_finds_a_wrong_snapshot(checkpoints, gpu_path, monkeypatch):  # noqa: F811
    class Faulty(Kernels):
        def delta_rule(self, shape, x, weights, updates, states):
            table = updates.table.clone()
            table[table[:, 1] > parity.SLOTS, 1] = ZEROS
            return super().delta_rule(shape, x, weights, updates._replace(table=table), states)

    monkeypatch.setattr(parity, "PROMPT_LENGTHS", (20, 30))
    assert "logits that differ" in slow_path_with(Faulty, checkpoints["qwen3_5_text"], monkeypatch)


@pytest.mark.parametrize(
    "changes",
    [
        {"linear_conv_kernel_dim": 3},
        {"attn_output_gate": False},
        {"output_gate_type": "sigmoid"},
        {"mamba_ssm_dtype": "bfloat16"},
        {"hidden_act": "gelu"},
    ],
)
def test_a_setting_that_we_lack_goes_to_transformers(checkpoints, tmp_path, changes):
    [(name, value)] = changes.items()
    assert (
        native_gap(altered(checkpoints["qwen3_5_text"], tmp_path, **changes)) == f"{name}={value}"
    )
