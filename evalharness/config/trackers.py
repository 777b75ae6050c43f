"""The names that `log=` takes. Each is also its extra's name, and its package's."""

from collections.abc import Sequence
from importlib.util import find_spec

from evalharness.core.text import install_command, suggest
from evalharness.errors import require

TRACKERS = ("tensorboard", "wandb", "mlflow")


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        require(name in TRACKERS, f"There is no tracker '{name}'. {suggest(name, TRACKERS)}")
        found = find_spec(name)  # A folder of logs by that name has no origin.
        require(found and found.origin, f"log={name} needs its client: {install_command(name)}.")
