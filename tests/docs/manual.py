"""Reads the manual's pages, and runs their commands in this process."""

import re
import shlex
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

from evalharness.cli import evaluate, grade, rank, report, store
from evalharness.cli.make_rank import split_arguments

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

# Each command, and the functions that do its work.
COMMANDS = {
    "evaluate": (evaluate.COMMAND, [evaluate.run_one, evaluate.run_many]),
    "grade": (grade.COMMAND, [grade.run]),
    "rank": (rank.COMMAND, [rank.run]),
    "report": (report.COMMAND, [report.report]),
    "store": (store.COMMAND, [store.show]),
}


def tokens(page: str | Path) -> list[Token]:
    """In reading order, with links and inline code."""
    parsed = MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))
    return [one for token in parsed for one in [token, *(token.children or [])]]


def shell_lines(token: Token) -> Iterator[list[str]]:
    if token.type == "fence" and token.info in ("sh", "bash"):
        lines = token.content.replace("\\\n", "").splitlines()
        yield from filter(None, (shlex.split(line, comments=True) for line in lines))


def as_ours(words: list[str]) -> tuple[str, list[str]] | None:
    """The name in COMMANDS and its arguments, however it is spelt. None for another program."""
    match words:
        case ["python", "-m", module, *rest] if module.startswith("evalharness"):
            return as_ours([*module.split("."), *rest])
        case ["evalharness", name, *rest] if name in COMMANDS:
            return name, [word for word in rest if word != "prune"]
        case ["evalharness", *rest]:
            return "evaluate", rest
        case ["make", "rank", *rest]:
            variables = dict(word.split("=", 1) for word in rest)
            assert variables.keys() <= {"STUBS", "EXPERIMENT", "ARGS"}
            return "rank", split_arguments(variables.get("ARGS", ""))
    return None


def save_if_a_file(token: Token) -> bool:
    """A block is a file if it is named after its language, or in a comment on its first line."""
    named = re.match(r"\w+ (\S+)\n|\w+\n# (\S+\.(?:py|yaml))\b", f"{token.info}\n{token.content}")
    if named:
        file = Path(named[1] or named[2])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(token.content, encoding="utf-8")
    return bool(named)


def exit_status(name: str, arguments: list[str], only_check: bool = False) -> object:
    command, work = COMMANDS[name]
    if only_check:
        work = [lambda *_: 0 for _ in work]
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(SystemExit) as ending:
            command.main(*work, argv=arguments)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return ending.value.code
