"""Requests that join, leave and continue, each with its own sampling. Also run on the GPU."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from evalharness.errors import UserError
from evalharness.generate import capacity
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sampling import sample
from evalharness.generate.sequences import Sequence
from tests.generate.models import (
    engine_for,
    generate,
    greedy_reference,
    penalized_requests,
    random_prompts,
    reference_logits,
)


@pytest.fixture
def fed(monkeypatch):
    """The tokens that each step's prefill computes."""
    counts, launch = [], Runner.launch

    def counted(self, step, keep_logits):
        counts.append(len(step.batch.token_ids))
        return launch(self, step, keep_logits)

    monkeypatch.setattr(Runner, "launch", counted)
    return counts


def results_until(engine, count):
    results = []
    while len(results) < count:
        results += engine.step()
    return results


def test_requests_of_every_kind_join_and_leave_a_running_batch(checkpoints):
    folder, prompts = checkpoints["qwen3"], random_prompts([70, 5, 30, 130, 9])
    sampled = Request(prompts[1], 12, seed=3, sampling=Sampling(0.9, 20, 0.9))
    warmer = replace(sampled, sampling=Sampling(1.5, 7, min_p=0.02, presence_penalty=1.0))
    with engine_for(folder, batch_size=4) as engine:
        assert engine.submit([Request(prompts[0], 30), Request(prompts[2], 5000)]) == range(2)
        assert engine.step() == engine.step() == []
        later = [Continuation(prompts[0], prompts[4]), sampled, warmer, Request(prompts[3], 9)]
        assert engine.submit(later) == range(2, 6)
        engine.cancel([1, 5])
        results = {each.index: each for each in results_until(engine, 4)}
        assert engine.step() == []

    assert sorted(results) == [0, 2, 3, 4]
    assert results[0].token_ids == greedy_reference(folder, prompts[0], 30)
    table = reference_logits(folder, prompts[0], prompts[4]).log_softmax(-1)
    exact = table[range(9), prompts[4]].sum().item()
    assert results[2].log_probability == pytest.approx(exact, rel=1e-4)
    for index, request in ((3, sampled), (4, warmer)):
        assert [results[index].token_ids] == generate(folder, [request])


def test_a_second_turn_feeds_only_its_new_tokens(checkpoints, fed):
    folder, (prompt, feedback) = checkpoints["qwen3"], random_prompts([1100, 40])
    with engine_for(folder) as engine:
        [first] = run_to_end(engine, [Request(prompt, 100)])
        second = (*prompt, *first.token_ids, *feedback)
        fed.clear()
        engine.submit([Request(second, 1)])
        [reply] = results_until(engine, 1)
    assert sum(fed) == 1 + 40  # The first turn's last token was chosen, but never fed.
    assert reply.token_ids == greedy_reference(folder, second, 1)


def test_submits_start_in_order_but_a_later_turn_goes_first(checkpoints):
    with engine_for(checkpoints["qwen3"], batch_size=1) as engine:
        for first_token in (9, 8, 7):
            engine.submit([Request([first_token, 1], 3)])
        [first] = results_until(engine, 1)
        engine.submit([Request([9, 1], 3), Request([9, 1, *first.token_ids, 2], 3)])
        order = [first.index, *(each.index for each in results_until(engine, 4))]
    assert order in ([0, 4, 1, 2, 3], [0, 1, 4, 2, 3])  # A GPU has started the second already.


def test_the_cache_grows_for_a_longer_request(checkpoints, monkeypatch):
    monkeypatch.setattr(capacity, "with_headroom", lambda needed, *_: needed)
    folder, prompts = checkpoints["qwen3"], random_prompts([5, 700])
    with engine_for(folder) as engine:
        engine.submit([Request(prompts[0], 30)])
        for _ in range(5):
            engine.step()
        engine.submit([Request(prompts[1], 30)])
        results = {each.index: each.token_ids for each in results_until(engine, 2)}
    assert results == {i: greedy_reference(folder, p, 30) for i, p in enumerate(prompts)}


def test_a_refused_request_leaves_the_engine_usable(checkpoints):
    with engine_for(checkpoints["qwen3"], cache_tokens=128) as engine:
        with pytest.raises(UserError, match="only 515 embeddings"):
            engine.submit([Request([1], 2), Request([600], 2)])
        with pytest.raises(UserError, match="Lower max_new_tokens"):
            run_to_end(engine, [Request([1], 200)])
        assert len(run_to_end(engine, [Request([1], 2)])[0].token_ids) == 2


def by_definition(logits, request, response):
    """vLLM's rules, one token at a time."""
    sampling, logits = request.sampling, logits.clone()
    for token in {*request.prompt_ids, *response}:
        penalty = sampling.repetition_penalty
        logits[token] *= 1 / penalty if logits[token] > 0 else penalty
    for token, count in Counter(response).items():
        logits[token] -= sampling.frequency_penalty * count + sampling.presence_penalty
    return logits


@pytest.mark.parametrize("kernels", ["fast", "plain"])
def test_penalties_hold_under_drafts_eviction_and_continuing(checkpoints, kernels):
    folder, requests = checkpoints["qwen3"], penalized_requests()

    responses = generate(folder, requests, kernels=kernels, cache_tokens=384)

    for request, response in zip(requests, responses, strict=True):
        logits = reference_logits(folder, request.prompt_ids, response)
        states = [replace(request, generated_ids=response[:n]) for n in range(len(response))]
        assert sample(logits, [Sequence(0, each, 10**6) for each in states]).tolist() == response
        if not request.sampling.temperature:
            rows = [by_definition(row, request, response[:n]) for n, row in enumerate(logits)]
            assert torch.stack(rows).argmax(-1).tolist() == response
    assert len(set(map(tuple, responses))) == len(requests)
    halves = [replace(r, generated_ids=t[:35]) for r, t in zip(requests, responses, strict=True)]
    assert generate(folder, halves, kernels=kernels, batch_size=2) == responses
