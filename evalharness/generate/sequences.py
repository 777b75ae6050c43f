"""One request on its way through an engine."""

import math
from collections import abc
from pathlib import Path

from evalharness.errors import UserError
from evalharness.generate.requests import (
    NOT_A_NUMBER,
    Completion,
    Continuation,
    FinishReason,
    Likelihood,
    Request,
    Result,
    Work,
)


class NotFinite(UserError):
    def __init__(self) -> None:
        super().__init__(
            "The model gave NaN or infinite logits, so no score would mean anything. Its weights "
            "may have diverged; if it ran in float16, try dtype=float32."
        )


class Sequence:
    targets: abc.Sequence[int] = ()

    def __init__(self, index: int, request: Request, context: int) -> None:
        self.index = index
        self.request = request
        self.limit = min(len(request.prompt_ids) + request.max_new_tokens, context)
        self.response: list[int] = []
        self.finish_reason: FinishReason | None = None if self.length < self.limit else "length"
        self.cancelled = False
        self._should_stop = request.stop.watch() if request.stop else None

        # The scheduler's, while the sequence runs. They count steps that are still in flight.
        self.slot: int | None = None  # its place in the batch
        self.pages: list[int] = []
        self.cached = 0  # tokens whose keys and values are in the cache
        self.drafted = 0  # as many more may be, if the steps in flight accept their drafts

        for token in request.generated_ids:
            if not self.finish_reason:
                self.append(token)

    @property
    def length(self) -> int:
        return len(self.request.prompt_ids) + len(self.response)

    @property
    def first_output(self) -> int:
        """The first position whose logits a prefill must give."""
        return self.length - max(1, len(self.targets))

    def tokens(self, start: int = 0) -> list[int]:
        prompt = self.request.prompt_ids
        return [*prompt[start:], *self.response[max(0, start - len(prompt)) :]]

    def append(self, token: int) -> None:
        if token == NOT_A_NUMBER:
            raise NotFinite
        self.response.append(token)
        if token in self.request.end_ids:
            self.finish_reason = "eos"
        elif self._should_stop and self._should_stop(token):
            self.finish_reason = "stop"
        elif self.length >= self.limit:
            self.finish_reason = "length"

    def rewind(self) -> None:
        """Forget a cache that was lost. The response so far is kept."""
        self.slot, self.pages, self.cached, self.drafted = None, [], 0, 0

    def result(self) -> Result:
        assert self.finish_reason
        return Completion(self.index, self.response, self.finish_reason)


class ScoredSequence(Sequence):
    """A sequence that is only prefilled. Its outputs are its targets' log-probabilities."""

    def __init__(self, index: int, continuation: Continuation, context: int) -> None:
        self.targets = continuation.token_ids
        self.log_probabilities: list[float] = []
        prompt = [*continuation.context_ids, *self.targets[:-1]]
        # The last target is never fed, so it needs no position.
        super().__init__(index, Request(prompt, max_new_tokens=1), context + 1)

    def append(self, log_probability: float) -> None:
        if not math.isfinite(log_probability):
            raise NotFinite
        self.log_probabilities.append(log_probability)
        if len(self.log_probabilities) == len(self.targets):
            self.finish_reason = "length"

    def rewind(self) -> None:
        super().rewind()
        if not self.finish_reason:
            self.log_probabilities.clear()

    def result(self) -> Result:
        assert self.finish_reason
        return Likelihood(self.index, math.fsum(self.log_probabilities))


def new_sequence(index: int, work: Work, context: int) -> Sequence:
    if isinstance(work, Continuation):
        return ScoredSequence(index, work, context)
    return Sequence(index, work, context)


def check_sequence(seq: Sequence, context: int, vocab: int, folder: Path) -> None:
    prompt, most = seq.request.prompt_ids, context if seq.targets else context - 1
    if not 0 < len(prompt) <= most:
        raise UserError(f"A prompt has {len(prompt):,} tokens; this model takes 1 to {most:,}.")
    if (highest := max([*prompt, *seq.response, *seq.targets])) >= vocab:
        raise UserError(
            f"A prompt holds token {highest}, but the model has only {vocab} "
            f"embeddings. The tokenizer in {folder} does not belong to its weights."
        )
