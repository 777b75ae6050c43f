"""The scheduler alone, against a cache that stores each token's whole history in its slot."""

from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.generate.draft_budget import GPU_COSTS
from evalharness.generate.loop import Loop
from evalharness.generate.pages import PAGE, cache_slots, pages_for
from evalharness.generate.requests import Request
from evalharness.generate.runner import Output
from evalharness.generate.sequences import Sequence
from evalharness.generate.trees import REJECTED
from tests.generate.backends import one_layer

END = 0
SHAPE = one_layer(1024, 3072, 16, 8, 128)
MODES = [{}, {"lookahead": 3}, {"drafts": True}, {"drafts": True, "lookahead": 3}]


def extend(history, token):
    return hash((history, token))


def choose(history, last):
    return history % 97 if history % 5 == 0 else last % 7 + 1


def uncached(request):
    history, response = 0, []
    for token in request.prompt_ids:
        history = extend(history, token)
    while len(response) < request.max_new_tokens and END not in response:
        response.append(token := choose(history, token))
        history = extend(history, token)
    return response


class Simulator:
    """A runner whose tokens are right only if every slot that a row reads holds its own token."""

    def __init__(self, slots, pages=100, prefill_tokens=1000, lookahead=0, drafts=False):
        kernels = SimpleNamespace(prefill_tokens=prefill_tokens, speculative=drafts, shape=SHAPE)
        self.model, self.pages, self.lookahead = SimpleNamespace(kernels=kernels), pages, lookahead
        self.slots, self.cache, self.last, self.batches = slots, {}, {0: 0}, []
        # So dear that the width keeps changing.
        self.padded, self.costs, self.roots = bool(lookahead), GPU_COSTS._replace(drafting=1e10), {}

    def padded_size(self, rows):
        return rows + rows % 2

    def launch(self, step, _):
        batch, cache = step.batch, self.cache
        self.batches.append(batch)
        slots = batch.batch_slots.tolist()
        self.roots |= dict.fromkeys(batch.joining[::3].tolist(), 0)
        if step.width > 1:
            rows = [self.verify(batch, row, step.width) for row in range(len(slots))]
            return Output(torch.tensor(rows).flatten())
        tokens = [self.last[slot] for slot in slots] if batch.decoding else batch.token_ids
        cache |= zip(batch.cache_slots.tolist(), map(int, tokens), strict=True)
        cache |= {b: cache[a] for a, b in zip(batch.copy_from, batch.copy_to, strict=True)}
        outputs = range(len(slots)) if batch.decoding else batch.outputs
        chosen = [choose(read(cache, batch, at), int(tokens[at])) for at in outputs]
        self.last |= zip(slots, chosen, strict=True)
        return Output(np.array(chosen))

    def verify(self, batch, row, width):
        """As if some drafts were right and the rest wrong, from where only the device knows."""
        slot, end = batch.batch_slots[row], batch.last_positions[row]
        root = max(self.roots.get(slot, 0), batch.positions[row])
        pages, chosen = batch.pages[batch.page_starts[row] : batch.page_starts[row + 1]], []
        if not slot or root > end:
            return [1] + [REJECTED] * (width - 1)
        places = cache_slots(pages, np.arange(min(root + width, end + 1))).tolist()
        self.cache |= dict.fromkeys(places[root:], -1)
        history = reduce(extend, map(self.cache.get, places[:root]), 0)
        for place in places[root:][: 1 + history % width * (root // 40 % 2)]:
            self.cache[place] = token = self.last[slot]
            self.last[slot] = choose(history := extend(history, token), token)
            chosen.append(self.last[slot])
        self.roots[slot] = root + len(chosen)
        return chosen + [REJECTED] * (width - len(chosen))


def simulate(requests, slots, *limits, **mode):
    """The responses, and each step's batch."""
    sequences = [Sequence(index, request, 10**6) for index, request in enumerate(requests)]
    runner = Simulator(slots, *limits, **mode)
    Loop(runner).run(sequences)
    return [seq.response for seq in sequences], runner.batches


def read(cache, batch, output):
    row = np.searchsorted(batch.token_starts, output, side="right") - 1
    pages, history = batch.pages[batch.page_starts[row] : batch.page_starts[row + 1]], 0
    for slot in cache_slots(pages, np.arange(batch.positions[output] + 1)).tolist():
        history = extend(history, cache[slot])
    return history


runs = st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 30, PAGE - 1, PAGE, PAGE + 1]))
prompts = st.lists(runs, min_size=1, max_size=4).map(
    lambda rs: [t for t, n in rs for _ in range(n)]
)
requests = st.builds(
    Request, prompts, st.sampled_from([1, 2, 5, 70, 140]), st.just(frozenset([END]))
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(requests, min_size=1, max_size=10),
    st.integers(1, 8),
    st.integers(0, 12),
    st.sampled_from([7, 64, 1000]),
    st.sampled_from(MODES),
)
def test_any_schedule_gives_the_uncached_tokens(requests, rows, spare, budget, mode):
    least = max(pages_for(len(r.prompt_ids) + r.max_new_tokens) for r in requests)
    responses, _ = simulate(requests, rows, least + spare, budget, **mode)
    assert responses == [uncached(request) for request in requests]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(requests, st.integers(0, 40), st.integers(0, 3)), min_size=2, max_size=10),
    st.integers(1, 5),
    st.integers(0, 12),
    st.sampled_from([7, 1000]),
    st.sampled_from(MODES),
)
def test_joining_leaving_and_later_turns_change_no_token(events, slots, spare, budget, mode):
    pages = 8 + spare
    loop, sequences = Loop(Simulator(slots, pages, budget, **mode), resident_pages=4), []
    for request, steps, action in events:
        earlier = sequences[steps % len(sequences)] if sequences else None
        if earlier and action == 0 and not earlier.finish_reason:
            earlier.cancelled = True
            loop.scheduler.release(earlier)
        if earlier and action == 1 and earlier.length < 300:
            request = replace(request, prompt_ids=[*earlier.tokens(), 5])
        sequences.append(Sequence(len(sequences), request, 10**6))
        loop.scheduler.add(sequences[-1:])
        for _ in range(steps):
            loop.step()
    kept = [seq for seq in sequences if not seq.cancelled]
    while not all(seq.finish_reason for seq in kept):
        loop.step()

    assert [seq.response for seq in kept] == [uncached(seq.request) for seq in kept]
    # No page is left held, or this would not fit.
    loop.run([whole := Sequence(0, Request([1] * (pages * PAGE - 2), 2), 10**6)])
    assert whole.response == uncached(whole.request)


