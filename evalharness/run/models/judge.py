"""The judge as a model: one like any other, under keys of its own."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

from evalharness.config.evaluate import RunConfig
from evalharness.config.judge import JudgeConfig, as_judges
from evalharness.config.prompt import PromptConfig
from evalharness.data.templates import PROBLEM
from evalharness.errors import UserError
from evalharness.generate.requests import Sampling
from evalharness.run.identity import identity
from evalharness.run.models.choice import make_model
from evalharness.run.models.model import (
    Ask,
    Decoding,
    Model,
    OpenEngine,
    Query,
    Received,
    template_settings,
)
from evalharness.run.resources import Resources
from evalharness.tasks.judge import LastTry
from evalharness.tasks.needs import Response


def judge_model(config: RunConfig, resources: Resources) -> Model:
    """It shares the run's devices, and none of its prompt, stop strings or scoring."""
    judge = cast(JudgeConfig, config.judge)
    decoding = Decoding(judge.max_new_tokens, Sampling(**judge.sampling), config.seed)
    with _in_the_judges_name():
        model: Any = make_model(judge, decoding, config, resources, PromptConfig(template=PROBLEM))
    if judge.served:  # Its first requests, by which a run is resumed, depend on timing.
        model.run_digest = hashlib.sha256(ascii(identity(config)).encode()).hexdigest()
    return cast(Model, _JudgeModel(model))


@contextlib.contextmanager
def _in_the_judges_name() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"The judge: {as_judges(str(error))}") from None


class _JudgeModel:
    """A model whose last try at a verdict is stored only if it gives one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    @_in_the_judges_name()
    def engine(self) -> Any:
        engine = self._model.engine()
        return _JudgeServer(engine) if self._model.source.backend == "openai" else engine

    @_in_the_judges_name()
    def queries(self, asks: Sequence[Ask]) -> list[Any]:
        # A response always comes before: one that is too long costs a sample, and not the run.
        queries = self._model.queries([ask._replace(turn=ask.turn or 1) for ask in asks])
        return [
            _LastQuery(query, ask.need)
            if isinstance(ask.need, LastTry) and not isinstance(query, Response)
            else query
            for ask, query in zip(asks, queries, strict=True)
        ]


@dataclasses.dataclass(frozen=True)
class _JudgeServer:
    """Its errors name the judge's keys. Two around one server are equal, as the driver needs."""

    _server: OpenEngine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    @_in_the_judges_name()
    def step(self) -> Sequence[Any]:
        return self._server.step()


@dataclasses.dataclass
class _LastQuery:
    _query: Query
    _need: LastTry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._query, name)

    def receive(self, result: Any) -> Received:
        received = self._query.receive(result)
        serves = self._need.serves(cast(Response, received.answer))
        return received if serves else received._replace(record=None)


def model_settings(config: JudgeConfig, model: Model) -> dict[str, Any]:
    """A server's model is known by its revision, or else by its address."""
    source, decoding = model.source, model.decoding
    return {
        "model": source.weights_hash or source.path,
        "revision": None if source.weights_hash else source.revision or model.settings["base_url"],
        "chat": model.layout.is_chat,
        "thinking": model.layout.thinking,
        "max_new_tokens": decoding.max_new_tokens,
        **decoding.in_force,
        **template_settings(config),
    }
