"""The scheduler alone, against a cache that stores each token's whole history in its slot."""

from collections import deque

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.generate.pages import PAGE, cache_slots, pages_for
from evalharness.generate.requests import Request
from evalharness.generate.rows import Row
from evalharness.generate.scheduler import Scheduler

END = 0


def extend(history, token):
    return hash((history, token))


def uncached(request):
    history, response = 0, []
    for token in request.prompt_ids:
        history = extend(history, token)
    while len(response) < request.max_new_tokens and END not in response:
        response.append(history % 97)
        history = extend(history, response[-1])
    return response


def simulate(requests, lookahead=0, **limits):
    """The responses, and each step's batch. Any slot that a row reads must hold its own token."""
    rows = [Row(index, request, 10**6) for index, request in enumerate(requests)]
    scheduler = Scheduler(rows, padded_size=lambda size: size + size % 2, **limits)
    cache, seats, in_flight, batches = {}, {0: 0}, deque(), []
    while (step := scheduler.plan(in_flight=bool(in_flight))) or in_flight:
        if step:
            batches.append(batch := step.batch)
            tokens = [seats[seat] for seat in batch.seats] if batch.decoding else batch.token_ids
            cache |= zip(batch.slots.tolist(), map(int, tokens), strict=True)
            cache |= {b: cache[a] for a, b in zip(batch.copy_from, batch.copy_to, strict=True)}
            outputs = range(len(batch.seats)) if batch.decoding else batch.outputs
            chosen = [read(cache, batch, output) % 97 for output in outputs]
            seats |= zip(batch.seats.tolist(), chosen, strict=True)
            in_flight.append(zip(step.rows, chosen, strict=False))
        if not step or len(in_flight) > lookahead:
            for row, token in in_flight.popleft():
                if not row.finish_reason:
                    row.append(token)
                    if row.finish_reason:
                        scheduler.release(row)
    return [row.response for row in rows], batches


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


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(requests, min_size=1, max_size=10),
    st.integers(1, 8),
    st.integers(0, 12),
    st.sampled_from([7, 64, 1000]),
    st.sampled_from([0, 3]),
)
def test_any_schedule_gives_the_uncached_tokens(requests, rows, spare, budget, lookahead):
    least = max(pages_for(len(r.prompt_ids) + r.max_new_tokens) for r in requests)
    limits = {"max_rows": rows, "pages": least + spare, "prefill_tokens": budget}
    responses, _ = simulate(requests, lookahead, **limits)
    assert responses == [uncached(request) for request in requests]


def test_a_shared_prefix_is_computed_once():
    header = list(range(1, 151))
    requests = [Request([*header, 200 + problem, 7, 8], 3) for problem in range(6)] * 2
    _, batches = simulate(requests, max_rows=4, pages=100, prefill_tokens=1000)
    assert sum(len(batch.token_ids) for batch in batches) == 150 + 6 * 3 + 6


def test_a_finished_row_is_refilled_at_once():
    requests = [Request([1], 21), *(Request([2 + i], 3) for i in range(10))]
    _, batches = simulate(requests, max_rows=2, pages=100, prefill_tokens=1000)
    decoding = [batch for batch in batches if batch.decoding]
    assert len(decoding) == 20
    assert all(batch.seats.all() for batch in decoding)  # Seat 0 is padding.
