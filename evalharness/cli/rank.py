"""`python -m evalharness.rank`."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from evalharness.cli.command import Command
from evalharness.cli.startup import start_lean
from evalharness.errors import UserError
from evalharness.rank.settings import RankComposer, RankConfig

HELP = """
Rank models by their mean z-score over several benchmarks, and show every choice made.

  python -m evalharness.rank stubs=[arm-a,arm-b]        from Supabase, by parts of names
  python -m evalharness.rank experiment_dir=DIR         the models that DIR's trackers name
  python -m evalharness.rank registry=runs              this harness's own runs; no server
  python -m evalharness.rank registry=runs by=prompt    templates instead of models
  python -m evalharness.rank registry=harbor registry.path=jobs     Harbor's job folders
  python -m evalharness.rank registry=snapshot registry.path=DIR    repeat a ranking offline

Supabase needs SUPABASE_URL, and SUPABASE_SECRET_KEY or SUPABASE_PUBLISHABLE_KEY (or the older
SUPABASE_SERVICE_ROLE_KEY or SUPABASE_ANON_KEY), in the environment or in the shell file that
DC_AGENT_SECRET_ENV names. It is only ever read.

Keys:
  suite=NAME, suite=[a,b]      the benchmarks; by default the paper's three, or the datasets found
  rules.timeout_multiplier=16  with rules.harness and rules.repeats, the preferred setting
  runs=DIR, out=DIR            the root of all results; this ranking's own folder

The tables, an audit of every run and a snapshot go into a new folder under runs/.
"""


class RankCommand(RankComposer, Command[RankConfig]):
    pass


COMMAND = RankCommand("rank", RankConfig, HELP, implies={"registry.path": "snapshot"})


def run(config: RankConfig, overrides: Sequence[str] = ()) -> str | None:
    """Gives the cause of a failure that left a folder to look at."""
    from evalharness.rank.stage import make_ranking  # --help and bad keys need none of this

    return make_ranking(config, {one.lstrip("+").partition("=")[0] for one in overrides})


def main(
    argv: Sequence[str], start: Callable[[RankConfig, Sequence[str]], str | None] = run
) -> NoReturn:
    def rank(config: RankConfig) -> None:
        if failure := start(config, argv):
            raise UserError(failure)

    start_lean()
    COMMAND.main(rank, argv=argv)
