"""Runs set side by side: what the terminal table, the page and comparison.json all show."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from evalharness.report.labels import distinct_labels
from evalharness.report.numbers import gap
from evalharness.results.run_folder import Run
from evalharness.results.summary import mixed_graders_note, way_of_scoring
from evalharness.stats.paired import Comparison, compare
from evalharness.stats.scores import Estimate, accuracy, outcome_shares

FORMAT_VERSION = 1
MAX_RUNS = 1_000  # Every two are paired, so this is half a million tests.
_SPANS_SHOWN = 8


@dataclass(frozen=True)
class Entry:
    """One run. Numbers start at 1, in the order that the runs were given."""

    number: int
    label: str
    run: Run
    accuracy: Estimate
    shares: Mapping[str, float]  # of each outcome
    against: dict[int, Comparison] = field(default_factory=dict)  # by the other run's number

    @property
    def scoring(self) -> str:
        return way_of_scoring(self.run.summary)

    @property
    def generated(self) -> bool:
        return self.scoring == "generate"

    @property
    def measure(self) -> str:
        """What its accuracy is called."""
        return "Accuracy" if self.generated else self.run.summary["settings"]["metric"]

    @cached_property
    def cut_off(self) -> float:
        """The share that met the cap, those that had already stated the right answer included."""
        rows = self.run.samples
        cut = (
            row.get("finish_reason") == "length" or row["outcome"] == "truncated" for row in rows
        )
        return sum(cut) / len(rows)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever this run's score is shown."""
        caveats = []
        total = self.run.summary.get("total_problems")
        if total and self.accuracy.problems < total:
            caveats.append(f"first {self.accuracy.problems:,} of {total:,}")
        if errors := round(self.shares["error"] * len(self.run.samples)):
            caveats.append(f"incomplete: {errors:,} {'error' if errors == 1 else 'errors'}")
        return caveats


@dataclass(frozen=True)
class Field:
    """Runs that are scored alike and linked by shared problems, best first."""

    entries: list[Entry]

    @cached_property
    def leader(self) -> Entry:
        """The best of the fullest runs, so that a lucky smoke test is nobody's yardstick."""
        return max(self.entries, key=lambda e: (not e.shares["error"], e.accuracy.problems))

    @property
    def dataset(self) -> str:
        names = (entry.run.summary.get("dataset") or "graded file" for entry in self.entries)
        scoring = "" if self.leader.generated else f" ({self.leader.scoring})"
        return ", ".join(dict.fromkeys(map(str, names))) + scoring

    def tied_with(self, entry: Entry) -> str:
        """The runs that `entry` can't be told from, as in "1, 3–5", or a count if that is long."""
        tied = sorted(number for number, pair in entry.against.items() if pair.tied)
        spans = [
            [n for _, n in span] for _, span in groupby(enumerate(tied), lambda e: e[1] - e[0])
        ]
        if len(spans) > _SPANS_SHOWN:
            return f"{len(tied)} runs" + ", the best included" * (self.leader.number in tied)
        named = (f"{s[0]}–{s[-1]}" if len(s) > 2 else ", ".join(map(str, s)) for s in spans)
        return ", ".join(named) or "none"

    def against_leader(self, entry: Entry) -> str:
        """The paired difference, and the number of problems under it if that is not all of them."""
        leader = self.leader
        if (pair := entry.against.get(leader.number)) is None:
            return "best" if entry is leader else "unpaired"
        difference = pair.seen_from(entry.number - 1).difference
        shared = difference.problems
        partial = shared < max(entry.accuracy.problems, leader.accuracy.problems)
        return gap(difference) + (f" on {shared:,}" if partial else "")


@dataclass(frozen=True)
class Standings:
    entries: list[Entry]
    fields: list[Field]
    pairs: list[Comparison]
    failures: Mapping[str, str]  # each failed cell's label, and why it failed

    @property
    def notes(self) -> list[str]:
        """How to read the table."""
        notes = []
        if count := len(self.pairs):
            allowing = f", allowing for {count:,} comparisons (Holm)" if count > 1 else ""
            notes.append(
                "Differences are in points, paired on shared problems, with 95% intervals. "
                f"Tied: not told apart at the 5% level{allowing}."
            )
        if len(self.entries) > MAX_RUNS:
            notes.append(f"Over {MAX_RUNS:,} runs are not paired. Give evalharness.report fewer.")
        elif len({entry.scoring for entry in self.entries}) > 1:
            notes.append("Runs that share no problem, or are not scored alike, are not paired.")
        elif len(self.fields) > 1:
            notes.append("Runs that share no problem are not paired.")
        graded = (entry.run.summary for entry in self.entries if entry.generated)
        versions = (str(one["grader_version"]) for one in graded if "grader_version" in one)
        return notes + mixed_graders_note(versions)

    def as_json(self) -> dict[str, Any]:
        runs = [
            {
                "label": entry.label,
                "folder": str(entry.run.folder),
                "scoring": entry.scoring,
                "accuracy": asdict(entry.accuracy),
                "metrics": entry.run.summary.get("metrics", {}),
                "cut_off": entry.cut_off,
                "no_answer": entry.shares["no_answer"],
                "caveats": entry.caveats,
            }
            for entry in self.entries
        ]
        pairs = [
            {
                "first": self.entries[pair.first].label,
                "second": self.entries[pair.second].label,
                "difference": vars(pair.difference),
                **{key: getattr(pair, key) for key in ("wins", "losses", "tied")},
                "p_value": pair.p_value,
                "adjusted_p_value": pair.adjusted_p_value,
            }
            for pair in self.pairs
        ]
        failures = dict(self.failures)
        return {"format_version": FORMAT_VERSION, "runs": runs, "pairs": pairs, "failed": failures}


def compare_runs(
    runs: Sequence[Run],
    labels: Sequence[str] | None = None,
    failures: Mapping[str, str] | None = None,
) -> Standings:
    """Score and pair `runs`. Without `labels`, each is named by what sets it apart."""
    entries = [
        Entry(number, label, run, accuracy(run.samples), outcome_shares(run.samples))
        for number, (label, run) in enumerate(
            zip(labels or distinct_labels(runs), runs, strict=True), start=1
        )
    ]
    ways = [entry.scoring for entry in entries]
    pairs = compare([run.samples for run in runs], ways) if 1 < len(runs) <= MAX_RUNS else []
    for pair in pairs:
        entries[pair.first].against[pair.second + 1] = pair
        entries[pair.second].against[pair.first + 1] = pair
    return Standings(entries, _fields(entries), pairs, failures or {})


def _fields(entries: list[Entry]) -> list[Field]:
    unplaced = {entry.number: entry for entry in entries}
    fields = []
    while unplaced:
        linked = [unplaced.pop(next(iter(unplaced)))]
        for entry in linked:  # The list grows as it is walked.
            linked += [unplaced.pop(number) for number in entry.against if number in unplaced]
        fields.append(Field(sorted(linked, key=lambda e: (-e.accuracy.mean, e.number))))
    return fields
