"""python -m evalharness.grade"""

import gc

from evalharness.grade.command.settings import COMMAND, GradeConfig


def run(config: GradeConfig) -> int:
    # Imported late, so that --help and config errors answer at once.
    from evalharness.grade.command.stage import grade_input

    return 0 if grade_input(config) else 1


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Rows hold no cycles, and the collector would walk them all often.
    COMMAND.main(run)
