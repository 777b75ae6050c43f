"""The ranking for programs and spreadsheets: JSON unrounded, CSV in percent as printed."""

import csv
import io
import re
from typing import Any

from evalharness.rank.output import figures
from evalharness.rank.records import Candidate, Cell, Ranking, Row

FORMAT_VERSION = 1

_OWN_COLUMNS = (
    *("rank", "model", "raw_avg", "normalized", "best_rank", "worst_rank", "chance_first"),
    *("missing", "matched", "flags"),
)
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_READ_AS_TEXT = re.compile(
    r"\s*[=+\-@＝＋－＠]|[\t\r\n]|[\d\s.,:/%$()-]+(e[+-]?\d+)?$|(true|false)$", re.IGNORECASE
)


def ranking_json(ranking: Ranking) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "by": ranking.by,
        "summary": ranking.summary,
        "benchmarks": [
            {"name": column.name, "title": column.title, "protocol": column.protocol}
            for column in ranking.columns
        ],
        "ranked": [_ranked(row) for row in ranking.ranked],
        "incomplete": [_incomplete(candidate) for candidate in ranking.incomplete],
        "uncertainty": ranking.uncertainty,
        "notes": ranking.notes,
    }


def ranking_csv(ranking: Ranking) -> str:
    """One table, in which the incomplete candidates come last and have no rank."""
    rows = [_csv_row(row.candidate, row) for row in ranking.ranked]
    rows += [_csv_row(candidate, None) for candidate in ranking.incomplete]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writerows([{name: _as_text(name) for name in columns}, *rows])
    return text.getvalue()


def _ranked(row: Row) -> dict[str, Any]:
    sure = row.certainty
    return {
        "rank": row.rank,
        "model": row.candidate.name,
        "raw_avg": row.raw_avg,
        "normalized": row.normalized,
        "rank_interval": [sure.best_rank, sure.worst_rank] if sure else None,
        "chance_first": sure.chance_first if sure else None,
        "scores": {
            name: _score(cell) | {"z": row.z[name]} for name, cell in row.candidate.cells.items()
        },
        "matched": list(row.candidate.matched),
        "flags": list(row.candidate.flags),
    }


def _incomplete(candidate: Candidate) -> dict[str, Any]:
    missing = candidate.missing
    return {
        "model": candidate.name,
        "missing": missing,
        "gaps": {name: list(candidate.cells[name].flags) for name in missing},
        "scores": {n: _score(cell) for n, cell in candidate.cells.items() if n not in missing},
        "matched": list(candidate.matched),
        "flags": list(candidate.flags),
    }


def _score(cell: Cell) -> dict[str, Any]:
    always = ("stderr", "trace")
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in vars(cell).items()
        if value is not None or key in always
    }


def _csv_row(candidate: Candidate, row: Row | None) -> dict[str, Any]:
    cells, sure = candidate.cells, row.certainty if row else None
    values: dict[str, Any] = {"rank": row.rank if row else "", "model": _as_text(candidate.name)}
    for name, cell in cells.items():
        values[f"{name}_accuracy" if name in _OWN_COLUMNS else name] = figures.percent(
            cell.accuracy
        )
        values[f"{name}_se"] = figures.percent(cell.stderr)
    values["raw_avg"] = figures.percent(row.raw_avg) if row else ""
    values["normalized"] = figures.signed(row.normalized, minus="-") if row else ""
    values |= {f"{name}_trace": _as_text(cell.trace or "") for name, cell in cells.items()}
    values["best_rank"], values["worst_rank"], values["chance_first"] = (
        (sure.best_rank, sure.worst_rank, figures.percent(sure.chance_first)) if sure else [""] * 3
    )
    for name, cell in cells.items():
        if cell.truncated is not None:
            values[f"{name}_truncated"] = figures.percent(cell.truncated)
            values[f"{name}_no_answer"] = figures.percent(cell.no_answer)
    values["missing"] = _as_text("; ".join(candidate.missing))
    values["matched"] = _as_text("; ".join(candidate.matched))
    flags = [f"{name}: {flag}" for name, cell in cells.items() for flag in cell.flags]
    return values | {"flags": _as_text(" ".join([*candidate.flags, *flags]))}


def _as_text(text: str) -> str:
    return f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text
