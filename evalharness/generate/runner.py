"""Running the scheduler's steps on a device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from evalharness.generate.kernels.plain import History
from evalharness.generate.model import Model
from evalharness.generate.pages import PAGE
from evalharness.generate.sampling import choose_tokens
from evalharness.generate.sampling_table import SamplingMode
from evalharness.generate.step import Batch, Step, pack
from evalharness.generate.twins import Twins

SCORED_ROWS = 128  # whose logits fit in `memory.OVERHEAD`, however few the slots


@dataclass(frozen=True)
class Output:
    tokens: Tensor  # [chosen]
    log_probabilities: Tensor | None = None  # [scored]
    logits: Tensor | None = None  # [chosen, vocab], before any penalty
    wait: Callable[[], None] = lambda: None  # returns once the tensors may be read


class Runner:
    """Holds the KV cache and each batch slot's tokens, and runs one step at a time."""

    lookahead = 0  # steps that may be launched before the oldest one's tokens are read

    def __init__(
        self, model: Model, slots: int, pages: int, twins: int | None = None, snapshots: int = 4
    ) -> None:
        self.model = model
        self.slots = slots
        self.pages = pages
        self.twins = twins or pages
        self.snapshots = snapshots
        self._cache = model.kernels.new_cache(pages + 1, self.twins + 1, 1 + slots + snapshots)
        self._twins = Twins(pages, model.kernels.device) if model.kernels.shape.window else None
        self._last_tokens = torch.zeros(slots + 1, dtype=torch.long, device=model.kernels.device)

    def padded_size(self, rows: int) -> int:
        return rows

    def launch(self, step: Step, keep_logits: bool) -> Output:
        self._pair_twins(step)
        packed, spans = pack(step.batch)
        return self._forward(self._upload(torch.from_numpy(packed)), spans, step.mode, keep_logits)

    def close(self) -> None:
        """Wait for the device, and drop whatever refers back to this runner."""

    @cached_property
    def _history(self) -> Tensor:
        """[slots, positions], the tokens of the sequences with penalties.

        Penalties read it up to an output's own position, so a wrong draft needs no undoing.
        """
        kernels = self.model.kernels
        size = self.slots + 1, min(kernels.shape.context, self.pages * PAGE)
        return torch.empty(size, dtype=torch.int32, device=kernels.device)

    def _pair_twins(self, step: Step) -> None:
        if self._twins and step.twins is not None:
            self._twins.pair(self._upload(torch.from_numpy(step.twins)))

    def _upload(self, packed: Tensor) -> Tensor:
        return packed.to(self.model.kernels.device)

    @torch.no_grad()
    def _forward(
        self, packed: Tensor, spans: list[slice], mode: SamplingMode, keep_logits: bool
    ) -> Output:
        batch = Batch(*(packed[span] for span in spans))
        token_ids = self._last_tokens[batch.batch_slots] if batch.decoding else batch.token_ids
        if len(batch.history):
            slots, positions, tokens = batch.history.view(-1, 3).T
            self._history[slots, positions] = tokens.int()
        elif batch.decoding and mode.penalizes:
            self._history[batch.batch_slots, batch.positions] = token_ids.int()
        states = self.model.states(token_ids, batch, self._cache, self._twins)

        chosen, scores = len(batch.batch_slots), None
        if len(batch.targets):
            scores = self._log_probabilities(states[chosen:], batch.targets)
        if not chosen:
            return Output(batch.batch_slots, scores)
        logits = self.model.logits(states[:chosen])
        tokens = self._choose(logits, batch, mode)
        # A sequence with NaN logits may run a few more steps before that is seen.
        self._last_tokens[batch.batch_slots] = tokens.clamp(min=0)
        return Output(tokens, scores, logits if keep_logits else None)

    def _choose(self, logits: Tensor, batch: Batch[Tensor], mode: SamplingMode) -> Tensor:
        history = None
        if mode.penalizes:
            outputs = slice(None) if batch.decoding else batch.outputs[: len(logits)]
            history = History(self._history, batch.batch_slots, batch.positions[outputs])
        columns = batch.sampling.view(torch.float32)
        return choose_tokens(logits, batch.noise_keys, mode, columns, history, self.model.kernels)

    def _log_probabilities(self, states: Tensor, targets: Tensor) -> Tensor:
        """In parts, since memory was set aside for only one row of logits a slot."""
        rows = max(self.slots, SCORED_ROWS)
        parts = zip(states.split(rows), targets.split(rows), strict=True)
        losses = [
            cross_entropy(self.model.logits(x).float(), y, reduction="none") for x, y in parts
        ]
        return -torch.cat(losses)
