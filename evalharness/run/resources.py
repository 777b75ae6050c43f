"""What is slow to start and outlives a run: datasets, engines, the store and the grading pool."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from evalharness.checkpoint.locate import Checkpoint, locate
from evalharness.config.evaluate import EvaluateConfig, RunConfig
from evalharness.config.model import ModelConfig
from evalharness.core.objects import held, in_memory
from evalharness.data.datasets import Dataset, load_dataset
from evalharness.data.templates import placeholders
from evalharness.errors import UserError
from evalharness.generate.loader import EngineLoader
from evalharness.grade.here import CallersPool, check_grader
from evalharness.results.fingerprint import Stamp, fingerprint, stamp, unchanged
from evalharness.results.store import Partition, Store
from evalharness.tasks.dialogue import load_episode

if TYPE_CHECKING:
    from evalharness.generate.live.model import LiveModel
    from evalharness.generate.server.engine import ServerEngine


@dataclass(frozen=True)
class UnchangedCheck:
    """For each process that loads weights: are they still those that were hashed?"""

    folder: Path
    stamps: tuple[Stamp, ...]

    def __call__(self) -> None:
        if not unchanged(self.stamps):
            raise UserError(
                f"{self.folder} changed after this run began. Run again once it is saved. "
                "On a cluster, every node must read it from one shared file system."
            )


@dataclass(frozen=True)
class HashedCheckpoint:
    checkpoint: Checkpoint
    check_unchanged: UnchangedCheck
    weights_hash: str
    tokenizer_hash: str


class Resources:
    """One command's. Each is read or checked once, so that a sweep's cells share its version."""

    def __init__(self, runs: str, dry: bool = False) -> None:
        self.dry = dry  # Then no weights are downloaded, and nothing is written or generated.
        self.store = Store(runs)
        self.pool = CallersPool()
        self.loader, self.judge_loader = EngineLoader(), EngineLoader()
        # Kept only to resume this command, each with its earlier keys until they are vouched for.
        self.provisional: dict[Partition[Any], set[bytes]] = {}
        self.grader = functools.cache(check_grader)
        self.episode = functools.cache(load_episode)
        # A model and its judge. A sweep's cells come grouped by model.
        self.checkpoint = functools.lru_cache(maxsize=2)(self._checkpoint)
        self._datasets: dict[str, Dataset] = {}
        self._live: LiveModel | None = None
        self._servers: dict[str, ServerEngine] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with contextlib.ExitStack() as last_first:
            last_first.callback(self.pool.close, wait=False)
            last_first.callback(self.store.close)
            last_first.callback(self.loader.close)
            last_first.callback(self.judge_loader.close)
            self.release_engines()

    def dataset(self, config: EvaluateConfig, needs_gold: bool) -> Dataset:
        shown = placeholders(config.prompt)
        source = config.dataset, config.data_dir, config.limit, config.shots, needs_gold, shown
        if (key := repr(source)) not in self._datasets:
            self._datasets[key] = load_dataset(*source)
        return self._datasets[key]

    def hardware(self, config: RunConfig) -> tuple[str, str]:
        """The device and dtype that `config` comes to, where its engines will run."""
        device = config.device
        if isinstance(config, EvaluateConfig) and in_memory(config.model.path):
            live = self.live(config.model.path)
            device = live.device if device == "auto" else device
        return self.loader.hardware(device, config.dtype, config.gpus, config.ray_address)

    def live(self, name: str) -> "LiveModel":
        live = self._live = cast("LiveModel", held(name, "model.path"))
        return live

    def server(self, model: ModelConfig) -> "ServerEngine":
        from evalharness.generate.server.engine import ServerEngine

        if (key := repr(model)) not in self._servers:
            self._servers[key] = ServerEngine(model)
        return self._servers[key]

    def release_engines(self) -> None:
        """Drop whatever is in flight, and give the models' memory back."""
        for server in self._servers.values():
            server.close()
        if self._live:
            self._live.release()
        self.loader.release()
        self.judge_loader.release()

    def discard_provisional(self) -> None:
        """Call once nothing is left to resume."""
        for partition in self.provisional:
            partition.discard()

    def _checkpoint(self, *location: Any) -> HashedCheckpoint:
        if in_memory(location[0]):
            checkpoint = (live := self.live(location[0])).checkpoint
            no_files = UnchangedCheck(checkpoint.folder, ())
            return HashedCheckpoint(checkpoint, no_files, live.checksum, tokenizer_hash="")
        found = locate(*location, with_weights=not self.dry)  # type: ignore[misc]
        remembered = self.store.root / "hashes"
        return HashedCheckpoint(
            found,
            UnchangedCheck(found.folder, tuple(map(stamp, found.files))),
            fingerprint(found.files, remembered, write=not self.dry) if found.files else "",
            fingerprint([found.tokenizer.file], remembered, write=not self.dry),
        )
