"""A run under way: an episode for each sample, and the work that they have cost."""

import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from evalharness.data.problems import Problem
from evalharness.errors import UserError
from evalharness.generate.requests import Continuation
from evalharness.run.grading import Grading
from evalharness.run.models.model import Ask, Model, OpenEngine
from evalharness.run.plan import Plan
from evalharness.tasks.needs import Generate, Need, Response
from evalharness.tasks.task import Episode, EpisodeResult

log = logging.getLogger(__name__)


@dataclass
class Effort:
    """What this run did itself. Reused samples add nothing to it."""

    generated_tokens: int = 0
    judge_tokens: int = 0
    generate_seconds: float = 0.0
    load_seconds: float = 0.0
    device_name: str | None = None
    slow_path: str | None = None  # why the fast kernels could not run


class Evaluation:
    """`episodes` gives each sample's problem, number and episode. `model` is None for grading."""

    def __init__(
        self,
        episodes: Callable[[], Iterable[tuple[Problem, int, Episode]]],
        model: Model | None,
        grading: Grading,
        reuse: bool = True,
        copies: int = 1,  # the samples that each episode stands for
        on_start: Callable[[], None] | None = None,
        effort: Effort | None = None,  # of its earlier rounds, in a race
    ) -> None:
        self.model, self.grading, self.reuse, self.copies = model, grading, reuse, copies
        self.rollouts: list[Rollout] = []
        self.unfinished = 0
        self.effort = effort or Effort()
        self.error: Exception | None = None
        self._episodes, self._on_start = episodes, on_start

    @classmethod
    def of(
        cls,
        plan: Plan,
        problems: Sequence[Problem],
        on_start: Callable[[], None] | None = None,
        effort: Effort | None = None,
    ) -> Self:
        episodes, reuse = functools.partial(plan.episodes, problems), plan.config.reuse
        return cls(episodes, plan.model, plan.grading, reuse, plan.copies, on_start, effort)

    def start(self) -> list["Rollout"]:
        self.rollouts = [Rollout(self, *each) for each in self._episodes()]
        self.unfinished = len(self.rollouts)
        return self.rollouts

    def announce(self) -> None:
        """Once, when every first prompt has been checked and before any work is done."""
        on_start, self._on_start = self._on_start, None
        if on_start:
            on_start()

    def model_for(self, need: Generate | Continuation) -> Model:
        asks_judge = isinstance(need, Generate) and need.model == "judge"
        if model := self.grading.judge if asks_judge else self.model:
            return model
        raise UserError("The task asks a judge. Name one with judge.path=.")

    def open_engine(self, model: Model) -> OpenEngine:
        started, effort = time.perf_counter(), self.effort
        engine = model.engine()
        effort.load_seconds += time.perf_counter() - started
        if model is self.model and effort.device_name is None:
            effort.device_name = engine.device_name
            if reason := getattr(engine, "slow_path", None):
                effort.slow_path = reason
                log.warning("%s", reason)
        return engine


class Rollout:
    """One sample's episode, and the answers that it waits for."""

    __slots__ = (
        "_answers",
        "_episode",
        "_owed",
        "_turns",
        "continued",
        "generated",
        "problem",
        "result",
        "run",
        "sample",
    )

    def __init__(self, run: Evaluation, problem: Problem, sample: int, episode: Episode) -> None:
        self.run, self.problem, self.sample = run, problem, sample
        self.result: EpisodeResult | None = None
        self.generated = False  # whether an engine worked for it
        self.continued = False  # from a stored response that was cut off
        self._episode = episode
        self._answers: Any = None
        self._owed = self._turns = 0

    def resume(self) -> Sequence[Need]:
        """Its next needs, or none once it has its `result`."""
        try:
            while not (needs := self._episode.send(self._answers)):
                self._answers = []
        except StopIteration as end:
            self.result, self._answers = end.value, None
            self.run.unfinished -= 1
            return ()
        self._answers, self._owed = [None] * len(needs), len(needs)
        return needs

    def ask(self, need: Generate | Continuation) -> Ask:
        self._turns += 1
        return Ask(need, self.problem, self.sample, self._turns - 1)

    def take(self, number: int, answer: object) -> bool:
        """Whether that was the last answer owed."""
        self._answers[number] = answer
        self._owed -= 1
        return not self._owed

    def charge(self, model: Model, answer: object, new_tokens: int, seconds: float) -> None:
        effort, self.generated = self.run.effort, True
        effort.generate_seconds += seconds
        if model is not self.run.model:
            effort.judge_tokens += new_tokens
        elif isinstance(answer, Response):
            effort.generated_tokens += new_tokens
