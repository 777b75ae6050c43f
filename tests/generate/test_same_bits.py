"""In bfloat16, a request's logits, tokens and likelihoods depend on nothing but the request."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numba
import pytest
import torch

from evalharness.generate.draft_budget import CPU_COSTS
from evalharness.generate.draft_check import ALWAYS
from evalharness.generate.graphs import CudaRunner, GraphRunner
from evalharness.generate.loop import Loop
from evalharness.generate.model import Transformer
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.scheduler import Scheduler
from evalharness.generate.sequences import new_sequence
from tests.generate.models import (
    DEVICE,
    FAMILIES,
    OTHER_FAMILIES,
    engine_for,
    random_prompts,
    save_random_checkpoint,
)

TOKENS = 24
HEADER, *TAILS = random_prompts([100, 15, 22, 55, 1])
PENALIZED = Sampling(0.8, 20, 0.9, 0.01, 0.5, 0.2, 1.2)
# Negative penalties make a response repeat itself, so that drafts are kept. Three leave a page.
REQUESTS = [
    Request(HEADER + TAILS[0], TOKENS),
    Request(HEADER + TAILS[1], TOKENS, seed=1, sampling=PENALIZED),
    Request(HEADER + TAILS[1], TOKENS, seed=2, sampling=Sampling(1.0, frequency_penalty=-0.5)),
    Request(TAILS[2], TOKENS, sampling=Sampling(repetition_penalty=0.6, frequency_penalty=0.3)),
    Request(TAILS[3], TOKENS, seed=3, sampling=Sampling(0.7)),
]
WORK = [*REQUESTS, Continuation(HEADER, TAILS[2]), Continuation(TAILS[3], TAILS[0])]
NO_DRAFTS = CPU_COSTS._replace(widest=1)
GRAPHS = GraphRunner if DEVICE == "cpu" else CudaRunner


class Outcome(NamedTuple):
    results: list  # each one's tokens or log-probabilities
    logits: list
    steps: int


def run(model, work=WORK, *, kind=Runner, slots=8, pages=40, costs=NO_DRAFTS, runner=None):
    sequences = [new_sequence(i, each, model.kernels.shape.context) for i, each in enumerate(work)]
    seen = defaultdict(list)
    with closing(runner or kind(model, slots, pages)) as runner:
        steps = Loop(runner, costs=costs).run(sequences, lambda i, logits: seen[i].append(logits))
    results = [seq.log_probabilities if seq.targets else seq.response for seq in sequences]
    return Outcome(results, [torch.stack(seen[i]) for i in sorted(seen)], steps)


@pytest.fixture(scope="module", params=FAMILIES | OTHER_FAMILIES)
def model(request, tmp_path_factory) -> Transformer:
    folder = save_random_checkpoint(request.param, tmp_path_factory.mktemp("model"))
    with engine_for(folder, dtype="bfloat16") as engine:
        model = engine.open()
        assert not engine.slow_path
    return model


@pytest.fixture(scope="module")
def alone(model):
    """Each by itself, with a new cache and no drafts."""
    outcomes = [run(model, [each], slots=1, pages=4) for each in WORK]
    logits = [logits for each in outcomes for logits in each.logits]
    return Outcome([each.results[0] for each in outcomes], logits, TOKENS)


def assert_same(outcome, alone, start=0):
    assert outcome.results == alone.results[: len(outcome.results)]
    for ours, theirs in zip(outcome.logits, alone.logits, strict=True):
        assert torch.equal(ours, theirs[start:])


def test_batches_and_neighbours(model, alone):
    assert_same(run(model), alone)


@pytest.mark.skipif(DEVICE != "cpu" or os.cpu_count() < 2, reason="needs two of a CPU's cores")
def test_two_threads(model, alone, monkeypatch):
    team, before = model.kernels._team, numba.get_num_threads()
    monkeypatch.setattr(team, "size", 2)
    monkeypatch.setattr(team, "resize", lambda: numba.set_num_threads(2))
    try:
        assert_same(run(model, costs=ALWAYS), alone)
    finally:
        numba.set_num_threads(before)


def test_chunked_prefill(model, alone, monkeypatch):
    monkeypatch.setattr(model.kernels, "prefill_tokens", 37)
    assert_same(run(model, slots=2), alone)


def test_eviction(model, alone, monkeypatch):
    plan, steps = Scheduler.plan, count(1)

    def plan_after_evicting(self, in_flight):
        if next(steps) % 9 == 0 and self._running:
            self._evict_newest()
        return plan(self, in_flight=in_flight)

    monkeypatch.setattr(Scheduler, "plan", plan_after_evicting)
    assert_same(run(model, REQUESTS, pages=5), alone)


def test_a_resumed_run(model, alone):
    pairs = zip(REQUESTS, alone.results, strict=False)
    resumed = [replace(request, generated_ids=tokens[:17]) for request, tokens in pairs]
    assert_same(run(model, [*resumed, *WORK[len(resumed) :]], slots=3), alone, start=17)


@pytest.mark.parametrize("kind", [Runner, GRAPHS])
def test_drafts(model, alone, kind):
    """The second time the table knows the responses, so whole paths are accepted."""
    runner = kind(model, 8, 40)
    first, second = (run(model, runner=runner, costs=ALWAYS) for _ in range(2))
    assert_same(first, alone)
    assert_same(second, alone)
    assert second.steps < TOKENS
