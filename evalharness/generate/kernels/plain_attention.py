"""Paged attention in plain torch: gather the pages, then call `scaled_dot_product_attention`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from evalharness.checkpoint.architecture import Attention
from evalharness.generate.pages import PAGE
from evalharness.generate.step import Batch

GATHERED_PAGES = 512  # bounds the copy of the cache that a group of rows needs


class LayerCache(NamedTuple):
    keys: Tensor  # [pages, kv_heads, PAGE, head_dim]
    values: Tensor


@dataclass(frozen=True)
class _Group:
    """Rows with equally many new tokens and about as many pages."""

    tokens: Tensor  # [rows, new tokens]
    pages: Tensor  # [rows, most pages]
    visible: Tensor  # [rows, new tokens, most pages * PAGE]


def plan_attention(shape: Attention, batch: Batch[Tensor]) -> Callable[..., Tensor]:
    return partial(_attend, list(_groups(batch, shape.window)), shape.scale)


def _groups(batch: Batch[Tensor], window: int | None) -> Iterator[_Group]:
    device = batch.pages.device
    page_counts = batch.page_starts.diff().tolist()
    alike = defaultdict(list)
    for row, new_tokens in enumerate(batch.token_starts.diff().tolist()):
        alike[new_tokens, page_counts[row].bit_length()].append(row)
    for (new_tokens, _), members in alike.items():
        width = max(page_counts[row] for row in members)
        for rows in torch.tensor(members, device=device).split(max(1, GATHERED_PAGES // width)):
            tokens = batch.token_starts[rows, None] + torch.arange(new_tokens, device=device)
            pages = batch.page_starts[rows, None] + torch.arange(width, device=device)
            pages = batch.pages[pages.minimum(batch.page_starts[rows + 1, None] - 1)]
            at, positions = torch.arange(width * PAGE, device=device), batch.positions[tokens, None]
            if batch.width > 1:
                at = _along_paths(at, positions, batch.ancestors.view(-1, batch.width)[tokens])
            visible = at <= positions
            if window:
                visible &= at > positions - window
            yield _Group(tokens, pages, visible)


def _along_paths(at: Tensor, positions: Tensor, ancestors: Tensor) -> Tensor:
    """The position that each of a row's slots has for each node. Other branches lie beyond it."""
    roots, depths = positions[:, :1], torch.arange(ancestors.shape[2], device=at.device)
    at = at.where(at <= roots, positions + 1)
    return at.scatter(2, roots + ancestors, positions.minimum(roots + depths))


def _attend(
    groups: list[_Group],
    scale: float,
    queries: Tensor,
    cache: LayerCache,
    sinks: Tensor | None = None,
) -> Tensor:
    kv_heads = cache.keys.shape[1]
    queries = queries.unflatten(1, (kv_heads, -1))  # [tokens, kv_heads, sharing, head_dim]
    sharing = queries.shape[2]
    attended = torch.empty_like(queries)
    for group in groups:
        keys, values = (stored[group.pages].transpose(1, 2).flatten(2, 3) for stored in cache)
        # Heads that share a key head count as more queries of it, so its keys are read once.
        folded = queries[group.tokens].transpose(1, 2).flatten(2, 3)
        visible = group.visible.repeat_interleave(sharing, dim=1)[:, None]
        if sinks is not None:  # One more key and value, of zeros, whose score the mask gives.
            keys, values = pad(keys, (0, 0, 0, 1)), pad(values, (0, 0, 0, 1))
            visible = pad(visible.to(keys.dtype).log(), (0, 1)).repeat(1, kv_heads, 1, 1)
            visible[..., -1] = sinks.view(kv_heads, sharing).repeat(1, group.tokens.shape[1])
        result = scaled_dot_product_attention(folded, keys, values, visible, scale=scale)
        attended[group.tokens] = result.unflatten(2, (-1, sharing)).transpose(1, 2)
    return attended.flatten(1)
