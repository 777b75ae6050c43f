"""Runs set side by side: what the terminal's tables, the page and comparison.json all show."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from evalharness.report.labels import distinct_labels, short_labels
from evalharness.report.numbers import gap
from evalharness.report.terminal import extent
from evalharness.results.run_folder import Run
from evalharness.stats.paired import ALL_PAIRS_UP_TO, Comparison, compare, pairing_key
from evalharness.stats.scores import Estimate, Measure, is_cut_off, mean_score, outcome_shares
from evalharness.stats.summary import headline_name, measure_of, was_generated, way_of_scoring

FORMAT_VERSION = 1
_SPANS_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Entry:
    """One run. Numbers start at 1, in the order that the runs were given."""

    number: int
    label: str
    name: str  # the label, less what every run's has
    run: Run
    score: Estimate  # of its headline
    shares: Mapping[str, float]  # of each outcome
    against: dict[int, Comparison] = field(default_factory=dict)  # this run minus that number's

    @cached_property
    def measure(self) -> Measure:
        return measure_of(self.run.summary)

    @property
    def heading(self) -> str:
        """What its score is called."""
        name = headline_name(self.run.summary)
        title = "Accuracy" if name == "accuracy" else name
        return f"{title} ↓" if self.measure.lower_is_better else title

    @property
    def scoring(self) -> str:
        return way_of_scoring(self.run.summary)

    @property
    def generated(self) -> bool:
        return was_generated(self.run.summary)

    @property
    def dataset(self) -> str:
        return str(self.run.summary.get("dataset") or "graded file")

    @cached_property
    def problems(self) -> set[Hashable]:
        """Those that can be paired."""
        return set(map(pairing_key, self.run.samples)) - {None}

    @property
    def dropped(self) -> bool:
        """Whether a race stopped it."""
        return bool(self.run.summary.get("dropped"))

    @property
    def finished(self) -> bool:
        return not (self.dropped or self.shares["error"])

    @cached_property
    def cut_off(self) -> float:
        return sum(map(is_cut_off, self.run.samples)) / len(self.run.samples)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever this run's score is shown."""
        summary = self.run.summary
        caveats = [scope] if (scope := summary.get("dataset_scope")) else []
        problems = summary.get("problems", self.score.problems)
        if dropped := summary.get("dropped"):
            caveats.append(f"dropped after {dropped['after']:,} of {dropped['of']:,}")
        elif problems < (total := summary.get("total_problems") or 0):
            caveats.append(
                extent(problems, total, summary.get("settings", {}).get("spread", False))
            )
        if self.score.problems < problems:
            caveats.append(f"measured on {self.score.problems:,}")
        if errors := round(self.shares["error"] * len(self.run.samples)):
            caveats.append(f"incomplete: {errors:,} {'error' if errors == 1 else 'errors'}")
        return caveats


@dataclass(frozen=True)
class Section:
    """Runs that are scored alike and linked by shared problems, from the best score down."""

    entries: list[Entry]

    @cached_property
    def reference(self) -> Entry:
        return leader(self.entries)

    @property
    def dataset(self) -> str:
        names = ", ".join(dict.fromkeys(entry.dataset for entry in self.entries))
        scoring = self.reference.scoring
        return names if scoring == "generate" else f"{names} ({scoring})"

    def tied_with(self, entry: Entry) -> str:
        """The runs that `entry` can't be told from, as in "1, 3–5", or a count if that is long."""
        if entry.dropped:  # The race has already told it from the best, by a test of its own.
            return "–"
        racing = {one.number for one in self.entries if not one.dropped}
        tied = sorted(n for n, pair in entry.against.items() if pair.tied and n in racing)
        spans = [
            [n for _, n in span] for _, span in groupby(enumerate(tied), lambda e: e[1] - e[0])
        ]
        reference = self.reference.number
        if len(tied) == len(racing) - 1 > 2:
            return "all"
        if len(spans) > _SPANS_SHOWN:
            return f"{len(tied)} runs" + (f", {reference} included" if reference in tied else "")
        if not tied and len(self.entries) > ALL_PAIRS_UP_TO and entry is not self.reference:
            return f"not {reference}"
        named = (f"{s[0]}–{s[-1]}" if len(s) > 2 else ", ".join(map(str, s)) for s in spans)
        return ", ".join(named) or "none"

    def difference(self, entry: Entry) -> str:
        """From the reference, with the number of problems under it if that is not all of them."""
        reference = self.reference
        if entry is reference:
            beaten = sum(pair.first_is_ahead and not pair.tied for pair in entry.against.values())
            return "best" if entry.finished and beaten == len(self.entries) - 1 else "reference"
        if (pair := entry.against.get(reference.number)) is None:
            return "unpaired"
        shared = pair.difference.problems
        partial = shared < max(entry.score.problems, reference.score.problems)
        return gap(pair.difference, entry.measure.bounded) + (f" on {shared:,}" if partial else "")


