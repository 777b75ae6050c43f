"""The generation loop: plan a step, launch it, and take in the oldest step's tokens."""

from collections import deque
from collections.abc import Callable

from torch import Tensor

from evalharness.generate.draft_budget import Costs, DraftBudget
from evalharness.generate.prefix import PrefixCache
from evalharness.generate.runner import Output, Runner
from evalharness.generate.scheduler import Scheduler
from evalharness.generate.sequences import Sequence
from evalharness.generate.snapshots import SnapshotCache
from evalharness.generate.step import Step
from evalharness.generate.trees import REJECTED
from evalharness.generate.windows import WindowCache

OnLogits = Callable[[int, Tensor], None]  # takes a request's id, and [vocab]


class Loop:
    def __init__(
        self, runner: Runner, resident_pages: int | None = None, costs: Costs | None = None
    ) -> None:
        kernels = runner.model.kernels
        budget = None
        if kernels.speculative:
            limits = runner.slots, kernels.prefill_tokens, runner.padded
            budget = DraftBudget(kernels.shape, costs or runner.costs, *limits)
        self.runner = runner
        self.scheduler = Scheduler(
            _prefix_cache(runner, resident_pages or runner.pages),
            slots=runner.slots,
            prefill_tokens=kernels.prefill_tokens,
            padded_size=runner.padded_size,
            budget=budget,
            # A prefill is no graph, so launching it takes the host longer than several decodes.
            least_refill=runner.slots // 16 if runner.padded else 0,
        )
        self._in_flight: deque[tuple[Step, Output]] = deque()

    def step(self, on_logits: OnLogits | None = None) -> tuple[list[Sequence], int]:
        """The sequences that ended, and the count of tokens generated or scored."""
        in_flight = self._in_flight
        if step := self.scheduler.plan(in_flight=bool(in_flight)):
            in_flight.append((step, self.runner.launch(step, on_logits is not None)))
        if len(in_flight) <= (self.runner.lookahead if step else 0):
            return [], 0
        step, output = in_flight.popleft()
        output.wait()
        if step.width > 1:
            tokens = output.tokens.numpy().reshape(-1, step.width)
            self.scheduler.confirm(step, tokens[: len(step.sequences)])
        ended, taken = _take_in(step, output, on_logits)
        for seq in ended:
            self.scheduler.release(seq)
        return ended, taken

    def run(self, sequences: list[Sequence], on_logits: OnLogits | None = None) -> int:
        """A few sequences to their ends, without an engine. Gives the steps that it took."""
        steps = 0
        self.scheduler.add(sequences)
        while not all(seq.finish_reason for seq in sequences):
            self.step(on_logits)
            steps += 1
        return steps


def _prefix_cache(runner: Runner, resident_pages: int) -> PrefixCache:
    shape = runner.model.kernels.shape
    if shape.recurrent:
        assert not shape.window
        return SnapshotCache(runner.pages, resident_pages, runner.slots, runner.snapshots)
    if shape.window:
        return WindowCache(runner.pages, resident_pages, shape.window, runner.twins)
    return PrefixCache(runner.pages, resident_pages)


def _take_in(step: Step, output: Output, on_logits: OnLogits | None) -> tuple[list[Sequence], int]:
    values = output.tokens.tolist()
    if output.log_probabilities is not None:
        values += output.log_probabilities.tolist()
    ended: list[Sequence] = []
    taken = 0
    for place, value in enumerate(values[: len(step.sequences) * step.width]):
        if step.width > 1 and value <= REJECTED:
            continue
        seq = step.sequences[place // step.width]
        if seq.finish_reason or seq.cancelled:  # It left while this step was in flight.
            continue
        if on_logits and output.logits is not None and not seq.targets:
            on_logits(seq.index, output.logits[place].to("cpu", copy=True))
        seq.append(value)
        taken += 1
        if seq.finish_reason:
            ended.append(seq)
    return ended, taken