def fed_to(loop, prompt):
    """The tokens that a prompt's prefill computes."""
    before = len(loop.runner.batches)
    loop.run([Sequence(0, Request(prompt, 1), 10**6)])
    return sum(len(batch.token_ids) for batch in loop.runner.batches[before:])


def test_the_least_recently_used_pages_go_first_and_from_their_end():
    loop = Loop(Simulator(slots=1, pages=8))
    a, b, c = ([token] * (3 * PAGE - 1) for token in (1, 2, 3))
    assert [fed_to(loop, prompt) for prompt in (a, b, a, c, a)] == [191, 191, 1, 191, 1]
    assert fed_to(loop, b) == 191 - PAGE


def test_a_later_turn_goes_first_though_its_template_dropped_the_prompts_end():
    loop, prompt = Loop(Simulator(slots=1)), list(range(1, 101))
    fed_to(loop, prompt)
    prompts = [*prompt[:70], *[7] * 50], prompt, [*prompt[:-4], *[7] * 50]
    sequences = [Sequence(i, Request(each, 1), 10**6) for i, each in enumerate(prompts)]
    loop.scheduler.add(sequences)
    assert [loop.step()[0][0].index for _ in range(3)] == [2, 0, 1]


def test_finished_sequences_take_no_more_than_the_resident_pages():
    loop = Loop(Simulator(slots=2, pages=1000), resident_pages=10)
    loop.run([Sequence(i, Request([i] * 70, 5), 10**6) for i in range(50)])
    assert max(batch.pages.max() for batch in loop.runner.batches) == 10


def test_more_pages_are_kept_for_turns_that_are_expected():
    loop = Loop(Simulator(slots=1, pages=1000), resident_pages=1)
    prompts = [1] * 150, [2] * 150
    loop.run([Sequence(0, Request(prompt, 2, expects_turn=True), 10**6) for prompt in prompts])
    assert fed_to(loop, [*prompts[0], 5, 5]) == 2


def test_a_shared_prefix_is_computed_once():
    header = list(range(1, 151))
    requests = [Request([*header, 200 + problem, 7, 8], 3) for problem in range(6)] * 2
    _, batches = simulate(requests, slots=4)
    assert sum(len(batch.token_ids) for batch in batches) == 150 + 6 * 3 + 6


def test_a_free_slot_is_refilled_at_once():
    requests = [Request([1], 21), *(Request([2 + i], 3) for i in range(10))]
    _, batches = simulate(requests, slots=2)
    decoding = [batch for batch in batches if batch.decoding]
    assert len(decoding) == 20
    assert all(batch.batch_slots.all() for batch in decoding)  # Slot 0 is padding.


def test_beside_graphs_slots_are_refilled_several_at_a_time():
    runner = Simulator(slots=64, pages=400, lookahead=3)
    requests = [Request([100 + i], 2 + i % 64, frozenset([END])) for i in range(101)]
    sequences = [Sequence(i, request, 10**6) for i, request in enumerate(requests)]

    Loop(runner).run(sequences)

    started = [len(batch.batch_slots) for batch in runner.batches if not batch.decoding]
    assert min(started[:-1]) >= 4
    assert [seq.response for seq in sequences] == list(map(uncached, requests))
