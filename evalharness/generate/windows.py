"""Pages for layers with a sliding window, which a sequence lets go of as it moves on.

These layers have a pool of their own. A page in use there is the twin of an ordinary page, with
the same tokens, and is shared whenever that one is. The device looks up each page's twin, so
attention sees an ordinary page table, whose entries behind the window it never uses.
"""

import numpy as np

from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.pool import Pool
from evalharness.generate.prefix import Match, PrefixCache
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import Step


def twins_needed(window: int) -> int:
    """By one sequence: a window that starts inside a page, and a page for drafts."""
    return pages_for(window) + 2


class WindowCache(PrefixCache):
    def __init__(self, pages: int, resident_pages: int, window: int, twins: int) -> None:
        super().__init__(pages, resident_pages)
        self._window = window
        self._twin_of: dict[int, int] = {}
        self._page_of: dict[int, int] = {}
        self._twins = Pool(twins, resident_pages, self._page_of, self._unpair)
        self._held: dict[Sequence, range] = {}  # which of its pages' twins each one holds
        self._unwritten: set[int] = set()  # pages that the prefill under way gave their twins
        # Of the step being planned.
        self._new_twins: dict[int, int] = {}
        self._twin_sources: list[int] = []
        self._prefilled: list[Sequence] = []

    def has_room(self, seq: Sequence, match: Match, spare: int) -> bool:
        """Enough that its prefill can always go on, if only a page at a time."""
        resumed = match.pages[self._first_page(match.start) : pages_for(match.start)]
        unheld = sum(not self._twins.is_held(self._twin_of[page]) for page in resumed)
        own = min(pages_for(seq.length) - match.start // PAGE, twins_needed(self._window))
        return unheld + own + spare <= self._twins.free and super().has_room(seq, match, spare)

    def admit(self, seq: Sequence, match: Match) -> None:
        super().admit(seq, match)
        self._held[seq] = range(self._first_page(match.start), match.start // PAGE)
        self._twins.hold(self._twins_of(seq, self._held[seq]))
        if match.copied:
            self._twin_sources += self._twins.hold([self._twin_of[match.pages[-1]]])

    def prefill(self, seq: Sequence, stop: int) -> int:
        self._prefilled.append(seq)
        self._unwritten.update(self._extend(seq, stop))
        return min(stop, self._held[seq].stop * PAGE)

    def end_step(self) -> dict[int, int]:
        self._twins.let_go(self._twin_sources)
        for seq in self._prefilled:
            self._slide(seq)
        self._twin_sources, self._prefilled = [], []
        return super().end_step()

    def can_grow(self, tokens: dict[Sequence, int]) -> bool:
        for seq in tokens:
            self._slide(seq)
        more = (max(0, pages_for(count) - self._held[seq].stop) for seq, count in tokens.items())
        return sum(more) <= self._twins.free and super().can_grow(tokens)

    def grow(self, seq: Sequence, tokens: int) -> None:
        super().grow(seq, tokens)
        self._extend(seq, tokens)

    def annotate(self, step: Step) -> None:
        if self._new_twins:
            step.twins, self._new_twins = np.array([*self._new_twins.items()], np.int64), {}

    def publish(self, seq: Sequence) -> None:
        super().publish(seq)
        self._unwritten.clear()

    def release(self, seq: Sequence) -> None:
        held = self._held.pop(seq, range(0))
        twins = self._twins_of(seq, held)
        # A prefill that is cancelled may have filled only part of a shared page's twin.
        if twins and seq.pages[held[-1]] in self._unwritten and seq.cached < seq.length - 1:
            self._unpair(twins[-1])
        self._twins.let_go(twins)
        super().release(seq)

    def _resumable(self, seq: Sequence, pages: list[int], length: int) -> int:
        """The last place with a whole window of twins before it."""
        for index in reversed(range(len(pages))):
            if index < self._first_page(length):
                break
            if pages[index] not in self._twin_of:
                length = index * PAGE
        return length

    def _take(self, pool: Pool) -> int:
        number = super()._take(pool)
        if pool is self._pages and number in self._twin_of:  # It will hold other tokens.
            twins = self._twins.hold([self._twin_of[number]])
            self._unpair(*twins)
            self._twins.let_go(twins)  # Held and let go unpaired, it counts as empty.
        return number

    def _first_page(self, position: int) -> int:
        """The first that a token at this position sees."""
        return max(0, position + 1 - self._window) // PAGE

    def _twins_of(self, seq: Sequence, indices: range) -> list[int]:
        return [self._twin_of[seq.pages[index]] for index in indices]

    def _extend(self, seq: Sequence, tokens: int) -> list[int]:
        """Hold twins for so many tokens, or as many as there are. Gives the pages with new ones."""
        held, paired = self._held[seq], []
        for page in seq.pages[held.stop : pages_for(tokens)]:
            twin = self._twin_of.get(page)
            if not self._twins.free and not self._twins.is_held(twin):
                break
            if twin:
                self._twins.hold([twin])
            else:
                twin = self._take(self._twins)
                self._twin_of[page] = self._new_twins[page] = twin
                self._page_of[twin] = page
                paired.append(page)
            self._held[seq] = held = range(held.start, held.stop + 1)
        return paired

    def _slide(self, seq: Sequence) -> None:
        """Let go of the twins behind its window."""
        # With drafts, a sequence at its cap is fed its last token again until that is seen.
        held, first = self._held[seq], self._first_page(min(seq.cached, seq.limit - 2))
        for index in range(held.start, first):
            # Others resume within a prompt or near a response's end, but hardly in between.
            spent = index * PAGE >= len(seq.request.prompt_ids)
            self._twins.let_go([self._twin_of[seq.pages[index]]], spent=spent)
            self._held[seq] = range(index + 1, held.stop)

    def _unpair(self, twin: int) -> None:
        del self._twin_of[self._page_of.pop(twin)]
