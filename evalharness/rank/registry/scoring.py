"""From a registry's rows to each stub's scores, with a record of what became of every job."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cache, partial

import numpy as np

from evalharness.rank.benchmarks import FULL_SWE_BENCH, describe
from evalharness.rank.experiment.grids import GridValue, owners
from evalharness.rank.names import listed, why_unmatched
from evalharness.rank.noise import paired_problems, reported_errors
from evalharness.rank.records import (
    AuditRow,
    BenchmarkScore,
    Candidate,
    Column,
    Floats,
    Noise,
    ScoreTable,
)
from evalharness.rank.registry.choice import choose, preferred_setting
from evalharness.rank.registry.jobs import Job, read_job
from evalharness.rank.registry.screening import Decision, column_tasks
from evalharness.rank.registry.siblings import ModelRows, Pool, pool
from evalharness.rank.registry.tables import Names, Record, chain
from evalharness.rank.request import RankRequest
from evalharness.stats.scores import ACCURACY

_OTHER_MODEL = Decision("model", "the stub does not take this model")
_OTHER_BENCHMARK = Decision("benchmark", "not in the family of a ranked benchmark")


def score_stubs(
    request: RankRequest, matched: Mapping[str, list[ModelRows]], names: Names, rows: list[Record]
) -> ScoreTable:
    jobs_of, scored = defaultdict(list), defaultdict(set)
    for job in _jobs(rows, names, request):
        jobs_of[job.model_id].append(job)
        if job.is_scored and job.benchmark in request.suite:
            scored[job.model_id].add(job.benchmark)
    pools = {stub: pool(stub, models, scored) for stub, models in matched.items()}
    taken = {stub: [row["name"] for row in found.rows] for stub, found in pools.items()}
    known = {row["id"]: row["name"] for row in names.models}
    grid, notes = _grid_by_cell(request.grid, taken, list(known.values()))
    shared = _shared_rows(pools)
    unmatched = why_unmatched([one for one in matched if not matched[one]], known.values(), "model")

    entered = [job for one in pools.values() for row in one.rows for job in jobs_of[row["id"]]]
    tasks = {
        name: column_tasks((job for job in entered if job.benchmark == name), request.rules)
        for name in request.suite
    }

    candidates, audit = [], []
    for stub, found in pools.items():
        own = [job for row in found.rows for job in jobs_of[row["id"]]]
        decisions = {
            job: _OTHER_MODEL
            for model in matched[stub]
            for row in model
            for job in jobs_of[row["id"]]
        }
        decisions |= dict.fromkeys(own, _OTHER_BENCHMARK)
        cells = dict.fromkeys(request.suite, BenchmarkScore())
        if found.rows:
            for name in request.suite:
                jobs = [job for job in own if job.benchmark == name]
                cells[name], decided = choose(jobs, grid[stub, name], request.rules, tasks[name])
                decisions |= decided
        flags = found.flags if matched[stub] else (unmatched[stub],)
        candidates.append(Candidate(stub, cells, tuple(taken[stub]), (*flags, *shared[stub])))
        audit += _audit(stub, decisions, known)

    setting = f"preferred setting: {preferred_setting(request.rules)}"
    columns = [Column(n, describe(n).title, describe(n).short, setting) for n in request.suite]
    is_paired = all(tasks.values())
    noise = partial(_paired_tasks, entered, tasks) if is_paired else reported_errors
    return ScoreTable("model", columns, candidates, audit, noise, notes)


def _paired_tasks(
    jobs: list[Job], tasks: Mapping[str, Set[str]], candidates: list[Candidate]
) -> Noise:
    rewards = {job.id: job.rewards for job in jobs}

    def by_task(cell: BenchmarkScore, names: list[str]) -> Floats:
        return np.mean([[rewards[job].get(one, 0.0) for one in names] for job in cell.runs], axis=0)

    columns = [
        np.array([by_task(one.cells[name], sorted(own)) for one in candidates]).T
        for name, own in tasks.items()
    ]
    basis = "These follow paired tests on the tasks, which all candidates share."
    return paired_problems(candidates, columns, [ACCURACY] * len(columns), basis)


def _jobs(rows: list[Record], names: Names, request: RankRequest) -> Iterator[Job]:
    benchmarks = {row["id"]: row for row in names.benchmarks}
    agents = {row["id"]: row for row in names.agents}
    families = {one: _family(chain(one, benchmarks), request.suite) for one in benchmarks}
    harnesses = {one: _harness(one, agents, request.rules.harness) for one in agents}
    for row in rows:
        benchmark = families.get(row["benchmark_id"], "unknown benchmark")
        yield read_job(row, benchmark, harnesses.get(row["agent_id"], "unknown harness"))


def _family(linked: list[str], suite: list[str]) -> str:
    for name in linked:
        if name in suite:
            return name
        if name == FULL_SWE_BENCH:  # 500 tasks never stand for 100, whatever the row links to
            break
    return linked[0]


def _harness(start: str, agents: dict[str, Record], preferred: str) -> str:
    linked = chain(start, agents)
    for _ in linked[1:]:
        start = agents[start]["duplicate_of"]
    cycle = chain(start, agents)  # the last row alone, unless the links go round
    return preferred if preferred in cycle else min(cycle)


def _grid_by_cell(
    values: Sequence[GridValue], taken: Mapping[str, list[str]], known: list[str]
) -> tuple[Mapping[tuple[str, str], list[GridValue]], list[str]]:
    stubs_of = owners((value.model for value in values), taken, known)
    grid = defaultdict(list)
    for value in values:
        for stub in stubs_of[value.model]:
            grid[stub, value.benchmark].append(value)
    unused = [label for label, stubs in stubs_of.items() if not stubs]
    note = f"These rows of the grid name no one candidate, and were not used: {listed(unused)}."
    return grid, [note] if unused else []


def _shared_rows(pools: Mapping[str, Pool]) -> dict[str, list[str]]:
    stubs_of = defaultdict(list)
    for stub, found in pools.items():
        for row in found.rows:
            stubs_of[row["id"]].append(stub)
    flags = {}
    for stub, found in pools.items():
        others = [other for row in found.rows for other in stubs_of[row["id"]] if other != stub]
        flag = f"Shares a model with {listed(others)}, so that model counts more than once."
        flags[stub] = [flag] if others else []
    return flags


def _audit(stub: str, decisions: dict[Job, Decision], models: dict[str, str]) -> list[AuditRow]:
    described = cache(str)
    return [
        AuditRow(
            candidate=stub,
            benchmark=job.benchmark,
            model=models[job.model_id],
            job_id=job.id,
            job_name=job.name,
            date=job.date.isoformat(timespec="seconds") if job.date else None,
            setting=described(job.setting),
            accuracy=job.accuracy,
            kept=decisions[job].kept,
            rule=decisions[job].rule,
            reason=decisions[job].reason,
        )
        for job in sorted(decisions, key=lambda job: (job.benchmark, job.when, job.id))
    ]
