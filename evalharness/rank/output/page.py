"""A ranking's report.html. For our own runs it holds their samples, so it can be sent alone."""

from pathlib import Path

from evalharness.rank.output import figures
from evalharness.rank.records import Ranking
from evalharness.report.page import browser_values, write_page
from evalharness.report.standings import Entry
from evalharness.results.run_folder import read_run, read_summary
from evalharness.results.samples import BULKY
from evalharness.stats.scores import mean_score, outcome_shares
from evalharness.stats.summary import measure_of

MAX_SAMPLES = 30_000  # Packing more would take longer than the ranking.


def write_ranking_page(folder: Path, ranking: Ranking, runs: Path | None) -> None:
    """`runs` is the folder that the ranked runs are in, if they are at hand."""
    entries = _entries(ranking, runs) if runs else {}
    write_page(
        folder,
        Path(__file__).with_name("ranking.html"),
        ranking=ranking,
        figures=figures,
        entry_of=entries or {},
        too_many=entries is None,
        **(browser_values(list(entries.values())) if entries else {}),
    )


def _entries(ranking: Ranking, root: Path) -> dict[str, Entry] | None:
    """By their folders. None, if there are too many samples."""
    labels = {
        cell.runs[0]: " · ".join([candidate.name, *[name] * (len(ranking.columns) > 1)])
        for candidate in ranking.candidates
        for name, cell in candidate.cells.items()
        if cell.runs
    }
    samples = 0
    for folder in labels:
        samples += sum(read_summary(root / folder)["outcomes"].values())
        if samples > MAX_SAMPLES:
            return None
    entries: dict[str, Entry] = {}
    for folder, label in labels.items():
        run = read_run(root / folder, without=BULKY)
        score = mean_score(run.samples, measure_of(run.summary))
        if score and {"gold", "outcome"} <= run.samples[0].keys():  # A ranking needs neither.
            shares = outcome_shares(run.samples)
            entries[folder] = Entry(len(entries) + 1, label, label, run, score, shares)
    return entries
