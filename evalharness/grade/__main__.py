"""python -m evalharness.grade"""

from evalharness import collect_rarely
from evalharness.grade.command.settings import COMMAND, GradeConfig


def run(config: GradeConfig) -> int:
    # Imported late, so that --help and config errors answer at once.
    from evalharness.grade.command.stage import grade_input

    return 0 if grade_input(config) else 1


if __name__ == "__main__":
    collect_rarely()
    COMMAND.main(run)
