"""What every command shares: its arguments, its help and its exit status.

COMMAND = Command("grade", GradeConfig, HELP)  # reads conf/grade.yaml
COMMAND.main(run)                              # run(config) gives an exit status, or None
COMMAND.compose(["input=José.csv"])            # the same config, from Python
"""

import argparse
import atexit
import contextlib
import gc
import io
import os
import re
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

from evalharness.config.advice import key_advice, shown
from evalharness.config.command import Cell, Composer, to_yaml
from evalharness.config.overrides import LAUNCHER_KEY
from evalharness.config.presets import Presets
from evalharness.core.text import printable
from evalharness.errors import UserError

T = TypeVar("T")

# Takes the cells, and `hydra/launcher` and the `hydra.launcher.*` keys as typed.
Sweep = Callable[[list[Cell[T]], Mapping[str, str]], int | None]

_OPTIONS = """
Options:
  --config-dir DIR    a folder of your own configs, searched first; or a saved one, to run again
  --config-name NAME  start from NAME.yaml in that folder
  --cfg job           print every key with its value, and exit"""


@dataclass(frozen=True)
class Command(Composer[T]):
    help: str
    unlisted: Collection[str] = ()  # presets that serve another command, as group/option

    def main(
        self,
        run: Callable[[T], int | None],
        sweep: Sweep[T] | None = None,
        argv: Sequence[str] | None = None,
    ) -> NoReturn:
        """Run from the command line and exit. Only a command that gives `sweep` takes -m."""
        exit_with(lambda: self._dispatch(run, sweep, argv))

    def _dispatch(
        self, run: Callable[[T], int | None], sweep: Sweep[T] | None, argv: Sequence[str] | None
    ) -> int | None:
        arguments = self._parse(argv, sweeps=sweep is not None)
        if arguments.help:
            presets = Presets.for_command(self.name, arguments.config_dir, arguments.config_name)
            listed = self.list_presets(presets, presets.groups)
            heading = ["\nPresets, as in GROUP=NAME:", listed] if listed else []
            return print(self.help.strip("\n"), *heading, _OPTIONS, sep="\n")
        launching = [one for one in arguments.overrides if sweep and LAUNCHER_KEY.match(one)]
        overrides = [one for one in arguments.overrides if one not in launching]
        cells = self.cells(
            overrides, arguments.config_dir, arguments.config_name, sweep=arguments.multirun
        )
        several = arguments.multirun or is_several(cells)
        if launching and not several:
            raise UserError("A launcher takes the cells of a sweep or a suite. Add -m.")
        if arguments.cfg:
            return print(_cells_as_yaml(cells) if several else to_yaml(cells[0].config), end="")
        if sweep and several:
            return sweep(cells, dict(one.lstrip("+").split("=", 1) for one in launching))
        return run(cells[0].config)

    def _parse(self, argv: Sequence[str] | None, sweeps: bool) -> argparse.Namespace:
        parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
        parser.add_argument("overrides", nargs="*")
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("-cd", "--config-dir", "-cp", "--config-path")
        parser.add_argument("-cn", "--config-name")
        parser.add_argument("-c", "--cfg", choices=["job"])
        parser.set_defaults(multirun=False)
        if sweeps:
            parser.add_argument("-m", "--multirun", action="store_true")
        parser.error = _refuse  # type: ignore[method-assign]
        try:
            arguments, unknown = parser.parse_known_intermixed_args(argv)
        except argparse.ArgumentError as error:
            _refuse(str(error))
        if unknown:
            _refuse(self._unknown_flag(unknown[0]))
        return arguments

    def _unknown_flag(self, word: str) -> str:
        """Its value is left out: it may be an API key."""
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        key, keys = flag.lstrip("-").replace("-", "_"), self.keys
        if key == "model" and "model.path" in keys:
            advice = "Write model.path= and a folder or a Hub id, or model= and a preset."
        elif key in keys:
            advice = f"Write {key}=VALUE."
        else:
            advice = key_advice(key, keys) if len(key) > 1 else "Settings are written key=value."
        return f"There is no option {shown(flag)}. {advice}"

    def list_presets(self, presets: Presets, groups: Collection[str]) -> str:
        lines = []
        for group in groups:
            for option in presets.options(group):
                file = presets.find(f"{group}/{option}")
                description = _describe(file) if file else None
                if description is not None and f"{group}/{option}" not in self.unlisted:
                    lines.append(f"  {group + '=' + option:<24} {description}".rstrip())
        return printable("\n".join(lines))


def is_several(cells: Sequence[Cell[T]]) -> bool:
    """Whether these make a suite or a sweep, and not one run."""
    return len(cells) > 1 or bool(cells[0].varied)


def exit_with(work: Callable[[], int | None]) -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    sys.unraisablehook = _keep_interrupts
    atexit.register(gc.freeze)  # Exit would otherwise walk every object again.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every locale has a ± sign.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with as_user_errors():
            status = work() or 0
            sys.stdout.flush()
        sys.exit(status)
    except UserError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # Its reader has gone, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(1)
    except _Terminated:
        sys.exit(128 + signal.SIGTERM)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


@contextlib.contextmanager
def as_user_errors() -> Iterator[None]:
    """What the system refuses, such as an over-long path or a full disk, is the user's to mend."""
    try:
        yield
    except OSError as error:
        path = str(error.filename or "")
        path = path if len(path) < 200 else f"{path[:80]}...{path[-40:]}"
        raise UserError(f"{error.strerror}: {path}" if path else str(error)) from error


def _describe(file: Path) -> str | None:
    """A preset's opening comment, or else its source. None if it only awaits a path."""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if re.search(r"^\w+: \?\?\?", text, re.MULTILINE):
        return None
    comment = re.match(r"(?:# @package.*\n)?# (?!@package)(.*?)(?:\. |\.?\n)", text)
    source = re.search(r"^ *(?:hub|path|template):(?: \|-?)?\s+(.+?)(?=\n\w|\Z)", text, re.M | re.S)
    found = comment or source
    return textwrap.shorten(found[1], 72, placeholder="...") if found else ""


def _cells_as_yaml(cells: Sequence[Cell[T]]) -> str:
    documents = []
    for number, cell in enumerate(cells, 1):
        varied = "".join(f" {key}={value}" for key, value in cell.varied.items())
        title = printable(f"# Cell {number} of {len(cells)}:{varied}").replace("\n", "\\n")
        documents.append(f"{title}\n{to_yaml(cell.config)}")
    return "---\n".join(documents)


def _refuse(message: str) -> NoReturn:
    """Exit status 2 is for a command line that can't be read."""
    print(printable(f"Error: {message}"), "See --help.", sep="\n", file=sys.stderr)
    sys.exit(2)


class _Terminated(KeyboardInterrupt):
    """Not a SystemExit, which from a user's episode is only that sample's error."""


def _terminate(_number: int, _frame: object) -> NoReturn:
    """Unwind, so that workers are stopped and files are closed."""
    raise _Terminated


def _keep_interrupts(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception in a finalizer, even Ctrl-C's. The signal then comes again."""
    if isinstance(ignored.exc_value, KeyboardInterrupt):
        number = signal.SIGTERM if ignored.exc_type is _Terminated else signal.SIGINT
        threading.Timer(0.01, os.kill, (os.getpid(), number)).start()
    else:
        sys.__unraisablehook__(ignored)
