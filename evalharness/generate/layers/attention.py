"""Attention over a paged cache."""

from collections.abc import Callable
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

    shape: Attention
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

        def plan(batch: Batch[Tensor]) -> AttentionPlan:
            angles = batch.positions[:, None] * frequencies
            cos, sin = angles.cos(), angles.sin()
            if shape.rope.scale != 1:
                cos, sin = cos * scales, sin * scales
            copy_prefixes = kernels.copying(batch) if len(batch.copy_to) else None
            attend = kernels.attention(shape, batch)
            return AttentionPlan(shape, (cos, sin), batch.cache_slots, copy_prefixes, attend)

        return plan

    def __init__(self, reader: Reader, layer: str, shape: Attention) -> None:
        module, hidden, kernels = f"{layer}.self_attn", reader.shape.hidden, reader.kernels
        head_dim = shape.head_dim - shape.padding

        def projections(kind: str, *inputs: int) -> tuple[Tensor, Tensor | None]:
            """The weights or biases of the queries, keys and values together, and of the gate."""

            def take(name: str, heads: int) -> Tensor:
                return reader.take(f"{module}.{name}_proj.{kind}", heads * head_dim, *inputs)

            queries, gate = take("q", shape.heads * (1 + shape.output_gate)), None
            if shape.output_gate:
                halves = queries.unflatten(0, (shape.heads, 2, head_dim)).unbind(1)
                queries, gate = (half.flatten(0, 1) for half in halves)
                gate = _arranged(shape, gate).contiguous()
            keys, values = take("k", shape.kv_heads), take("v", shape.kv_heads)
            return _arranged(shape, torch.cat([queries, keys, values])), gate

        def norm(name: str, count: int) -> Norm:
            """Padding lowers a mean square by `share`, which the weight and epsilon undo."""
            weight, eps = reader.norm(f"{module}.{name}_norm", count * head_dim)
            share = head_dim / shape.head_dim
            return Norm(_arranged(shape, weight) * share**0.5, eps * share)

        qkv, gate = projections("weight", hidden)
        qkv_bias, gate_bias = projections("bias") if shape.qkv_bias else (None, None)
        self._qkv = kernels.prepare(qkv, qkv_bias)
        self._gate = None if gate is None else kernels.prepare(gate, gate_bias)
        output = reader.take(f"{module}.o_proj.weight", hidden, shape.heads * head_dim)
        bias = reader.take(f"{module}.o_proj.bias", hidden) if shape.output_bias else None
        self.output = kernels.prepare(_arranged(shape, output, 1), bias)

        self._head_norm: Norm | None = None
        self._wide_norms: list[tuple[Norm, int]] = []  # each with its first column
        if shape.qk_norm == "each head":
            queries, keys = norm("q", 1), norm("k", 1)
            self._head_norm = Norm(torch.stack([queries.weight, keys.weight]), keys.eps)
        elif shape.qk_norm == "all heads":
            queries, keys = norm("q", shape.heads), norm("k", shape.kv_heads)
            self._wide_norms = [(queries, 0), (keys, len(queries.weight))]

    def mix(self, kernels: Kernels, x: Tensor, plan: AttentionPlan, cache: LayerCache) -> Tensor:
        """The input of `output`, having added the batch's keys and values to the cache."""
        shape, rope, cache_slots, copy_prefixes, attend = plan
        qkv = kernels.linear(x, self._qkv)
        for norm, first in self._wide_norms:
            kernels.normalize(qkv, norm, first)
        queries = kernels.rotate_and_store(shape, qkv, self._head_norm, rope, cache_slots, cache)
        if copy_prefixes:
            copy_prefixes(cache)
        attended = attend(queries, cache)
        if self._gate:
            attended = kernels.sigmoid_gate(attended, kernels.linear(x, self._gate))
        return attended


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
