"""From run folders to scores: each column's protocol, and the newest complete runs under it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evalharness.core.text import suggest
from evalharness.errors import UserError
from evalharness.rank.local import protocols
from evalharness.rank.local.folders import TABLE, TESTED, LocalRun, LocalRuns
from evalharness.rank.local.protocols import describe, differences, protocol_of
from evalharness.rank.local.variants import variants
from evalharness.rank.names import assign, check_count, is_exact, why_unmatched
from evalharness.rank.noise import paired_problems, untested_problems
from evalharness.rank.records import (
    AuditRow,
    BenchmarkScore,
    Candidate,
    Column,
    Floats,
    Noise,
    ScoreTable,
)
from evalharness.rank.request import RankRequest
from evalharness.rank.snapshot import Snapshot
from evalharness.report.standings import mixed_graders_note


@dataclass(frozen=True)
class _Entrant:
    name: str
    runs: Sequence[LocalRun] = ()  # oldest first
    matched: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


def run_scores(found: LocalRuns, request: RankRequest) -> tuple[ScoreTable, Snapshot]:
    by, entrants = request.by, list(_entrants(found.runs, request))
    suite = _suite(found.runs, entrants, request)
    standards = {dataset: _standards(found, entrants, dataset, request) for dataset in suite}
    columns = [_column(dataset, own, by) for dataset, own in standards.items()]
    candidates, audit = [], []
    for entrant in entrants:
        own_candidates, rows = _enter(entrant, standards, by)
        candidates += own_candidates
        audit += rows
    check_count(len(candidates))
    audit.sort(key=lambda row: (row.candidate, suite.index(row.benchmark)))
    kept = {row.job_id for row in audit if row.kept}
    runs = {
        run.folder: found.with_results(run) if run.folder in kept else run for run in found.runs
    }

    def noise(complete: list[Candidate]) -> Noise:
        tables = [_paired([runs[one.cells[name].runs[0]] for one in complete]) for name in suite]
        if found.resampling != TESTED:
            return untested_problems(complete, tables, by_kind=not found.resampling)
        return paired_problems(complete, tables, [column.measure for column in columns])

    notes = list(found.unreadable)
    if any(one.missing for one in candidates):
        graded = (run for one in entrants for run in one.runs if run.generated)
        notes += mixed_graders_note(run.grader_version for run in graded)
        if not request.suite and len(columns) > 1:
            notes.append(f"Every dataset found is a column. To use fewer: suite=[{suite[0]}].")
    manifest = {"source": "runs", "request": request.as_saved(), "unreadable": found.unreadable}
    manifest |= {"resampling": found.resampling} if found.resampling else {}
    snapshot = Snapshot(manifest, {TABLE: [run.as_row() for run in runs.values()]})
    return ScoreTable(by, columns, candidates, audit, noise, notes), snapshot


def _entrants(runs: list[LocalRun], request: RankRequest) -> Iterator[_Entrant]:
    """Without stubs, everything that was run on the suite. A stub enters each name it matches."""
    relevant = [run for run in runs if not request.suite or run.dataset in request.suite]
    labels = protocols.by_candidate(runs if request.stubs else relevant, request.by)
    taken = assign(request.stubs, labels) if request.stubs else {one: [one] for one in labels}
    unmatched = why_unmatched([stub for stub in taken if not taken[stub]], labels, request.by)
    entered: set[str] = set()
    for stub, names in taken.items():
        names = [name for name in names if is_exact(name, stub)] or names
        if not names:
            yield _Entrant(stub, flags=(unmatched[stub],))
        for label in [name for name in names if name not in entered]:
            entered.add(label)
            content = "weights" if request.by == "model" else "template"
            flag = f"The name {label} has been used for other {content}, so @ adds its hash."
            for name, own in labels[label].items():
                entrant = _Entrant(name, own, (name,), () if name == label else (flag,))
                yield replace(entrant, name=stub) if names == [name] else entrant


def _suite(runs: list[LocalRun], entrants: list[_Entrant], request: RankRequest) -> list[str]:
    known = sorted({run.dataset for run in runs})
    for name in request.suite:
        if name not in known:
            raise UserError(f"No run is on the dataset '{name}'. {suggest(name, known)}")
    own = {run.dataset for entrant in entrants for run in entrant.runs if not run.errors}
    return request.suite or sorted(own) or known


def _standards(
    found: LocalRuns, entrants: list[_Entrant], dataset: str, request: RankRequest
) -> list[LocalRun]:
    whole = {
        one.name: [run for run in one.runs if run.dataset == dataset and not run.errors]
        for one in entrants
    }
    whole = protocols.as_the_suite_sets(whole, request.settings.get(dataset, {}))
    # An earlier snapshot chose by other rules, and holds the results of only what it chose.
    chosen = {name: [run for run in runs if run.results] for name, runs in whole.items()}
    earlier = found.resampling != TESTED and any(chosen.values())
    return protocols.column_standards(chosen if earlier else whole, request.by)


def _column(dataset: str, standards: list[LocalRun], by: str) -> Column:
    if not standards:
        return Column(dataset, dataset, dataset, "no complete run")
    first = standards[0]
    extent = protocols.extent(first) if first.problems < first.total_problems else None
    title = ", ".join(filter(None, [dataset, first.scope, extent]))
    if first.scoring != "generate":
        title += f" ({first.scoring})"
    protocol = describe(*(protocol_of(run, by) for run in standards))
    return Column(dataset, title, dataset, protocol, first.measure)


def _enter(
    entrant: _Entrant, standards: Mapping[str, list[LocalRun]], by: str
) -> tuple[list[Candidate], list[AuditRow]]:
    """The entrant's rows of the table, and what became of each of its runs."""
    runs = [run for run in entrant.runs if run.dataset in standards]
    wanted = {name: [protocol_of(run, by) for run in own] for name, own in standards.items()}
    differing = {
        run.folder: min((differences(own, one) for one in wanted[run.dataset]), key=len)
        for run in runs
        if not run.errors and (own := protocol_of(run, by))
    }
    fitting = [run for run in runs if differing.get(run.folder) == []]
    if any(run.results for run in fitting):  # a snapshot's
        fitting = [run for run in fitting if run.results]
    candidates = []
    kept: dict[str, str] = {}
    for label, chosen in variants(fitting, by).items():
        name = f"{entrant.name} · {label}" if label else entrant.name
        cells = {
            dataset: _cell(chosen[dataset])
            if dataset in chosen
            else BenchmarkScore(
                flags=(_why_none([r for r in runs if r.dataset == dataset], differing),)
            )
            for dataset in standards
        }
        matched = (name,) if entrant.matched == (entrant.name,) else entrant.matched
        candidates.append(Candidate(name, cells, matched, entrant.flags))
        kept |= {run.folder: name for run in chosen.values()}
    return candidates, [
        _audit_row(kept.get(run.folder, entrant.name), run, run.folder in kept, differing, by)
        for run in runs
    ]


