"""The ranking and its audit in Markdown. Names, flags and links stay text."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from urllib.parse import quote

from evalharness.rank.output import figures
from evalharness.rank.records import Candidate, Column, Ranking
from evalharness.report.escapes import markdown_table, markdown_text

_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)


class _Footnotes:
    """Numbers flags in order of first use. The same flag twice has one number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def marks(self, flags: Iterable[str]) -> str:
        numbers = [self._numbers.setdefault(flag, len(self._numbers) + 1) for flag in flags]
        return "".join(f" [^{number}]" for number in numbers)

    def __str__(self) -> str:
        return "\n".join(
            f"[^{number}]: {markdown_text(flag)}" for flag, number in self._numbers.items()
        )


def ranking_markdown(ranking: Ranking) -> str:
    notes = _Footnotes()
    blocks = [
        "# Ranking",
        ranking.summary,
        *_ranked(ranking, notes),
        *map(markdown_text, ranking.notes),
        *_incomplete(ranking, notes),
        *_certainty(ranking),
        *_sources(ranking),
        str(notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def audit_markdown(ranking: Ranking) -> str:
    kept = sum(row.kept for row in ranking.audit)
    blocks = [
        "# Appendix: every run considered",
        f"{kept} kept, {len(ranking.audit) - kept} dropped.",
    ]
    heading = [
        "Benchmark",
        "Model",
        "Run",
        "Date",
        "Setting",
        "Accuracy (%)",
        "Fate",
        "Rule",
        "Why",
    ]
    repeated = functools.cache(markdown_text)  # Many rows have the same names and reasons.
    for candidate, rows in groupby(ranking.audit, key=lambda row: row.candidate):
        cells = [
            [
                repeated(row.benchmark),
                repeated(row.model),
                markdown_text(f"{row.job_name} ({row.job_id})" if row.job_name else row.job_id),
                markdown_text((row.date or figures.GAP)[:16].replace("T", " ")),
                repeated(row.setting),
                figures.percent(row.accuracy) or figures.GAP,
                "**kept**" if row.kept else "dropped",
                row.rule,
                repeated(row.reason),
            ]
            for row in rows
        ]
        blocks += [f"## {markdown_text(candidate)}", markdown_table(heading, cells)]
    return "\n\n".join(blocks) + "\n"


def _ranked(ranking: Ranking, notes: _Footnotes) -> Iterator[str]:
    if not ranking.ranked:
        return
    heading = ["Rank", *_score_headings(ranking), "Raw avg (%)", "Normalized (z)", "Trace links"]
    rows = [
        [
            str(row.rank),
            *_scores(row.candidate, ranking.columns, notes),
            figures.percent(row.raw_avg) or figures.GAP,
            figures.signed(row.normalized),
            _traces(row.candidate, ranking.columns),
        ]
        for row in ranking.ranked
    ]
    yield markdown_table(heading, rows)
    yield (
        "Scores are means ± their standard errors. Normalized is the mean of one z-score for each "
        "benchmark, over the ranked candidates, with the population standard deviation."
    )
    if any(column.measure.lower_is_better for column in ranking.columns):
        yield "↓: lower is better, so the sign of z is turned."


def _incomplete(ranking: Ranking, notes: _Footnotes) -> Iterator[str]:
    if not ranking.incomplete:
        return
    titles = {column.name: markdown_text(column.title) for column in ranking.columns}
    rows = [
        [
            *_scores(candidate, ranking.columns, notes),
            ", ".join(titles[name] for name in candidate.missing),
        ]
        for candidate in ranking.incomplete
    ]
    yield "## Incomplete"
    yield "These are left out of every mean and standard deviation."
    yield markdown_table([*_score_headings(ranking), "Missing"], rows)


def _certainty(ranking: Ranking) -> Iterator[str]:
    if len(ranking.ranked) < 2:
        return
    rows = [
        [
            markdown_text(row.candidate.name),
            figures.rank_range(row.certainty),
            markdown_text(figures.chance(row.certainty.chance_first, len(ranking.ranked))),
        ]
        for row in ranking.ranked
        if row.certainty
    ]
    about = ranking.uncertainty
    yield "## How sure the ranking is"
    if rows:
        level = f"Plausible ranks ({about['level']:.0%})"
        yield markdown_table([ranking.by.title(), level, "Chance of being first"], rows)
    yield about["basis"]


def _sources(ranking: Ranking) -> Iterator[str]:
    yield "## What was compared"
    yield "\n".join(f"- {markdown_text(line)}" for line in ranking.protocols + ranking.left_out)
    rows = [
        [markdown_text(candidate.name), markdown_text(", ".join(candidate.matched)) or figures.GAP]
        for candidate in ranking.candidates
    ]
    if any(candidate.matched != (candidate.name,) for candidate in ranking.candidates):
        yield markdown_table(["Stub", "Names taken"], rows)
    yield "`audit.md`, in this ranking's own folder, lists every run and the rule that decided it."


def _score_headings(ranking: Ranking) -> list[str]:
    return [ranking.by.title(), *(markdown_text(column.heading) for column in ranking.columns)]


def _scores(candidate: Candidate, columns: list[Column], notes: _Footnotes) -> Iterator[str]:
    yield markdown_text(candidate.name) + notes.marks(candidate.flags)
    for column in columns:
        cell = candidate.cells[column.name]
        lost = figures.lost_shares(cell)
        yield figures.score(cell, column) + (f" ({lost})" if lost else "") + notes.marks(cell.flags)


def _traces(candidate: Candidate, columns: Sequence[Column]) -> str:
    return " / ".join(_link(column.short, candidate.cells[column.name].trace) for column in columns)


def _link(label: str, address: str | None) -> str:
    if not address or not _WEB_ADDRESS.match(address):
        return markdown_text(address or figures.GAP)
    return f"[{markdown_text(label)}]({quote(address, safe=':/?#@!&+,;=%')})"
