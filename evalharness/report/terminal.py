"""The terminal, and the scores that a run prints there."""

import contextlib
import io
import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from evalharness.core.records import Summary
from evalharness.core.text import printable
from evalharness.report.numbers import interval, is_share, percent, plain, with_error, with_spread
from evalharness.results.run_folder import Run
from evalharness.stats.scores import Estimate
from evalharness.stats.summary import headline_name, headline_score, measure_of, was_generated

_LINES_SHOWN = 20
_GROUPS_SHOWN = 12

# While a progress bar is drawn, lines must go through its console to stay clear of it.
with_bar: list[Console] = []


def console(stderr: bool = False) -> Console:
    """Names, prompts and errors are text, never markup. A log file's lines are not wrapped."""
    if stderr and with_bar:
        return with_bar[-1]
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (screen.is_terminal or os.environ.get("COLUMNS")):
        screen.width = 200
    file = screen.file
    if isinstance(file, io.TextIOWrapper) and file.errors in ("strict", "surrogateescape"):
        file.reconfigure(errors="backslashreplace")  # Not every locale has a ± sign.
    return screen


def say(line: str, stderr: bool = False, style: str | None = None) -> None:
    console(stderr).print(printable(line), style=style, soft_wrap=True)


def say_folded(line: str, indent: int, style: str | None = None) -> None:
    """To stderr, and folded at spaces, where a terminal would break a name in the middle."""
    screen, line = console(stderr=True), printable(line)
    if screen.is_terminal:
        folder = textwrap.TextWrapper(screen.width, subsequent_indent=" " * indent)
        folder.break_long_words = folder.break_on_hyphens = False
        line = "\n".join(map(folder.fill, line.split("\n")))
    screen.print(line, style=style, soft_wrap=True)


def say_some(lines: Sequence[str], whole: Path, stderr: bool = False) -> None:
    """The first few. The file `whole` has them all."""
    for line in lines[:_LINES_SHOWN]:
        say(line, stderr)
    if len(lines) > _LINES_SHOWN:
        say(f"and {len(lines) - _LINES_SHOWN:,} more in {whole}", stderr)


def show_result(run: Run) -> None:
    summary, screen = run.summary, console()
    spread = summary.get("settings", {}).get("spread", False)
    asked = extent(summary["problems"], summary["total_problems"], spread)
    if dropped := summary.get("dropped"):  # as when it is graded again
        asked = f"dropped from a race after {dropped['after']:,} of {dropped['of']:,}"
    if scope := summary.get("dataset_scope"):
        asked = f"{scope}; {asked}"
    title = f"{summary['model']} on {summary['dataset']} ({asked}), prompt {summary['prompt']}"
    say(f"\n{title}", style="bold")
    if summary.get("sandbox") == "later":
        say(_effort(summary))
        say(why_incomplete(run, run.folder))
        return
    screen.print(_scores(summary))
    for column, groups in summary["breakdowns"].items():
        if len(groups) <= _GROUPS_SHOWN and summary["problems"] >= 5 * len(groups):
            screen.print(_breakdown(summary, column))
    say(_effort(summary))
    if summary.get("judge_model"):
        say(f"The judge wrote {summary['judge_tokens']:,} tokens.")
    if summary["outcomes"]["error"]:
        say(why_incomplete(run, run.folder), style="red")
    say(f"Saved in {run.folder}")


def _scores(summary: Summary) -> Table:
    table = Table(box=box.SIMPLE, show_header=False, pad_edge=False)
    headline, share = headline_name(summary), measure_of(summary).bounded
    if score := headline_score(summary):
        sure = f"{score.low:.1%} to {score.high:.1%}" if share else interval(score, share)
        table.add_row(
            printable(headline), with_error(score, share), f"95% interval {sure}", style="bold"
        )
    for name, metric in summary["metrics"].items():
        if name != headline:
            table.add_row(printable(name), with_spread(Estimate(**metric), is_share(summary, name)))
    rows, generated = sum(summary["outcomes"].values()), was_generated(summary)
    if generated:
        cut_off = summary["cut_off"]
        table.add_row("cut off at max_new_tokens", f"{cut_off:,}", f"{cut_off / rows:.1%}")
    table.add_section()
    for outcome, count in summary["outcomes"].items():
        if generated or (count and outcome != "measured"):
            table.add_row(outcome, f"{count:,}", f"{count / rows:.1%}")
    return table


@contextlib.contextmanager
def optional_page() -> Iterator[None]:
    """A page is made from results that are already saved, so its failure doesn't fail the run."""
    try:
        yield
    except (ImportError, OSError) as error:
        advice = "Make it later with python -m evalharness.report."
        say(f"No report.html: {error}. {advice}", stderr=True)


def why_incomplete(run: Run, folder: Path) -> str:
    """`folder` is the command's, which may hold other runs too."""
    if run.summary.get("sandbox") == "later":
        return (
            "Not graded. Copy the folder to a machine with a sandbox, and run: "
            f"python -m evalharness.grade input={folder}"
        )
    causes = Counter(row.get("rule") for row in run.samples if row["outcome"] == "error")
    cause, count = causes.most_common(1)[0]
    return (
        f"Incomplete: {causes.total():,} samples have errors, named in their `rule` column. "
        f"The same command tries them again. The commonest, in {count:,}: {cause}"
    )


def _effort(summary: Summary) -> str:
    reused, seconds = f"{summary['reused_samples']:,}", summary["generate_seconds"]
    if "graded_from" in summary:
        return "Graded 1 sample." if reused == "1" else f"Graded {reused} samples."
    if not (seconds and summary["generated_samples"] + summary.get("failed_samples", 0)):
        return f"Reused all {reused} samples."
    if not was_generated(summary):
        scored = summary["generated_samples"]
        what = "documents" if summary["scoring"] == "perplexity" else "problems' choices"
        return f"Scored {scored:,} {what} in {seconds:.1f} s; reused {reused}."
    continued = summary["continued_samples"]
    return (
        f"Generated {summary['generated_samples']:,} samples"
        + (f" ({continued:,} continued)" if continued else "")
        + f", {summary['generated_tokens']:,} tokens in {seconds:.1f} s "
        f"({summary['generated_tokens'] / seconds:,.0f} tokens/s); reused {reused}."
    )


def _breakdown(summary: Summary, column: str) -> Table:
    outcomes = ["truncated", "no_answer"] if was_generated(summary) else []
    share = measure_of(summary).bounded
    table = Table(printable(column), box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("problems", headline_name(summary), "95% interval", *outcomes):
        table.add_column(printable(heading.replace("no_answer", "no answer")), justify="right")
    for group in summary["breakdowns"][column]:
        score = Estimate(**group["accuracy"])
        table.add_row(
            printable(group["value"]),
            f"{score.problems:,}",
            percent(score.mean) if share else plain(score.mean),
            interval(score, share),
            *(f"{group[outcome]:.1%}" for outcome in outcomes),
        )
    return table


def extent(problems: int, total: int, spread: bool | None) -> str:
    """`spread` is None where another tool chose the problems."""
    if problems < total:
        words = {True: "{:,} spread over {:,}", False: "first {:,} of {:,}", None: "{:,} of {:,}"}
        return words[spread].format(problems, total)
    return "1 problem" if total == 1 else f"{total:,} problems"
