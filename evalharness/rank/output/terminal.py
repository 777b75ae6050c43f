"""The ranking on the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from evalharness.core.text import printable
from evalharness.rank.benchmarks import describe
from evalharness.rank.experiment.grids import GridValue
from evalharness.rank.experiment.trackers import Mention
from evalharness.rank.names import listed
from evalharness.rank.output import figures
from evalharness.rank.output.folder import STEM
from evalharness.rank.output.page import SAMPLES
from evalharness.rank.records import BenchmarkScore, Candidate, Column, Ranking
from evalharness.rank.snapshot import FOLDER
from evalharness.report.labels import short_labels
from evalharness.report.tables import print_table
from evalharness.report.terminal import console

_ROWS_SHOWN = 100
_REASONS_SHOWN = 12
_LONG_NAME = 20  # Longer ones would leave the scores no room in 80 columns.


def show_mentions(mentions: Sequence[Mention]) -> None:
    files = dict.fromkeys(mention.file for mention in mentions)
    _lines(
        f"Found in {file}: {', '.join(one.name for one in mentions if one.file == file)}"
        for file in files
    )


def show_kept(paths: Sequence[Path]) -> None:
    _lines(f"The table that this replaces is kept as {path}" for path in paths)


def show_shared_text(folder: Path) -> None:
    if (folder / FOLDER / (name := f"{SAMPLES}.jsonl")).is_file():
        advice = "To share only scores, leave them out."
        _lines([f"report.html and {FOLDER}/{name} hold prompts and responses. {advice}"])


def show_untested() -> None:
    advice = "For chances that follow the paired tests, rank its runs with registry=runs."
    _lines([f"This repeats an earlier version's ranking, whose chances are too sure. {advice}"])


def show_grids(grids: Mapping[str, Sequence[GridValue]]) -> None:
    for file, values in grids.items():
        titles = listed(describe(value.benchmark).title for value in values)
        found = f"{len(values)} reference {'score' if len(values) == 1 else 'scores'}, on {titles}"
        nothing = "no reference scores. A grid is a pipe table with a column for each benchmark."
        _lines([f"Found in {file}: {found if values else nothing}"])


def show(ranking: Ranking, folder: Path) -> None:
    _lines(_matches(ranking))
    if ranking.ranked:
        _print_table(ranking)
        if (more := len(ranking.ranked) - _ROWS_SHOWN) > 0:
            _lines([f"{STEM}.md has the {more:,} further rows."])
        _lines([ranking.uncertainty["basis"]] if len(ranking.ranked) > 1 else [])
    left_out = ranking.left_out
    _lines([*ranking.protocols, *left_out[:_REASONS_SHOWN]])
    if len(left_out) > _REASONS_SHOWN:
        _lines(["audit.md has the other runs that were left out."])
    _lines([*ranking.notes, *_flags(ranking), "", ranking.summary, f"Saved {folder / STEM}.md"])


def _matches(ranking: Ranking) -> Iterator[str]:
    for candidate in ranking.candidates:
        if candidate.takes_other_names:
            yield f"{candidate.name} takes {listed(candidate.matched)}"


def _print_table(ranking: Ranking) -> None:
    heading = ["Rank", ranking.by.title(), *(column.heading for column in ranking.columns)]
    heading += ["Raw\navg", "z", f"{ranking.uncertainty['level']:.0%}\nranks", "First"]
    names = [candidate.name for candidate in ranking.candidates]
    names = short_labels(names) if max(map(len, names)) > _LONG_NAME else names
    rows = []
    for name, row in zip(names, ranking.ranked[:_ROWS_SHOWN], strict=False):
        sure, candidate = row.certainty, row.candidate
        rows.append(
            [
                str(row.rank),
                _marked(name, candidate.flags),
                *(_score(candidate.cells[column.name], column) for column in ranking.columns),
                figures.percent(row.raw_avg) or figures.GAP,
                figures.signed(row.normalized),
                figures.rank_range(sure) if sure else figures.GAP,
                figures.chance(sure.chance_first, len(ranking.ranked)) if sure else figures.GAP,
            ]
        )
    print_table(console(), heading, rows, names=2)


def _score(cell: BenchmarkScore, column: Column) -> str:
    shares = {"cut off": cell.truncated, "no answer": cell.no_answer}
    lost = [f"{share:.1%} {name}" for name, share in shares.items() if share]
    return "\n".join([_marked(figures.score(cell, column), cell.flags), *lost])


def _marked(text: str, flags: Sequence[str]) -> str:
    return f"{text}*" if flags else text


def _flags(ranking: Ranking) -> Iterator[str]:
    titles = {column.name: column.title for column in ranking.columns}

    def flags_of(candidate: Candidate) -> list[str]:
        cells = candidate.cells.items()
        return [*candidate.flags, *(f"{titles[n]}: {flag}" for n, c in cells for flag in c.flags)]

    for row in ranking.ranked:
        yield from (f"* {row.candidate.name}, {flag}" for flag in flags_of(row.candidate))
    for candidate in ranking.incomplete:
        missing = ", ".join(titles[name] for name in candidate.missing)
        yield f"Incomplete: {candidate.name} lacks {missing}"
        yield from (f"  {flag}" for flag in flags_of(candidate))


def _lines(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        console().print(printable(text), soft_wrap=True)
