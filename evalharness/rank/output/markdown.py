"""The ranking and its audit in Markdown. Names, flags and links stay text."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from urllib.parse import quote

from evalharness.rank.output import figures
from evalharness.rank.records import Candidate, Column, Ranking

# An underscore inside a word is never emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)


class _Footnotes:
    """Numbers flags in order of first use. The same flag twice has one number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def marks(self, flags: Iterable[str]) -> str:
        numbers = [self._numbers.setdefault(flag, len(self._numbers) + 1) for flag in flags]
        return "".join(f" [^{number}]" for number in numbers)

    def __str__(self) -> str:
        return "\n".join(f"[^{number}]: {escape(flag)}" for flag, number in self._numbers.items())


@functools.lru_cache(maxsize=4096)
def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _CONTROL.sub(" ", text))


def ranking_markdown(ranking: Ranking) -> str:
    notes = _Footnotes()
    blocks = [
        "# Ranking",
        ranking.summary,
        *_ranked(ranking, notes),
        *map(escape, ranking.notes),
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
    for candidate, rows in groupby(ranking.audit, key=lambda row: row.candidate):
        cells = [
            [
                escape(row.benchmark),
                escape(row.model),
                escape(f"{row.job_name} ({row.job_id})" if row.job_name else row.job_id),
                escape((row.date or figures.GAP)[:16].replace("T", " ")),
                escape(row.setting),
                figures.percent(row.accuracy) or figures.GAP,
                "**kept**" if row.kept else "dropped",
                row.rule,
                escape(row.reason),
            ]
            for row in rows
        ]
        blocks += [f"## {escape(candidate)}", _table(heading, cells)]
    return "\n\n".join(blocks) + "\n"


def _ranked(ranking: Ranking, notes: _Footnotes) -> Iterator[str]:
    if not ranking.ranked:
        return
    heading = ["Rank", *_score_headings(ranking), "Raw avg (%)", "Normalized (z)", "Trace links"]
    rows = [
        [
            str(row.rank),
            *_scores(row.candidate, notes),
            figures.percent(row.raw_avg),
            figures.signed(row.normalized),
            _traces(row.candidate, ranking.columns),
        ]
        for row in ranking.ranked
    ]
    yield _table(heading, rows)
    yield (
        "Scores are accuracy ± standard error. Normalized is the mean of one z-score for each "
        "benchmark, over the ranked candidates, with the population standard deviation."
    )


def _incomplete(ranking: Ranking, notes: _Footnotes) -> Iterator[str]:
    if not ranking.incomplete:
        return
    titles = {column.name: escape(column.title) for column in ranking.columns}
    rows = [
        [*_scores(candidate, notes), ", ".join(titles[name] for name in candidate.missing)]
        for candidate in ranking.incomplete
    ]
    yield "## Incomplete"
    yield "These are left out of every mean and standard deviation."
    yield _table([*_score_headings(ranking), "Missing"], rows)


def _certainty(ranking: Ranking) -> Iterator[str]:
    if len(ranking.ranked) < 2:
        return
    rows = [
        [
            escape(row.candidate.name),
            figures.rank_range(row.certainty),
            escape(figures.chance(row.certainty.chance_first, len(ranking.ranked))),
        ]
        for row in ranking.ranked
        if row.certainty
    ]
    about = ranking.uncertainty
    yield "## How sure the ranking is"
    if rows:
        level = f"Plausible ranks ({about['level']:.0%})"
        yield _table([ranking.by.title(), level, "Chance of being first"], rows)
    draws = f" z is recomputed in each of {about['draws']:,} draws." if rows else ""
    yield about["basis"] + draws


def _sources(ranking: Ranking) -> Iterator[str]:
    yield "## What was compared"
    yield "\n".join(f"- {escape(line)}" for line in ranking.protocols)
    rows = [
        [escape(candidate.name), escape(", ".join(candidate.matched)) or figures.GAP]
        for candidate in ranking.candidates
    ]
    if any(candidate.matched != (candidate.name,) for candidate in ranking.candidates):
        yield _table(["Stub", "Names taken"], rows)
    yield "`audit.md`, in this ranking's own folder, lists every run and the rule that decided it."


def _score_headings(ranking: Ranking) -> list[str]:
    return [ranking.by.title(), *(f"{escape(column.title)} (%)" for column in ranking.columns)]


def _scores(candidate: Candidate, notes: _Footnotes) -> Iterator[str]:
    yield escape(candidate.name) + notes.marks(candidate.flags)
    for cell in candidate.cells.values():
        lost = figures.lost_shares(cell)
        yield figures.score(cell) + (f" ({lost})" if lost else "") + notes.marks(cell.flags)


def _traces(candidate: Candidate, columns: Sequence[Column]) -> str:
    return " / ".join(_link(column.short, candidate.cells[column.name].trace) for column in columns)


def _link(label: str, address: str | None) -> str:
    if not address or not _WEB_ADDRESS.match(address):
        return escape(address or figures.GAP)
    return f"[{escape(label)}]({quote(address, safe=':/?#@!&+,;=%')})"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
