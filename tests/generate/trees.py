"""Decoding steps with trees of drafts, laid out on the host for the kernels' tests."""

from dataclasses import replace

import numpy as np

from evalharness.generate.pages import PAGE, SCRATCH_PAGE
from evalharness.generate.step import Batch


def with_trees(batch: Batch, parents: list[list[int | None]]) -> Batch:
    """`parents` has each row's nodes after node 0. None is a node that only pads its row."""
    width = 1 + max(map(len, parents))
    positions, cache_slots, ancestors = [], [], []
    for root, first_page, row in zip(batch.positions, batch.page_starts, parents, strict=False):
        paths = [[0]]
        for parent in row:
            paths.append([0] if parent is None else [*paths[parent], len(paths)])
        for node, path in enumerate(paths):
            place = root + path[-1]
            page = batch.pages[first_page + place // PAGE] if path[-1] == node else SCRATCH_PAGE
            positions.append(root + len(path) - 1)
            cache_slots.append(page * PAGE + place % PAGE)
            ancestors += path + path[-1:] * (width - len(path))
    return replace(
        batch,
        positions=np.array(positions),
        cache_slots=np.array(cache_slots),
        token_starts=np.cumsum([0] + [1 + len(row) for row in parents]),
        ancestors=np.array(ancestors),
    )
