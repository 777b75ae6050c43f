"""The interface that every engine has, and the engine that settings ask for."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from evalharness.checkpoint.support import choose_backend
from evalharness.generate.requests import Result, Work
from evalharness.generate.settings import EngineSettings


class LocalEngine(Protocol):
    @property
    def device_name(self) -> str: ...

    @property
    def slow_path(self) -> str | None:
        """Once open: why the fast kernels that were asked for can't run."""

    @property
    def tokens(self) -> int:
        """Generated or scored so far."""

    def open(self) -> object:
        """Load the weights, unless they are loaded."""

    def submit(self, requests: Sequence[Work]) -> range:
        """Their ids, which count up from 0. Requests may join between any two steps."""

    def step(self) -> list[Result]:
        """Do a little work, and give what ended. Each result's `index` is its id."""

    def cancel(self, ids: Iterable[int]) -> None:
        """Their results never come."""

    def close(self) -> None:
        """Drop the weights, and whatever is unfinished."""


def run_to_end(engine: LocalEngine, requests: Sequence[Work]) -> list[Result]:
    """The results in order, from an engine that has nothing else to do."""
    ids = engine.submit(requests)
    results: dict[int, Result] = {}
    try:
        while len(results) < len(ids):
            results |= {result.index: result for result in engine.step()}
    finally:
        engine.cancel(ids)
    return [results[index] for index in ids]


def make_engine(folder: Path, settings: EngineSettings) -> LocalEngine:
    """An engine that has not loaded its weights yet."""
    # OpenMP reads it as torch loads. By default a waiting thread spins for milliseconds, on the
    # core that its partner needs when the machine is shared: two runs took 12x as long as one.
    if settings.device == "cpu" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    backend = choose_backend(folder, settings.backend, settings.trust_remote_code)
    if backend == "vllm":
        from evalharness.generate.backends.vllm_engine import VllmEngine

        return VllmEngine(folder, settings)
    if backend == "native":
        from evalharness.generate.engine import Engine

        return Engine(folder, settings)
    from evalharness.generate.backends.transformers_engine import TransformersEngine

    return TransformersEngine(folder, settings)
