"""Gated DeltaNet in plain torch, a token at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from evalharness.checkpoint.architecture import DeltaNet
from evalharness.generate.updates import NONE, ZEROS, Updates

L2_EPS = 1e-6
RUNS_AT_ONCE = 32  # bounds the copies of their states


@dataclass
class States:
    """One layer's. Each head has its own tail, so that heads never wait for each other."""

    matrices: Tensor  # [states, heads, key_dim, value_dim], float32
    tails: Tensor  # [states, heads, taps - 1, head channels]: the last inputs, oldest first
    drafted: Tensor | None = None  # the inputs of a step with drafts, until some are accepted


class DeltaWeights(NamedTuple):
    """In float32."""

    convolution: Tensor  # [heads, taps, head channels]
    rates: Tensor  # [heads], of decay
    step_bias: Tensor  # [heads]
    norm: Tensor  # [value_dim]
    eps: float


def by_head(shape: DeltaNet, x: Tensor) -> Tensor:
    """[..., channels or more] as [..., heads, head channels]: its query, key and value."""
    keyed = shape.key_heads * shape.key_dim
    pair = x[..., : 2 * keyed].unflatten(-1, (2, shape.key_heads, shape.key_dim))
    pair = pair.repeat_interleave(shape.value_heads // shape.key_heads, dim=-2)
    values = x[..., 2 * keyed : shape.channels].unflatten(-1, (shape.value_heads, -1))
    return torch.cat([*pair.unbind(-3), values], dim=-1)


def delta_rule(
    shape: DeltaNet,
    x: Tensor,  # [tokens, inputs]: queries, keys, values, output gates, strengths, steps
    weights: DeltaWeights,
    updates: Updates,
    states: States,
) -> Tensor:
    """[tokens, heads * value_dim]: convolved, recalled from the state, normalised and gated."""
    heads, width = shape.value_heads, shape.value_heads * shape.value_dim
    gates, strengths, steps = x[:, shape.channels :].float().split([width, heads, heads], dim=1)
    decays = (-weights.rates * softplus(steps + weights.step_bias)).exp()
    inputs = by_head(shape, x), decays, strengths.sigmoid()
    recalled = torch.zeros(len(x), heads, shape.value_dim, device=x.device)
    starts, table = updates.starts.tolist(), updates.table.tolist()
    runs = sorted(map(table.__getitem__, map(slice, starts, starts[1:])), key=len, reverse=True)
    for first in range(0, len(runs), RUNS_AT_ONCE):
        _update(shape, runs[first : first + RUNS_AT_ONCE], inputs, weights, states, recalled)
    normed = recalled * torch.rsqrt(recalled.square().mean(-1, keepdim=True) + weights.eps)
    return ((normed * weights.norm).flatten(1) * silu(gates)).to(x.dtype)


def _update(
    shape: DeltaNet,
    runs: list[list[list[int]]],  # the longest first
    inputs: tuple[Tensor, ...],
    weights: DeltaWeights,
    states: States,
    recalled: Tensor,
) -> None:
    stored = states.matrices, states.tails
    matrices, tails = (kept.new_empty(len(runs), *kept.shape[1:]) for kept in stored)
    for index in range(len(runs[0])):
        tokens, sources, targets = zip(*(r[index] for r in runs if index < len(r)), strict=True)
        matrices, tails = matrices[: len(tokens)], tails[: len(tokens)]
        for run, source in enumerate(sources):
            if source != NONE:
                for own, kept in zip((matrices, tails), stored, strict=True):
                    own[run] = 0 if source == ZEROS else kept[source]

        at = torch.tensor(tokens, device=recalled.device)
        newest, decay, strength = (each[at, :, None] for each in inputs)
        window = torch.cat([tails, newest], dim=2)
        mixed, tails = silu((window * weights.convolution).sum(2)), window[:, :, 1:]
        query, key, value = mixed.tensor_split([shape.key_dim, 2 * shape.key_dim], dim=-1)
        query, key = _unit(query)[..., None] * shape.key_dim**-0.5, _unit(key)[..., None]
        matrices *= decay[..., None]
        change = (value - (matrices * key).sum(2)) * strength
        matrices += key * change[:, :, None]
        recalled[at] = (matrices * query).sum(2)

        for run, target in enumerate(targets):
            if target != NONE:
                states.matrices[target], states.tails[target] = matrices[run], tails[run]


def _unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + L2_EPS)
