"""Several workers behind one engine's interface."""

import dataclasses
import heapq
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evalharness.errors import UserError
from evalharness.generate.requests import Completion, Continuation, Likelihood, Request, Sampling
from evalharness.generate.spread.messages import (
    Crew,
    Event,
    Generate,
    Job,
    Lost,
    Open,
    Opened,
    Score,
    Tokens,
)

log = logging.getLogger(__name__)

# A worker that says nothing for so long, while another is free to do its work, has hung.
STALL_SECONDS = 600


class SpreadEngine:
    """Starts its workers on first use and keeps them until closed, or until a call fails."""

    def __init__(self, start_crew: Callable[[], Crew], opening: Open) -> None:
        self._start_crew, self._opening = start_crew, opening
        self._crew: Crew | None = None
        self._alive: list[int] = []
        self._device_names: dict[int, str] = {}
        self._heard: dict[int, float] = {}  # when each worker last spoke, or was given a job

    @property
    def device_name(self) -> str:
        counts = Counter(self._device_names.values())
        return ", ".join(f"{count} × {name}" for name, count in sorted(counts.items()))

    def open(self) -> Crew:
        if self._crew is None:
            self._crew = crew = self._start_crew()
            self._alive, self._device_names = list(range(len(crew))), {}
            try:
                for worker in self._alive:
                    self._send(crew, worker, self._opening)
                while loading := [one for one in self._alive if one not in self._device_names]:
                    for worker, event in self._events(crew, loading):
                        if isinstance(event, Opened):
                            self._device_names[worker] = event.device_name
            except BaseException:
                self.close()
                raise
        return self._crew

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_tokens: Callable[[int], None] | None = None,
    ) -> Iterator[Completion]:
        return self._spread(
            [hash(tuple(request.prompt_ids)) for request in requests],
            lambda rows: Generate([requests[row] for row in rows], sampling),
            on_tokens,
        )

    def score(self, continuations: Sequence[Continuation]) -> Iterator[Likelihood]:
        return self._spread(
            [hash(tuple(each.context_ids)) for each in continuations],
            lambda rows: Score([continuations[row] for row in rows]),
        )

    def close(self) -> None:
        crew, self._crew = self._crew, None
        if crew is not None:
            crew.dismiss(self._alive)

    def _spread(
        self,
        problems: Sequence[int],
        job_for: Callable[[list[int]], Job],
        on_tokens: Callable[[int], None] | None = None,
    ) -> Iterator[Any]:
        """Each row's result as it ends. A lost worker's unfinished rows go to the others."""
        crew = self.open()
        waiting: dict[int, list[int]] = defaultdict(list)
        # For each busy worker, the row at each place of its job that is still unanswered.
        running: dict[int, dict[int, int]] = {}

        def share_out(rows: Iterable[int]) -> None:
            shares = deal(rows, problems, len(self._alive))
            for worker, share in zip(self._alive, shares, strict=True):
                waiting[worker] += share

        share_out(range(len(problems)))
        try:
            while running or any(waiting.values()):
                for worker in self._alive:
                    if waiting[worker] and worker not in running:
                        running[worker] = dict(enumerate(waiting[worker]))
                        self._send(crew, worker, job_for(waiting.pop(worker)))
                for worker, event in self._events(crew, list(running)):
                    if isinstance(event, Lost):
                        share_out([*running.pop(worker, {}).values(), *waiting.pop(worker, [])])
                    elif isinstance(event, Tokens) and on_tokens:
                        on_tokens(event.count)
                    elif isinstance(event, Completion | Likelihood):
                        row = running[worker].pop(event.index)
                        if not running[worker]:
                            del running[worker]
                        yield dataclasses.replace(event, index=row)
        except BaseException:  # Results that nobody waits for must not reach the next call.
            if self._crew is crew:
                self.close()
            raise

    def _send(self, crew: Crew, worker: int, job: Job) -> None:
        crew.send(worker, job)
        self._heard[worker] = time.monotonic()

    def _receive(self, crew: Crew, busy: Sequence[int]) -> dict[int, list[Event]]:
        received, now = dict(crew.receive(busy)), time.monotonic()
        for worker in busy:
            if received.get(worker):
                self._heard[worker] = now
            elif now - self._heard[worker] > STALL_SECONDS and len(busy) < len(self._alive):
                received[worker] = [Lost(f"silent for {STALL_SECONDS} s")]
        return received

    def _events(self, crew: Crew, workers: Sequence[int]) -> Iterator[tuple[int, Event]]:
        """One round of events. A refusal is raised last, so that it costs no finished row."""
        refusal = None
        for worker, events in self._receive(crew, workers).items():
            for event in events:
                if isinstance(event, UserError):
                    refusal = event
                    break
                if isinstance(event, Lost):
                    self._lose(crew, worker, event.reason)
                    yield worker, event
                    break
                yield worker, event
        if refusal:
            raise refusal

    def _lose(self, crew: Crew, worker: int, reason: str) -> None:
        self._alive.remove(worker)
        crew.dismiss([worker])
        if not self._alive:
            raise UserError(
                f"Every worker was lost. The last one's cause: {reason}. "
                "The same command resumes from the samples saved so far."
            )
        log.warning(
            "Worker %d of %d was lost (%s). The others take its unfinished rows.",
            *(worker + 1, len(crew), reason),
        )


def deal(rows: Iterable[int], problems: Sequence[int], hands: int) -> list[list[int]]:
    """Interleaved shares, since neighbours are alike in length. A problem's rows stay together."""
    groups = defaultdict(list)
    for row in rows:
        groups[problems[row]].append(row)
    shares: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for group in groups.values():
        load, hand = loads[0]
        shares[hand] += group
        heapq.heapreplace(loads, (load + len(group), hand))
    return shares
