"""Opening an engine where a run asks for it: in this process, in workers, or on a Ray cluster."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from evalharness.errors import UserError, require
from evalharness.generate.backends.choice import LocalEngine, make_engine
from evalharness.generate.hardware import start_cuda
from evalharness.generate.settings import EngineSettings
from evalharness.generate.spread.engine import SpreadEngine
from evalharness.generate.spread.host import Host, WorkerGroup
from evalharness.generate.spread.local_host import LocalHost, LocalWorkers, team_environments


class EngineLoader:
    """Holds one engine at a time, for as long as the same one is asked for."""

    def __init__(self) -> None:
        self._host: tuple[str | None, Host] = None, LocalHost()
        self._hardware: dict[object, tuple[str, str]] = {}
        self._engine: tuple[object, LocalEngine] | None = None

    def hardware(
        self, device: str, dtype: str, gpus: int | str = 1, ray_address: str | None = None
    ) -> tuple[str, str]:
        """What `device` and `dtype` come to where the engine will run. Imports no torch."""
        host, key = self._host_at(ray_address), (ray_address, device, dtype)
        if key not in self._hardware:
            if ray_address:  # Asking a node about its device takes a free one.
                self.release()
            self._hardware[key] = host.hardware(device, dtype)
        chosen, dtype = self._hardware[key]
        if device == "auto" and chosen == "cpu" and gpus not in (1, "all"):
            raise UserError(
                f"gpus={gpus}, but there is no GPU to use. For CPU workers, add device=cpu."
            )
        host.count_workers(chosen, gpus)
        return chosen, dtype

    def open(
        self,
        folder: Path,
        settings: EngineSettings,
        gpus: int | str = 1,
        ray_address: str | None = None,
        check: Callable[[], None] | None = None,
    ) -> LocalEngine:
        """An open engine. Each process that loads the weights then calls `check`.

        `check` is pickled, and the engine is kept only for an equal one.
        """
        host = self._host_at(ray_address)
        workers = host.count_workers(settings.device, gpus)
        key = (folder, settings, workers, check)
        if self._engine is None or self._engine[0] != key:
            self.release()
            start: Callable[[], WorkerGroup]
            start = functools.partial(host.start_workers, settings.device, workers)
            if settings.backend == "vllm":  # Always in a worker, whose end frees all that it took.
                require(not ray_address, "model.backend=vllm runs here. Leave out ray_address.")
                teams = team_environments(settings.device, workers, settings.tensor_parallel)
                start = functools.partial(LocalWorkers, teams)
            if workers == 1 and ray_address is None and settings.backend != "vllm":
                engine = open_engine(folder, settings, check)
            else:
                # A worker sees only its own cards.
                own = "cuda:0" if settings.device.startswith("cuda") else settings.device
                arguments = folder, dataclasses.replace(settings, device=own), check
                engine = SpreadEngine(start, functools.partial(open_engine, *arguments))
            self._engine = key, engine
        self._engine[1].open()  # Workers end when a step fails, and start again here.
        return self._engine[1]

    def release(self) -> None:
        """Give the model's memory back."""
        held, self._engine = self._engine, None
        if held:
            held[1].close()

    def close(self) -> None:
        """Release the engine, and leave any cluster."""
        (_, host), self._host = self._host, (None, LocalHost())
        with contextlib.closing(host):
            self.release()

    def _host_at(self, ray_address: str | None) -> Host:
        if self._host[0] != ray_address:
            self.close()
            if ray_address is not None:
                from evalharness.generate.spread.ray_host import RayHost

                self._host = ray_address, RayHost(ray_address)
        return self._host[1]


def open_engine(
    folder: Path, settings: EngineSettings, check: Callable[[], None] | None = None
) -> LocalEngine:
    """An engine in this process, which in a spread run is a worker."""
    if settings.device.startswith("cuda") and settings.backend != "vllm":  # It forks.
        start_cuda(settings.device, settings.dtype)
    with contextlib.ExitStack() as on_failure:
        engine = on_failure.enter_context(contextlib.closing(make_engine(folder, settings)))
        engine.open()
        if check:
            check()
        on_failure.pop_all()
    return engine
