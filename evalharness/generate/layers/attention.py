"""Attention over a paged cache."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from evalharness.checkpoint.architecture import Attention
from evalharness.generate.kernels.plain import Attend, Kernels, LayerCache, Norm
from evalharness.generate.reader import Reader
from evalharness.generate.step import Batch


class AttentionPlan(NamedTuple):
    """What a step works out once, for all layers of one shape."""

    shape: Attention  # of the projections, which have no keys where the cache is shared
    rope: tuple[Tensor, Tensor]
    cache_slots: Tensor
    copy_prefixes: Callable[[LayerCache], None] | None
    attend: Attend


class AttentionMixer:
    @staticmethod
    def planner(shape: Attention, kernels: Kernels) -> Callable[[Batch[Tensor]], AttentionPlan]:
        turned, still = (
            len(shape.rope.frequencies),
            shape.head_dim // 2 - len(shape.rope.frequencies),
        )
        frequencies, scales = torch.tensor(
            [[*shape.rope.frequencies, *[0] * still], [shape.rope.scale] * turned + [1] * still],
            dtype=torch.float32,
            device=kernels.device,
        )
        projected = replace(shape, kv_heads=shape.cache.heads)

        def plan(batch: Batch[Tensor]) -> AttentionPlan:
            angles = batch.positions[:, None] * frequencies
            cos, sin = angles.cos(), angles.sin()
            if shape.rope.scale != 1:
                cos, sin = cos * scales, sin * scales
            copy_prefixes = (
                kernels.copying(batch) if len(batch.copy_to) and projected.kv_heads else None
            )
            attend = kernels.attention(shape, batch)
            return AttentionPlan(projected, (cos, sin), batch.cache_slots, copy_prefixes, attend)

        return plan

    def __init__(self, reader: Reader, layer: str, shape: Attention) -> None:
        module, hidden = f"{layer}.self_attn", reader.shape.hidden
        head_dim = shape.head_dim - shape.padding
        if shape.shares is not None:
            for name in ("k_proj", "v_proj", "k_norm"):
                reader.skip(f"{module}.{name}.weight")

        qkv, gate = _projections(reader, module, shape, "weight", hidden)
        qkv_bias = gate_bias = None
        if shape.qkv_bias:
            biases, gate_bias = _projections(reader, module, shape, "bias")
            qkv_bias = torch.cat(biases)
        self._qkv = reader.linear(reader.joined(qkv), qkv_bias)
        self._gate = None if gate is None else reader.linear(gate, gate_bias)
        output = reader.borrow(f"{module}.o_proj.weight", hidden, shape.heads * head_dim)
        bias = reader.borrow(f"{module}.o_proj.bias", hidden) if shape.output_bias else None
        self.output = reader.linear(_arranged(shape, output, 1), bias)
        self._sinks = reader.take(f"{module}.sinks", shape.heads).float() if shape.sinks else None

        def norm(*weights: Tensor) -> Norm:
            """Padding lowers a mean square by `share`, which the weight and epsilon undo."""
            share, weight = head_dim / shape.head_dim, torch.stack(weights).squeeze(0)
            return Norm(_arranged(shape, weight, -1) * share**0.5, reader.shape.norm_eps * share)

        def saved(name: str, heads: int) -> Tensor:
            return reader.norm(f"{module}.{name}_norm", heads * head_dim).weight

        self._head_norm: Norm | None = None
        self._wide_norms: list[tuple[Norm, int]] = []  # each with its first column
        if shape.qk_norm == "each head":
            queries = saved("q", 1)
            keys = saved("k", 1) if shape.shares is None else queries
            self._head_norm = norm(queries, keys, *[torch.ones_like(keys)] * shape.value_norm)
        elif shape.qk_norm == "all heads":
            self._wide_norms = [
                (norm(saved("q", shape.heads)), 0),
                (norm(saved("k", shape.kv_heads)), shape.heads * shape.head_dim),
            ]

    def mix(self, kernels: Kernels, x: Tensor, plan: AttentionPlan, cache: LayerCache) -> Tensor:
        """The input of `output`, having added the batch's keys and values to the cache."""
        shape, rope, cache_slots, copy_prefixes, attend = plan
        qkv = kernels.linear(x, self._qkv)
        for norm, first in self._wide_norms:
            kernels.normalize(qkv, norm, first)
        queries = kernels.rotate_and_store(shape, qkv, self._head_norm, rope, cache_slots, cache)
        if copy_prefixes:
            copy_prefixes(cache)
        attended = (
            attend(queries, cache) if self._sinks is None else attend(queries, cache, self._sinks)
        )
        if self._gate:
            attended = kernels.sigmoid_gate(attended, kernels.linear(x, self._gate))
        return attended


def _projections(
    reader: Reader, module: str, shape: Attention, kind: str, *inputs: int
) -> tuple[list[Tensor], Tensor | None]:
    """The weights or biases of the queries with any keys and values, and of any output gate."""
    head_dim = shape.head_dim - shape.padding

    def borrow(name: str, heads: int) -> Tensor:
        saved = reader.borrow(f"{module}.{name}_proj.{kind}", heads * head_dim, *inputs)
        return _arranged(shape, saved)

    queries, gate = borrow("q", shape.heads * (1 + shape.output_gate)), None
    if shape.output_gate:
        halves = queries.unflatten(0, (shape.heads, 2, -1)).unbind(1)
        queries, gate = (half.flatten(0, 1) for half in halves)
    if shape.shares is not None:
        return [queries], gate
    keys = borrow("k", shape.kv_heads)
    return [queries, keys, keys if shape.keys_as_values else borrow("v", shape.kv_heads)], gate


def _arranged(shape: Attention, tensor: Tensor, dim: int = 0) -> Tensor:
    """Each head's channels as the kernels' rope pairs them: one from each half of the head.

    A half holds its channels that turn, then those that don't, then zeros for padding.
    """
    turned, saved = 2 * len(shape.rope.frequencies), shape.head_dim - shape.padding
    if turned == shape.head_dim:
        return tensor
    heads = tensor.movedim(dim, -1).unflatten(-1, (-1, saved))
    parts = [
        part.unflatten(-1, (2, part.shape[-1] // 2)) for part in heads.tensor_split([turned], -1)
    ]
    halves = pad(torch.cat(parts, dim=-1), (0, shape.padding // 2))
    return halves.flatten(-3).movedim(-1, dim).contiguous()
