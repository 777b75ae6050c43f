"""Who holds which page of the KV cache."""

import numpy as np
from numpy.typing import NDArray

PAGE = 64  # tokens
SCRATCH_PAGE = 0  # takes the writes of rows that only pad a batch

Ints = NDArray[np.int64]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def cache_slots(pages: list[int], positions: Ints) -> Ints:
    """Where a row's positions lie in the cache, counted in tokens."""
    return np.array(pages, np.int64)[positions // PAGE] * PAGE + positions % PAGE


class PagePool:
    """Reference-counted pages, numbered from 1."""

    def __init__(self, pages: int) -> None:
        # A stack, so that a CPU cache touches only as much memory as its busiest moment needs.
        self._free = list(range(pages, SCRATCH_PAGE, -1))
        self._holders = [0] * (pages + 1)

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> list[int]:
        return self.share([self._free.pop() for _ in range(count)])

    def share(self, pages: list[int]) -> list[int]:
        for page in pages:
            self._holders[page] += 1
        return list(pages)

    def release(self, pages: list[int]) -> None:
        for page in pages:
            self._holders[page] -= 1
            if not self._holders[page]:
                self._free.append(page)
