"""The whole stage on one page: request -> scores -> ranking -> files."""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path

from evalharness.errors import UserError
from evalharness.rank.benchmarks import ID_SUITE
from evalharness.rank.experiment.grids import read_grids
from evalharness.rank.experiment.trackers import TRACKERS, Mention, choose_stubs, read_mentions
from evalharness.rank.local.folders import TESTED, found_runs, saved_runs
from evalharness.rank.local.scoring import run_scores
from evalharness.rank.names import distinct, listed
from evalharness.rank.ordering import rank_scores
from evalharness.rank.output.folder import check_destination, copy_to_experiment, write_ranking
from evalharness.rank.output.terminal import (
    show,
    show_grids,
    show_kept,
    show_mentions,
    show_shared_text,
    show_untested,
)
from evalharness.rank.records import Ranking, ScoreTable
from evalharness.rank.registry import harbor
from evalharness.rank.registry.saved import SavedRegistry
from evalharness.rank.registry.source import registry_scores
from evalharness.rank.registry.tables import Registry
from evalharness.rank.request import RankRequest, request_of, resume
from evalharness.rank.settings import RankConfig
from evalharness.rank.snapshot import Snapshot, locate, read_manifest


def make_ranking(config: RankConfig, typed: Collection[str]) -> str | None:
    """Rank, print and save. `typed` holds the keys that were given.

    Gives the cause if this is not the ranking that was asked for. Its own folder is written even
    so, since the audit explains it, but the experiment's is left as it was.
    """
    check_destination(config)
    saved = locate(config.registry.path or "") if config.registry.kind == "snapshot" else None
    manifest = read_manifest(saved) if saved else {}
    request = resume(config, typed, manifest, saved) if saved and manifest else request_of(config)
    if config.registry.kind == "runs" or manifest.get("source") == "runs":
        scores, snapshot = _from_runs(config, request, saved)
    else:
        scores, snapshot = _from_registry(config, request, saved, manifest.get("source"))
    ranking = rank_scores(scores, request.draws, request.seed)
    folder = write_ranking(ranking, snapshot, config)
    show(ranking, folder)
    show_shared_text(folder)
    if manifest.get("source") == "runs" and manifest.get("resampling") != TESTED:
        show_untested()
    failure = _failure(ranking, distinct(config.stubs))
    if config.experiment_dir and not failure:
        show_kept(copy_to_experiment(folder, Path(config.experiment_dir).expanduser()))
    return failure


def _failure(ranking: Ranking, typed_stubs: list[str]) -> str | None:
    unmatched = {one.name for one in ranking.incomplete if not one.matched}
    if mistyped := [stub for stub in typed_stubs if stub in unmatched]:
        return f"No {ranking.by} was taken for {listed(mistyped)}. Correct the stub, or remove it."
    if not ranking.ranked:
        return "Nothing is ranked. Run what is missing, or name fewer benchmarks with suite=[...]."
    return None


def _from_runs(
    config: RankConfig, request: RankRequest, saved: Path | None
) -> tuple[ScoreTable, Snapshot]:
    found = saved_runs(saved) if saved else found_runs(config.registry.path or config.runs)
    if config.experiment_dir and not config.stubs:
        models = [run.model for run in found.runs]
        stubs = _tracked_stubs(Path(config.experiment_dir), request, models)
        request = dataclasses.replace(request, stubs=stubs)
    return run_scores(found, request)


def _from_registry(
    config: RankConfig, request: RankRequest, saved: Path | None, saved_source: str | None
) -> tuple[ScoreTable, Snapshot]:
    if request.by != "model":
        raise UserError(f"by={request.by} ranks this harness's own runs. Use registry=runs.")
    is_harbor = harbor.SOURCE in (config.registry.kind, saved_source)
    if not is_harbor:
        request = dataclasses.replace(request, suite=request.suite or list(ID_SUITE))
    folder = Path(config.experiment_dir).expanduser() if config.experiment_dir else None
    with contextlib.closing(SavedRegistry(saved) if saved else _open(config)) as registry:
        if not (request.stubs or folder or is_harbor):
            raise UserError(
                "Name the models with stubs=[a,b] or experiment_dir=DIR. "
                'With make, use STUBS="a b" or EXPERIMENT=DIR.'
            )
        names = registry.names()
        if folder:
            grids = read_grids(folder, request.suite or [row["name"] for row in names.benchmarks])
            show_grids(grids)
            values = [one for own in grids.values() for one in own]
            request = dataclasses.replace(request, grid=values)
        if folder and not config.stubs:
            stubs = _tracked_stubs(folder, request, [row["name"] for row in names.models])
            request = dataclasses.replace(request, stubs=stubs)
        return registry_scores(registry, names, request, harbor.SOURCE if is_harbor else "registry")


def _open(config: RankConfig) -> Registry:
    if config.registry.kind == harbor.SOURCE:
        return harbor.HarborJobs(config.registry.path or "jobs")
    from evalharness.rank.registry.credentials import read_credentials

    credentials = read_credentials()
    # Its client takes 0.15 s to import, so a missing key is named first.
    from evalharness.rank.registry.server import SupabaseRegistry

    return SupabaseRegistry(credentials, config.registry)


def _tracked_stubs(folder: Path, request: RankRequest, known: list[str]) -> list[str]:
    found = choose_stubs(read_mentions(folder.expanduser()), known)
    found = found or choose_stubs([Mention(one.model, one.file) for one in request.grid], known)
    if not found:
        raise UserError(
            f"No model is named in {folder}. List the models in one of {', '.join(TRACKERS[:5])}, "
            "or add stubs=[a,b]."
        )
    show_mentions(found)
    return distinct(mention.name for mention in found)
