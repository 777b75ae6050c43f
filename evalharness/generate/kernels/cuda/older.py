"""The kernels that have run on an H100, for a card on which the newer ones fail their check.

Their products are cuBLAS's, and their attention is split by the batch's length, so a result's last
bits depend on the batch. They take no drafts.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from evalharness.checkpoint.architecture import Architecture, Attention, Experts
from evalharness.generate.kernels.cuda import older_attention as attention
from evalharness.generate.kernels.cuda.card import Card
from evalharness.generate.kernels.cuda.kernels import CudaKernels, head_sizes
from evalharness.generate.kernels.plain import Attend, Kernels, LayerCache
from evalharness.generate.pages import PAGE
from evalharness.generate.step import Batch

SPARE_SHARED_MEMORY = 8192  # what a decoding program needs beside its pages


class OlderKernels(CudaKernels):
    speculative = False
    same_bits = False
    HEAD_DIMS = (16, 32, 64, 128, 256)

    linear = Kernels.linear
    grouped_linear = Kernels.grouped_linear
    log_probabilities = Kernels.log_probabilities
    fallback = Kernels.fallback

    @classmethod
    def obstacle(
        cls, shape: Architecture, dtype: torch.dtype, capability: tuple[int, int]
    ) -> str | None:
        if any(mixer.sinks for mixer in shape.attentions):
            return "the older kernels have no sinks"
        return super().obstacle(shape, dtype, capability)

    def __init__(
        self,
        shape: Architecture,
        device: torch.device,
        dtype: torch.dtype,
        card: Card | None = None,
    ) -> None:
        super().__init__(shape, device, dtype, replace(card or Card.of(device), overlaps=False))
        # The plain grouped product reads the groups' sizes on the host.
        self.capturable = not any(isinstance(layer.mlp, Experts) for layer in shape.layers)

    def attention(self, shape: Attention, batch: Batch[Tensor]) -> Attend:
        if not batch.decoding:
            return partial(self._prefill, shape, batch)
        read_starts = batch.page_starts
        if shape.window:
            skipped = (batch.positions + 1 - shape.window).clamp(min=0) // PAGE
            read_starts = read_starts - functional.pad(skipped.cumsum(0), (1, 0))
        return partial(self._decode, shape, batch, read_starts)

    def _prefill(
        self, shape: Attention, batch: Batch[Tensor], queries: Tensor, cache: LayerCache
    ) -> Tensor:
        out = torch.empty_like(queries)
        tokens, rows = queries.shape[0], batch.token_starts.shape[0] - 1
        # Larger tiles would overflow a small card's shared memory.
        block, stages = (64, 3) if shape.head_dim <= 128 else (32, 2)
        if self.dtype == torch.float32:
            block, stages = 16, 1
        where = batch.positions, batch.token_starts, batch.page_starts, batch.pages
        attention.prefill[shape.heads, rows, cdiv(tokens - rows + 1, block)](
            queries,
            *cache,
            *where,
            out,
            shape.window,
            shape.scale,
            **head_sizes(shape),
            BLOCK=block,
            num_stages=stages,
        )
        return out.flatten(1)

    def _decode(
        self,
        shape: Attention,
        batch: Batch[Tensor],
        read_starts: Tensor,
        queries: Tensor,
        cache: LayerCache,
    ) -> Tensor:
        rows, heads, dim = queries.shape
        kv_heads, (shares, stages) = shape.kv_heads, self._decoding_plan(shape)
        parts = queries.new_empty(shares + rows, heads, dim, dtype=torch.float32)
        log_masses = parts.new_empty(shares + rows, heads)
        attention.decode[kv_heads, shares](
            queries,
            *cache,
            batch.positions,
            batch.page_starts,
            read_starts,
            batch.pages,
            parts,
            log_masses,
            rows,
            shape.window,
            shape.scale,
            **head_sizes(shape),
            SHARES=shares,
            BLOCK=max(16, next_power_of_2(heads // kv_heads)),  # `tl.dot` takes no fewer
            num_warps=4,
            num_stages=stages,
        )
        out = queries.new_empty(rows, heads * dim)
        attention.merge[rows, heads](
            parts, log_masses, read_starts, out, heads, dim, shares, BLOCK=8, num_warps=1
        )
        return out

    def _decoding_plan(self, shape: Attention) -> tuple[int, int]:
        """The shares that fill the card in one wave, and each program's pipeline stages."""
        room, page_bytes = self.card.shared_memory, 2 * PAGE * shape.head_dim * self.dtype.itemsize
        # Decoding loads one page ahead where shared memory has room for two programs that do.
        buffers = 2 if room >= 2 * (2 * page_bytes + SPARE_SHARED_MEMORY) else 1
        stages = 2 * buffers + 1  # Triton spends every other stage on the page's number.
        if 2 * page_bytes + SPARE_SHARED_MEMORY > room:
            stages = 2  # Triton 3.3 would take a buffer for that stage too.
        resident = max(1, room // (buffers * page_bytes + SPARE_SHARED_MEMORY))
        return max(1, min(resident, 3) * self.card.multiprocessors // shape.kv_heads), stages
