"""The whole engine against transformers. `make gpu-check` runs this file on the GPU."""

from dataclasses import replace

import pytest
import torch

from evalharness.errors import UserError
from evalharness.generate import capacity
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.kernels import plain
from evalharness.generate.parity import logit_error
from evalharness.generate.requests import Continuation, Request, Sampling, noise_seed
from evalharness.generate.runner import Runner
from evalharness.generate.scheduler import Scheduler
from evalharness.generate.sequences import NotFinite
from tests.generate.models import (
    DEVICE,
    FAMILIES,
    engine_for,
    generate,
    greedy_reference,
    random_prompts,
    reference_logits,
)

HEADER, *TAILS = random_prompts([150, 1, 7, 64, 30])
PROMPTS = [
    *random_prompts([1, 2, 63, 64, 65, 200], seed=1),
    *(HEADER + tail for tail in TAILS),
    HEADER,
    HEADER,
    HEADER[:128],
]
CAPS = [3 + 5 * (i % 4) for i in range(len(PROMPTS))]
REQUESTS = [Request(prompt, cap) for prompt, cap in zip(PROMPTS, CAPS, strict=True)]


def expected(folder):
    return [greedy_reference(folder, r.prompt_ids, r.max_new_tokens) for r in REQUESTS]


@pytest.fixture
def evictions(monkeypatch):
    calls, evict_newest = [], Scheduler._evict_newest
    monkeypatch.setattr(Scheduler, "_evict_newest", lambda self: calls.append(evict_newest(self)))
    return calls


@pytest.mark.parametrize("kernels", ["fast", "plain"])
@pytest.mark.parametrize("batch_size", [1, 5, 128])
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_equal_transformers(checkpoints, family, batch_size, kernels):
    folder = checkpoints[family]
    assert generate(folder, REQUESTS, batch_size=batch_size, kernels=kernels) == expected(folder)


def test_the_order_of_requests_changes_nothing(checkpoints):
    folder = checkpoints["qwen3"]
    assert generate(folder, REQUESTS[::-1], batch_size=5) == expected(folder)[::-1]


def test_compile_gives_the_same_tokens_and_never_recompiles(checkpoints):
    folder = checkpoints["qwen3"]
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    assert generate(folder, REQUESTS, batch_size=5, compile=True) == expected(folder)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_long_rows_under_preemption_have_the_logits_of_transformers(checkpoints, evictions, dtype):
    folder, logits = checkpoints["qwen3"], []
    prompts = random_prompts([2500, 40, 700, 90, 10, 130])
    requests = [Request(prompt, 330) for prompt in prompts]

    responses = generate(folder, requests, logits=logits, dtype=dtype, cache_tokens=4200)

    assert evictions
    for prompt, response, ours in zip(prompts, responses, logits, strict=True):
        exact = reference_logits(folder, prompt, response)
        theirs = reference_logits(folder, prompt, response, getattr(torch, dtype))
        assert logit_error(ours, exact) <= max(2e-4, 1.2 * logit_error(theirs, exact))


