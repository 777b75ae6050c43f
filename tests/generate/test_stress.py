"""Where the engine's features meet: random work, against each request alone and without drafts.

EVALHARNESS_SEEDS=100 runs it for longer.
"""

import os
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count

import pytest
import torch

from evalharness.generate import capacity
from evalharness.generate import engine as engine_module
from evalharness.generate.draft_budget import DraftBudget
from evalharness.generate.draft_check import ALWAYS
from evalharness.generate.engine import Engine
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.loop import Loop
from evalharness.generate.prefix import PrefixCache
from evalharness.generate.requests import Completion, Continuation, Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sequences import new_sequence
from evalharness.generate.settings import EngineSettings
from evalharness.generate.step import DraftSize
from tests.generate.models import DEVICE, VOCAB, engine_for, save_random_checkpoint

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="it chooses the runner itself")

SEEDS = int(os.environ.get("EVALHARNESS_SEEDS", "3"))
CONTEXT = 256
# Negative penalties make a response repeat itself, so that drafts are kept.
SAMPLINGS = [
    Sampling(),
    Sampling(frequency_penalty=-2.0),
    Sampling(repetition_penalty=0.6, frequency_penalty=0.3),
    Sampling(0.8, 20, 0.9, 0.01, 0.5, -0.5, 1.2),
]


@dataclass(frozen=True)
class StopAfter:
    tokens: int

    def watch(self):
        seen = []
        return lambda token: seen.append(token) or len(seen) == self.tokens


@pytest.fixture(
    scope="module", params=["llama", "mistral", "gemma4_text", "gpt_oss", "qwen3_5_text"]
)
def loaded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_random_checkpoint(request.param, folder, max_position_embeddings=CONTEXT)
    with engine_for(folder, dtype="bfloat16") as engine:
        model = engine.open()
    # gpt-oss's rope would lengthen it.
    model.kernels.shape = replace(model.kernels.shape, context=CONTEXT)
    return folder, model


def alone(model, work):
    seq, logits = new_sequence(0, work, CONTEXT), []
    loop = Loop(Runner(model, slots=1, pages=5), costs=ALWAYS._replace(widest=1))
    loop.run([] if seq.finish_reason else [seq], lambda _, step: logits.append(step))
    return seq.result(), logits


def random_work(rng, earlier):
    """Often a sample, a later turn or a branch of earlier work, and often near a page's end."""
    if earlier and rng.random() < 0.3:
        request, response = rng.choice(earlier)
        ends = frozenset(rng.sample(response, rng.randint(0, 1)))
        return replace(request, generated_ids=response[: rng.choice([0, 0, 5])], end_ids=ends)
    tokens = []
    if earlier and rng.random() < 0.7:
        request, response = rng.choice(earlier)
        tokens = [*request.prompt_ids, *response]
        tokens = tokens[: rng.choice([len(tokens), len(tokens) - 3, rng.randrange(CONTEXT)])]
    length = rng.choice(
        [len(tokens) + 1, len(tokens) + 20, 5, 64 * rng.randint(1, 4) - 9, 128, 257]
    )
    tokens = (tokens + rng.choices(range(VOCAB), k=length))[: min(length, CONTEXT + 1)]
    if len(tokens) > 1 and rng.random() < 0.25:
        cut = max(1, len(tokens) - rng.choice([1, 5, 70]))
        return Continuation(tokens[:cut], tokens[cut:])
    return Request(
        tokens[: CONTEXT - rng.choice([1, 12])],
        rng.choice([1, 2, 10, 30, 80, 80]),
        seed=rng.randrange(2),
        stop=rng.choice([None, None, StopAfter(7)]),
        sampling=rng.choice(SAMPLINGS),
        expects_turn=rng.random() < 0.2,
    )


def disturb(rng, monkeypatch):
    """Now and then drafts pause and pages run out, and memory may run out once."""
    choose, can_grow, forward = DraftBudget.choose, PrefixCache.can_grow, Runner._forward
    asked, steps, failing_step = count(), count(), rng.randrange(200)

    def choose_fitfully(self, step):
        size, least_chances = choose(self, step)
        return DraftSize() if rng.random() < 0.2 else size, least_chances

    def can_mostly_grow(self, tokens):
        # Four refusals outlast the steps in flight.
        return (next(asked) % 20 < 16 or not tokens) and can_grow(self, tokens)

    def forward_or_run_out(self, *arguments):
        output = forward(self, *arguments)
        if next(steps) == failing_step:
            raise MemoryError
        return output

    monkeypatch.setattr(DraftBudget, "choose", choose_fitfully)
    monkeypatch.setattr(PrefixCache, "can_grow", can_mostly_grow)
    monkeypatch.setattr(Runner, "_forward", forward_or_run_out)


def random_engine(rng, folder, model, monkeypatch):
    kind = rng.choice([Runner, GraphRunner])
    monkeypatch.setattr(kind, "costs", ALWAYS._replace(widest=kind.costs.widest))
    monkeypatch.setattr(engine_module, "Runner", kind)
    monkeypatch.setattr(model.kernels, "prefill_tokens", rng.choice([37, 128, 1024]))
    monkeypatch.setattr(capacity, "PREFIX_BYTES", rng.choice([1, capacity.PREFIX_BYTES]))
    if rng.random() < 0.3:  # A longer request then needs a new cache, as on a card.
        monkeypatch.setattr(capacity, "with_headroom", lambda needed, *_: needed)
    batch_size, cache_tokens = rng.choice([1, 3, 8, 8]), rng.choice([None, None, CONTEXT, 448])
    engine = Engine(folder, EngineSettings(batch_size=batch_size, cache_tokens=cache_tokens))
    engine.shape, engine._model = model.kernels.shape, model
    return engine


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_mix_gives_each_request_its_own_result(loaded, monkeypatch, seed):
    folder, model = loaded
    rng = random.Random(f"{seed} {model.kernels.shape}")
    work, expected, earlier = [], [], []
    for _ in range(12):
        work.append(random_work(rng, earlier))
        expected.append(alone(model, work[-1]))
        if isinstance(result := expected[-1][0], Completion):
            earlier.append((work[-1], result.token_ids))

    disturb(rng, monkeypatch)
    engine = random_engine(rng, folder, model, monkeypatch)
    results, logits, awaited = [], defaultdict(list), set()
    if rng.random() < 0.7:  # Else greedy steps screen the head.
        engine.on_logits = lambda index, step: logits[index].append(step)
    for _ in range(2000):
        if work and (not awaited or rng.random() < 0.3):
            size = rng.randint(1, 4)
            awaited.update(engine.submit(work[:size]))
            del work[:size]
        if awaited and rng.random() < 0.02:
            engine.cancel([cancelled := rng.choice(sorted(awaited))])
            awaited.remove(cancelled)
        for result in engine.step():
            awaited.remove(result.index)
            results.append(result)
        if not work and not awaited:
            break
    assert not awaited

    for result in results:
        own, own_logits = expected[result.index]
        assert replace(result, index=0) == own
        if engine.on_logits:
            assert len(logits[result.index]) == len(own_logits)
            assert all(map(torch.equal, logits[result.index], own_logits))
    if engine._loop:
        assert engine._loop.scheduler._cache._pages.free == engine._loop.runner.pages
