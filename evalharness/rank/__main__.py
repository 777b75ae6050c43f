from evalharness.rank.command import COMMAND, run

COMMAND.main(run)
