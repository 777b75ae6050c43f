"""Speculative decoding: draft a tree of tokens for each row, on the device.

A draft is kept only if the model chooses that very token, and sampling's noise depends on the
position alone, so no token changes.
"""

import torch
from torch import Tensor

from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.sampling_table import SamplingMode
from evalharness.generate.step import PADDING_SLOT, Batch, DraftSize
from evalharness.generate.trees import TreeStep, path_moves


class Drafter:
    """Knows where each slot's text ends, which the host learns only some steps later."""

    def __init__(self, kernels: Kernels, history: Tensor, buckets: int) -> None:
        self._kernels = kernels
        self._counts = Counts.empty(buckets, history.device)
        self._roots, ids, learned = (
            torch.zeros(len(history), dtype=torch.long, device=history.device) for _ in range(3)
        )
        learned[PADDING_SLOT] = 1  # Rows that pad a batch share it, so must not write it.
        self._texts = Texts(history, ids, learned)

    def join(self, joining: Tensor) -> None:
        slots, ids, firsts = joining.view(-1, 3).T
        self._texts.ids[slots] = ids
        self._texts.learned[slots] = self._roots[slots] = firsts

    def draft(self, planned: Batch[Tensor], mode: SamplingMode, size: DraftSize) -> TreeStep:
        slots, ends = planned.batch_slots, planned.last_positions
        # The host is ahead after steps without drafts. A row at its cap stays there until seen.
        roots = self._roots[slots].maximum(planned.positions).minimum(ends)
        least_chances = planned.least_chances.view(torch.float64)
        if size.tokens:  # They are paid for, so any draft is better than none.
            least_chances = torch.zeros_like(least_chances)
        wanted = Wanted(slots, roots, ends + 1 - roots, least_chances)
        trees = Trees.empty(slots, size.width)
        self._kernels.draft(self._counts, self._texts, wanted, trees)
        return TreeStep(planned, mode, roots, trees, size.tokens)

    def advance(self, batch: Batch[Tensor], chosen: Tensor, last: Tensor) -> None:
        """Add to each text what the model chose on the path to its `last` node."""
        path, _ = path_moves(batch, last)
        slots, positions = batch.batch_slots[path], batch.positions[path] + 1
        self._texts.tokens[slots, positions] = chosen[path].clamp(min=0).int()
        self._roots[slots[:, -1]] = positions[:, -1]
