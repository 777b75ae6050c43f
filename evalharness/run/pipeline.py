"""From configs to run folders: plan each, drive those that share a model together, and save."""

import dataclasses
import functools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalharness.config.command import to_yaml
from evalharness.config.evaluate import EvaluateConfig
from evalharness.errors import UserError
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
from evalharness.run.plan import Plan, make_plan
from evalharness.run.readiness import refuse
from evalharness.run.resources import Resources
from evalharness.run.summary import samples_of, summarise

# These change nothing but rounding.
NOISE_KEYS = ("batch_size", "compile", "cache_tokens", "gpu_memory", "gpus", "ray_address")
_ENGINE_KEYS = ("device", "dtype", "kernels", "speculate")
# The keys that our errors advise changing before a run is tried again.
_RETRY_KEYS = (*NOISE_KEYS, "reuse", "workers", "device", "dtype", "kernels", "max_new_tokens")
_RETRY_MODEL_KEYS = ("concurrency", "timeout", "api_key_env", "revision", "max_new_tokens")
_REFUSED = tuple(f"request_failed: HTTP {status}" for status in (400, 413, 422))
_BACKLOG = 1024  # for each device: twice the largest automatic batch
_MOST_GPUS = 8  # assumed of gpus=all

Ending = tuple[Path, Run | Exception]


def run(config: EvaluateConfig, quiet: bool = False) -> Run:
    """One evaluation, in a new folder."""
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
    return ending


def run_all(
    configs: Mapping[Path, EvaluateConfig],
    resources: Resources,
    announcer: Announcer,
    all_or_none: bool = False,
) -> Iterator[Ending]:
    """Each folder's run, or its failure, as it ends. One that fails doesn't stop the others.

    Under `all_or_none`, one that can't be planned stops them before any weights load.
    """
    planned: dict[Path, Plan] = {}
    faults = []
    for folder, config in configs.items() if all_or_none else ():
        try:
            planned[folder] = make_plan(config, resources)
        except UserError as fault:
            faults.append((folder.name, fault))
    refuse(faults)
    for folders in _by_engine(configs):
        plans = {}
        for folder in folders:
            try:
                config = configs[folder]
                plans[folder] = planned.pop(folder) if all_or_none else make_plan(config, resources)
            except Exception as error:
                yield folder, error
        if plans:
            yield from _run_together(plans, resources, announcer)
        resources.release_engines()


def is_worth_resuming(run: Run) -> bool:
    """A prompt that the server refused gets another answer only from another server."""
    errors = (sample["rule"] for sample in run.samples if sample["outcome"] == "error")
    return not all(rule.startswith(_REFUSED) for rule in errors)


def identity(config: EvaluateConfig) -> str:
    """What a command must repeat, to take over the folder of one that did not finish."""
    values = dataclasses.asdict(config)
    for key in (*_RETRY_KEYS, "recorded", "speculate", "race", "dry_run"):
        values.pop(key, None)
    for model in filter(None, (values["model"], values["judge"])):
        for key in _RETRY_MODEL_KEYS:
            model.pop(key, None)
    return repr(values)


def _by_engine(configs: Mapping[Path, EvaluateConfig]) -> list[list[Path]]:
    """A model's runs together, and within them an engine's; otherwise in the order given."""
    groups: dict[object, dict[object, list[Path]]] = {}
    for folder, config in configs.items():
        model = config.model
        keys = [getattr(config, key) for key in (*_ENGINE_KEYS, *NOISE_KEYS)]
        own = repr(model) if model.served else (model.backend, model.trust_remote_code)
        engine = (own, repr(config.judge), *keys)
        groups.setdefault(model.location, {}).setdefault(engine, []).append(folder)
    return [folders for engines in groups.values() for folders in engines.values()]


def _run_together(
    plans: Mapping[Path, Plan], resources: Resources, announcer: Announcer
) -> Iterator[Ending]:
    folders: dict[Evaluation, Path] = {}

    def evaluation(folder: Path) -> Evaluation:
        plan = plans[folder]
        announce = functools.partial(announcer, folder, plan)
        made = Evaluation(
            plan.episodes, plan.model, plan.grading, plan.config.reuse, plan.copies, announce
        )
        folders[made] = folder
        return made

    rows = [len(plan.dataset.problems) * plan.samples for plan in plans.values()]
    for plan, count in zip(plans.values(), rows, strict=True):
        resources.pool.grow(pool_size(plan.config.workers, count, bool(plan.grading.sandbox)))
    gpus = next(iter(plans.values())).config.gpus
    backlog = _BACKLOG * (_MOST_GPUS if gpus == "all" else gpus)
    waiting = deque(map(evaluation, plans))
    with Progress(sum(rows), announcer.quiet) as progress:
        while waiting:
            driver = Driver(resources.pool, progress, backlog)
            try:
                for run in driver.drive(waiting):
                    folder = folders.pop(run)
                    progress.interrupted |= bool(run.error)
                    yield folder, run.error or _saved(folder, plans[folder], run, resources)
                    resources.store.close(keep=_partitions(driver.active))
            except Exception as error:
                resources.release_engines()
                under_way = [folders.pop(run) for run in driver.active]
                if len(under_way) == 1:
                    progress.interrupted = True
                    yield under_way[0], error
                else:  # Alone, and from their stored samples, they show whose fault it was.
                    backlog = 1
                    waiting.extendleft(map(evaluation, reversed(under_way)))


def _partitions(runs: Sequence[Evaluation]) -> set[Partition[Any]]:
    models = (model for run in runs for model in (run.model, run.grading.judge) if model)
    return {partition for model in models for partition in model.partitions.values()}


def _saved(folder: Path, plan: Plan, run: Evaluation, resources: Resources) -> Run | Exception:
    try:
        samples = samples_of(plan, run)
        summary = summarise(plan, run, samples, resources.pool)
        saved = write_run(folder, to_yaml(plan.saved.values), summary, samples, plan.saved.copies)
        with terminal.optional_page():
            write_run_page(saved)
    except Exception as error:
        return error
    finally:
        run.rollouts.clear()  # They point back at the run, so they would wait for the collector.
    return saved
