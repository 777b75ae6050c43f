"""The interface that every engine has, and the engine that settings ask for."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from evalharness.checkpoint.support import choose_backend
from evalharness.generate.requests import Completion, Continuation, Likelihood, Request, Sampling
from evalharness.generate.settings import EngineSettings


class Generator(Protocol):
    @property
    def device_name(self) -> str: ...

    def open(self) -> object:
        """Load the weights, unless they are loaded."""

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_tokens: Callable[[int], None] | None = None,
    ) -> Iterator[Completion]: ...

    def score(self, continuations: Sequence[Continuation]) -> Iterator[Likelihood]: ...

    def close(self) -> None: ...


def make_engine(folder: Path, settings: EngineSettings) -> Generator:
    """An engine that has not loaded its weights yet."""
    # OpenMP reads it as torch loads. By default a waiting thread spins for milliseconds, on the
    # core that its partner needs when the machine is shared: two runs took 12x as long as one.
    if settings.device == "cpu" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    if choose_backend(folder, settings.backend, settings.trust_remote_code) == "native":
        from evalharness.generate.engine import Engine

        return Engine(folder, settings)
    from evalharness.generate.backends.transformers_engine import TransformersEngine

    return TransformersEngine(folder, settings)
