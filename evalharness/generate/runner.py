"""Running the scheduler's steps on a device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from evalharness.generate.model import Model
from evalharness.generate.requests import Sampling
from evalharness.generate.sampling import next_tokens
from evalharness.generate.step import Batch, Step, pack


@dataclass(frozen=True)
class Task:
    """What is wanted of each step."""

    sampling: Sampling
    keep_logits: bool = False


@dataclass(frozen=True)
class Output:
    values: Tensor  # each output's token or, when scoring, its target's log-probability
    logits: Tensor | None = None
    wait: Callable[[], None] = lambda: None  # returns once the tensors may be read


class Runner:
    """Holds the KV cache and each seat's last token, and runs one step at a time."""

    lookahead = 0  # steps that may be launched before the oldest one's tokens are read

    def __init__(self, model: Model, max_rows: int, pages: int) -> None:
        self.model = model
        self.max_rows = max_rows
        self.pages = pages
        self._cache = model.kernels.new_cache(pages + 1)
        self._last_tokens = torch.zeros(max_rows + 1, dtype=torch.long, device=model.kernels.device)

    def padded_size(self, rows: int) -> int:
        return rows

    def launch(self, step: Step, task: Task) -> Output:
        packed, spans = pack(step.batch)
        return self._forward(self._upload(torch.from_numpy(packed)), spans, task)

    def close(self) -> None:
        """Wait for the device, and drop whatever refers back to this runner."""

    def _upload(self, packed: Tensor) -> Tensor:
        return packed.to(self.model.kernels.device)

    @torch.no_grad()
    def _forward(self, packed: Tensor, spans: list[slice], task: Task) -> Output:
        batch = Batch(*(packed[span] for span in spans))
        token_ids = self._last_tokens[batch.seats] if batch.decoding else batch.token_ids
        states = self.model.states(token_ids, batch, self._cache)
        if not len(states):
            return Output(batch.seats)
        if len(batch.targets):
            return Output(self._log_probabilities(states, batch.targets))
        logits = self.model.logits(states)
        tokens = next_tokens(logits, batch.noise_keys, task.sampling, self.model.kernels)
        # A row with NaN logits may run a few more steps before that is seen.
        self._last_tokens[batch.seats] = tokens.clamp(min=0)
        return Output(tokens, logits if task.keep_logits else None)

    def _log_probabilities(self, states: Tensor, targets: Tensor) -> Tensor:
        """In parts, since memory was set aside for only `max_rows` rows of logits."""
        parts = zip(states.split(self.max_rows), targets.split(self.max_rows), strict=True)
        losses = [
            cross_entropy(self.model.logits(x).float(), y, reduction="none") for x, y in parts
        ]
        return -torch.cat(losses)
