"""The CPU's twins of the plain kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from evalharness.checkpoint.architecture import (
    Architecture,
    Attention,
    ClampedExperts,
    DeltaNet,
    Experts,
)
from evalharness.generate.hardware import cpu_has
from evalharness.generate.kernels.cpu import attention, delta, experts, layers, matmul, sampling
from evalharness.generate.kernels.cpu.buffers import Buffers, array_of
from evalharness.generate.kernels.cpu.drafts import draft
from evalharness.generate.kernels.cpu.panels import as_panels, rows_of
from evalharness.generate.kernels.cpu.screen import Screen
from evalharness.generate.kernels.cpu.shares import UNITS_PER_THREAD
from evalharness.generate.kernels.cpu.team import Team
from evalharness.generate.kernels.cpu.tiles import MULTIPLIES_BYTES
from evalharness.generate.kernels.cpu.vectors import LANES
from evalharness.generate.kernels.cpu.visits import plan_visits
from evalharness.generate.kernels.mxfp4 import Packed
from evalharness.generate.kernels.plain import (
    Attend,
    Cache,
    History,
    Kernels,
    LayerCache,
    Linear,
    Norm,
    Routes,
)
from evalharness.generate.kernels.plain_delta import DeltaWeights, States
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.sampling_table import SamplingTable
from evalharness.generate.step import Batch
from evalharness.generate.updates import Updates

LIBRARY_ROWS = 64
NO_SINKS = np.empty(0, np.float32)


class CpuKernels(Kernels):
    prefill_tokens = 1024
    speculative = True
    HEAD_DIMS = range(LANES, 9 * LANES, LANES)

    @staticmethod
    def obstacle(shape: Architecture, dtype: torch.dtype) -> str | None:
        if dtype == torch.float16:
            return "the CPU's fast kernels take dtype=float32 or dtype=bfloat16"
        for name, width in shape.widths:
            if width % LANES:
                return f"the model's {name} width, {width}, is no multiple of {LANES}"
        return None

    def __init__(self, shape: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(shape, device, dtype)
        self._team = Team()
        # Our product beats oneDNN's in vector registers, but not against AMX's tiles.
        self._own_product = dtype == torch.float32 or not cpu_has("amx-bf16")
        self._screen: Screen | None = None  # of the head, made at its first greedy step
        self._buffers = Buffers(dtype)
        self._float_buffers = Buffers(torch.float32)
        self._int_buffers = Buffers(torch.int32)
        self._no_bias = torch.empty(0, dtype=dtype)
        self._no_norm = Norm(torch.empty(0, LANES, dtype=torch.float32), 0.0)
        self._residual_scale = float(shape.residual_scale)

    def new_cache(self, pages: int, twins: int | None = None, states: int = 0) -> Cache:
        """The plain cache's shape, with each page's keys as a panel of 32-bit words."""
        cache = super().new_cache(pages, twins, states)
        for layer, kept in enumerate(cache):
            if isinstance(kept, LayerCache):
                keys = kept.keys.view(torch.int32)
                cache[layer] = kept._replace(keys=keys.view(keys.mT.shape).mT)
        return cache

    def prepare(self, weight: Tensor, bias: Tensor | None) -> Linear:
        if not self._own_product:
            return Linear(torch.ops.mkldnn._reorder_linear_weight(weight, LIBRARY_ROWS), bias)
        outputs, missing = len(weight), -len(weight) % LANES
        if missing:
            weight = pad(weight, (0, 0, 0, missing))
        # The bias tells how many outputs are real, and is read in whole vectors.
        bias = weight.new_zeros(outputs) if bias is None else bias
        return Linear(as_panels(weight.view(torch.int32)), pad(bias, (0, missing))[:outputs])

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        if not self._own_product:
            return _library_product(x, linear)
        inputs = _arrays(x, *linear)
        out = self._buffers.take("product", len(inputs[0]), len(inputs[2]))
        matmul.multiply(self._team.size, *inputs, array_of(out))
        return out

    def highest_of_linear(self, x: Tensor, head: Linear) -> Tensor:
        if not (self._own_product and MULTIPLIES_BYTES):
            return self.linear(x, head)
        inputs, panels, bias = _arrays(x, *head)
        if self._screen is None or self._screen.panels is not panels:
            self._screen = Screen(panels, inputs.shape[1], len(bias))
        if not self._screen.pays:
            return self.linear(x, head)
        out = self._buffers.take("product", len(inputs), len(panels) * LANES)
        self._screen.multiply(self._team.size, inputs, array_of(out))
        return out

    def as_embedding(self, head: Linear) -> Tensor | None:
        return head.weight if self._own_product else None

    def embed(self, embedding: Tensor, token_ids: Tensor) -> Tensor:
        self._team.resize()  # Every step starts here.
        if embedding.ndim == 2:
            return super().embed(embedding, token_ids)
        return rows_of(embedding, token_ids).view(self.dtype)

    def add_norm(self, update: Tensor, residual: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
        inputs = _arrays(update, residual, norm.weight)
        normed = self._buffers.take("normed", *inputs[0].shape)
        added = self._buffers.take("added", *inputs[0].shape)
        layers.add_norm(*inputs, norm.eps, self._residual_scale, array_of(normed), array_of(added))
        return normed, added

    def normalize(self, x: Tensor, norm: Norm, first: int = 0) -> None:
        layers.normalize(array_of(x), first, array_of(norm.weight), norm.eps)

    def gate(self, gate_up: Tensor) -> Tensor:
        inputs = array_of(gate_up)
        out = self._buffers.take("gated", len(inputs), inputs.shape[1] // 2)
        layers.gate(inputs, self.shape.activation != "silu", array_of(out))
        return out

    def clamped_gate(self, shape: ClampedExperts, gate_up: Tensor) -> Tensor:
        out = self._buffers.take("gated", len(gate_up), shape.width)
        layers.clamped_gate(
            array_of(gate_up), float(shape.slope), float(shape.limit), array_of(out)
        )
        return out

    def route(self, shape: Experts, x: Tensor, logits: Tensor) -> tuple[Tensor, Routes]:
        tokens, width = array_of(x).shape
        grouped = self._buffers.take("grouped", tokens * shape.chosen, width)
        routes = Routes(
            self._int_buffers.take("ends", shape.count),
            self._int_buffers.take("places", tokens, shape.chosen),
            self._float_buffers.take("weights", tokens, shape.chosen),
        )
        experts.route(*_arrays(x, logits), shape.renormalized, *_arrays(grouped, *routes))
        return grouped, routes

    def prepare_grouped(self, weights: Tensor) -> Tensor:
        """Always for our own product, since oneDNN's would take a call for each expert."""
        return as_panels(weights.view(torch.int32))

    def grouped_linear(self, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        inputs = _arrays(x, weights, ends, self._no_bias)
        out = self._buffers.take("grouped product", len(inputs[0]), inputs[1].shape[1] * LANES)
        experts.multiply(self._team.size, *inputs, array_of(out))
        return out

    def prepare_packed(self, weights: Packed) -> Packed:
        return Packed(*map(as_panels, weights))

    def packed_linear(self, x: Tensor, weights: Packed, ends: Tensor) -> Tensor:
        out = self._buffers.take("grouped product", len(x), weights.pairs.shape[1] * LANES)
        experts.multiply_packed(self._team.size, *_arrays(x, *weights, ends, self._no_bias, out))
        return out

    def combine(self, x: Tensor, routes: Routes) -> Tensor:
        inputs = _arrays(x, routes.places, routes.weights)
        out = self._buffers.take("combined", len(inputs[1]), inputs[0].shape[1])
        experts.combine(*inputs, array_of(out))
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
        heads, norm = array_of(qkv), qk_norm or self._no_norm
        queries = self._buffers.take("queries", len(heads), shape.heads, shape.head_dim)
        layers.rotate_and_store(
            heads.reshape(len(heads), -1, shape.head_dim),
            array_of(norm.weight),
            norm.eps,
            *_arrays(*rope, cache_slots, queries),
            *_pages(cache),
        )
        return queries

    def attention(self, shape: Attention, batch: Batch[Tensor]) -> Attend:
        rows = _arrays(batch.positions, batch.token_starts, batch.page_starts, batch.pages)
        tokens, window = len(rows[0]), shape.window or attention.NO_WINDOW
        rows.append(array_of(batch.ancestors).reshape(tokens, -1))
        most_tokens = max(1, attention.BLOCK * shape.kv_heads // shape.heads)
        most_pages = len(batch.pages) * shape.kv_heads // (self._team.size * UNITS_PER_THREAD)
        plan = (
            *plan_visits(*rows, window, most_tokens, most_pages),
            *rows,
            float(shape.scale),
            window,
        )
        out = self._buffers.take("attended", tokens, shape.heads * shape.head_dim)

        def attend(queries: Tensor, cache: LayerCache, sinks: Tensor | None = None) -> Tensor:
            inputs = (
                array_of(queries),
                *_pages(cache),
                NO_SINKS if sinks is None else array_of(sinks),
            )
            attention.attend(self._team.size, *inputs, *plan, array_of(out))
            return out

        return attend

    def delta_rule(
        self, shape: DeltaNet, x: Tensor, weights: DeltaWeights, updates: Updates, states: States
    ) -> Tensor:
        out = self._buffers.take("recalled", len(x), shape.value_heads * shape.value_dim)
        scratch = self._float_buffers.take("state", self._team.size, delta.scratch_size(shape))
        stored = (array.reshape(-1) for array in _arrays(states.matrices, states.tails))
        learned = *_arrays(*weights[:4]), weights.eps
        delta.delta_rule(
            array_of(x),
            shape.key_heads,
            *learned,
            *_arrays(*updates),
            *stored,
            *_arrays(scratch, out),
        )
        return out

    def copying(self, batch: Batch[Tensor]) -> Callable[[LayerCache], None]:
        slots = _arrays(batch.copy_from, batch.copy_to)
        return lambda cache: layers.copy_slots(*slots, *_pages(cache))

    def cap(self, logits: Tensor, limit: float) -> Tensor:
        padded = _whole_vectors(logits)
        out = self._float_buffers.take("capped", *padded.shape)
        layers.cap(array_of(padded), float(limit), array_of(out))
        return out[:, : logits.shape[1]]

    def draft(self, counts: Counts, texts: Texts, wanted: Wanted, trees: Trees) -> None:
        draft(*(tuple(_arrays(*each)) for each in (counts, texts, wanted, trees)))

    def penalize(
        self, logits: Tensor, history: History, table: SamplingTable, drafts: Tensor | None = None
    ) -> Tensor:
        padded = _whole_vectors(logits)
        out = self._float_buffers.take("penalized", *padded.shape)
        drafts = history.tokens.new_empty(len(logits), 0) if drafts is None else drafts
        inputs = padded, *history, drafts, *table.penalties, table.prompt_length
        sampling.penalize(*_arrays(*inputs, out))
        return out[:, : logits.shape[1]]

    def highest(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        top = torch.empty(len(logits), dtype=torch.float32)
        tokens = torch.empty(len(logits), dtype=torch.long)
        sampling.highest(*_arrays(_whole_vectors(logits), top, tokens))
        return top, tokens

    def draw(
        self, logits: Tensor, top: Tensor, floor: Tensor, noise_keys: Tensor, table: SamplingTable
    ) -> Tensor:
        tokens = torch.empty_like(noise_keys)
        inputs = _arrays(_whole_vectors(logits), top, floor, noise_keys)
        sampling.draw(*inputs, *_arrays(table.temperature, table.top_p, tokens))
        return tokens


def _arrays(*tensors: Any) -> list[ndarray]:
    return list(map(array_of, tensors))


def _library_product(x: Tensor, linear: Linear) -> Tensor:
    """In calls of one shape, since oneDNN chooses the order of its sums by shape."""
    parts = pad(x, (0, 0, 0, -len(x) % LIBRARY_ROWS)).split(LIBRARY_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise
    products = [multiply(part, linear.weight, linear.bias, "none", [], "") for part in parts]
    return (torch.cat(products) if len(parts) > 1 else products[0])[: len(x)]


def _pages(cache: LayerCache) -> tuple[ndarray, ndarray]:
    """As they lie in memory."""
    return array_of(cache.keys).swapaxes(2, 3), array_of(cache.values)


def _whole_vectors(logits: Tensor) -> Tensor:
    """Added tokens can leave a vocabulary of any size."""
    missing = -logits.shape[1] % LANES
    return pad(logits, (0, missing), value=-torch.inf) if missing else logits
