"""Every operation in plain torch. It runs on any device, and is the oracle for the fast kernels.

Half-precision inputs are widened to float32 within an operation and rounded once at its end.
A twin may reuse a result's memory when it is next called for rows of that width.
"""

import math
import mmap
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from evalharness.checkpoint.architecture import (
    Architecture,
    Attention,
    ClampedExperts,
    DeltaNet,
    Experts,
    PagedKV,
)
from evalharness.generate.kernels.mxfp4 import Packed, unpack
from evalharness.generate.kernels.plain_attention import LayerCache, plan_attention
from evalharness.generate.kernels.plain_delta import DeltaWeights, States, delta_rule
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted, draft
from evalharness.generate.noise import BELOW_ONE, UNIFORM_BITS, token_bits
from evalharness.generate.pages import PAGE
from evalharness.generate.sampling_table import SamplingTable
from evalharness.generate.step import Batch
from evalharness.generate.updates import Updates


class Attend(Protocol):
    def __call__(
        self, queries: Tensor, cache: LayerCache, sinks: Tensor | None = None, /
    ) -> Tensor:
        """`sinks` is one more score for each head, in float32, which has no value."""


Cache = list[LayerCache | States]


class Linear(NamedTuple):
    weight: Tensor  # in the layout that `Kernels.prepare` chose
    bias: Tensor | None


class Norm(NamedTuple):
    weight: Tensor  # in float32
    eps: float


class Routes(NamedTuple):
    """Where each token's copies lie, among rows that are grouped by expert."""

    ends: Tensor  # [experts], int32
    places: Tensor  # [tokens, chosen]
    weights: Tensor  # [tokens, chosen], float32


class History(NamedTuple):
    """The tokens that penalties count: for each output, its row up to and with its position."""

    tokens: Tensor  # [any, positions], int32; what no penalty counts may be uninitialised
    rows: Tensor  # [outputs]
    positions: Tensor  # [outputs]


