"""A sweep or a suite: many runs, here or as a cluster's jobs, ending in one table."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.records import Sample
from evalharness.errors import UserError, require
from evalharness.report import terminal
from evalharness.report.comparison import print_comparison, write_comparison
from evalharness.report.labels import short_labels
from evalharness.report.standings import compare_runs
from evalharness.results.files import claimed_folder, folder_name
from evalharness.results.run_folder import Run, read_run
from evalharness.results.samples import BULKY
from evalharness.run.announce import Announcer, settings_of
from evalharness.run.cell_results import (
    CellResult,
    rounding_noise,
    show_incomplete,
    show_noise,
    write_sweep,
)
from evalharness.run.course import make_course
from evalharness.run.dry_run import dry_run
from evalharness.run.identity import NOISE_KEYS, identity
from evalharness.run.pipeline import is_worth_resuming, run_all
from evalharness.run.plan import Plan, by_engine, make_plan
from evalharness.run.race import Race
from evalharness.run.readiness import at_a_glance, lacks, listed, refuse
from evalharness.run.resources import Resources
from evalharness.run.trackers import log_runs

if TYPE_CHECKING:
    from evalharness.run.launcher import Launcher


def run_sweep(
    cells: Sequence[Cell[EvaluateConfig]], launcher_keys: Mapping[str, str], quiet: bool = False
) -> list[CellResult]:
    """A cell that fails doesn't stop the others, but a suite starts only if all of it can."""
    launcher, first = _launcher(launcher_keys, cells), cells[0]
    if {"runs", "out"} & first.varied.keys():
        raise UserError("A sweep has one folder, so runs= and out= take one value. Quote a comma.")
    require(
        len({(cell.config.race, cell.config.dry_run) for cell in cells}) == 1,
        "race= and dry_run= are for a whole sweep or suite, so they take one value.",
    )
    race, cells = first.config.race, list(map(_as_run, cells))
    require(
        not (race and launcher),
        "A race compares its runs as they go, in one process. Leave out hydra/launcher=, and use "
        "gpus= or ray_address= for more devices.",
    )
    if first.config.dry_run:
        runs = dry_run(cells, quiet, runs_here=not launcher)
        return [CellResult(run.folder, cell, run) for cell, run in zip(cells, runs, strict=True)]
    # A survivor's saved config is that of any other run.
    cells = [replace(cell, config=replace(cell.config, race=False)) for cell in cells]
    labels = ["suite"] if first.in_suite else ["sweep", *first.varied]
    if first.in_suite and len(first.varied) == 1:
        labels.insert(0, first.config.model.label.split("/")[-1])
    job = repr([(cell.varied, identity(cell.config)) for cell in cells])
    results: list[CellResult] = []

    def complete() -> bool:
        return all(result.done for result in results)

    with (
        claimed_folder(first.config.runs, first.config.out, labels, job, complete) as folder,
        Resources(first.config.runs) as resources,
    ):
        refuse(
            (cell.varied["dataset"], fault)
            for cell in cells
            if cell.in_suite
            for fault in lacks(cell.config, resources, runs_here=not launcher)
        )
        results += [CellResult(folder / name, cell) for name, cell in _named(cells).items()]
        if launcher:
            _run_as_jobs(results, folder, launcher)
        else:
            _run_here(results, resources, quiet, race)
        by_label = {result.label: result.run for result in results if result.run}
        failures = {result.label: result.error for result in results if result.error}
        standings = compare_runs(list(by_label.values()), list(by_label), failures)
        noise = rounding_noise(results)
        if not quiet:  # First, so that a full disk does not cost the table.
            terminal.say("")
            print_comparison(standings)
            show_noise(noise)
            show_incomplete(results, folder)
        write_sweep(folder, results, noise)
        write_comparison(folder, standings)
    _discard_unless_resumable(results, resources)
    if not quiet:
        terminal.say(f"Saved in {folder}")
    log_runs(first.config, [(one.run, one.cell.varied) for one in results if one.run])
    return results


def runs_by_name(cells: Sequence[Cell[EvaluateConfig]], quiet: bool) -> dict[str, Run]:
    """For a caller in Python: whole runs, or an error for the first that failed."""
    results = run_sweep(cells, {}, quiet)
    for result in results:
        require(not result.error, f"{result.label} failed: {result.error}")
    return {
        result.label.removeprefix("dataset="): (
            result.run if result.cell.config.dry_run else read_run(result.folder)
        )
        for result in results
        if result.run
    }


def _launcher(keys: Mapping[str, str], cells: Sequence[Cell[EvaluateConfig]]) -> "Launcher | None":
    if keys.get("hydra/launcher", "basic") != "basic":
        from evalharness.run.launcher import Launcher

        return Launcher(keys, [cell.config for cell in cells])
    if others := keys.keys() - {"hydra/launcher"}:
        raise UserError(f"{min(others)} needs hydra/launcher=submitit_slurm or submitit_local.")
    return None


