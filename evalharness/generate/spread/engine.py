"""Several workers behind one engine's interface: data parallelism."""

import functools
import logging
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from evalharness.errors import UserError
from evalharness.generate.backends.choice import LocalEngine
from evalharness.generate.requests import Request, Result, StopRule, Work
from evalharness.generate.spread.host import WorkerGroup
from evalharness.generate.spread.messages import Cancel, Lost, Open, Opened, Stepped, Submit
from evalharness.generate.spread.router import Router

log = logging.getLogger(__name__)

# A worker that says nothing for so long, while another is free to do its work, has hung.
STALL_SECONDS = 600


@dataclass
class _Worker:
    unfinished: dict[int, Work] = field(default_factory=dict)
    opened: Opened | None = None
    heard: float = field(default_factory=time.monotonic)  # when it last spoke, or was idle

    @property
    def busy(self) -> bool:
        return bool(self.unfinished) or not self.opened


class SpreadEngine:
    """Starts its workers on first use and keeps them until closed, or until a step fails."""

    works_elsewhere = True

    def __init__(
        self, start_workers: Callable[[], WorkerGroup], open_engine: Callable[[], LocalEngine]
    ) -> None:
        """Each worker calls `open_engine`, which must be picklable."""
        self.tokens = 0
        self.device_name = ""
        self.slow_path: str | None = None
        self._start_workers, self._open_engine = start_workers, open_engine
        self._group: WorkerGroup | None = None
        self._workers: dict[int, _Worker] = {}  # those alive, by their number in the group
        self._router = Router()
        self._submitted = 0
        self._unsent: dict[int, Work] = {}
        self._error: UserError | None = None  # raised a step late, so that it costs no result

    def open(self) -> WorkerGroup:
        if self._group is None:
            self._group = group = self._start_workers()
            self._workers = {number: _Worker() for number in range(len(group))}
            try:
                for number in self._workers:
                    group.send(number, Open(self._open_engine))
                while not self._error and any(one.busy for one in self._workers.values()):
                    self._receive(group)
                if self._error:
                    raise self._error
            except BaseException:
                self.close()
                raise
            opened = [worker.opened for worker in self._workers.values() if worker.opened]
            names = sorted(Counter(one.device_name for one in opened).items())
            self.device_name = ", ".join(f"{count} × {name}" for name, count in names)
            self.slow_path = next((one.slow_path for one in opened if one.slow_path), None)
        return self._group

    def submit(self, requests: Sequence[Work]) -> range:
        ids = range(self._submitted, self._submitted + len(requests))
        self._submitted = ids.stop
        stops: dict[int, _PickledStop] = {}
        for index, request in zip(ids, requests, strict=True):
            if isinstance(request, Request) and request.stop:
                if (key := id(request.stop)) not in stops:
                    stops[key] = _PickledStop(pickle.dumps(request.stop))
                request = replace(request, stop=stops[key])
            self._unsent[index] = request
        return ids

    def step(self) -> list[Result]:
        if error := self._error:
            self.close()
            raise error
        if not (self._unsent or any(worker.busy for worker in self._workers.values())):
            return []
        group = self.open()
        if self._unsent:
            self._send_requests(group)
        return self._receive(group)

    def cancel(self, ids: Iterable[int]) -> None:
        cancelled = set(ids)
        for index in cancelled:
            self._unsent.pop(index, None)
        for number, worker in self._workers.items():
            if own := [index for index in cancelled if worker.unfinished.pop(index, None)]:
                self.open().send(number, Cancel(own))

    def close(self) -> None:
        group, alive = self._group, list(self._workers)
        self._group, self._workers, self._unsent, self._error = None, {}, {}, None
        self._router = Router()
        if group is not None:
            group.stop(alive)

    def _send_requests(self, group: WorkerGroup) -> None:
        loads = {number: len(worker.unfinished) for number, worker in self._workers.items()}
        for number, ids in self._router.route(self._unsent, loads).items():
            worker, requests = self._workers[number], {i: self._unsent.pop(i) for i in ids}
            if not worker.busy:
                worker.heard = time.monotonic()
            worker.unfinished |= requests
            group.send(number, Submit(requests))

    def _receive(self, group: WorkerGroup) -> list[Result]:
        results: list[Result] = []
        received, now = group.receive(list(self._workers)), time.monotonic()
        one_is_free = not all(worker.busy for worker in self._workers.values())
        for number, worker in list(self._workers.items()):
            if events := received.get(number, []):
                worker.heard = now
            elif worker.busy and one_is_free and now - worker.heard > STALL_SECONDS:
                events = [Lost(f"silent for {STALL_SECONDS} s")]
            for event in events:
                match event:
                    case Opened():
                        worker.opened = event
                    case Stepped(tokens, ended):  # Some may have been cancelled meanwhile.
                        self.tokens += tokens
                        results += [one for one in ended if worker.unfinished.pop(one.index, None)]
                    case Lost(reason):
                        self._lose(group, number, reason)
                    case UserError():
                        self._error = event
        return results

    def _lose(self, group: WorkerGroup, number: int, reason: str) -> None:
        self._unsent |= self._workers.pop(number).unfinished
        group.stop([number])
        if self._workers:
            log.warning(
                "Worker %d of %d was lost (%s). The others take its unfinished requests.",
                *(number + 1, len(group), reason),
            )
        else:
            self._error = UserError(
                f"Every worker was lost. The last one's cause: {reason}. "
                "The same command resumes from the samples saved so far."
            )


@dataclass(frozen=True)
class _PickledStop:
    """A stop rule that a worker unpickles once, not with each message: that loads a tokenizer."""

    pickled: bytes

    def watch(self) -> Callable[[int], bool]:
        return _unpickle(self.pickled).watch()


@functools.lru_cache(maxsize=64)
def _unpickle(pickled: bytes) -> StopRule:
    return pickle.loads(pickled)
