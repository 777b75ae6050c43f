"""The generation loop: plan a step, launch it, and take in the oldest step's tokens."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from evalharness.generate.drafts import Drafter
from evalharness.generate.requests import Sampling
from evalharness.generate.rows import Row
from evalharness.generate.runner import Output, Runner, Task
from evalharness.generate.scheduler import Scheduler
from evalharness.generate.step import Step


@dataclass(frozen=True)
class Observers:
    on_tokens: Callable[[int], None] | None = None  # each step's count of new tokens
    on_logits: Callable[[int, Tensor], None] | None = None  # a request's index, and [vocab]


def run_rows(
    rows: Sequence[Row], runner: Runner, max_rows: int, sampling: Sampling, observers: Observers
) -> Iterator[Row]:
    """Each row as it ends."""
    kernels = runner.model.kernels
    scheduler = Scheduler(
        rows,
        max_rows=max_rows,
        pages=runner.pages,
        prefill_tokens=kernels.prefill_tokens,
        padded_size=runner.padded_size,
        drafter=Drafter(kernels.shape) if kernels.drafts and not runner.lookahead else None,
    )
    task = Task(sampling, keep_logits=observers.on_logits is not None)
    in_flight: deque[tuple[Step, Output]] = deque()
    while (step := scheduler.plan(in_flight=bool(in_flight))) or in_flight:
        if step:
            in_flight.append((step, runner.launch(step, task)))
        if not step or len(in_flight) > runner.lookahead:
            for row in _take_in(*in_flight.popleft(), observers):
                scheduler.release(row)
                yield row


def _take_in(step: Step, output: Output, observers: Observers) -> list[Row]:
    """Give each row its token, and return the rows that this ends."""
    output.wait()
    ended: list[Row] = []
    taken, refuted = 0, None
    for place, (row, value) in enumerate(zip(step.rows, output.values.tolist(), strict=False)):
        if row.finish_reason or row is refuted:  # It ended in flight, or this follows a bad guess.
            continue
        if observers.on_logits and output.logits is not None:
            observers.on_logits(row.index, output.logits[place].to("cpu", copy=True))
        row.append(value)
        taken += 1
        if row.draft and not row.confirm(value):
            refuted = row
        if row.finish_reason:
            ended.append(row)
    if observers.on_tokens:
        observers.on_tokens(taken)
    return ended