def _named(cells: Sequence[Cell[EvaluateConfig]]) -> dict[str, Cell[EvaluateConfig]]:
    """By their folders' names: a suite's datasets, or else their numbers and values."""
    if cells[0].in_suite and len(cells[0].varied) == 1:
        named = {folder_name(cell.varied["dataset"]): cell for cell in cells}
        if len(named) == len(cells):
            return named
    width = len(str(len(cells)))
    return {_name(f"{number:0{width}}", cell): cell for number, cell in enumerate(cells, 1)}


def _name(number: str, cell: Cell[EvaluateConfig]) -> str:
    shortened = {key: "/".join(value.split("/")[-2:]) for key, value in cell.varied.items()}
    return folder_name(number, *(f"{key}={value}" for key, value in shortened.items()))


def _run_here(
    results: Sequence[CellResult], resources: Resources, quiet: bool, race: bool = False
) -> None:
    by_folder = {result.folder: result for result in results}
    labels = dict(zip(by_folder, short_labels([one.label for one in results]), strict=True))
    announcer = Announcer(quiet, labels)
    plans = _survey(by_folder, resources, announcer, keep_all=race)
    if race and plans:
        course = make_course({folder: one.cell for folder, one in by_folder.items()}, plans)
        racing = Race(course, plans, resources, announcer)
        endings = racing.run()
    else:
        configs = {one.folder: one.cell.config for one in results if one.error is None}
        racing, endings = None, run_all(configs, resources, announcer, plans)
    for folder, ending in endings:
        if isinstance(ending, Run):
            by_folder[folder].run = Run(folder, ending.summary, list(map(_slim, ending.samples)))
        else:
            by_folder[folder].fail(ending, quiet)
            announcer.say(f"Error in {labels[folder]}: {by_folder[folder].error}", "red")
    for folder, dropped in racing.dropped.items() if racing else ():
        by_folder[folder].dropped = dropped


def _discard_unless_resumable(results: Sequence[CellResult], resources: Resources) -> None:
    """Last of all: a command that is killed while it writes its table is run again."""
    if not any(one.error or (one.run and is_worth_resuming(one.run)) for one in results):
        resources.discard_provisional()


def _survey(
    results: Mapping[Path, CellResult], resources: Resources, announcer: Announcer, keep_all: bool
) -> dict[Path, Plan]:
    """Check every cell before any runs. It gives the first model's plans, or else all."""
    configs = {folder: result.cell.config for folder, result in results.items()}
    first, glance = next(iter(results.values())).cell, at_a_glance(resources)
    if len(results) > 1:
        announcer.say(f"{len(results):,} runs", "bold")
    plans, settings, faults = {}, {}, []
    for folder in itertools.chain.from_iterable(by_engine(configs)):
        keep = keep_all or configs[folder].model.location == first.config.model.location
        try:
            plan = make_plan(configs[folder], resources if keep else glance)
        except Exception as fault:
            results[folder].fail(fault, announcer.quiet)
            faults.append((announcer.labels[folder], fault))
            continue
        settings[folder] = settings_of(plan)
        if keep:
            plans[folder] = plan
    if first.in_suite and len(first.varied) == 1 and len(results) > 1:
        refuse(faults)
    announcer.overview(settings, {folder: one.cell.varied for folder, one in results.items()})
    if faults:
        heading = f"{len(faults):,} of {len(results):,} runs can't start. Any others go on."
        announcer.say("\n".join([heading, *listed(faults)]), "red", indent=4)
    return plans


def _as_run(cell: Cell[EvaluateConfig]) -> Cell[EvaluateConfig]:
    """In a sweep over rounding, the store would answer every cell with the same samples."""
    reuse = cell.config.reuse and cell.varied.keys().isdisjoint(NOISE_KEYS)
    return replace(cell, config=replace(cell.config, reuse=reuse))


def _slim(sample: Sample) -> Sample:
    return cast(Sample, {name: value for name, value in sample.items() if name not in BULKY})


def _run_as_jobs(results: Sequence[CellResult], folder: Path, launcher: "Launcher") -> None:
    """A job a cell. Each writes its run's folder, which is read back here."""
    jobs = [functools.partial(_job, result) for result in results]
    tell = functools.partial(terminal.say, stderr=True)
    with contextlib.closing(launcher.run(jobs, folder / ".submitit", tell)) as endings:
        for ended, (number, error) in enumerate(endings, 1):
            result = results[number]
            try:
                if error is None:
                    result.run = read_run(result.folder, without=BULKY)
            except UserError as unreadable:
                error = f"{unreadable} Do the jobs share a file system with this machine?"
            result.error = error
            tell(f"{ended} of {len(results)} ended: {result.label}: {error or 'done'}")


def _job(result: CellResult) -> str | None:
    with Resources(result.cell.config.runs) as resources:
        _run_here([result], resources, quiet=False)
    _discard_unless_resumable([result], resources)
    return result.error
