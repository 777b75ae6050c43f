"""On the device, where the layers with a sliding window keep each page. See `windows.py`."""

from dataclasses import replace

import torch
from torch import Tensor

from evalharness.generate.pages import PAGE
from evalharness.generate.step import Batch


class Twins:
    def __init__(self, pages: int, device: torch.device) -> None:
        self._twin_of = torch.zeros(pages + 1, dtype=torch.long, device=device)

    def pair(self, pairs: Tensor) -> None:
        pages, twins = pairs.T
        self._twin_of[pages] = twins

    def slots(self, slots: Tensor) -> Tensor:
        return self._twin_of[slots // PAGE] * PAGE + slots % PAGE if len(slots) else slots

    def batch(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        return replace(
            batch,
            # In a graph, anything may follow the last row's pages.
            pages=self._twin_of[batch.pages.clamp(0, len(self._twin_of) - 1)],
            cache_slots=self.slots(batch.cache_slots),
            copy_from=self.slots(batch.copy_from),
            copy_to=self.slots(batch.copy_to),
        )
