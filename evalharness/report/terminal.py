"""What a run prints: the settings and first prompt before it, and its scores after."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from evalharness.report.numbers import interval, percent, with_error
from evalharness.results.run_folder import Run
from evalharness.stats.scores import Estimate

if TYPE_CHECKING:
    from evalharness.plan import Plan

_PROMPT_SHOWN = 1600
_GROUPS_SHOWN = 12


def console(stderr: bool = False) -> Console:
    """Names, prompts and errors are text, never markup. A log file's lines are not wrapped."""
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not screen.is_terminal:
        screen.width = 200
    return screen


def printable(text: object) -> str:
    """Text with the characters that would command a terminal spelt out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def show_plan(plan: "Plan", settings: Mapping[str, Any]) -> None:
    config, first = plan.config, plan.tasks[0]

    def listed(*keys: str) -> str:
        shown = (key for key in keys if settings[key] not in (None, []))
        return " ".join(f"{key}={_value(settings[key])}" for key in shown)

    sampling = "greedy" if plan.greedy else listed("temperature", "top_p", "top_k", "seed")
    lowest_cap = min(task.request.max_new_tokens for task in plan.tasks)
    if lowest_cap < config.max_new_tokens:
        sampling += f" (the context of {settings['context']:,} leaves some rows {lowest_cap:,})"
    if plan.greedy and config.samples > 1:
        sampling += " (a problem's samples are copies: set temperature= to vary them)"
    extent = _extent(len(plan.dataset.problems), plan.dataset.total)
    lines = {
        "model": f"{config.model.label}  {listed('chat', 'thinking', 'end_tokens')}",
        "dataset": f"{config.dataset.label}  {extent}",
        "prompt": f"{config.prompt.label}  {listed('shots', 'stop')}",
        "sampling": f"{listed('max_new_tokens', 'samples')} {sampling}",
        "engine": listed("device", "dtype", "batch_size", "compile"),
    }
    text, ids = first.prompt.text, first.prompt.token_ids
    if len(text) > _PROMPT_SHOWN:
        text = f"{text[: _PROMPT_SHOWN // 2]}\n[...]\n{text[-_PROMPT_SHOWN // 2 :]}"
    screen = console(stderr=True)
    for name, line in lines.items():
        screen.print(printable(f"{name:<9}{line}"), soft_wrap=True)
    screen.print(f"First prompt, {len(ids):,} tokens, starting {ids[:6]}:")
    screen.print(printable("  | " + text.replace("\n", "\n  | ")), style="dim", soft_wrap=True)


def show_result(run: Run) -> None:
    summary, screen = run.summary, console()
    rows, outcomes = sum(summary["outcomes"].values()), summary["outcomes"]
    extent = _extent(summary["problems"], summary["total_problems"])
    title = f"{summary['model']} on {summary['dataset']} ({extent}), prompt {summary['prompt']}"
    low, high = summary["interval"]
    table = Table(box=box.SIMPLE, show_header=False, pad_edge=False)
    score = with_error(
        Estimate(summary["accuracy"], summary["stderr"], low, high, summary["problems"])
    )
    table.add_row("accuracy", score, f"95% interval {low:.1%} to {high:.1%}", style="bold")
    for name, metric in summary["metrics"].items():
        table.add_row(name, with_error(Estimate(**metric)))
    table.add_row(
        "cut off by the cap", f"{summary['cut_off']:,}", f"{summary['cut_off'] / rows:.1%}"
    )
    table.add_section()
    for outcome, count in outcomes.items():
        table.add_row(outcome, f"{count:,}", f"{count / rows:.1%}")
    screen.print(printable(f"\n{title}"), style="bold", soft_wrap=True)
    screen.print(table)
    for column, groups in summary["breakdowns"].items():
        if len(groups) <= _GROUPS_SHOWN and summary["problems"] >= 5 * len(groups):
            screen.print(_breakdown(column, groups))
    screen.print(_effort(summary), soft_wrap=True)
    if not summary["complete"]:
        advice = "See their `rule` column; the same command grades them again."
        screen.print(f"Incomplete: {outcomes['error']} samples have errors. {advice}", style="red")
    screen.print(printable(f"Saved in {run.folder}"), soft_wrap=True)


@contextlib.contextmanager
def optional_page() -> Iterator[None]:
    """A page is made from results that are already saved, so its failure doesn't fail the run."""
    try:
        yield
    except (ImportError, OSError) as error:
        advice = "Make it later with python -m evalharness.report."
        console(stderr=True).print(printable(f"No report.html: {error}. {advice}"), soft_wrap=True)


def _effort(summary: Mapping[str, Any]) -> str:
    reused, seconds = f"{summary['reused_samples']:,}", summary["generate_seconds"]
    if not summary["generated_samples"]:
        return f"Reused all {reused} samples."
    continued = summary["continued_samples"]
    return (
        f"Generated {summary['generated_samples']:,} samples"
        + (f" ({continued:,} continued)" if continued else "")
        + f", {summary['generated_tokens']:,} tokens in {seconds:.1f} s "
        f"({summary['generated_tokens'] / seconds:,.0f} tokens/s); reused {reused}."
    )


def _breakdown(column: str, groups: list[dict[str, Any]]) -> Table:
    table = Table(printable(column), box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("problems", "accuracy", "95% interval", "truncated", "no answer"):
        table.add_column(heading, justify="right")
    for group in groups:
        score = Estimate(**group["accuracy"])
        table.add_row(
            printable(group["value"]),
            f"{score.problems:,}",
            percent(score.mean),
            interval(score),
            f"{group['truncated']:.1%}",
            f"{group['no_answer']:.1%}",
        )
    return table


def _extent(problems: int, total: int) -> str:
    if problems < total:
        return f"first {problems:,} of {total:,}"
    return f"{total:,} problem{'s' * (total != 1)}"


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(repr, value))}]"
    return str(value).lower()
