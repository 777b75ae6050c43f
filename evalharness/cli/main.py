"""The console command `evalharness`. With no subcommand it evaluates."""

import argparse
import runpy
import sys

_COMMANDS = ("grade", "rank", "report")


def main() -> None:
    first = sys.argv[1] if len(sys.argv) > 1 else None
    if first == "--version":
        from importlib import metadata

        print(f"evalharness {metadata.version('evalharness')}")
    elif first in _COMMANDS:
        del sys.argv[1]
        runpy.run_module(f"evalharness.{first}", run_name="__main__")
    elif first == "store":
        from evalharness.cli import store

        store.main()
    elif first == "list":
        from evalharness.cli.command import exit_with

        exit_with(_list_presets)
    else:
        from evalharness.cli import evaluate

        evaluate.main()


def _list_presets() -> None:
    from evalharness.cli.evaluate import COMMAND
    from evalharness.config.presets import Presets
    from evalharness.core.text import suggest
    from evalharness.errors import require

    parser = argparse.ArgumentParser("evalharness list", description="List the presets.")
    parser.add_argument("group", nargs="?", help="model, dataset, prompt, suite or experiment")
    parser.add_argument("-cd", "--config-dir", help="a folder of your own presets")
    arguments, unknown = parser.parse_known_args(sys.argv[2:])
    require(not unknown, "evalharness list takes one group, and --config-dir.")
    presets = Presets(COMMAND.name, arguments.config_dir)
    groups = [arguments.group.removesuffix("s")] if arguments.group else list(presets.groups)
    for group in groups:
        require(
            group in presets.groups, f"There is no such group. {suggest(group, presets.groups)}"
        )
    print(COMMAND.list_presets(presets, groups))
