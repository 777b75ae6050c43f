"""What passes between a spread engine and its workers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from evalharness.errors import UserError
from evalharness.generate.backends.choice import Generator
from evalharness.generate.requests import Completion, Continuation, Likelihood, Request, Sampling


@dataclass(frozen=True)
class Open:
    open_engine: Callable[[], Generator]  # pickled, so a module's function or a partial of one


@dataclass(frozen=True)
class Generate:
    requests: Sequence[Request]
    sampling: Sampling


@dataclass(frozen=True)
class Score:
    continuations: Sequence[Continuation]


@dataclass(frozen=True)
class Opened:
    device_name: str


@dataclass(frozen=True)
class Tokens:
    count: int  # generated since the last report


@dataclass(frozen=True)
class Lost:
    """A worker's last event. Another worker may succeed where it failed, unlike a UserError."""

    reason: str


Job = Open | Generate | Score
Event = Opened | Tokens | Completion | Likelihood | Lost | UserError


class Crew(Protocol):
    """Started workers, numbered from 0. Each takes one job at a time."""

    def __len__(self) -> int: ...

    def send(self, worker: int, job: Job) -> None:
        """Never fails: a dead worker shows as `Lost` in `receive`."""

    def receive(self, workers: Sequence[int]) -> Mapping[int, list[Event]]:
        """What these workers have to tell, after waiting a second at most."""

    def dismiss(self, workers: Sequence[int]) -> None:
        """End these workers and free their devices."""


class Site(Protocol):
    """Where workers run: this machine, or a cluster."""

    def hardware(self, device: str, dtype: str) -> tuple[str, str]:
        """What `device=` and `dtype=` come to there."""

    def count_workers(self, device: str, gpus: int | str) -> int:
        """What `gpus=` comes to there. More than there is room for is a UserError."""

    def start_crew(self, device: str, count: int) -> Crew: ...

    def close(self) -> None: ...
