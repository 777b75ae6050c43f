"""A sweep as a race: shuffled rounds, after which a candidate that cannot be best is dropped.

Who is dropped follows from the scores alone, and is worked out from the first round on each time.
So a race that is run again ends alike, and one whose leader fails takes back those that it beat.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from evalharness.core.records import Dropped
from evalharness.data.problems import Problem
from evalharness.report.progress import Progress
from evalharness.results.run_folder import Run
from evalharness.run.announce import Announcer
from evalharness.run.course import Course
from evalharness.run.dry_run import rehearse
from evalharness.run.evaluation import Effort, Evaluation, Rollout
from evalharness.run.pipeline import Ending, drive, save
from evalharness.run.plan import Plan, by_engine
from evalharness.run.resources import Resources
from evalharness.run.summary import samples_of
from evalharness.stats.racing import Floats, standing
from evalharness.stats.scores import Measure, by_problem

_SLOW_LOAD_SECONDS = 1.0
_WORK_PER_LOAD = 2  # A slow load is followed by at least this many times as much work.


@dataclass
class _Entry:
    """One run of a candidate, over all of its rounds."""

    plan: Plan
    places: Mapping[str, int]  # of its problems in the order of asking, by id
    asked: int = 0  # It has answered those before this place.
    rollouts: list[Rollout] = field(default_factory=list)
    effort: Effort = field(default_factory=Effort)
    ended: bool = False

    def problems(self, start: int, end: int) -> list[Problem]:
        return [one for one in self.plan.dataset.problems if start <= self.places[one.id] < end]

    def evaluation(self, problems: Sequence[Problem]) -> Evaluation:
        """As if these had been asked at once."""
        rollouts = defaultdict(list)
        for rollout in self.rollouts:
            rollouts[rollout.problem.id].append(rollout)
        run = Evaluation.of(self.plan, problems, effort=self.effort)
        run.rollouts = [rollout for one in problems for rollout in rollouts[one.id]]
        return run


class Race:
    def __init__(
        self, course: Course, plans: Mapping[Path, Plan], resources: Resources, announcer: Announcer
    ) -> None:
        self._course, self._resources, self._announcer = course, resources, announcer
        self._entries = {folder: _Entry(plans[folder], course.places[folder]) for folder in plans}
        self._groups = by_engine({folder: plan.config for folder, plan in plans.items()})
        self._loaded: list[Path] | None = None  # the group whose engine is open
        self._warm = False  # The first load of all also imports and compiles.
        self._names = {one: name for name, folders in course.candidates.items() for one in folders}
        # Each candidate's least and most score at each place. One that fails loses its own.
        self._scores = {
            name: np.zeros((2, course.length))
            for name, folders in course.candidates.items()
            if all(folder in plans for folder in folders)
        }
        self.dropped: dict[Path, Dropped] = {}  # counted over all of the candidate's benchmarks

    def run(self) -> Iterator[Ending]:
        """Each run as it ends or fails, and last those of the dropped."""
        yield from self._check_prompts()
        dropped: dict[str, Dropped] = {}
        while True:
            before, (dropped, needed) = dropped, self._standing()
            self._announce_changes(before, dropped)
            last = needed == self._course.length
            due = {
                folder
                for folder, entry in self._entries.items()
                if not entry.ended and self._names[folder] not in dropped
                # What is left of a failed candidate runs as it would with no race.
                if last or (entry.asked < needed and self._names[folder] in self._scores)
            }
            if not due:
                break
            yield from self._round(due, needed)
        self._resources.release_engines()
        for folder, entry in self._entries.items():
            if not entry.ended:
                self.dropped[folder] = dropped[self._names[folder]]
                if entry.problems(0, self.dropped[folder]["after"]):
                    yield folder, self._save(folder, self.dropped[folder])

    def _check_prompts(self) -> Iterator[Ending]:
        """A prompt that is too long may lie in the last round. One sound model speaks for all."""
        for group in self._groups:
            for folder in group:
                plan = self._entries[folder].plan
                try:
                    if not (plan.config.model.served or plan.config.dataset.task):
                        rehearse(plan, {})
                        plan.model.first_prompt = None  # The first round's is shown for all.
                except Exception as error:
                    self._fail(folder)
                    yield folder, error
            if not any(self._entries[folder].ended for folder in group):
                return

    def _standing(self) -> tuple[dict[str, Dropped], int]:
        course, names = self._course, list(self._scores)
        asked = (min(self._entries[one].asked for one in course.candidates[name]) for name in names)
        scores = [self._scores[name][:, :end] for name, end in zip(names, asked, strict=True)]
        if course.metric:
            scores = _as_shares(scores)
        lows, highs = ([one[row] for one in scores] for row in (0, 1))
        now = standing(lows, highs, course.weights, course.first_look)
        dropped = {
            names[number]: Dropped(after=drop.after, of=course.length, behind=names[drop.leader])
            for number, drop in now.dropped.items()
        }
        return dropped, now.needed

    def _announce_changes(self, before: Mapping[str, Dropped], now: Mapping[str, Dropped]) -> None:
        leaving = defaultdict(list)
        for name, drop in now.items():
            if name not in before:
                leaving[drop["after"], drop["behind"]].append(name)
        for (after, leader), names in leaving.items():
            self._announcer.say(f"Dropped after {after:,}, behind {leader}: {', '.join(names)}")
        if back := [name for name in before if name not in now and name in self._scores]:
            self._announcer.say(f"Back in the race: {', '.join(back)}")

    def _round(self, due: set[Path], end: int) -> Iterator[Ending]:
        length, count = self._course.length, len({self._names[folder] for folder in due})
        extent = f"to {end:,} of {length:,} problems" if end < length else "to the end"
        self._announcer.say(f"Running {count} of {len(self._course.candidates)} {extent}", "bold")
        entries = [self._entries[folder] for folder in due]
        samples = sum(len(one.problems(one.asked, end)) * one.plan.samples for one in entries)
        with Progress(samples, self._announcer.quiet) as progress:
            for group in sorted(self._groups, key=lambda group: group is not self._loaded):
                if folders := [folder for folder in group if folder in due]:
                    if group is not self._loaded:
                        self._resources.release_engines()
                    self._loaded = group
                    yield from self._visit(folders, end, progress)

    def _visit(self, folders: list[Path], end: int, progress: Progress) -> Iterator[Ending]:
        """Weights that were slow to load answer further ahead, which changes only the cost."""
        efforts = [self._entries[folder].effort for folder in folders]
        started, loading = time.perf_counter(), -sum(one.load_seconds for one in efforts)
        yield from self._ask(folders, end, progress)
        if end == self._course.length:
            yield from ((one, self._save(one)) for one in folders if not self._entries[one].ended)
            return
        loading += sum(one.load_seconds for one in efforts)
        warm, self._warm = self._warm, self._warm or loading > 0
        if warm and loading > _SLOW_LOAD_SECONDS and not self._course.metric:
            deadline = started + loading * (1 + _WORK_PER_LOAD)
            while time.perf_counter() < deadline and end < self._course.length:
                end = min(2 * end, self._course.length)
                yield from self._ask(folders, end, progress)

    def _ask(self, folders: Sequence[Path], end: int, progress: Progress) -> Iterator[Ending]:
        """The problems before the place `end`. It gives the runs that fail."""
        entries = {one: self._entries[one] for one in folders if not self._entries[one].ended}
        problems = {one: entry.problems(entry.asked, end) for one, entry in entries.items()}

        def evaluation(folder: Path) -> Evaluation:
            plan, effort = entries[folder].plan, entries[folder].effort
            return Evaluation.of(
                plan, problems[folder], lambda: self._announcer.details(folder, plan), effort
            )

        plans = {folder: entry.plan for folder, entry in entries.items() if problems[folder]}
        for folder, run in drive(plans, evaluation, self._resources, progress):
            if isinstance(run, Exception):
                self._fail(folder)
                yield folder, run
            else:
                entries[folder].rollouts += run.rollouts
                self._note_scores(folder, end)
        for entry in entries.values():
            entry.asked = max(entry.asked, end)

    def _note_scores(self, folder: Path, end: int) -> None:
        entry, scores = self._entries[folder], self._scores.get(self._names[folder])
        if scores is None or folder not in self._course.scored:
            return
        measure = Measure(self._course.metric)
        for own in by_problem(samples_of(entry.plan, entry.evaluation(entry.problems(0, end)))):
            known = [measure.of(one) or 0.0 for one in own if one["outcome"] != "error"]
            low = math.fsum(known) / len(own)
            scores[:, entry.places[own[0]["id"]]] = low, low + 1 - len(known) / len(own)

    def _fail(self, folder: Path) -> None:
        self._entries[folder].ended, self._entries[folder].rollouts = True, []
        self._scores.pop(self._names[folder], None)

    def _save(self, folder: Path, drop: Dropped | None = None) -> Run | Exception:
        entry = self._entries[folder]
        plan, marked = entry.plan, None
        problems = entry.problems(0, drop["after"] if drop else self._course.length)
        if drop and len(problems) < (whole := len(plan.dataset.problems)):
            marked = Dropped(after=len(problems), of=whole, behind=drop["behind"])
            plan = replace(plan, dataset=replace(plan.dataset, problems=problems))
        saved = save(folder, plan, entry.evaluation(problems), self._resources, marked)
        entry.ended, entry.rollouts = True, []
        if isinstance(saved, Exception):
            self._fail(folder)
        return saved


def _as_shares(bits: Sequence[Floats]) -> list[Floats]:
    """From 1 for none to 0 for the most that any document has taken. Bits have no true limit."""
    most = max((one.max(initial=0) for one in bits), default=0) or 1
    return [1 - one[::-1] / most for one in bits]
