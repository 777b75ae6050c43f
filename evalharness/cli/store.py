"""`evalharness store`: see the sample store by model, and prune it."""

import sys
import time
from dataclasses import dataclass
from datetime import datetime

from rich.filesize import decimal

from evalharness.cli.command import Command
from evalharness.errors import require
from evalharness.rank.names import contains
from evalharness.results.store import store_root
from evalharness.results.usage import Usage, prune, store_usage

HELP = """
Show the stored samples, which later runs reuse, or delete some. Run folders are never touched.

  evalharness store                            each model's size and last use
  evalharness store unused_days=30             only those unused for 30 days
  evalharness store prune unused_days=30       delete those
  evalharness store prune model=checkpoint-200

Keys:
  model        a part of a model's name, or the first 8 digits of its weights' hash
  unused_days  only the models that no run has used for so long
  all          all=true lets prune go without either
  runs         the root of all results (runs)

Samples that a running job is using are kept.
"""
_HASH_SHOWN = 8
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class StoreConfig:
    runs: str
    model: str | None
    unused_days: float | None
    all: bool

    def __post_init__(self) -> None:
        require(self.model is None or self.model.strip(), "model= is empty. Give part of a name.")
        require(self.unused_days is None or self.unused_days >= 0, "unused_days can't be negative.")

    def selects(self, usage: Usage) -> bool:
        name, days = self.model, self.unused_days
        is_named = not name or contains(usage.model, name) or name == usage.weights[:_HASH_SHOWN]
        return is_named and (not days or time.time() - usage.last_use >= days * _DAY_SECONDS)


COMMAND = Command("store", StoreConfig, HELP)


def show(config: StoreConfig) -> None:
    _list_chosen(config)


def _list_chosen(config: StoreConfig) -> list[Usage]:
    from evalharness.report.tables import print_table
    from evalharness.report.terminal import console, say

    root = store_root(config.runs)
    held = store_usage(root)
    chosen = [usage for usage in held if config.selects(usage)]
    rows = [
        [
            usage.model or "(not named yet)",
            usage.weights[:_HASH_SHOWN],
            decimal(usage.size),
            f"{datetime.fromtimestamp(usage.last_use):%Y-%m-%d %H:%M}",
        ]
        for usage in chosen
    ]
    if rows:
        print_table(console(), ["Model", "Weights", "Size", "Last use"], rows)
    size, total = (decimal(sum(usage.size for usage in own)) for own in (chosen, held))
    say(f"{size} of {total} in {root.parent}" if held else f"No sample is stored in {root.parent}.")
    return chosen


def prune_chosen(config: StoreConfig) -> None:
    from evalharness.report.terminal import say

    require(
        config.all or config.model or config.unused_days is not None,
        "Say what to prune: model=NAME, unused_days=30 or all=true.",
    )
    chosen = _list_chosen(config)
    require(chosen or not config.model, "Nothing matches. `evalharness store` lists the models.")
    freed = 0
    for usage in chosen:
        sizes = [prune(partition, usage.last_use) for partition in usage.partitions]
        freed += sum(filter(None, sizes))
        if None in sizes:
            say(f"Kept the samples of {usage.model or 'a model'} that a job is using.")
    say(f"Deleted {decimal(freed)}.")


def main() -> None:
    words = sys.argv[2:]
    keys = [word for word in words if word != "prune"]
    COMMAND.main(prune_chosen if "prune" in words else show, argv=keys)
