"""What the driver asks of every model, whichever back end runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

from evalharness.config.model import ModelConfig
from evalharness.core.paths import content_hash
from evalharness.data.layout import Layout
from evalharness.data.problems import Problem
from evalharness.generate.requests import Continuation, Sampling
from evalharness.results.records import Record
from evalharness.results.store import Partition
from evalharness.tasks.needs import Generate, Response


class Ask(NamedTuple):
    """A need, and its place in the run."""

    need: Generate | Continuation
    problem: Problem
    sample: int
    turn: int  # how often the episode has asked a model before

    @property
    def draw(self) -> int:
        """Tells apart the samples of one prompt, even those within one episode."""
        return self.sample + (self.turn << 32)


class Received(NamedTuple):
    answer: Response | float
    record: Record | None  # None for a failure, which the next run asks for again
    new_tokens: int


class Query(Protocol):
    """One need, as the store and an engine know it. `versions` are its records, oldest first."""

    partition: Partition[Any]
    key: bytes
    allowance: int  # the most tokens that its request may take

    def stored(self, versions: Sequence[Any]) -> Response | float | None: ...

    def request(self, versions: Sequence[Any]) -> Any: ...

    def receive(self, result: Any) -> Received: ...


class OpenEngine(Protocol):
    @property
    def tokens(self) -> int: ...

    @property
    def device_name(self) -> str | None: ...

    def submit(self, requests: Sequence[Any]) -> range: ...

    def step(self) -> Sequence[Any]: ...

    def cancel(self, ids: Sequence[int]) -> None: ...


@dataclass(frozen=True)
class ModelSource:
    """Where the answers come from. A server shows us no weights and no device."""

    backend: str
    path: str  # the same from any working folder
    revision: str | None
    weights_hash: str | None = None
    device: str | None = None
    dtype: str | None = None
    native_gap: str | None = None  # the setting that our engine lacks
    other_commits: Mapping[str, str] = field(default_factory=dict)  # an adapter's and its base's
    step: int | None = None
    training_run: str | None = None


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    sampling: Sampling
    seed: int

    @property
    def greedy(self) -> bool:
        return self.sampling.temperature == 0

    @property
    def in_force(self) -> dict[str, Any]:
        """Fields past the first three count only when in use, so a new one orphans no sample."""
        neutral = asdict(Sampling())
        return {
            name: value
            for name, value in asdict(self.sampling).items()
            if name in ("temperature", "top_k", "top_p") or value != neutral[name]
        }


class Model(Protocol):
    layout: Layout
    source: ModelSource
    decoding: Decoding
    settings: dict[str, Any]  # of its back end, for the summary
    notes: list[str]  # for the user to read before the work starts
    partitions: dict[Any, Partition[Any]]  # those that it has used
    first_prompt: tuple[str, Sequence[int]] | None

    def queries(self, asks: Sequence[Ask]) -> Sequence[Query | Response]:
        """A `Response` stands for a need that has its answer without any work."""

    def engine(self) -> OpenEngine:
        """Loads the weights, unless they are loaded."""


def template_settings(model: ModelConfig) -> dict[str, Any]:
    """Those that are set. A template's file counts by its content."""
    name = model.chat_template
    settings = {
        "template_args": model.template_args,
        "chat_template": name and (content_hash(name) or name),
    }
    return {key: value for key, value in settings.items() if value}
