"""Running the scheduler's steps on a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from evalharness.generate.draft_budget import CPU_COSTS
from evalharness.generate.kernels.plain import History
from evalharness.generate.model import Transformer
from evalharness.generate.pages import PAGE
from evalharness.generate.sampling import choose_tokens
from evalharness.generate.sampling_table import GREEDY, SamplingMode
from evalharness.generate.speculative import Drafter
from evalharness.generate.step import PADDING_SLOT, Batch, DraftSize, Step, pack
from evalharness.generate.trees import TreeStep
from evalharness.generate.twins import Twins

BUCKETS_A_TOKEN = 32  # of the drafts' table, which a small cache keeps small
SCORED_ROWS = 128  # whose logits fit in `memory.OVERHEAD`, however few the slots


@dataclass(frozen=True)
class Output:
    tokens: Tensor  # [chosen]; with drafts [rows * width], at most `REJECTED` off a row's path
    log_probabilities: Tensor | None = None  # [scored]
    logits: Tensor | None = None  # [chosen, vocab], before any penalty
    wait: Callable[[], None] = lambda: None  # returns once the tensors may be read


class Runner:
    """Holds the KV cache and each batch slot's tokens, and runs one step at a time."""

    lookahead = 0  # steps that may be launched before the oldest one's tokens are read
    padded = False  # whether a step's shapes must not depend on values on the device
    costs = CPU_COSTS
    draft_buckets = 2**20  # of 32 bytes

    def __init__(
        self,
        model: Transformer,
        slots: int,
        pages: int,
        twins: int | None = None,
        snapshots: int = 4,
    ) -> None:
        self.model = model
        self.slots = slots
        self.pages = pages
        self.twins = twins or pages
        self.snapshots = snapshots
        self._cache = model.kernels.new_cache(pages + 1, self.twins + 1, 1 + slots + snapshots)
        self._twins = Twins(pages, model.kernels.device) if model.kernels.shape.window else None
        # [slots, positions], each sequence's last token, and all of them for penalties and drafts
        kernels = model.kernels
        size = slots + 1, min(kernels.shape.context, pages * PAGE)
        self._history = torch.empty(size, dtype=torch.int32, device=kernels.device)
        self._history[PADDING_SLOT] = 0
        self._drafter = None
        if kernels.speculative:
            buckets = min(self.draft_buckets, 2 ** int(math.log2(pages * PAGE * BUCKETS_A_TOKEN)))
            self._drafter = Drafter(kernels, self._history, buckets)

    def padded_size(self, rows: int) -> int:
        return rows

    def launch(self, step: Step, keep_logits: bool) -> Output:
        self._pair_twins(step)
        packed, spans = pack(step.batch)
        uploaded = self._upload(torch.from_numpy(packed))
        return self._forward(uploaded, spans, step.mode, step.drafts, keep_logits)

    def close(self) -> None:
        """Wait for the device, and drop whatever refers back to this runner."""

    def _pair_twins(self, step: Step) -> None:
        if self._twins and step.twins is not None:
            self._twins.pair(self._upload(torch.from_numpy(step.twins)))

    def _upload(self, packed: Tensor) -> Tensor:
        return packed.to(self.model.kernels.device)

    @torch.no_grad()
    def _forward(
        self,
        packed: Tensor,
        spans: list[slice],
        mode: SamplingMode,
        size: DraftSize,
        keep_logits: bool,
    ) -> Output:
        batch = Batch(*(packed[span] for span in spans))
        if size.width > 1:
            return self._verify(batch, mode, size, keep_logits)
        if len(batch.history):
            slots, positions, tokens = batch.history.view(-1, 3).T
            self._history[slots, positions] = tokens.int()
        if self._drafter and len(batch.joining):
            self._drafter.join(batch.joining)
        token_ids = batch.token_ids
        if batch.decoding:
            token_ids = self._history[batch.batch_slots, batch.positions]
        states = self.model.states(token_ids, batch, self._cache, self._twins)

        chosen, scores = len(batch.batch_slots), None
        if len(batch.targets):
            scores = self._log_probabilities(states[chosen:], batch.targets)
        if not chosen:
            return Output(batch.batch_slots, scores)
        logits = self.model.logits(states[:chosen], mode == GREEDY and not keep_logits)
        tokens = self._choose(logits, batch, mode)
        # A sequence with NaN logits may run a few more steps before that is seen.
        self._history[batch.batch_slots, batch.chosen_positions + 1] = tokens.clamp(min=0).int()
        return Output(tokens, scores, logits if keep_logits else None)

    def _verify(
        self, planned: Batch[Tensor], mode: SamplingMode, size: DraftSize, keep_logits: bool
    ) -> Output:
        """Decode each row's last token along with a tree of drafts, and keep the confirmed path."""
        assert self._drafter
        trees = self._drafter.draft(planned, mode, size)
        batch = trees.batch
        states = self.model.states(trees.token_ids, batch, self._cache, self._twins)
        logits = self.model.logits(states, mode == GREEDY and not keep_logits)
        chosen = self._choose(logits, batch, mode, trees)
        tokens, last = trees.confirm(chosen)
        self._drafter.advance(batch, chosen, last)
        self.model.accept(batch, last, self._cache, self._twins)
        return Output(
            tokens.flatten(), None, logits[trees.outputs.flatten()] if keep_logits else None
        )

    def _choose(
        self,
        logits: Tensor,
        batch: Batch[Tensor],
        mode: SamplingMode,
        trees: TreeStep | None = None,
    ) -> Tensor:
        kernels, columns = self.model.kernels, batch.sampling.view(torch.float32)
        history = drafts = None
        if mode.penalizes:
            positions, drafts = trees.drafts() if trees else (batch.chosen_positions, None)
            history = History(self._history, batch.batch_slots, positions)
        return choose_tokens(logits, batch.noise_keys, mode, columns, history, kernels, drafts)

    def _log_probabilities(self, states: Tensor, targets: Tensor) -> Tensor:
        """In parts, since memory was set aside for only one row of logits a slot."""
        rows = max(self.slots, SCORED_ROWS)
        parts = zip(states.split(rows), targets.split(rows), strict=True)
        score = self.model.kernels.log_probabilities
        return torch.cat([score(self.model.logits(x), y) for x, y in parts])
