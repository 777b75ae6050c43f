"""All that decides a ranking, besides the rows. A snapshot saves it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from evalharness.config.schema import build
from evalharness.errors import UserError
from evalharness.rank.experiment.grids import GridValue
from evalharness.rank.names import distinct
from evalharness.rank.settings import RankConfig, Rules
from evalharness.rank.snapshot import MANIFEST, damaged


@dataclass(frozen=True)
class RankRequest:
    stubs: list[str]
    suite: list[str]
    by: str
    grid: list[GridValue]
    rules: Rules
    draws: int
    seed: int
    # What a suite's file sets for each benchmark, by the keys of an evaluation.
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def as_saved(self) -> dict[str, Any]:
        """A snapshot from before `settings` is written again as it was."""
        return {key: value for key, value in asdict(self).items() if key != "settings" or value}


def request_of(config: RankConfig) -> RankRequest:
    suite = list(dict.fromkeys(config.suite or []))
    entries = config.suite if isinstance(config.suite, dict) else {}
    settings = {name: entry for name, entry in entries.items() if entry}
    stubs = distinct(config.stubs)
    return RankRequest(
        stubs, suite, config.by, [], config.rules, config.draws, config.seed, settings
    )


def resume(
    config: RankConfig, typed: Collection[str], manifest: dict[str, Any], folder: Path
) -> RankRequest:
    """A snapshot's own request, under the keys that were typed or differ from the defaults."""
    try:
        saved = build(RankRequest, manifest["request"])
    except (KeyError, AttributeError, UserError):
        raise damaged(folder / MANIFEST) from None

    def changes(asked: Any, default: Any, prefix: str = "") -> dict[str, Any]:
        values = vars(asked).items()
        return {k: v for k, v in values if prefix + k in typed or v != getattr(default, k)}

    asked, default = request_of(config), request_of(RankConfig())
    rules = replace(saved.rules, **changes(asked.rules, default.rules, "rules."))
    return replace(replace(saved, **changes(asked, default)), rules=rules)