def test_a_left_padded_batch_whose_pad_is_the_end_token(checkpoints):
    folder = checkpoints["llama"]
    end = greedy_reference(folder, PROMPTS[2], 8)[4]
    prompts = [PROMPTS[2], (end, 5, end, 9), PROMPTS[5]]
    ids = [[end] * (200 - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (200 - len(prompt)) + [1] * len(prompt) for prompt in prompts]

    with engine_for(folder) as engine:
        completions = engine.generate_padded(torch.tensor(ids), mask, 8, frozenset([end]))

    for prompt, completion in zip(prompts, completions, strict=True):
        tokens = greedy_reference(folder, prompt, 8)
        assert completion.token_ids == (
            tokens[: tokens.index(end) + 1] if end in tokens else tokens
        )
    assert completions[0].finish_reason == "eos"


@pytest.mark.parametrize("sampling", [Sampling(0.9, 20, 0.9), Sampling(1.0)])
def test_a_sample_depends_on_its_seed_and_not_on_the_schedule(checkpoints, evictions, sampling):
    folder = checkpoints["qwen3"]
    cases = [(prompt, noise_seed(0, prompt, n)) for prompt in PROMPTS[:3] for n in range(2)]
    requests = [Request(prompt, 140, seed=seed) for prompt, seed in cases]

    together = generate(folder, requests, sampling)
    continued = [
        Request(prompt, 140, seed=seed, generated_ids=tokens[:50])
        for (prompt, seed), tokens in zip(cases, together, strict=True)
    ]

    assert len(set(map(tuple, together))) == len(requests)
    assert generate(folder, requests[::-1], sampling, cache_tokens=448) == together[::-1]
    assert evictions
    assert generate(folder, continued, sampling, batch_size=2) == together


def test_an_engine_serves_one_run_after_another(checkpoints):
    folder = checkpoints["qwen2"]
    with engine_for(folder) as engine:
        abandoned = engine.submit(REQUESTS)
        for _ in range(4):
            engine.step()
        engine.cancel(abandoned)
        for count in (2, len(REQUESTS), 3):
            before, ended = engine.tokens, run_to_end(engine, REQUESTS[:count])
            assert [each.token_ids for each in ended] == expected(folder)[:count]
            assert engine.tokens - before == sum(CAPS[:count])
        assert engine.step() == []


@pytest.mark.parametrize("kernels", ["fast", "plain"])
def test_a_run_that_met_nan_leaves_none_for_the_next(checkpoints, kernels):
    clean = [Request([1, 2, 3], 4)]
    with engine_for(checkpoints["llama"], kernels=kernels, dtype="bfloat16") as engine:
        before = run_to_end(engine, clean)[0].token_ids
        engine.open().weights.embedding[7] = torch.nan
        with pytest.raises(NotFinite):
            run_to_end(engine, [Request([7] * 20, 4)])
        assert run_to_end(engine, clean)[0].token_ids == before


@pytest.mark.parametrize("batch_size", [1, 64])
def test_likelihoods_equal_transformers(checkpoints, batch_size):
    folder, choices = checkpoints["qwen3"], [*TAILS, TAILS[1][:4], *random_prompts([1100])]
    pairs = [(context, choice) for context in (HEADER, PROMPTS[0]) for choice in choices]

    with engine_for(folder, batch_size=batch_size) as engine:
        scored = run_to_end(engine, [Continuation(*pair) for pair in pairs])

    assert sorted(each.index for each in scored) == list(range(len(pairs)))
    for each in scored:
        context, choice = pairs[each.index]
        table = reference_logits(folder, context, choice).log_softmax(-1)
        exact = table[range(len(choice)), choice].sum().item()
        assert each.log_probability == pytest.approx(exact, rel=1e-4)


def test_likelihoods_that_fill_the_context_need_no_larger_cache(checkpoints, monkeypatch):
    """The last target needs no position. A cache made anew at each step never ended a prefill."""
    monkeypatch.setattr(capacity, "PREFIX_BYTES", 1)  # A real model's pages are far larger.
    [tokens] = random_prompts([129])
    for cache_tokens in (None, 128):
        with engine_for(checkpoints["qwen3"], batch_size=1, cache_tokens=cache_tokens) as engine:
            engine.shape = replace(engine.shape, context=128)
            engine.open().kernels.prefill_tokens = 100
            engine.submit([Continuation(tokens[:120], tokens[120:])])
            assert [result.index for _ in range(6) for result in engine.step()] == [0]


def run_out_of_memory(monkeypatch, when):
    """The slots of each step, of which those that `when` picks fail."""
    allowed, real = [], Runner._forward

    def forward(self, *arguments):
        allowed.append(self.slots)
        if when(len(allowed)):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return real(self, *arguments)

    monkeypatch.setattr(Runner, "_forward", forward)
    return allowed


def test_a_run_out_of_memory_goes_on_with_a_smaller_batch(checkpoints, monkeypatch):
    folder = checkpoints["qwen3"]
    allowed = run_out_of_memory(monkeypatch, lambda step: step in (6, 15))
    assert generate(folder, REQUESTS, batch_size=8, kernels="plain") == expected(folder)
    assert sorted(set(allowed)) == [2, 4, 8]


@pytest.mark.skipif(DEVICE != "cpu", reason="only the CPU's cache comes from numpy")
def test_a_cache_that_the_host_refuses_is_asked_for_again(checkpoints, monkeypatch):
    """As under `ulimit -v`, which the count of free memory knows nothing of."""
    counts, real = [], plain._untouched_zeros

    def zeros(count, dtype):
        counts.append(count)
        return real(2**58 if len(counts) == 1 else count, dtype)

    monkeypatch.setattr(plain, "_untouched_zeros", zeros)
    assert generate(checkpoints["qwen3"], REQUESTS, batch_size=8) == expected(checkpoints["qwen3"])
    assert counts[1] < counts[0]


def test_a_sequence_that_ended_in_the_failed_step_is_still_given(checkpoints):
    seen, requests = [], [Request(prompt, 1) for prompt in PROMPTS[:3]]

    def on_logits(index, _):
        seen.append(index)
        if len(seen) == 2:
            torch.empty(2**58)

    with engine_for(checkpoints["qwen3"]) as engine:
        engine.on_logits = on_logits
        ended = run_to_end(engine, requests)
    assert sorted(completion.index for completion in ended) == [0, 1, 2]


def test_a_half_scored_sequence_starts_again_after_running_out_of_memory(checkpoints, monkeypatch):
    pairs = [Continuation(HEADER, *random_prompts([1100]))]
    with engine_for(checkpoints["qwen3"], kernels="plain") as engine:
        undisturbed = run_to_end(engine, pairs)
    slots = run_out_of_memory(monkeypatch, lambda step: step == 2)
    with engine_for(checkpoints["qwen3"], kernels="plain") as engine:
        [again] = run_to_end(engine, pairs)
    assert again.log_probability == pytest.approx(undisturbed[0].log_probability, rel=1e-6)
    assert slots[-1] < slots[0]


def test_memory_that_never_suffices_names_the_keys(checkpoints, monkeypatch):
    run_out_of_memory(monkeypatch, lambda _: True)
    with pytest.raises(UserError, match="batch_size or gpu_memory"):
        generate(checkpoints["qwen3"], REQUESTS, kernels="plain")
