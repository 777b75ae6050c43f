"""Which of a step's rows should read their common first pages together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evalharness.generate.pages import Ints

COMPARED_AT_ONCE = np.arange(32)  # One page at a time, a long prefix would take milliseconds.


class _Group(NamedTuple):
    first: int
    end: int
    pages: int


@dataclass
class _Span:
    """Consecutive rows that start with the same pages, whose end has not been reached yet."""

    first: int
    pages: int
    groups: list[_Group]  # the best among its rows so far, each of which shares more pages
    saved: int  # page reads, by those


def groups(pages: Ints, page_starts: Ints, full_pages: Ints) -> tuple[Ints, Ints]:
    """For each row, the first row of its group, and the pages that the group starts with."""
    firsts, shared = np.arange(len(full_pages)), np.zeros_like(full_pages)
    for first, end, count in _best(_common_with_next(pages, page_starts, full_pages).tolist()):
        firsts[first:end], shared[first:end] = first, count
    return firsts, shared


def _common_with_next(pages: Ints, page_starts: Ints, full_pages: Ints) -> Ints:
    """How many full pages each row starts with that the next row does too."""
    most = np.minimum(full_pages[:-1], full_pages[1:])
    common = np.zeros_like(most)
    rows = np.flatnonzero(pages[page_starts[:-2]] == pages[page_starts[1:-1]])
    while len(rows):
        at = common[rows, None] + COMPARED_AT_ONCE
        here = pages.take(page_starts[rows, None] + at, mode="clip")
        below = pages.take(page_starts[rows + 1, None] + at, mode="clip")
        same = np.logical_and.accumulate((here == below) & (at < most[rows, None]), axis=1)
        common[rows] += same.sum(1)
        rows = rows[same[:, -1]]
    return common


def _best(common: list[int]) -> list[_Group]:
    """The groups that save the most page reads.

    Prefixes nest, as a problem's samples do within a few-shot prompt, and a row has one group. So
    where a span ends, it becomes one group if that saves more than the groups within it do.
    """
    spans = [_Span(0, 0, [], 0)]  # the outermost first
    for row, pages in enumerate([*common, 0]):
        if pages == spans[-1].pages:
            continue
        first, saved = row, 0
        found: list[_Group] = []
        while spans[-1].pages > pages:
            span = spans.pop()
            first, found, saved = span.first, span.groups + found, span.saved + saved
            if (together := span.pages * (row - first)) > saved:
                found, saved = [_Group(first, row + 1, span.pages)], together
        if spans[-1].pages < pages:
            spans.append(_Span(first, pages, [], 0))
        spans[-1].groups += found
        spans[-1].saved += saved
    return spans[0].groups
