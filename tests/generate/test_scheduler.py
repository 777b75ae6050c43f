"""The scheduler alone, against a cache that stores each token's whole history in its slot."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.generate.drafts import Repeats
from evalharness.generate.loop import Observers, run_rows
from evalharness.generate.pages import PAGE, cache_slots, pages_for
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.rows import Row
from evalharness.generate.runner import Output

END = 0
SHAPE = SimpleNamespace(cache_values_per_token=10**4, parameters=10**8)


def extend(history, token):
    return hash((history, token))


def choose(history, last):
    """Mostly a cycle, so that drafts are often right and sometimes wrong."""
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

    def __init__(self, pages, prefill_tokens, lookahead, drafts):
        kernels = SimpleNamespace(prefill_tokens=prefill_tokens, drafts=drafts, shape=SHAPE)
        self.model, self.pages, self.lookahead = SimpleNamespace(kernels=kernels), pages, lookahead
        self.cache, self.seats, self.batches = {}, {0: 0}, []

    def padded_size(self, rows):
        return rows + rows % 2

    def launch(self, step, _):
        batch, cache = step.batch, self.cache
        self.batches.append(batch)
        tokens = [self.seats[seat] for seat in batch.seats] if batch.decoding else batch.token_ids
        cache |= zip(batch.slots.tolist(), map(int, tokens), strict=True)
        cache |= {b: cache[a] for a, b in zip(batch.copy_from, batch.copy_to, strict=True)}
        outputs = range(len(batch.seats)) if batch.decoding else batch.outputs
        chosen = [choose(read(cache, batch, at), int(tokens[at])) for at in outputs]
        self.seats |= zip(batch.seats.tolist(), chosen, strict=True)
        return Output(np.array(chosen))


def simulate(requests, max_rows, pages=100, prefill_tokens=1000, lookahead=0, drafts=False):
    """The responses, and each step's batch."""
    rows = [Row(index, request, 10**6) for index, request in enumerate(requests)]
    runner = Simulator(pages, prefill_tokens, lookahead, drafts)
    ended = list(run_rows(rows, runner, max_rows, Sampling(), Observers()))
    assert sorted(row.index for row in ended) == list(range(len(rows)))
    return [row.response for row in rows], runner.batches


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
    st.sampled_from([{}, {"lookahead": 3}, {"drafts": True}]),
)
def test_any_schedule_gives_the_uncached_tokens(requests, rows, spare, budget, mode):
    least = max(pages_for(len(r.prompt_ids) + r.max_new_tokens) for r in requests)
    responses, _ = simulate(requests, rows, least + spare, budget, **mode)
    assert responses == [uncached(request) for request in requests]


def test_a_shared_prefix_is_computed_once():
    header = list(range(1, 151))
    requests = [Request([*header, 200 + problem, 7, 8], 3) for problem in range(6)] * 2
    _, batches = simulate(requests, max_rows=4)
    assert sum(len(batch.token_ids) for batch in batches) == 150 + 6 * 3 + 6


def test_a_finished_row_is_refilled_at_once():
    requests = [Request([1], 21), *(Request([2 + i], 3) for i in range(10))]
    _, batches = simulate(requests, max_rows=2)
    decoding = [batch for batch in batches if batch.decoding]
    assert len(decoding) == 20
    assert all(batch.seats.all() for batch in decoding)  # Seat 0 is padding.


def test_drafts_give_the_same_tokens_in_fewer_steps():
    requests = [Request([seed], 300) for seed in range(1, 4)]
    (plain, steps), (drafted, fewer) = (simulate(requests, 3, drafts=on) for on in (False, True))
    assert drafted == plain
    assert len(fewer) < 0.6 * len(steps)


def test_a_draft_follows_the_longest_repeat_and_goes_round_a_loop():
    repeats = Repeats()
    repeats.extend([1, 2, 3, 150_000, 9, 3, 7, 1, 2, 3])
    assert (repeats.matched, repeats.continuation(2)) == (3, [150_000, 9])
    repeats.extend([5])
    assert repeats.matched == 0
    repeats.extend([6, 5, 6])
    assert (repeats.matched, repeats.continuation(5)) == (2, [5, 6, 5, 6, 5])
