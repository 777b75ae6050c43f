"""CUDA's twins of the plain kernels: each one's launch."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from evalharness.checkpoint.architecture import Architecture, Attention, ClampedExperts, DeltaNet
from evalharness.generate.kernels.cuda import delta, layers, packed, sampling
from evalharness.generate.kernels.cuda.attention_plan import PlannedAttention
from evalharness.generate.kernels.cuda.card import Card
from evalharness.generate.kernels.cuda.drafts import draft, moving
from evalharness.generate.kernels.cuda.products import Products
from evalharness.generate.kernels.mxfp4 import Packed
from evalharness.generate.kernels.plain import (
    Attend,
    History,
    Kernels,
    LayerCache,
    Linear,
    Norm,
    Routes,
)
from evalharness.generate.kernels.plain_delta import DeltaWeights, States
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.pages import PAGE
from evalharness.generate.sampling_table import SamplingTable
from evalharness.generate.step import Batch
from evalharness.generate.updates import Updates


class CudaKernels(Kernels):
    prefill_tokens = 8192
    graphs = True
    speculative = True
    same_bits = True
    crowded = False  # set by the first-use check, whose steps are small
    HEAD_DIMS: tuple[int, ...] = (16, 32, 64, 128, 256, 512)

    @classmethod
    def obstacle(
        cls, shape: Architecture, dtype: torch.dtype, capability: tuple[int, int]
    ) -> str | None:
        if capability < (8, 0):
            return "the fast kernels need an Ampere card or a newer one"
        for width in (mixer.head_dim for mixer in shape.attentions):
            if width not in cls.HEAD_DIMS:
                return f"the fast kernels take heads 10 to {cls.HEAD_DIMS[-1]} wide, not {width}"
            if width > 128 and dtype == torch.float32:  # A page would overflow shared memory.
                return "the fast kernels take heads over 128 wide only in a 16-bit dtype"
        if any(dim not in delta.DIMS for mixer in shape.recurrent for dim in mixer.cache.matrix):
            return f"the fast kernels take only DeltaNet heads of the widths {delta.DIMS}"
        return None

    def __init__(
        self,
        shape: Architecture,
        device: torch.device,
        dtype: torch.dtype,
        card: Card | None = None,
    ) -> None:
        super().__init__(shape, device, dtype)
        self.card = card or Card.of(device)
        self._products = Products(self.card, device, dtype)

    def fallback(self) -> Kernels | None:
        from evalharness.generate.kernels.cuda.older import OlderKernels  # a subclass

        if self.card.overlaps:
            card = replace(self.card, overlaps=False)
            return CudaKernels(self.shape, self.device, self.dtype, card)
        if OlderKernels.obstacle(self.shape, self.dtype, self.card.capability):
            return None
        return OlderKernels(self.shape, self.device, self.dtype, self.card)

    def prepare(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return Linear(weight.contiguous(), bias)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return self._products.linear(x, *linear)

    def add_norm(self, update: Tensor, residual: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
        normed, added = torch.empty_like(update), torch.empty_like(update)
        tokens, width = update.shape
        inputs = update, residual, norm.weight, normed, added, norm.eps, self.shape.residual_scale
        layers.add_norm[tokens,](*inputs, **_whole_row(width), **self.card.overlap)
        return normed, added

    def normalize(self, x: Tensor, norm: Norm, first: int = 0) -> None:
        layers.normalize[len(x),](
            x, *norm, x.stride(0), first, **_whole_row(len(norm.weight)), **self.card.overlap
        )

    def gate(self, gate_up: Tensor) -> Tensor:
        tokens, width = gate_up.shape[0], gate_up.shape[1] // 2
        out, gelu = gate_up.new_empty(tokens, width), self.shape.activation != "silu"
        layers.gate[tokens, cdiv(width, 1024)](
            gate_up, out, gelu, width, BLOCK=1024, **self.card.overlap
        )
        return out

    def clamped_gate(self, shape: ClampedExperts, gate_up: Tensor) -> Tensor:
        out = gate_up.new_empty(len(gate_up), shape.width)
        layers.clamped_gate[len(out), cdiv(shape.width, 1024)](
            gate_up,
            out,
            float(shape.slope),
            float(shape.limit),
            shape.width,
            BLOCK=1024,
            **self.card.overlap,
        )
        return out

    def prepare_grouped(self, weights: Tensor) -> Tensor:
        return weights.contiguous()

    def grouped_linear(self, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        return self._products.grouped(x, weights, ends)

    def packed_linear(self, x: Tensor, weights: Packed, ends: Tensor) -> Tensor:
        return packed.packed_linear(x, weights, ends)

    def combine(self, x: Tensor, routes: Routes) -> Tensor:
        (tokens, chosen), width = routes.places.shape, x.shape[1]
        out = x.new_empty(tokens, width)
        layers.combine[tokens, cdiv(width, 1024)](
            x, routes.places, routes.weights, out, chosen, width, BLOCK=1024, **self.card.overlap
        )
        return out

    def rotate_and_store(
        self,
        shape: Attention,
        qkv: Tensor,
        qk_norm: Norm | None,
        rope: tuple[Tensor, Tensor],
        cache_slots: Tensor,
        cache: LayerCache,
    ) -> Tensor:
        tokens, (norm_weight, eps) = qkv.shape[0], qk_norm or (None, 0.0)
        queries = qkv.new_empty(tokens, shape.heads, shape.head_dim)
        layers.rotate_and_store[tokens, cdiv(shape.heads + 2 * shape.kv_heads, 16)](
            qkv,
            norm_weight,
            *rope,
            cache_slots,
            queries,
            *cache,
            eps,
            **head_sizes(shape),
            VALUE_NORM=shape.value_norm,
            BLOCK=16,
            **self.card.overlap,
        )
        return queries

    def attention(self, shape: Attention, batch: Batch[Tensor]) -> Attend:
        return PlannedAttention(
            shape, batch, self.shape.context, self.dtype, self.card, self.crowded
        )

    def delta_rule(
        self, shape: DeltaNet, x: Tensor, weights: DeltaWeights, updates: Updates, states: States
    ) -> Tensor:
        return delta.delta_rule(shape, x, weights, updates, states)

    def cap(self, logits: Tensor, limit: float) -> Tensor:
        (rows, vocab), out = logits.shape, torch.empty_like(logits, dtype=torch.float32)
        layers.cap[rows, cdiv(vocab, 4096)](
            logits, out, float(limit), vocab, BLOCK=4096, **self.card.overlap
        )
        return out

    def moving(self, sources: Tensor, targets: Tensor) -> Callable[[LayerCache], None]:
        return moving(sources, targets)

    def draft(self, counts: Counts, texts: Texts, wanted: Wanted, trees: Trees) -> None:
        draft(counts, texts, wanted, trees)

    def penalize(
        self, logits: Tensor, history: History, table: SamplingTable, drafts: Tensor | None = None
    ) -> Tensor:
        rows, vocab = logits.shape
        out = logits.to(torch.float32, copy=True)
        counts = torch.zeros_like(logits, dtype=torch.int32)
        inputs = *history, history.tokens.stride(0), *table.penalties, table.prompt_length
        following = drafts, 0 if drafts is None else drafts.shape[1]
        # Two launches, so that every count is complete before it is read.
        for counting in (True, False):
            sampling.penalize[rows,](
                logits, counts, out, *inputs, *following, vocab, counting, BLOCK=1024
            )
        return out

    def draw(
        self, logits: Tensor, top: Tensor, floor: Tensor, noise_keys: Tensor, table: SamplingTable
    ) -> Tensor:
        tokens = torch.empty_like(noise_keys)
        rows, vocab = logits.shape
        shaping = table.temperature, table.top_p
        sampling.draw[rows,](
            logits, top, floor, noise_keys, tokens, *shaping, vocab, BLOCK=4096, num_warps=16
        )
        return tokens

    def log_probabilities(self, logits: Tensor, targets: Tensor) -> Tensor:
        """torch's sum starts at a place that depends on the row's address."""
        (rows, vocab), out = logits.shape, torch.empty_like(targets, dtype=torch.float32)
        sampling.log_probability[rows,](logits, targets, out, vocab, BLOCK=4096, num_warps=16)
        return out


def head_sizes(shape: Attention) -> dict[str, int]:
    return {"HEADS": shape.heads, "KV_HEADS": shape.kv_heads, "DIM": shape.head_dim, "PAGE": PAGE}


def _whole_row(width: int) -> dict[str, int]:
    block = next_power_of_2(width)
    return {"WIDTH": width, "BLOCK": block, "num_warps": 8 if block > 2048 else 4}
