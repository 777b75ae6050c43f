"""The whole stage on one page: request -> scores -> ranking -> files."""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path

from evalharness.errors import UserError
from evalharness.rank.benchmarks import ID_SUITE
from evalharness.rank.experiment.grids import read_grids
from evalharness.rank.experiment.trackers import TRACKERS, Mention, choose_stubs, read_mentions
from evalharness.rank.local.folders import found_runs, saved_runs
from evalharness.rank.local.scoring import run_scores
from evalharness.rank.names import distinct
from evalharness.rank.ordering import rank_scores
from evalharness.rank.output.folder import check_destination, write_ranking
from evalharness.rank.output.terminal import show_grids, show_mentions
from evalharness.rank.records import Ranking, Scores
from evalharness.rank.registry.saved import SavedRegistry
from evalharness.rank.registry.source import registry_scores
from evalharness.rank.registry.tables import Registry
from evalharness.rank.request import Request, request_of, resume
from evalharness.rank.settings import RankConfig
from evalharness.rank.snapshot import Snapshot, locate, read_manifest


def make_ranking(config: RankConfig, typed: Collection[str]) -> tuple[Ranking, Path]:
    """The ranking, and the new folder that holds it. `typed` holds the keys that were given."""
    check_destination(config)
    saved = locate(config.registry.path or "") if config.registry.kind == "snapshot" else None
    manifest = read_manifest(saved) if saved else {}
    request = resume(config, typed, manifest, saved) if saved and manifest else request_of(config)
    if config.registry.kind == "runs" or manifest.get("source") == "runs":
        scores, snapshot = _from_runs(config, request, saved)
    else:
        scores, snapshot = _from_registry(config, request, saved)
    ranking = rank_scores(scores, request.draws, request.seed)
    return ranking, write_ranking(ranking, snapshot, config)


def _from_runs(config: RankConfig, request: Request, saved: Path | None) -> tuple[Scores, Snapshot]:
    found = saved_runs(saved) if saved else found_runs(config.registry.path or config.runs)
    if config.experiment_dir and not config.stubs:
        models = [run.model for run in found.runs]
        stubs = _tracked_stubs(Path(config.experiment_dir), request, models)
        request = dataclasses.replace(request, stubs=stubs)
    return run_scores(found, request)


def _from_registry(
    config: RankConfig, request: Request, saved: Path | None
) -> tuple[Scores, Snapshot]:
    if request.by != "model":
        raise UserError(f"by={request.by} ranks this harness's own runs. Use registry=runs.")
    request = dataclasses.replace(request, suite=request.suite or list(ID_SUITE))
    folder = Path(config.experiment_dir).expanduser() if config.experiment_dir else None
    if folder:
        grids = read_grids(folder, request.suite)
        show_grids(grids)
        request = dataclasses.replace(request, grid=[one for own in grids.values() for one in own])
    with contextlib.closing(SavedRegistry(saved) if saved else _server(config)) as registry:
        if not request.stubs and not folder:
            raise UserError(
                "Name the models with stubs=[a,b] or experiment_dir=DIR. "
                'With make, use STUBS="a b" or EXPERIMENT=DIR.'
            )
        names = registry.names()
        if folder and not config.stubs:
            stubs = _tracked_stubs(folder, request, [row["name"] for row in names.models])
            request = dataclasses.replace(request, stubs=stubs)
        return registry_scores(registry, names, request)


def _server(config: RankConfig) -> Registry:
    from evalharness.rank.registry.credentials import read_credentials

    credentials = read_credentials()
    from evalharness.rank.registry.server import Server  # the client takes 0.3 s to import

    return Server(credentials, config.registry)


def _tracked_stubs(folder: Path, request: Request, known: list[str]) -> list[str]:
    found = choose_stubs(read_mentions(folder.expanduser()), known)
    found = found or choose_stubs([Mention(one.model, one.file) for one in request.grid], known)
    if not found:
        raise UserError(
            f"No model is named in {folder}. List the models in one of {', '.join(TRACKERS[:5])}, "
            "or add stubs=[a,b]."
        )
    show_mentions(found)
    return distinct(mention.name for mention in found)
