"""What is slow to start and outlives a run: the checkpoint, the engine and the grading pool."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from evalharness.checkpoint.locate import Checkpoint, locate
from evalharness.config.evaluate import EvaluateConfig, ModelConfig
from evalharness.errors import UserError
from evalharness.generate.hardware import choose_device, choose_dtype
from evalharness.generate.settings import EngineSettings
from evalharness.grade.pool import GradingPool
from evalharness.results.fingerprint import Stamp, stamp

if TYPE_CHECKING:
    from evalharness.generate.engine import Engine


class Workbench:
    """Holds one model at a time, for as long as consecutive runs ask for the same one."""

    def __init__(self) -> None:
        self.pool = GradingPool()
        self._checkpoint: tuple[object, Checkpoint] | None = None
        self._engine: tuple[object, Engine] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            self.release()
        finally:
            self.pool.close(wait=error_type is None)

    def checkpoint(self, model: ModelConfig) -> Checkpoint:
        key = (model.path, model.revision)
        if self._checkpoint is None or self._checkpoint[0] != key:
            self._checkpoint = key, locate(model.path, model.revision)
        return self._checkpoint[1]

    def hardware(self, config: EvaluateConfig) -> tuple[str, str]:
        """The device and dtype that `config` comes to, where its engines will run."""
        device = choose_device(config.device)
        return device, choose_dtype(config.dtype, device)

    def engine(
        self,
        folder: Path,
        stamps: list[Stamp],
        settings: EngineSettings,
        gpus: int | Literal["all"] = 1,
        ray_address: str | None = None,
    ) -> "Engine":
        """An open engine with the weights that had these `stamps` when they were hashed."""
        key = (stamps, settings, gpus, ray_address)
        if self._engine is None or self._engine[0] != key:
            self.release()
            if (gpus, ray_address) != (1, None):
                raise UserError("A run takes one device for now. Leave out gpus= and ray_address=.")
            self._engine = key, open_engine(folder, stamps, settings)
        return self._engine[1]

    def release(self) -> None:
        """Give the model's memory back."""
        held, self._engine = self._engine, None
        if held:
            held[1].close()


def open_engine(folder: Path, stamps: list[Stamp], settings: EngineSettings) -> "Engine":
    """An engine in this process, which in a spread run is a worker."""
    from evalharness.generate.engine import Engine

    with contextlib.ExitStack() as on_failure:
        engine = on_failure.enter_context(contextlib.closing(Engine(folder, settings)))
        engine.open()
        if stamps != [stamp(Path(path)) for path, *_ in stamps]:
            raise UserError(f"{folder} changed while it loaded. Run again once it is saved.")
        on_failure.pop_all()
    return engine
