"""From configs to run folders: plan each, drive those that share a model together, and save."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalharness.config.command import Cell, to_yaml
from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.records import Dropped
from evalharness.errors import require
from evalharness.grade.pool import pool_size
from evalharness.report import terminal
from evalharness.report.page import write_run_page
from evalharness.report.progress import Progress
from evalharness.results.files import claimed_folder
from evalharness.results.run_folder import Run, write_run
from evalharness.results.store import Partition
from evalharness.run.announce import Announcer
from evalharness.run.driver import Driver
from evalharness.run.evaluation import Evaluation
from evalharness.run.identity import identity
from evalharness.run.plan import Plan, by_engine, make_plan
from evalharness.run.resources import Resources
from evalharness.run.summary import samples_of, summarise
from evalharness.run.trackers import log_runs

_REFUSED = tuple(f"request_failed: HTTP {status}" for status in (400, 413, 422))
_BACKLOG = 1024  # for each device: twice the largest automatic batch
_MOST_GPUS = 8  # assumed of gpus=all

Ending = tuple[Path, Run | Exception]


def run(config: EvaluateConfig, quiet: bool = False) -> Run:
    """One evaluation, in a new folder."""
    require(not config.race, "A race needs candidates, as in -m 'model.path=ckpts/*' race=true.")
    if config.dry_run:
        from evalharness.run.dry_run import dry_run

        return dry_run([Cell({}, config)], quiet)[0]
    labels = [config.model.label.split("/")[-1], config.dataset.label, config.prompt.label]
    complete = False
    with (
        claimed_folder(
            config.runs, config.out, labels, identity(config), lambda: complete
        ) as folder,
        Resources(config.runs) as resources,
    ):
        ((_, ending),) = run_all({folder: config}, resources, Announcer(quiet))
        if isinstance(ending, Exception):
            raise ending
        complete = ending.summary["complete"]
    if not is_worth_resuming(ending):
        resources.discard_provisional()
    if not quiet:
        terminal.show_result(ending)
    log_runs(config, [(ending, {})])
    return ending


def run_all(
    configs: Mapping[Path, EvaluateConfig],
    resources: Resources,
    announcer: Announcer,
    planned: dict[Path, Plan] | None = None,
) -> Iterator[Ending]:
    """Each folder's run, or its failure, as it ends. One that fails doesn't stop the others.

    Plans that are already made are taken out of `planned`.
    """
    for folders in by_engine(configs):
        plans = {}
        for folder in folders:
            try:
                made = planned and planned.pop(folder, None)
                plans[folder] = made or make_plan(configs[folder], resources)
            except Exception as error:
                yield folder, error
        yield from _run_together(plans, resources, announcer)
        resources.release_engines()


def is_worth_resuming(run: Run) -> bool:
    """A prompt that the server refused gets another answer only from another server."""
    errors = (sample["rule"] for sample in run.samples if sample["outcome"] == "error")
    return not all(rule.startswith(_REFUSED) for rule in errors)


def _run_together(
    plans: Mapping[Path, Plan], resources: Resources, announcer: Announcer
) -> Iterator[Ending]:
    def evaluation(folder: Path) -> Evaluation:
        plan = plans[folder]
        return Evaluation.of(plan, plan.dataset.problems, lambda: announcer(folder, plan))

    with Progress(sum(plan.rows for plan in plans.values()), announcer.quiet) as progress:
        for folder, run in drive(plans, evaluation, resources, progress):
            if isinstance(run, Exception):
                yield folder, run
            else:
                yield folder, save(folder, plans[folder], run, resources)


def drive(
    plans: Mapping[Path, Plan],
    evaluation: Callable[[Path], Evaluation],
    resources: Resources,
    progress: Progress,
) -> Iterator[tuple[Path, Evaluation | Exception]]:
    """Runs that share an engine, each as it ends or fails."""
    backlog = 0
    for plan in plans.values():
        resources.pool.grow(pool_size(plan.config.workers, plan.rows, bool(plan.grading.sandbox)))
        backlog = _BACKLOG * (_MOST_GPUS if plan.config.gpus == "all" else plan.config.gpus)
    folders = {evaluation(folder): folder for folder in plans}
    waiting = deque(folders)
    while waiting:
        driver = Driver(resources.pool, progress, backlog)
        try:
            for run in driver.drive(waiting):
                progress.interrupted |= bool(run.error)
                yield folders.pop(run), run.error or run
                resources.store.close(keep=_partitions(driver.active))
        except Exception as error:
            resources.release_engines()
            under_way = [folders.pop(run) for run in driver.active]
            if len(under_way) == 1:
                progress.interrupted = True
                yield under_way[0], error
            else:  # Alone, and from their stored samples, they show whose fault it was.
                backlog = 1
                again = {evaluation(folder): folder for folder in under_way}
                folders |= again
                waiting.extendleft(reversed(again))


def _partitions(runs: Sequence[Evaluation]) -> set[Partition[Any]]:
    models = (model for run in runs for model in (run.model, run.grading.judge) if model)
    return {partition for model in models for partition in model.partitions.values()}


def save(
    folder: Path, plan: Plan, run: Evaluation, resources: Resources, dropped: Dropped | None = None
) -> Run | Exception:
    try:
        samples = samples_of(plan, run)
        summary = summarise(plan, run, samples, resources.pool)
        if dropped:
            summary["dropped"], summary["complete"] = dropped, False
        saved = write_run(folder, to_yaml(plan.saved.values), summary, samples, plan.saved.copies)
        with terminal.optional_page():
            write_run_page(saved)
    except Exception as error:
        return error
    finally:
        run.rollouts.clear()  # They point back at the run, so they would wait for the collector.
    return saved
