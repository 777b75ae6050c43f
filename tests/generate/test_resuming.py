"""The prefix cache for layers that keep only a window or a state, without a model."""

from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.checkpoint.architecture import Architecture, Attention, DeltaNet, Layer, Mlp, Rope
from evalharness.generate import capacity
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.loop import Loop
from evalharness.generate.pages import PAGE, cache_slots, pages_for
from evalharness.generate.requests import Request
from evalharness.generate.sequences import Sequence
from evalharness.generate.settings import EngineSettings
from evalharness.generate.updates import NONE, ZEROS
from evalharness.generate.windows import WindowCache, twins_needed
from tests.generate.test_scheduler import Simulator, extend, fed_to, requests, uncached


class Checked(Simulator):
    """Also keeps twins or states, and holds each token's against the pages that keep it all."""

    def __init__(self, *arguments, window=None, twins=None, snapshots=4, **named):
        super().__init__(*arguments, **named)
        self.model.kernels.shape = SimpleNamespace(window=window, recurrent=not window)
        self.window, self.twins, self.snapshots = window, twins, snapshots
        self.twin_of, self.kept = np.zeros(self.pages + 1, int), {}

    def launch(self, step, keep_logits):
        output, batch = super().launch(step, keep_logits), step.batch
        rows = np.repeat(batch.page_starts[:-1], np.diff(batch.token_starts))
        slots = [
            cache_slots(batch.pages[row:], np.arange(position + 1)).tolist() if slot >= PAGE else []
            for row, position, slot in zip(rows, batch.positions, batch.cache_slots, strict=True)
        ]
        (self.check_window if self.window else self.check_states)(step, slots)
        return output

    def check_window(self, step, slots):
        def twins(slots):
            slots = np.array(slots, int)
            return (self.twin_of[slots // PAGE] * PAGE + slots % PAGE).tolist()

        batch, kept = step.batch, self.kept
        if step.twins is not None:
            assert step.twins[:, 1].max() <= self.twins
            self.twin_of[step.twins[:, 0]] = step.twins[:, 1]
        kept |= zip(twins(batch.cache_slots), map(self.cache.get, batch.cache_slots), strict=True)
        kept |= zip(twins(batch.copy_to), [*map(kept.get, twins(batch.copy_from))], strict=True)
        for seen in (each[-self.window :] for each in slots):
            assert [*map(kept.get, twins(seen))] == [*map(self.cache.get, seen)]

    def check_states(self, step, slots):
        batch, kept = step.batch, self.kept
        runs = [[(row, slot, slot)] for row, slot in enumerate(batch.batch_slots) if slot]
        if not batch.decoding:
            runs = np.split(batch.updates.reshape(-1, 3), batch.update_starts[1:-1])
        before = dict(kept)
        for run in runs:
            own = {}  # Other runs' stores may come sooner or later.
            for token, source, target in run:
                if source != NONE:
                    state = 0 if source == ZEROS else (before | own)[source]
                    assert source == ZEROS or source in own or kept[source] == before[source]
                state = extend(state, self.cache[slots[token][-1]])
                if target != NONE:
                    assert target <= self.slots + self.snapshots
                    assert state == reduce(extend, map(self.cache.get, slots[token]), 0)
                    own[target] = state
            kept |= own


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(requests, st.integers(0, 9), st.integers(0, 3)), min_size=2, max_size=8),
    st.integers(1, 5),
    st.integers(0, 12),
    st.sampled_from([7, 100, 1000]),
    st.sampled_from([0, 3]),
    st.sampled_from([None, None, 1, 20, 65]),
)
def test_any_schedule_keeps_what_each_token_needs(events, slots, spare, budget, lookahead, window):
    twins = twins_needed(window or 1) + spare // 3
    runner = Checked(slots, 8 + spare, budget, lookahead, window=window, twins=twins)
    loop, sequences, waiting = Loop(runner, resident_pages=4), [], []
    for request, steps, action in events:
        earlier = sequences[steps % len(sequences)] if sequences else None
        if earlier and action == 0 and not earlier.finish_reason:
            earlier.cancelled = True
            loop.scheduler.release(earlier)
        if earlier and action == 1 and earlier.length < 300:
            request = replace(request, prompt_ids=[*earlier.tokens(), 5])
        waiting.append(Sequence(0, request, 10**6))
        if steps > 2:
            loop.scheduler.add(waiting)
            sequences, waiting = sequences + waiting, []
            for _ in range(steps - 2):
                loop.step()
    loop.scheduler.add(waiting)
    kept = [seq for seq in sequences + waiting if not seq.cancelled]
    while not all(seq.finish_reason for seq in kept):
        loop.step()
    assert [seq.response for seq in kept] == [uncached(seq.request) for seq in kept]
    assert fed_to(loop, [9] * 400) == 400  # Nothing is left held, or this would not fit.


