"""A model in the caller's memory. Its next step changes it, so no sample of it is stored."""

import dataclasses
import logging
from typing import Any

from evalharness.config.model import ModelConfig
from evalharness.errors import require
from evalharness.generate.settings import EngineSettings
from evalharness.results.store import Partition, Unstored
from evalharness.run.models.local import LocalModel
from evalharness.run.models.model import OpenEngine

log = logging.getLogger(__name__)


class BorrowedModel(LocalModel):
    def engine(self) -> OpenEngine:
        return self._live.engine(self._engine)

    def _engine_settings(self, model: ModelConfig) -> EngineSettings:
        config = self._config
        self._live = live = self._resources.live(model.path)
        require(
            (config.gpus, config.ray_address, model.adapter) == (1, None, None)
            and model.backend in ("auto", "native", "transformers"),
            "A model in memory runs in this process, as it is. Leave out gpus=, ray_address=, "
            "model.adapter= and model.backend=, or give a checkpoint as model.path=FOLDER.",
        )
        settings = self._settings_for(model, "native")
        if model.backend == "auto" and live.has_own_hooks:
            log.warning(
                "The model has forward hooks, so transformers runs it, which is slower. If they "
                "leave its output alone, set model.backend=native."
            )
        elif model.backend != "transformers":
            obstacle = live.native_gap and f"Our engine lacks {live.native_gap}"
            if not (obstacle or live.fits(settings)):
                obstacle = f"{settings.device} has no room for our engine's copy of the weights"
                if model.backend == "auto":
                    log.warning("%s, so transformers runs this model, which is slower.", obstacle)
            if not obstacle:
                return settings
            require(model.backend == "auto", f"{obstacle}. Use model.backend=auto.")
        for key, own in {"device": live.device, "dtype": live.dtype}.items():
            require(
                getattr(config, key) == "auto" or getattr(settings, key) == own,
                f"transformers runs this model as it lies in memory, with {key}={own}. "
                f"Leave out {key}=.",
            )
        return dataclasses.replace(settings, backend="transformers", dtype=live.dtype)

    def _partition(self, conditions: dict[str, Any], kind: type) -> Partition[Any]:
        return Unstored(kind)
