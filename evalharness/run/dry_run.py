"""dry_run=true: every check and prompt of a run, and the work that it would take."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.records import Summary
from evalharness.errors import UserError, require
from evalharness.report import terminal
from evalharness.report.labels import short_labels
from evalharness.report.tables import print_table
from evalharness.results.files import is_unfinished
from evalharness.results.run_folder import Run
from evalharness.run.announce import Announcer, label_of, settings_of
from evalharness.run.course import make_course
from evalharness.run.driver import stored_versions
from evalharness.run.evaluation import Evaluation, Rollout
from evalharness.run.plan import Plan, by_engine, make_plan
from evalharness.run.readiness import lacks, listed
from evalharness.run.resources import Resources
from evalharness.tasks.needs import Grade, Response, RunPython


@dataclass(frozen=True)
class Work:
    samples: int
    stored_samples: int
    most_tokens: int  # to generate, or to score


def dry_run(
    cells: Sequence[Cell[EvaluateConfig]], quiet: bool = False, runs_here: bool = True
) -> list[Run]:
    """A `Run` with no samples for each cell. The faults of all are raised as one."""
    if not runs_here:  # A cluster's jobs have devices of their own, which the store tells apart.
        here: dict[str, Any] = {"device": "cpu", "dtype": "float32", "gpus": 1, "reuse": False}
        cells = [replace(cell, config=replace(cell.config, **here)) for cell in cells]
    first = cells[0].config
    folders = {Path(str(number)): cell for number, cell in enumerate(cells)}  # None is made.
    labels = dict(zip(folders, short_labels([label_of(cell) for cell in cells]), strict=True))
    announcer = Announcer(quiet, labels, all_prompts=True)
    faults: list[tuple[str, Exception]] = []
    plans: dict[Path, Plan] = {}
    works: dict[Path, Work] = {}
    total = 0
    with Resources(first.runs, dry=True) as resources:
        for group in by_engine({folder: cell.config for folder, cell in folders.items()}):
            requests: dict[Hashable, int] = {}  # Runs pay once for what they share.
            for folder in group:
                config = folders[folder].config
                found = lacks(config, resources, runs_here, with_model=True)
                try:
                    if not found:
                        plan = make_plan(config, resources)
                        works[folder], plans[folder] = rehearse(plan, requests), plan
                except (UserError, OSError) as fault:
                    found.append(fault)
                faults += [(labels[folder], fault) for fault in found]
            total += sum(requests.values())
    try:
        if first.race and plans:
            make_course(folders, plans)
    except UserError as fault:
        faults.append(("race", fault))
    if first.out and not _is_free(Path(first.out).expanduser()):
        faults.append(("out", UserError(f"{first.out} is not empty. Give out= a new folder.")))

    settings = {folder: settings_of(plan) for folder, plan in plans.items()}
    announcer.overview(settings, {folder: cell.varied for folder, cell in folders.items()})
    for folder, plan in plans.items():
        announcer.details(folder, plan)
    if plans and not quiet:
        _show({labels[one]: works[one] for one in folders if one in works}, total, plans)
    require(not faults, "\n".join(["The dry run found these faults:", *listed(faults)]))
    return [_as_run(plans[folder], works[folder]) for folder in folders]


def _is_free(out: Path) -> bool:
    return not out.exists() or is_unfinished(out) or (out.is_dir() and not any(out.iterdir()))


def rehearse(plan: Plan, requests: dict[Hashable, int]) -> Work:
    """Play each episode as far as the store takes it. What it lacks is added to `requests`."""
    run = Evaluation.of(plan, plan.dataset.problems)
    ready, own, unstored = run.start(), dict[Hashable, int](), set[Rollout]()
    while ready:
        asks = [
            (rollout, number, rollout.ask(need))
            for rollout in ready
            for number, need in enumerate(rollout.resume())
            if not isinstance(need, Grade | RunPython) and run.model_for(need) is plan.model
        ]
        queries = plan.model.queries([ask for *_, ask in asks]) if asks else []
        found = stored_versions(queries if run.reuse else [])
        ready = []
        for (rollout, number, _), query in zip(asks, queries, strict=True):
            answer: object = query
            if not isinstance(query, Response):
                versions = found.get(query.partition, {}).get(query.key, [])
                if (answer := query.stored(versions)) is None:
                    query.request(versions)  # One that goes on from a stored start allows less.
                    own[query.partition, query.key, None if run.reuse else run] = query.allowance
                    unstored.add(rollout)
                    continue
            if rollout.take(number, answer):
                ready.append(rollout)
    requests |= {name: max(tokens, requests.get(name, 0)) for name, tokens in own.items()}
    samples = len(run.rollouts) * run.copies
    run.rollouts.clear()
    return Work(samples, samples - len(unstored) * run.copies, sum(own.values()))


def _show(works: Mapping[str, Work], total: int, plans: Mapping[Path, Plan]) -> None:
    counts = [list(asdict(work).values()) for work in works.values()]
    rows = [[name, *(f"{n:,}" for n in own)] for name, own in zip(works, counts, strict=True)]
    if len(rows) > 1:
        samples, stored, _ = map(sum, zip(*counts, strict=True))
        rows.append(["Total", f"{samples:,}", f"{stored:,}", f"{total:,}"])
    terminal.say("")
    print_table(terminal.console(), ["Run", "Samples", "Stored", "Tokens at most"], rows)
    for note in dict.fromkeys(note for plan in plans.values() for note in _caveats(plan)):
        terminal.say(note)
    terminal.say("This was a dry run: no weights were loaded, and nothing was saved.")


def _caveats(plan: Plan) -> list[str]:
    config, served = plan.config, plan.config.model.served
    caveats = {
        "Where a task has several turns, only the next is counted.": config.dataset.task,
        "The judge's tokens are not counted.": config.judge,
        "The server was not tested.": served,
        "Weights that are not downloaded were not checked, and count as having nothing stored.": (
            not (served or plan.model.source.weights_hash)
        ),
        "Stored samples are not counted.": not config.reuse,
        "A race may need fewer tokens.": config.race,
    }
    return [text for text, holds in caveats.items() if holds]


def _as_run(plan: Plan, work: Work) -> Run:
    config = plan.config
    summary: dict[str, Any] = {
        "dry_run": True,
        "complete": False,
        "model": config.model.label,
        "dataset": config.dataset.label,
        "prompt": plan.prompt_label,
        "problems": len(plan.dataset.problems),
        **asdict(work),
        "first_prompt": plan.model.first_prompt and plan.model.first_prompt[0],
        "settings": plan.settings,
        "accuracy": None,
        "metrics": {},
    }
    return Run(Path(config.out or config.runs), cast(Summary, summary), [])
