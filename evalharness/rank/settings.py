"""The keys of `python -m evalharness.rank`. conf/rank.yaml says what each one means."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evalharness.config.command import Cell, Composer
from evalharness.config.overrides import Typed
from evalharness.config.presets import Presets, merged, nested
from evalharness.errors import UserError, require

MAX_DRAWS = 1_000_000


@dataclass(frozen=True)
class RegistrySettings:
    kind: Literal["supabase", "snapshot", "runs", "harbor"] = "supabase"
    path: str | None = None
    timeout: float = 20.0
    retries: int = 3
    page_size: int = 5000

    def __post_init__(self) -> None:
        if self.timeout <= 0 or self.page_size < 1 or self.retries < 0:
            raise UserError(
                "registry.timeout and registry.page_size must be above 0, "
                "and registry.retries at least 0."
            )


@dataclass(frozen=True)
class Rules:
    """The preferred setting, and the thresholds that decide which registry runs count."""

    harness: str = "terminus-2"
    repeats: int = 3
    timeout_multiplier: float = 2.0
    max_errors: float = 0.10
    min_completed: float = 0.90
    max_summarization_errors: float = 0.05
    degenerate_accuracy: float = 0.02
    degenerate_gap: float = 0.05
    generation_days: float = 3.0

    def __post_init__(self) -> None:
        unbounded = ("repeats", "timeout_multiplier", "generation_days")
        for key, value in asdict(self).items():
            if key in unbounded and value < 0:
                raise UserError(f"rules.{key} can't be negative.")
            if key not in (*unbounded, "harness") and not 0 <= value <= 1:
                raise UserError(f"rules.{key} is a fraction from 0 to 1, not {value:g}.")


@dataclass(frozen=True)
class RankConfig:
    stubs: list[str] = field(default_factory=list)
    experiment_dir: str | None = None
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    suite: list[str] | dict[str, dict[str, Any] | None] | None = None  # with settings, if a file's
    by: Literal["model", "prompt"] = "model"
    rules: Rules = field(default_factory=Rules)
    draws: int = 10_000
    seed: int = 0
    runs: str = "runs"
    out: str | None = None

    def __post_init__(self) -> None:
        kind = self.registry.kind
        if not 100 <= self.draws <= MAX_DRAWS:
            raise UserError(f"draws must be from 100 to {MAX_DRAWS:,}, not {self.draws}.")
        if self.seed < 0:
            raise UserError("seed can't be negative.")
        if self.suite in ([], {}):
            raise UserError("suite=[] leaves nothing to rank. Name at least one benchmark.")
        if kind == "snapshot" and not self.registry.path:
            raise UserError("registry=snapshot needs registry.path=, the snapshot's folder.")
        if kind == "supabase" and self.registry.path:
            raise UserError("registry.path is a folder. Add registry=snapshot, runs or harbor.")


class RankComposer(Composer[RankConfig]):
    def _cells_at(self, presets: Presets, typed: Typed) -> list[Cell[RankConfig]]:
        """A suite's entry that names no way of scoring means its dataset's own."""
        values, _ = self._values(presets, typed)
        if isinstance(suite := values.get("suite"), dict):
            for name, entry in suite.items():
                if isinstance(entry, dict | None):
                    own = (nested(str(key), value) for key, value in (entry or {}).items())
                    suite[name] = merged([nested("dataset.scoring", _scoring(presets, name)), *own])
                    require(
                        isinstance(suite[name]["dataset"], dict),
                        f"{name}, in the suite: start the line with the dataset's name.",
                    )
        return [Cell({}, self._build(values))]


def _scoring(presets: Presets, dataset: str) -> str:
    layers = presets.layers({"dataset": dataset}) if dataset in presets.options("dataset") else []
    return merged(layer.values for layer in layers).get("dataset", {}).get("scoring", "generate")
