"""What the launches need to know of a card."""

from dataclasses import dataclass

import torch

from evalharness.generate import cuda_driver
from evalharness.generate.kernels.cuda.overlap import IN_TRITON


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_memory: int  # bytes that one program may use
    capability: tuple[int, int]
    overlaps: bool = False  # whether a launch may start before the last one has ended

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        card = torch.cuda.get_device_properties(device)
        shared_memory = card.shared_memory_per_block_optin  # type: ignore[attr-defined]
        # Graphs take such launches from CUDA 12.3 on.
        overlaps = IN_TRITON and card.major >= 9 and cuda_driver.cuda_version() >= (12, 3)
        return cls(card.multi_processor_count, shared_memory, (card.major, card.minor), overlaps)

    @property
    def overlap(self) -> dict[str, bool]:
        """Launch options, only for a kernel that calls `overlap.wait` before it touches memory."""
        return {"OVERLAP": True, "launch_pdl": True} if self.overlaps else {}