def prefilled(loop, prompts, **request):
    """The tokens computed, and the steps that took."""
    before = len(loop.runner.batches)
    loop.run([Sequence(0, Request(prompt, 3, **request), 10**6) for prompt in prompts])
    fed = [len(batch.token_ids) for batch in loop.runner.batches[before:] if not batch.decoding]
    return sum(fed), len(fed)


@pytest.mark.parametrize("window", [None, 20])
def test_shots_and_samples_are_computed_once_and_in_one_step(window):
    header = list(range(1, 151))
    prompts = [[*header, *[200 + problem] * 30] for problem in range(3) for _ in range(4)]
    loop = Loop(Checked(12, window=window, twins=100, snapshots=7))
    assert prefilled(loop, prompts) == (150 + 3 * (30 + 3), 1)


def test_many_questions_pass_through_a_few_snapshots():
    header = list(range(1, 151))
    prompts = [[*header, *[200 + q] * 20, choice, 7] for q in range(40) for choice in range(4)]
    assert prefilled(Loop(Checked(64, 1000)), prompts)[0] == 150 + 40 * (20 + 4 * 2)


def test_a_prefix_of_separate_submits_is_computed_twice():
    loop, header = Loop(Checked(1)), list(range(1, 101))
    assert [fed_to(loop, [*header, *[last] * 20]) for last in (1, 2, 3)] == [120, 120, 20]


def test_each_conversation_keeps_one_snapshot():
    loop, prompts = Loop(Checked(4, snapshots=5)), [[first] * 100 for first in range(1, 5)]
    prefilled(loop, prompts, expects_turn=True)
    for _ in range(3):
        prompts = [[*prompt[:-2], *[9] * 30] for prompt in prompts]
        assert [fed_to(loop, prompt) for prompt in prompts] == [8 + 28] * 4


def test_a_prefix_whose_window_was_lost_gets_it_back():
    loop, header = Loop(Checked(1, window=20, twins=4)), list(range(1, 129))
    prompts = [*header, 1], [7] * 400, [*header, 2], [*header, 3]
    assert [fed_to(loop, prompt) for prompt in prompts] == [129, 400, 129, 1]


def test_a_cancelled_prefill_leaves_no_half_filled_twin():
    loop, prompt = Loop(Checked(1, prefill_tokens=30, window=20, twins=3)), list(range(1, 66))
    for each in (prompt, [7] * 400):
        fed_to(loop, each)
    loop.scheduler.add([cancelled := Sequence(0, Request(prompt, 1), 10**6)])
    loop.step()
    cancelled.cancelled = True
    loop.scheduler.release(cancelled)
    assert fed_to(loop, prompt) == 65


def test_a_sequence_that_waits_at_its_cap_keeps_its_window():
    cache, seq = WindowCache(9, 9, window=2, twins=3), Sequence(0, Request([1] * 60, 6), 10**6)
    cache.admit(seq, cache.match(seq))
    cache.grow(seq, 65)
    seq.cached = 66  # With steps in flight. Its last position is 64, which sees the first page.
    other = Sequence(1, Request([2] * 70, 1), 10**6)
    assert cache.can_grow({seq: 65})
    assert not cache.has_room(other, cache.match(other), spare=0)


def test_keys_that_a_repeated_token_may_have_spoiled_are_not_shared():
    loop, prompt = Loop(Checked(1)), list(range(1, 101))
    loop.run([first := Sequence(0, Request(prompt, 5), 10**6)])
    later = Sequence(1, Request([*first.tokens(), 7], 1), 10**6)
    assert loop.scheduler._cache.match(later).length == first.length - 2


def fitted(mixers, longest, free):
    """On a card, with the widths of the 27B models."""
    shape = Architecture(tuple(Layer(each, Mlp(20480)) for each in mixers), 5120, 250_000, 2**17)
    kernels = Kernels(shape, torch.device("meta"), torch.bfloat16)
    wanted = capacity.capacity_needed(512, longest, EngineSettings())
    return capacity.fit_cache(kernels, wanted, longest, free)


@pytest.mark.parametrize("longest", [500, 32768])
def test_memory_counts_the_states(longest):
    attention, delta = Attention(24, 4, 256, 1.0, Rope(())), DeltaNet(16, 48, 128, 128, 4)
    slots, pages, _, snapshots = fitted([delta] * 48 + [attention] * 16, longest, 18 * 10**9)
    used = (1 + slots + snapshots) * 151e6 + pages * PAGE * 16 * 4096
    assert 14e9 < used < 17e9
    assert slots >= 32
    assert pages >= pages_for(longest)


@pytest.mark.parametrize("longest", [500, 32768, 100_000])
def test_memory_counts_only_the_windows(longest):
    full = Attention(32, 16, 128, 1.0, Rope(()))
    _, pages, twins, _ = fitted(
        [replace(full, window=1024)] * 52 + [full] * 10, longest, 18 * 10**9
    )
    assert 11e9 < (52 * twins + 10 * pages) * PAGE * 8192 < 17e9  # It holds 30,000 tokens whole.
    assert pages >= pages_for(longest)
    assert twins >= 6 * twins_needed(1024)
