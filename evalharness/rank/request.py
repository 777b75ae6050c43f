"""All that decides a ranking, besides the rows. A snapshot saves it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from evalharness.config.schema import build
from evalharness.errors import UserError
from evalharness.rank.experiment.grids import GridValue
from evalharness.rank.names import distinct
from evalharness.rank.settings import RankConfig, Rules
from evalharness.rank.snapshot import MANIFEST, damaged


@dataclass(frozen=True)
class Request:
    stubs: list[str]
    suite: list[str]
    by: str
    grid: list[GridValue]
    rules: Rules
    draws: int
    seed: int


def request_of(config: RankConfig) -> Request:
    suite = list(dict.fromkeys(config.suite or []))
    return Request(
        distinct(config.stubs), suite, config.by, [], config.rules, config.draws, config.seed
    )


def resume(config: RankConfig, manifest: dict[str, Any], folder: Path) -> Request:
    """A snapshot's own request, under whatever `config` changes from the defaults."""
    try:
        saved = build(Request, manifest["request"])
    except (KeyError, AttributeError, UserError):
        raise damaged(folder / MANIFEST) from None
    asked, default = request_of(config), request_of(RankConfig())
    rules = replace(saved.rules, **_changes(asked.rules, default.rules))
    return replace(replace(saved, **_changes(asked, default)), rules=rules)


def _changes(asked: Any, default: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(asked).items() if value != asdict(default)[key]}
