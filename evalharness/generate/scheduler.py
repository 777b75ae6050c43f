"""Which sequences run in the next step, on every device.

Planning needs no token's value, only counts, so a GPU can be given steps ahead of their results.
With drafts in flight it has only bounds on the counts, and gives each row pages for the upper one.
"""

from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from evalharness.generate.draft_budget import DraftBudget
from evalharness.generate.pages import Ints
from evalharness.generate.prefix import PrefixCache
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import (
    PADDING_SLOT,
    Chunk,
    Step,
    decode_step,
    prefill_step,
    with_drafts,
)
from evalharness.generate.trees import REJECTED


class Scheduler:
    def __init__(
        self,
        cache: PrefixCache,
        *,
        slots: int,
        prefill_tokens: int,
        padded_size: Callable[[int], int],
        budget: DraftBudget | None = None,  # to speculate
        least_refill: int = 0,  # free slots that a prefill waits for, if as many sequences wait
    ) -> None:
        self._cache = cache
        self._waiting: deque[Sequence] = deque()
        # Evicted sequences and later turns, which go first while their pages are still cached.
        self._resuming: deque[Sequence] = deque()
        self._prefilling: Sequence | None = None  # one that the last step cut short
        self._running: list[Sequence] = []  # oldest first
        self._free_slots = list(range(PADDING_SLOT + 1, slots + 1))
        self._prefill_tokens = prefill_tokens
        self._padded_size = padded_size
        self._budget = budget
        self._least_refill = least_refill

    def add(self, sequences: Iterable[Sequence]) -> None:
        sequences = list(sequences)
        self._cache.expect(sequences)
        for seq in sequences:
            queue = self._resuming if self._cache.claim_later_turn(seq) else self._waiting
            queue.append(seq)

    def plan(self, *, in_flight: bool) -> Step | None:
        """The next step, or None if there is none until the steps in flight are in."""
        if step := self._plan_prefill(in_flight) or self._plan_decode(in_flight):
            self._cache.annotate(step)
        return step

    def confirm(self, step: Step, tokens: Ints) -> None:
        """Count a step's accepted drafts. `tokens` is [sequences, width]."""
        assert self._budget
        self._budget.observe(step, tokens)
        for seq, accepted in zip(
            step.sequences, (tokens[:, 1:] > REJECTED).sum(1).tolist(), strict=True
        ):
            seq.drafted -= step.width - 1
            seq.cached = min(seq.cached + accepted, seq.limit - 1)
        self._free_capped(step)

    def release(self, seq: Sequence) -> None:
        self._free_slot(seq)
        self._cache.release(seq)
        if seq is self._prefilling:
            self._prefilling = None

    def _plan_prefill(self, in_flight: bool) -> Step | None:
        waiting = len(self._resuming) + len(self._waiting)
        if not self._prefilling and len(self._free_slots) < min(self._least_refill, waiting):
            return None
        chunks, budget = [], self._prefill_tokens
        while budget and (seq := self._prefilling or self._admit(in_flight)):
            stop = self._cache.prefill(seq, min(seq.length, seq.cached + budget))
            chunks.append(Chunk(seq, seq.cached, stop, is_first=seq is not self._prefilling))
            budget -= stop - seq.cached
            seq.cached = stop
            self._prefilling = seq if stop < seq.length else None
            if self._prefilling:
                break
            self._cache.publish(seq)
        if not chunks:
            return None
        return self._free_capped(prefill_step(chunks, self._cache.end_step(), bool(self._budget)))

    def _admit(self, in_flight: bool) -> Sequence | None:
        for queue in (self._resuming, self._waiting):
            while queue and queue[0].cancelled:
                queue.popleft()
        queue = self._resuming or self._waiting
        if not queue or not self._free_slots:
            return None
        match = self._cache.match(queue[0])
        # A spare page for each running sequence keeps one from being admitted only to be evicted.
        if not self._cache.has_room(queue[0], match, spare=len(self._running)):
            if self._running or in_flight:
                return None
            # It fills the cache, which leaves no room for a page to copy from.
            match = self._cache.match(queue[0], whole_pages=True)
        seq = queue.popleft()
        self._cache.admit(seq, match)
        seq.slot = self._free_slots.pop()
        self._running.append(seq)
        return seq

    def _plan_decode(self, in_flight: bool) -> Step | None:
        while not self._cache.can_grow(tokens := self._most_cached()):
            if in_flight:  # The evicted must know all its tokens, and one may be about to end.
                return None
            self._evict_newest()
        if not self._running:
            return None
        for seq, count in tokens.items():
            self._cache.grow(seq, count)
        rows = sorted(self._running, key=attrgetter("pages"))  # Groups are consecutive.
        step = decode_step(rows, self._padded_size(len(rows)))
        if self._budget:
            size, least_chances = self._budget.choose(step)
            if size.width > 1:
                step = with_drafts(step, size, least_chances)
            elif any(seq.drafted for seq in rows):  # A plain step needs the exact positions.
                return None
        for seq in rows:
            seq.cached += 1
            seq.drafted += step.width - 1
        return self._free_capped(step)

    def _most_cached(self) -> dict[Sequence, int]:
        """The tokens that each may hold after the next step, if every draft is accepted."""
        widest = self._budget.widest if self._budget else 1
        return {seq: min(seq.cached + seq.drafted + widest, seq.limit - 1) for seq in self._running}

    def _evict_newest(self) -> None:
        newest = self._running[-1]
        self.release(newest)
        self._resuming.appendleft(newest)

    def _free_capped(self, step: Step) -> Step:
        """Free the slots of those that this step takes to their limit, without waiting for it.

        Their pages stay held until their last tokens are known, to be cached under them.
        """
        for seq in step.sequences:
            if seq.cached + 1 >= seq.limit:
                self._free_slot(seq)
        return step

    def _free_slot(self, seq: Sequence) -> None:
        if seq.slot is not None:
            self._running.remove(seq)
            self._free_slots.append(seq.slot)
            seq.slot = None