@dataclass(frozen=True)
class Standings:
    entries: list[Entry]
    sections: list[Section]
    failures: Mapping[str, str]  # the label of each run that has no score, and why

    @cached_property
    def pairs(self) -> list[tuple[Entry, Entry, Comparison]]:
        return [
            (entry, self.entries[number - 1], pair)
            for entry in self.entries
            for number, pair in sorted(entry.against.items())
            if number > entry.number
        ]

    @property
    def notes(self) -> list[str]:
        """How to read the tables."""
        notes = []
        largest = max((len(section.entries) for section in self.sections), default=0)
        if self.pairs:
            allowing = ", allowing for every pair (Holm)" if largest > 2 else ""
            notes.append(
                "Differences are paired on shared problems, with 95% intervals. "
                f"Tied: not told apart at the 5% level{allowing}."
            )
        if largest > ALL_PAIRS_UP_TO:
            notes.append(
                f"Among over {ALL_PAIRS_UP_TO} runs, each is tested against one. "
                "To test every pair, give evalharness.report fewer."
            )
        if len(self.sections) > 1 and not self._is_one_models_suite:
            alike = len({entry.scoring for entry in self.entries}) == 1
            why = "share no problem" if alike else "share no problem, or are not scored alike,"
            notes.append(f"Runs that {why} are not paired.")
        if any(entry.measure.lower_is_better for entry in self.entries):
            notes.append("↓: lower is better.")
        graded = (entry.run.summary for entry in self.entries if entry.generated)
        versions = (str(one["grader_version"]) for one in graded if "grader_version" in one)
        return notes + mixed_graders_note(versions)

    @property
    def _is_one_models_suite(self) -> bool:
        models = {entry.run.summary.get("model") for entry in self.entries}
        return len(models) == 1 and len({one.dataset for one in self.entries}) == len(self.entries)

    def as_json(self) -> dict[str, Any]:
        runs = [
            {
                "label": entry.label,
                "folder": str(entry.run.folder),
                "scoring": entry.scoring,
                "accuracy": asdict(entry.score) if entry.measure.bounded else None,
                "headline": entry.measure.metric or "accuracy",
                "lower_is_better": entry.measure.lower_is_better,
                "metrics": entry.run.summary.get("metrics", {}),
                "cut_off": entry.cut_off,
                "no_answer": entry.shares["no_answer"],
                "caveats": entry.caveats,
                **{key: entry.run.summary.get(key) for key in ("step", "training_run", "dropped")},
            }
            for entry in self.entries
        ]
        pairs = [
            {
                "first": first.label,
                "second": second.label,
                "difference": vars(pair.difference),
                **{key: getattr(pair, key) for key in ("wins", "losses", "tied")},
                "p_value": pair.p_value,
                "adjusted_p_value": pair.adjusted_p_value,
            }
            for first, second, pair in self.pairs
        ]
        failures = dict(self.failures)
        return {"format_version": FORMAT_VERSION, "runs": runs, "pairs": pairs, "failed": failures}


def compare_runs(
    runs: Sequence[Run],
    labels: Sequence[str] | None = None,
    failures: Mapping[str, str] | None = None,
    *,
    shorten: bool = True,
) -> Standings:
    """Score and pair `runs`. Without `labels`, each is named by what sets it apart."""
    labels = labels or distinct_labels(runs)
    names = short_labels([*labels, *(failures or ())]) if shorten else labels
    entries: list[Entry] = []
    failed = dict(failures or {})
    for label, name, run in zip(labels, names[: len(runs)], runs, strict=True):
        if score := mean_score(run.samples, measure_of(run.summary)):
            shares = outcome_shares(run.samples)
            entries.append(Entry(len(entries) + 1, label, name, run, score, shares))
        elif run.summary.get("sandbox") == "later":
            failed[label] = "It is not graded yet."
        else:
            failed[label] = f"No sample has a value for {headline_name(run.summary)}."
    return Standings(entries, [_section(linked) for linked in _linked(entries)], failed)


def leader(entries: Iterable[Entry]) -> Entry:
    """The best of the fullest runs, so that a lucky smoke test is nobody's yardstick."""
    return max(
        entries,
        key=lambda one: (one.finished, one.score.problems, one.measure.sign * one.score.mean),
    )


def shared_caveats(entries: Sequence[Entry]) -> list[str]:
    """Those that need be said only once. That a run is unfinished is said beside its score."""
    first = leader(entries)
    if not first.finished:
        return []
    return [one for one in first.caveats if all(one in e.caveats or e.dropped for e in entries)]


def mixed_graders_note(versions: Iterable[str]) -> list[str]:
    """What to say of runs that are set side by side, given their graders' versions."""
    if len(found := sorted(set(versions))) < 2:
        return []
    return [
        f"These runs were graded by grader versions {' and '.join(found)}, whose verdicts can "
        "differ. To grade the older ones again: python -m evalharness.grade input=FOLDER"
    ]


def _linked(entries: list[Entry]) -> Iterator[list[Entry]]:
    """The connected components of runs, where a shared problem joins two that are scored alike."""

    def problems(entry: Entry) -> list[Hashable]:
        way = entry.scoring, entry.measure.lower_is_better
        return [(way, key) for key in entry.problems]

    holders = defaultdict(list)
    for entry in entries:
        for problem in problems(entry):
            holders[problem].append(entry.number)
    unplaced = {entry.number: entry for entry in entries}
    while unplaced:
        linked = [unplaced.pop(next(iter(unplaced)))]
        for entry in linked:  # The list grows as it is walked.
            numbers = (n for problem in problems(entry) for n in holders.pop(problem, ()))
            linked += [unplaced.pop(number) for number in numbers if number in unplaced]
        yield linked


def _section(linked: list[Entry]) -> Section:
    """Order the runs, and fill in each one's `against`."""
    measure = linked[0].measure
    entries = sorted(linked, key=lambda e: (e.dropped, -measure.sign * e.score.mean, e.number))
    section = Section(entries)
    reference = entries.index(section.reference)
    for pair in compare([entry.run.samples for entry in entries], measure, reference):
        first, second = entries[pair.first], entries[pair.second]
        first.against[second.number] = pair
        second.against[first.number] = pair.seen_from(pair.second)
    return section