class Kernels:
    prefill_tokens = 512  # a step's budget; plain attention may hold all of a chunk's scores
    graphs = False  # whether decoding runs in fixed buckets, as CUDA graphs need
    capturable = True  # whether a step then never waits for the device, so that it can be a graph
    speculative = False  # whether decoding also checks drafted tokens
    same_bits = False  # whether a row's results are promised not to depend on the batch
    slow_path: str | None = None  # why these run slower than the fast kernels could

    def __init__(self, shape: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self.shape = shape
        self.device = device
        self.dtype = dtype

    def fallback(self) -> "Kernels | None":
        """Slower kernels for the same weights, to try before plain torch."""
        return None

    def new_cache(self, pages: int, twins: int | None = None, states: int = 0) -> Cache:
        """`twins` are the pages of layers with a window. Zeroed, so masked slots hold no NaN."""
        caches = [layer.mixer.cache for layer in self.shape.layers]
        counts = [twins if twins and cache.window else pages for cache in caches]
        sizes = [n * PAGE * cache.values_per_token for n, cache in zip(counts, caches, strict=True)]
        stored = self._zeros(self.dtype, sum(sizes)).split(sizes)
        return [
            LayerCache(*part.view(2, count, cache.heads, PAGE, cache.head_dim))
            if isinstance(cache, PagedKV)
            else States(
                self._zeros(torch.float32, states, cache.heads, *cache.matrix),
                self._zeros(self.dtype, states, cache.heads, *cache.tail),
            )
            for part, count, cache in zip(stored, counts, caches, strict=True)
        ]

    def _zeros(self, dtype: torch.dtype, *size: int) -> Tensor:
        if self.device.type == "cpu" and all(size):
            return _untouched_zeros(math.prod(size), dtype).view(size)
        return torch.zeros(size, dtype=dtype, device=self.device)

    def prepare(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return Linear(weight, bias)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return functional.linear(x, *linear)

    def as_embedding(self, head: Linear) -> Tensor | None:
        """A tied head's weight, if `embed` can read it in its layout."""
        return head.weight

    def embed(self, embedding: Tensor, token_ids: Tensor) -> Tensor:
        return embedding.index_select(0, token_ids)

    def highest_of_linear(self, x: Tensor, head: Linear) -> Tensor:
        """The head's logits, of which a twin may give any but the highest as minus infinity."""
        return self.linear(x, head)

    def add_norm(self, update: Tensor, residual: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
        """The normalised sum, and the sum."""
        residual = residual.add(update, alpha=self.shape.residual_scale)
        return _rms_norm(residual.float(), *norm).to(self.dtype), residual

    def normalize(self, x: Tensor, norm: Norm, first: int = 0) -> None:
        """In place, as many columns from `first` on as the norm has."""
        columns = x[:, first : first + len(norm.weight)]
        columns.copy_(_rms_norm(columns.float(), *norm))

    def gate(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.float().chunk(2, dim=-1)
        if self.shape.activation == "silu":
            return (functional.silu(gate) * up).to(self.dtype)
        return (functional.gelu(gate, approximate="tanh") * up).to(self.dtype)

    def clamped_gate(self, shape: ClampedExperts, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.float().clamp(max=shape.limit).chunk(2, dim=-1)
        up = up.clamp(min=-shape.limit) + 1
        return (gate * (shape.slope * gate).sigmoid() * up).to(self.dtype)

    def sigmoid_gate(self, x: Tensor, logits: Tensor) -> Tensor:
        """In place."""
        return x.mul_(logits.float().sigmoid())

    def route(self, shape: Experts, x: Tensor, logits: Tensor) -> tuple[Tensor, Routes]:
        """A copy of each token for each of its experts. Of equal logits, the first is chosen."""
        logits, ranked = logits[:, : shape.count].float().sort(dim=1, descending=True, stable=True)
        weights = logits[:, : shape.chosen if shape.renormalized else None].softmax(dim=1)
        experts, order = ranked[:, : shape.chosen].flatten().sort(stable=True)
        each = torch.arange(shape.count, device=x.device)
        ends = torch.searchsorted(experts, each, right=True, out_int32=True)
        places = order.argsort().view(-1, shape.chosen)
        routes = Routes(ends, places, weights[:, : shape.chosen].contiguous())
        return x.index_select(0, order // shape.chosen), routes

    def prepare_grouped(self, weights: Tensor) -> Tensor:
        """[experts, outputs, inputs], in the layout that `grouped_linear` takes."""
        return weights

    def grouped_linear(self, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        groups = zip(x.tensor_split(ends[:-1].tolist()), weights, strict=True)
        return torch.cat([functional.linear(rows, weight) for rows, weight in groups if len(rows)])

    def prepare_packed(self, weights: Packed) -> Packed:
        return weights

    def packed_linear(self, x: Tensor, weights: Packed, ends: Tensor) -> Tensor:
        """`grouped_linear`, unpacking one expert at a time."""
        groups = zip(x.tensor_split(ends[:-1].tolist()), *weights, strict=True)
        return torch.cat([rows @ unpack(*one).to(x.dtype).T for rows, *one in groups if len(rows)])

    def combine(self, x: Tensor, routes: Routes) -> Tensor:
        """Each token's weighted sum of its experts' rows."""
        ranks = zip(routes.places.T, routes.weights.T, strict=True)
        total = torch.zeros(len(routes.places), x.shape[1], device=x.device)
        for places, weights in ranks:
            total.addcmul_(x[places], weights[:, None])
        return total.to(self.dtype)

    def rotate_and_store(
        self,
        shape: Attention,
        qkv: Tensor,  # [tokens, (heads + 2 kv_heads) * head_dim]
        qk_norm: Norm | None,  # [2, head_dim], and a third row for a `value_norm`
        rope: tuple[Tensor, Tensor],  # cosines and sines, [tokens, head_dim / 2]
        cache_slots: Tensor,
        cache: LayerCache,
    ) -> Tensor:
        """Cache any keys and values, and give the queries as [tokens, heads, head_dim]."""
        heads = qkv.unflatten(1, (-1, shape.head_dim)).float()
        queries, keys, values = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        if qk_norm is not None:
            queries = _rms_norm(queries, qk_norm.weight[0], qk_norm.eps)
            keys = _rms_norm(keys, qk_norm.weight[1], qk_norm.eps)
            if shape.value_norm:
                values = _rms_norm(values, qk_norm.weight[2], qk_norm.eps)
        if shape.kv_heads:
            pages, offsets = cache_slots // PAGE, cache_slots % PAGE
            cache.keys[pages, :, offsets] = _rotate(keys, *rope).to(self.dtype)
            cache.values[pages, :, offsets] = values.to(self.dtype)
        return _rotate(queries, *rope).to(self.dtype)

    def attention(self, shape: Attention, batch: Batch[Tensor]) -> Attend:
        """Causal attention for this batch, to call in each layer: [tokens, heads * head_dim]."""
        return plan_attention(shape, batch)

    def delta_rule(
        self, shape: DeltaNet, x: Tensor, weights: DeltaWeights, updates: Updates, states: States
    ) -> Tensor:
        return delta_rule(shape, x, weights, updates, states)

    def copying(self, batch: Batch[Tensor]) -> Callable[[LayerCache], None]:
        """The copies of this batch's shared prefixes, to make in each layer."""
        return Kernels.moving(self, batch.copy_from, batch.copy_to)

    def moving(self, sources: Tensor, targets: Tensor) -> Callable[[LayerCache], None]:
        """Copies between cache slots, [rows, width], in which a target may also be a source."""
        source, target = ((s // PAGE, slice(None), s % PAGE) for s in (sources, targets))

        def move(cache: LayerCache) -> None:
            for stored in cache:
                stored[target] = stored[source]

        return move

    def draft(self, counts: Counts, texts: Texts, wanted: Wanted, trees: Trees) -> None:
        draft(counts, texts, wanted, trees)

    def cap(self, logits: Tensor, limit: float) -> Tensor:
        """In float32, as 16 bits would merge the highest logits that the tanh draws together."""
        return logits.to(torch.float32, copy=True).div_(limit).tanh_().mul_(limit)

    def log_probabilities(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -functional.cross_entropy(logits.float(), targets, reduction="none")

    def penalize(
        self, logits: Tensor, history: History, table: SamplingTable, drafts: Tensor | None = None
    ) -> Tensor:
        """New logits in float32. Only the repetition penalty counts the prompt's tokens too.

        `drafts`, int32 [outputs, any], are tokens that follow each one's history, then -1s.
        """
        presence, frequency, repetition = (column[:, None] for column in table.penalties)
        at = torch.arange(int(history.positions.max()) + 1, device=logits.device)
        penalized = (presence != 0) | (frequency != 0) | (repetition != 1)
        seen = penalized & (at <= history.positions[:, None])
        generated = seen & (at >= table.prompt_length[:, None])
        # The rest stand in as the first token, and so write the same value as it does.
        tokens = history.tokens[:, : len(at)][history.rows].long()
        if drafts is not None:
            tokens = torch.cat([tokens, drafts], dim=1)
            seen, generated = (torch.cat([mask, drafts >= 0], dim=1) for mask in (seen, generated))
        tokens = tokens.where(seen, tokens[:, :1]).where(penalized, 0)
        counts = torch.zeros_like(logits, dtype=torch.float32)
        counts = counts.scatter_add_(1, tokens, generated.float()).gather(1, tokens)
        x = logits.gather(1, tokens).float()
        x = torch.where(x > 0, x / repetition, x * repetition)
        x = x - frequency * counts - presence * (counts > 0)
        return logits.to(torch.float32, copy=True).scatter_(1, tokens, x)

    def highest(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's highest logit, NaN if it holds one, and the first token that has it."""
        top, tokens = logits.max(dim=-1)
        return top.float(), tokens

    def draw(
        self, logits: Tensor, top: Tensor, floor: Tensor, noise_keys: Tensor, table: SamplingTable
    ) -> Tensor:
        """Sample among the logits from `floor` up, cut to their top-p nucleus.

        Gumbel-max, in its exponential form: each token waits an exponential time at the rate of
        its probability, and the first wins. A row at temperature 0 may get any token.
        """
        logits, temperature, top_p = logits.float(), table.temperature, table.top_p[:, None]
        rates = ((logits - top[:, None]) / temperature[:, None]).exp() * (logits >= floor[:, None])
        if (top_p < 1).any():
            ordered = rates.sort(dim=-1, descending=True).values
            mass = ordered.cumsum(dim=-1)
            last = (mass < top_p * mass[:, -1:]).sum(dim=-1, keepdim=True)
            rates = rates * (rates >= ordered.gather(1, last).where(top_p < 1, 0))
        bits = token_bits(noise_keys[:, None], torch.arange(logits.shape[1], device=self.device))
        uniform = ((bits.float() + 0.5) / 2**UNIFORM_BITS).clamp(max=BELOW_ONE)
        return (rates / -torch.log1p(-uniform)).argmax(dim=-1)


def _untouched_zeros(count: int, dtype: torch.dtype) -> Tensor:
    """They take memory only once written. numpy's ask for huge pages, slow to touch in a VM."""
    try:
        memory = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    return torch.frombuffer(memory, dtype=dtype)


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + eps) * weight


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
