"""The one driver: the whole path of a problem, for every task and every back end.

    an episode yields a need ─> the store has its answer ─────────────────> the episode goes on
                             ─> an engine generates it, and it is saved ──>
                             ─> the pool grades it ───────────────────────>

Several runs may be under way at once, so that the batch stays full from one to the next. There is
no code for resuming: episodes start again, and find in the store what they asked for before.
"""

import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

from evalharness.grade import Verdict
from evalharness.grade.pool import GradingPool
from evalharness.report.progress import Progress
from evalharness.results.store import Partition
from evalharness.run.evaluation import Evaluation, Rollout
from evalharness.run.models.model import Ask, Model, OpenEngine, Query
from evalharness.tasks.needs import Grade, Response, RunPython

_MOST_RUNS = 64  # under way at once: each holds files open
# An engine that works elsewhere may wait 50 ms in a step, so one here gets this long in between.
_SLICE_SECONDS = 0.5

# The place in a rollout's list of needs that an answer is owed to.
Place = tuple[Rollout, int]
Waiter = tuple[Place, Model, Query]


def stored_versions(
    queries: Iterable[Query | Response],
) -> dict[Partition[Any], dict[bytes, list[Any]]]:
    keys = defaultdict(list)
    for query in queries:
        if not isinstance(query, Response):
            keys[query.partition].append(query.key)
    return {partition: partition.find(keys[partition]) for partition in keys}


class Driver:
    def __init__(self, pool: GradingPool, progress: Progress, backlog: int) -> None:
        """The next run starts once fewer than `backlog` episodes are unfinished."""
        self.active: list[Evaluation] = []
        self._pool, self._progress, self._backlog = pool, progress, backlog
        self._ready: dict[Evaluation, list[Rollout]] = defaultdict(list)  # with all their answers
        self._verdicts: SimpleQueue[tuple[Place, Verdict]] = SimpleQueue()
        self._waiters: dict[Hashable, list[Waiter]] = {}  # for each request in flight
        self._in_flight: dict[OpenEngine, dict[int, Hashable]] = defaultdict(dict)
        self._elsewhere: set[OpenEngine] = set()  # servers, and those with workers
        self._clock = time.perf_counter()

    def drive(self, waiting: deque[Evaluation]) -> Iterator[Evaluation]:
        """Each run as it ends, or fails. An engine's failure, which is no one run's, is raised."""
        while waiting or self.active:
            unfinished = sum(run.unfinished for run in self.active)
            if waiting and unfinished < self._backlog and len(self.active) < _MOST_RUNS:
                self.active.append(run := waiting.popleft())
                self._advance(run, None)
            elif not self._ready:
                self._collect()
            while self._ready:
                self._advance(*self._ready.popitem())
            for run in [run for run in self.active if run.error or not run.unfinished]:
                self.active.remove(run)
                paused = time.perf_counter()
                yield run
                self._clock += time.perf_counter() - paused

    def _advance(self, run: Evaluation, rollouts: Sequence[Rollout] | None) -> None:
        """Send episodes their answers, or start them all, and see to what they need next."""
        if run.error:
            return
        try:
            asks: dict[Model, list[tuple[Place, Ask]]] = defaultdict(list)
            for rollout in run.start() if rollouts is None else rollouts:
                for number, need in enumerate(rollout.resume()):
                    if isinstance(need, Grade | RunPython):
                        self._send_to_pool((rollout, number), need)
                    else:
                        asks[run.model_for(need)].append(((rollout, number), rollout.ask(need)))
                if rollout.result:
                    self._progress.count(rollout.result.verdict, run.copies)
            queries = {model: model.queries([ask for _, ask in asks[model]]) for model in asks}
            run.announce()
            for model in asks:
                places = (place for place, _ in asks[model])
                self._look_up(run, model, list(zip(places, queries[model], strict=True)))
        except Exception as error:
            run.error = error
            self._cancel_unwanted()

    def _look_up(
        self, run: Evaluation, model: Model, asked: Sequence[tuple[Place, Query | Response]]
    ) -> None:
        """Answer from the store, or wait for a request that is in flight, or make a new one."""
        for _, query in asked:
            if not isinstance(query, Response):
                query.partition.claim()
        found = stored_versions(query for _, query in asked if run.reuse)
        new: dict[Hashable, list[Waiter]] = {}
        requests, allowances = [], []
        for place, query in asked:
            if isinstance(query, Response):
                self._deliver(place, query)
                continue
            versions = found.get(query.partition, {}).get(query.key, [])
            name = query.partition, query.key, None if run.reuse else run
            if (answer := query.stored(versions)) is not None:
                self._deliver(place, answer)
            elif waiters := self._waiters.get(name) or new.get(name):
                waiters.append((place, model, query))
            else:
                query.partition.open_for_writing()
                new[name] = [(place, model, query)]
                requests.append(query.request(versions))
                allowances.append(query.allowance)
                place[0].continued |= bool(versions)
        if requests:
            engine = run.open_engine(model)
            if getattr(engine, "works_elsewhere", False):
                self._elsewhere.add(engine)
            if not self._waiters:  # The engines were idle, or loading.
                self._clock = time.perf_counter()
            self._in_flight[engine].update(zip(engine.submit(requests), new, strict=True))
            self._waiters |= new
            self._progress.expect(allowances)

    def _send_to_pool(self, place: Place, need: Grade | RunPython) -> None:
        submission = place[0].run.grading.submission(place[0].problem, need)
        self._pool.put(submission, lambda verdict: self._verdicts.put((place, verdict)))

    def _collect(self) -> None:
        """One step of each engine that has work, or else a wait for the pool."""
        busy = [engine for engine, requests in self._in_flight.items() if requests]
        for engine in busy:
            self._step(engine)
        if not self._elsewhere.isdisjoint(busy):
            for engine in [engine for engine in busy if engine not in self._elsewhere]:
                deadline = time.perf_counter() + _SLICE_SECONDS
                while self._in_flight[engine] and time.perf_counter() < deadline:
                    self._step(engine)
        if not busy:
            self._deliver(*self._verdicts.get())
        while not self._verdicts.empty():
            self._deliver(*self._verdicts.get())

    def _step(self, engine: OpenEngine) -> None:
        before = engine.tokens
        for result in engine.step():
            self._receive(self._in_flight[engine].pop(result.index), result)
        self._progress.add_tokens(engine.tokens - before)

    def _receive(self, name: Hashable, result: Any) -> None:
        (place, model, query), *others = self._waiters.pop(name)
        answer, record, new_tokens = query.receive(result)
        if record is not None:
            query.partition.save(query.key, record)
        # Runs share the engine, so each pays for the time since the last result.
        started, self._clock = self._clock, time.perf_counter()
        place[0].charge(model, answer, new_tokens, self._clock - started)
        self._progress.finished(query.allowance, new_tokens)
        self._deliver(place, answer)
        for place, model, query in others:
            shared = answer if record is None else query.stored([record])
            if shared is not None:
                self._deliver(place, shared)
            else:  # It has a higher cap, and goes on from here.
                self._look_up(place[0].run, model, [(place, query)])

    def _cancel_unwanted(self) -> None:
        """The requests that only failed runs wait for."""
        for engine, requests in self._in_flight.items():
            unwanted = [
                id
                for id, name in requests.items()
                if all(rollout.run.error for (rollout, _), _, _ in self._waiters[name])
            ]
            engine.cancel(unwanted)
            for id in unwanted:
                del self._waiters[requests.pop(id)]

    def _deliver(self, place: Place, answer: object) -> None:
        rollout, number = place
        if rollout.take(number, answer):
            self._ready[rollout.run].append(rollout)
