"""The order in which a recurrent layer takes a step's tokens.

An update is (token, source, target): load the state numbered `source`, take the token in, and
store the state as `target`. Updates come in runs, which don't depend on each other. Prompts,
snapshots, decoding and trees of drafts are all just updates, so each gets the same bits.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from evalharness.generate.step import Batch

TOKEN, SOURCE, TARGET = range(3)
NONE = -1  # go on from the last update's state, or store none
ZEROS = -2  # the source of a sequence's first token


class Updates(NamedTuple):
    table: Tensor  # [updates or more, 3]
    starts: Tensor  # [runs + 1]


def plan_updates(batch: Batch[Tensor]) -> Updates:
    """Of a tree, only the root is stored. A node off the last one's path replays its own."""
    if not batch.decoding:
        return Updates(batch.updates.view(-1, 3), batch.update_starts)
    tokens = torch.arange(len(batch.positions), device=batch.positions.device)
    if batch.width == 1:
        slots = batch.batch_slots
        return Updates(torch.stack([tokens, slots, slots], 1), batch.token_starts)
    paths = _Paths.to(tokens, batch)
    tokens, at = tokens[:, None], torch.arange(batch.width, device=tokens.device)
    parents = paths.tokens.gather(1, (paths.depths - 1).clamp(min=0))
    replayed = (paths.depths > 0) & (parents != tokens - 1) & (at > 0) & (at <= paths.depths)
    is_root, is_own = tokens == paths.tokens[:, :1], at == paths.depths
    table, ends = _chosen(
        replayed | is_own,
        tokens.where(is_own, paths.tokens),
        paths.slots.where(is_root | (replayed & (at == 1)), NONE),
        paths.slots.where(is_root, NONE),
    )
    return Updates(table, ends[batch.token_starts])


def accepted_updates(batch: Batch[Tensor], last: Tensor) -> Updates:
    """From each row's root to its `last` accepted node."""
    paths, at = _Paths.to(last, batch), torch.arange(batch.width, device=last.device)
    sources, targets = (paths.slots.where(at == depth, NONE) for depth in (1, paths.depths))
    return Updates(*_chosen((at > 0) & (at <= paths.depths), paths.tokens, sources, targets))


class _Paths(NamedTuple):
    tokens: Tensor  # [nodes, width], by depth
    depths: Tensor  # [nodes, 1]
    slots: Tensor  # [nodes, 1]

    @classmethod
    def to(cls, nodes: Tensor, batch: Batch[Tensor]) -> "_Paths":
        roots = batch.token_starts[torch.searchsorted(batch.token_starts, nodes, right=True) - 1]
        tokens = roots[:, None] + batch.ancestors.view(-1, batch.width)[nodes]
        depths = batch.positions[nodes] - batch.positions[roots]
        return cls(tokens, depths[:, None], batch.batch_slots[roots, None])


def _chosen(mask: Tensor, *columns: Tensor) -> tuple[Tensor, Tensor]:
    """The masked updates first, in shapes that a graph can hold, and where each row's start."""
    table = torch.stack(torch.broadcast_tensors(*columns), 2).flatten(0, 1)
    return table[(~mask).flatten().argsort(stable=True)], pad(mask.sum(1).cumsum(0), (1, 0))
