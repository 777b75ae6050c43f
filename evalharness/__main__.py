"""python -m evalharness"""

import gc
from collections.abc import Mapping

from evalharness import collect_rarely
from evalharness.config.command import Cell
from evalharness.config.evaluate import COMMAND, EvaluateConfig


# The pipeline is imported late, so that --help and config errors answer at once.
def run_one(config: EvaluateConfig) -> int:
    from evalharness.pipeline import run

    return 0 if run(config).summary["complete"] else 1


def run_many(cells: list[Cell[EvaluateConfig]], launcher: Mapping[str, str] | None = None) -> int:
    from evalharness.sweep import run_sweep

    return 0 if run_sweep(cells, launcher or {}) else 1


def main() -> None:
    collect_rarely()
    try:
        COMMAND.main(run_one, run_many)
    finally:
        gc.freeze()  # Exit would otherwise collect once more.


if __name__ == "__main__":
    main()
