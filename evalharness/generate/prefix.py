"""Computing a shared prefix once.

Rows are admitted in the order of their tokens, so no earlier row shares more with a row than the
one just before it. Whole pages are shared, and the tokens of a last, partial page are copied.
"""

import numpy as np

from evalharness.generate.pages import PAGE, Ints, PagePool, cache_slots, pages_for
from evalharness.generate.rows import Row
from evalharness.generate.step import NOTHING


class LastPrompt:
    """The prompt admitted last, whose pages stay held even if its row ends."""

    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self._tokens = NOTHING
        self._pages: list[int] = []
        # Where each token was computed. A copy made in this step can't be a source in it too.
        self._origins = NOTHING
        self._retired: list[int] = []
        self._copies = [(NOTHING, NOTHING)]

    def shared_with(self, row: Row) -> int:
        most = min(len(self._tokens), len(row.request.prompt_ids), row.first_output)
        differs = np.flatnonzero(self._tokens[:most] != row.request.prompt_ids[:most])
        return int(differs[0]) if len(differs) else most

    def hand_to(self, row: Row, shared: int) -> None:
        """Give the row its pages, the first `shared` tokens filled, and make it the last prompt."""
        whole = shared // PAGE
        row.pages = self._pool.share(self._pages[:whole])
        row.pages += self._pool.take(pages_for(row.length) - whole)
        row.cached = shared

        self._tokens = np.array(row.request.prompt_ids, np.int64)
        self._retired += self._pages
        self._pages = self._pool.share(row.pages[: pages_for(len(self._tokens))])
        slots, partial = self._slots(), slice(whole * PAGE, shared)
        self._copies.append((self._origins[partial], slots[partial]))
        self._origins = np.concatenate([self._origins[:shared], slots[shared:]])

    def end_step(self) -> tuple[Ints, Ints]:
        """The slots to copy from and to in this step. Only now may their pages be reused."""
        sources, targets = map(np.concatenate, zip(*self._copies, strict=True))
        self._pool.release(self._retired)
        self._retired, self._copies, self._origins = [], [(NOTHING, NOTHING)], self._slots()
        return sources, targets

    def forget(self) -> None:
        self._pool.release(self._pages)
        self._tokens, self._pages, self._origins = NOTHING, [], NOTHING

    def _slots(self) -> Ints:
        return cache_slots(self._pages, np.arange(len(self._tokens)))
