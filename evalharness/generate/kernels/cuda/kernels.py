"""CUDA's twins of the plain kernels: each one's launch, with settings tuned on an H100."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from evalharness.checkpoint.architecture import Architecture
from evalharness.generate.kernels.cuda import attention, layers, sampling
from evalharness.generate.kernels.plain import Attend, Kernels, LayerCache
from evalharness.generate.pages import PAGE
from evalharness.generate.requests import Sampling
from evalharness.generate.step import Batch


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_memory: int  # bytes that one program may use

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        card = torch.cuda.get_device_properties(device)
        return cls(card.multi_processor_count, card.shared_memory_per_block_optin)


class CudaKernels(Kernels):
    prefill_tokens = 8192
    graphs = True

    @staticmethod
    def supports(shape: Architecture, capability: tuple[int, int]) -> bool:
        return capability >= (8, 0) and shape.head_dim in (16, 32, 64, 128)

    def __init__(
        self,
        shape: Architecture,
        device: torch.device,
        dtype: torch.dtype,
        card: Card | None = None,
    ) -> None:
        super().__init__(shape, device, dtype)
        card = card or Card.of(device)
        self._heads = {"HEADS": shape.heads, "KV_HEADS": shape.kv_heads, "DIM": shape.head_dim}
        # float32 has no tensor cores to feed, and its pages would overflow a small card's memory.
        self._stages = 1 if dtype == torch.float32 else 3
        self._warps = 4
        self._shares = max(1, 3 * card.multiprocessors // shape.kv_heads)

    def add_norm(self, update: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        normed, added = torch.empty_like(update), torch.empty_like(update)
        tokens, width = update.shape
        eps, block = self.shape.norm_eps, next_power_of_2(width)
        layers.add_norm[tokens,](
            update,
            residual,
            weight,
            normed,
            added,
            eps,
            width,
            block,
            num_warps=4 + 4 * (block > 2048),
        )
        return normed, added

    def gate(self, gate_up: Tensor) -> Tensor:
        tokens, width = gate_up.shape[0], self.shape.intermediate
        out = gate_up.new_empty(tokens, width)
        layers.gate[tokens, cdiv(width, 1024)](gate_up, out, width, BLOCK=1024)
        return out

    def rotate_and_store(
        self,
        qkv: Tensor,
        qk_norm: Tensor | None,
        rope: tuple[Tensor, Tensor],
        slots: Tensor,
        cache: LayerCache,
    ) -> Tensor:
        shape, tokens = self.shape, qkv.shape[0]
        queries = qkv.new_empty(tokens, shape.heads, shape.head_dim)
        layers.rotate_and_store[tokens, cdiv(shape.heads + 2 * shape.kv_heads, 16)](
            qkv,
            qk_norm,
            *rope,
            slots,
            queries,
            *cache,
            shape.norm_eps,
            **self._heads,
            PAGE=PAGE,
            BLOCK=16,
        )
        return queries

    def attention(self, batch: Batch[Tensor]) -> Attend:
        return partial(self._decode if batch.decoding else self._prefill, batch)

    def draw(
        self, logits: Tensor, top: Tensor, floor: Tensor, noise_keys: Tensor, settings: Sampling
    ) -> Tensor:
        tokens = torch.empty_like(noise_keys)
        rows, vocab = logits.shape
        shaping = 1 / settings.temperature, float(settings.top_p)
        sampling.draw[rows,](
            logits, top, floor, noise_keys, tokens, *shaping, vocab, BLOCK=4096, num_warps=16
        )
        return tokens

    def _prefill(self, batch: Batch[Tensor], queries: Tensor, cache: LayerCache) -> Tensor:
        out = torch.empty_like(queries)
        tokens, rows = queries.shape[0], batch.token_starts.shape[0] - 1
        block = 16 if self.dtype == torch.float32 else 64
        where = batch.positions, batch.token_starts, batch.page_starts, batch.pages
        attention.prefill[self.shape.heads, rows, cdiv(tokens - rows + 1, block)](
            queries,
            *cache,
            *where,
            out,
            **self._heads,
            PAGE=PAGE,
            BLOCK=block,
            num_stages=self._stages,
        )
        return out.flatten(1)

    def _decode(self, batch: Batch[Tensor], queries: Tensor, cache: LayerCache) -> Tensor:
        rows, heads, dim = queries.shape
        kv_heads, shares = self.shape.kv_heads, self._shares
        parts = queries.new_empty(shares + rows, heads, dim, dtype=torch.float32)
        log_masses = parts.new_empty(shares + rows, heads)
        attention.decode[kv_heads, shares](
            queries,
            *cache,
            batch.positions,
            batch.page_starts,
            batch.pages,
            parts,
            log_masses,
            rows,
            **self._heads,
            PAGE=PAGE,
            SHARES=shares,
            BLOCK=max(16, next_power_of_2(heads // kv_heads)),  # `tl.dot` takes no fewer
            num_warps=self._warps,
            num_stages=self._stages,
        )
        out = queries.new_empty(rows, heads * dim)
        attention.merge[rows, heads](
            parts, log_masses, batch.page_starts, out, heads, dim, shares, BLOCK=8, num_warps=1
        )
        return out
