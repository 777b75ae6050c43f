"""Ask a registry for what a request needs: the names, and then the matched models' jobs."""

from dataclasses import replace

from evalharness.core.text import suggest
from evalharness.errors import UserError
from evalharness.rank.benchmarks import ID_SUITE
from evalharness.rank.names import check_count
from evalharness.rank.records import ScoreTable
from evalharness.rank.registry.scoring import score_stubs
from evalharness.rank.registry.siblings import match_models
from evalharness.rank.registry.tables import JOBS, Names, Registry
from evalharness.rank.request import RankRequest
from evalharness.rank.snapshot import Snapshot


def registry_scores(
    registry: Registry, names: Names, request: RankRequest, source: str
) -> tuple[ScoreTable, Snapshot]:
    """Without stubs, each model is a candidate. Without a suite, each benchmark that they ran."""
    known = [row["name"] for row in names.benchmarks]
    for name in request.suite:
        # One of the paper's three may be absent: that is a gap in every row, not a typing slip.
        if name not in known and name not in ID_SUITE:
            raise UserError(f"The registry has no benchmark '{name}'. {suggest(name, known)}")
    matched = match_models(request.stubs, names.models)
    if not request.stubs:
        matched = {row["name"]: [[row]] for row in names.models}
        check_count(len(matched))
    ids = sorted({row["id"] for models in matched.values() for model in models for row in model})
    jobs = registry.jobs(ids)
    if not request.suite:
        used = {job["benchmark_id"] for job in jobs}
        found = [row["name"] for row in names.benchmarks if row["id"] in used]
        request = replace(request, suite=found or known)
    manifest = {"source": source, "request": request.as_saved(), "jobs_of_models": ids}
    snapshot = Snapshot(manifest, vars(names) | {JOBS: jobs})
    return score_stubs(request, matched, names, jobs), snapshot
