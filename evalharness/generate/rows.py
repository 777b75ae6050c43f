"""One request on its way through the engine."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from evalharness.generate.requests import Completion, FinishReason, Request


def unpad(token_ids: ArrayLike, attention_mask: ArrayLike) -> list[Sequence[int]]:
    """The prompts of a left-padded batch. Only the mask counts: the pad id may be a real token."""
    rows = zip(np.asarray(token_ids), np.asarray(attention_mask, dtype=bool), strict=True)
    return [ids[mask].tolist() for ids, mask in rows]


class Row:
    def __init__(self, index: int, request: Request, context: int) -> None:
        self.index = index
        self.request = request
        self.limit = min(len(request.prompt_ids) + request.max_new_tokens, context)
        self.response: list[int] = []
        self.finish_reason: FinishReason | None = None if self.length < self.limit else "length"
        self._should_stop = request.stop.watch() if request.stop else None

        # The scheduler's, while the row runs. They count steps that are still in flight.
        self.seat: int | None = None
        self.pages: list[int] = []
        self.cached = 0  # tokens whose keys and values are in the cache

        for token in request.generated_ids:
            if not self.finish_reason:
                self.append(token)

    @property
    def length(self) -> int:
        return len(self.request.prompt_ids) + len(self.response)

    def tokens(self) -> list[int]:
        return [*self.request.prompt_ids, *self.response]

    def append(self, token: int) -> None:
        self.response.append(token)
        if token in self.request.end_ids:
            self.finish_reason = "eos"
        elif self._should_stop and self._should_stop(token):
            self.finish_reason = "stop"
        elif self.length >= self.limit:
            self.finish_reason = "length"

    def completion(self) -> Completion:
        assert self.finish_reason
        return Completion(self.index, self.response, self.finish_reason)
