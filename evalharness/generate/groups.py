"""Which of a step's rows should read their common first pages together."""

from itertools import pairwise

import numpy as np

from evalharness.generate.pages import Ints


def groups(pages: Ints, page_starts: Ints, full_pages: Ints) -> tuple[Ints, Ints]:
    """For each row, the first row of its group, and the pages that the group starts with."""
    firsts, shared = np.arange(len(full_pages)), np.zeros_like(full_pages)
    common = np.zeros_like(full_pages[1:])  # with the next row
    most = np.minimum(full_pages[:-1], full_pages[1:])
    rows = np.flatnonzero(most)
    while len(rows):
        here, below = (pages[page_starts[each] + common[rows]] for each in (rows, rows + 1))
        rows = rows[here == below]
        common[rows] += 1
        rows = rows[common[rows] < most[rows]]
    for first, end, count in _best(common.tolist(), 0, len(full_pages))[1]:
        firsts[first:end], shared[first:end] = first, count
    return firsts, shared


def _best(common: list[int], first: int, end: int) -> tuple[int, list[tuple[int, int, int]]]:
    """The page reads saved, and the groups as (first row, end, pages).

    Prefixes nest, as a problem's samples do within a few-shot prompt, and a row has one group.
    """
    if end - first < 2:
        return 0, []
    least = min(common[first : end - 1])
    cuts = [first, *(row + 1 for row in range(first, end - 1) if common[row] == least), end]
    parts = [_best(common, *part) for part in pairwise(cuts) if part[1] - part[0] > 1]
    together, apart = least * (end - first - 1), sum(saved for saved, _ in parts)
    if together > apart:
        return together, [(first, end, least)]
    return apart, [group for _, found in parts for group in found]