def _cell(run: LocalRun) -> BenchmarkScore:
    return BenchmarkScore(
        accuracy=run.accuracy,
        stderr=run.stderr,
        runs=(run.folder,),
        tasks=run.problems,
        truncated=run.truncated if run.generated else None,
        no_answer=run.no_answer if run.generated else None,
    )


def _why_none(runs: list[LocalRun], differing: Mapping[str, list[str]]) -> str:
    if not runs:
        return "No run."
    complete = [differing[run.folder] for run in runs if not run.errors]
    if not complete:
        return "Every run has samples with errors. Run it again."
    if not (nearest := min(reversed(complete), key=len)):
        return "No run with these settings."
    unfinished = " Another run has samples with errors." if len(complete) < len(runs) else ""
    return f"Its nearest complete run differs in {', '.join(nearest)}.{unfinished}"


def _audit_row(
    name: str, run: LocalRun, kept: bool, differing: Mapping[str, list[str]], by: str
) -> AuditRow:
    if kept:
        rule, reason = "kept", "the newest complete run under the column's protocol"
    elif run.errors:
        rule, reason = "errors", f"errors in {run.errors} of its samples"
    elif differing[run.folder]:
        rule, reason = "protocol", f"differs in {', '.join(differing[run.folder])}"
    else:
        rule, reason = "superseded", "a newer run has the same protocol"
    return AuditRow(
        candidate=name,
        benchmark=run.dataset,
        model=run.model,
        job_id=run.folder,
        job_name="",
        date=run.created,
        setting=describe(protocol_of(run, by)),
        accuracy=None if run.metric else run.accuracy,
        kept=kept,
        rule=rule,
        reason=reason,
    )


def _paired(runs: list[LocalRun]) -> Floats:  # [problems, candidates]
    hashes = [problem for problem, _ in runs[0].results or []]
    for run in runs:
        if [problem for problem, _ in run.results or []] != hashes:
            raise UserError(
                f"The samples of {run.folder} and {runs[0].folder} are not on the problems that "
                "their summaries name. Run them again, or move them away."
            )
    return np.array([[share for _, share in run.results or []] for run in runs], dtype=float).T
