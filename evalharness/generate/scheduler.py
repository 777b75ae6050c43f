"""Which rows run in the next step, on every device.

Planning needs no token's value, only counts, so a GPU can be given steps ahead of their results.
"""

from collections import deque
from collections.abc import Callable, Sequence

from evalharness.generate.drafts import Drafter
from evalharness.generate.pages import PAGE, PagePool, pages_for
from evalharness.generate.prefix import LastPrompt
from evalharness.generate.rows import Row
from evalharness.generate.step import SPARE_SEAT, Chunk, Step, decode_step, prefill_step


class Scheduler:
    def __init__(
        self,
        rows: Sequence[Row],
        *,
        max_rows: int,
        pages: int,
        prefill_tokens: int,
        padded_size: Callable[[int], int],
        drafter: Drafter | None = None,  # only if each step is taken in before the next is planned
    ) -> None:
        self._waiting = deque(sorted(rows, key=lambda row: tuple(row.request.prompt_ids)))
        self._prefilling: Row | None = None  # a row that the last step's budget cut short
        self._running: list[Row] = []  # oldest first
        self._seats = list(range(SPARE_SEAT + 1, max_rows + 1))
        self._pool = PagePool(pages)
        self._last_prompt = LastPrompt(self._pool)
        self._prefill_tokens = prefill_tokens
        self._padded_size = padded_size
        self._drafter = drafter

    def plan(self, *, in_flight: bool) -> Step | None:
        """The next step, or None if there is none until the steps in flight are in."""
        return self._plan_prefill() or self._plan_decode(in_flight)

    def release(self, row: Row) -> None:
        """Steps run in order, so a seat and pages can be reused while earlier steps hold them."""
        if row.seat is not None:
            self._running.remove(row)
            self._seats.append(row.seat)
            self._pool.release(row.pages)
            row.seat, row.pages = None, []

    def _plan_prefill(self) -> Step | None:
        chunks, budget = [], self._prefill_tokens
        while budget and (row := self._prefilling or self._admit()):
            stop = min(row.length, row.cached + budget)
            chunks.append(Chunk(row, row.cached, stop))
            budget -= stop - row.cached
            row.cached = stop
            self._prefilling = row if stop < row.length else None
        if not chunks:
            return None
        return self._release_capped(prefill_step(chunks, *self._last_prompt.end_step()))

    def _admit(self) -> Row | None:
        if not self._waiting or not self._seats:
            return None
        row = self._waiting[0]
        # A spare page for each running row keeps a row from being admitted only to be evicted.
        room = self._pool.free - len(self._running)
        shared = self._last_prompt.shared_with(row)
        if pages_for(row.length) - shared // PAGE > room:
            if self._running:
                return None
            self._last_prompt.forget()
            shared = 0
        self._last_prompt.hand_to(self._waiting.popleft(), shared)
        row.seat = self._seats.pop()
        self._running.append(row)
        return row

    def _plan_decode(self, in_flight: bool) -> Step | None:
        while len(growing := self._growing()) > self._pool.free:
            if in_flight:  # An evicted row must know all its tokens, and one may be about to end.
                return None
            self._make_room()
        if not self._running:
            return None
        for row in growing:
            row.pages += self._pool.take(1)
        if self._drafter:
            self._drafter.guess(self._running)
            step = prefill_step(
                [Chunk(r, r.cached, r.length + len(r.draft)) for r in self._running]
            )
        else:
            step = decode_step(list(self._running), self._padded_size(len(self._running)))
        for row in self._running:
            row.cached += 1
        return self._release_capped(step)

    def _growing(self) -> list[Row]:
        return [row for row in self._running if row.cached % PAGE == 0]

    def _make_room(self) -> None:
        if len(self._running) == 1:
            self._last_prompt.forget()
            return
        newest = self._running[-1]
        self.release(newest)
        self._waiting.appendleft(newest)

    def _release_capped(self, step: Step) -> Step:
        for row in step.rows:
            if row.cached + 1 >= row.limit:
                self.release(row)
        return step
