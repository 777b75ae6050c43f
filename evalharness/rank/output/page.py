"""A ranking's report.html. For our own runs it holds their samples, so it can be sent alone.

The snapshot keeps them as they were packed, since it must repeat the page without the runs.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalharness.rank.output import figures
from evalharness.rank.records import Ranking
from evalharness.rank.settings import RankConfig
from evalharness.rank.snapshot import locate, read_table
from evalharness.report.packing import PACKING_VERSION
from evalharness.report.page import browser_values, write_page
from evalharness.report.standings import Entry
from evalharness.results.run_folder import read_run, read_summary
from evalharness.results.samples import BULKY
from evalharness.stats.scores import mean_score, outcome_shares
from evalharness.stats.summary import measure_of

SAMPLES = "page_samples"  # the snapshot's table, of one row
MAX_SAMPLES = 30_000  # Packing more would take longer than the ranking.


def write_ranking_page(folder: Path, ranking: Ranking, samples: Mapping[str, Any] | None) -> None:
    write_page(
        folder,
        Path(__file__).with_name("ranking.html"),
        ranking=ranking,
        figures=figures,
        place_of={run: place for place, run in enumerate(_labels(ranking))} if samples else {},
        browser=samples and samples.get("browser"),
    )


def ranked_samples(ranking: Ranking, config: RankConfig) -> dict[str, Any] | None:
    """From the runs, or from a snapshot that ranked the same ones."""
    labels, source = _labels(ranking), config.registry
    about = {"version": PACKING_VERSION, "runs": [list(run) for run in labels.items()]}
    if source.kind == "runs":
        entries = _entries(labels, Path(source.path or config.runs).expanduser())
        return about | {"browser": browser_values(entries)} if entries else None
    saved = locate(source.path or "") if source.kind == "snapshot" else None
    if saved and (saved / f"{SAMPLES}.jsonl").is_file():
        return next((row for row in read_table(saved, SAMPLES, []) if row == row | about), None)
    return None


def _labels(ranking: Ranking) -> dict[str, str]:
    """Of the table's runs, by their folders."""
    return {
        cell.runs[0]: f"{candidate.name} · {name}" if len(ranking.columns) > 1 else candidate.name
        for candidate in ranking.candidates
        for name, cell in candidate.cells.items()
        if cell.runs
    }


def _entries(labels: Mapping[str, str], root: Path) -> list[Entry]:
    """All of them, or none."""
    samples = 0
    for folder in labels:
        samples += sum(read_summary(root / folder)["outcomes"].values())
        if samples > MAX_SAMPLES:
            return []
    entries = []
    for number, (folder, label) in enumerate(labels.items(), start=1):
        run = read_run(root / folder, without=BULKY)
        score = mean_score(run.samples, measure_of(run.summary))
        if not (score and {"gold", "outcome"} <= run.samples[0].keys()):  # A ranking needs neither.
            return []
        entries.append(Entry(number, label, label, run, score, outcome_shares(run.samples)))
    return entries
