"""The whole pipeline: problems -> prompts -> generate -> grade -> write."""

import time
from collections.abc import Iterator
from pathlib import Path

from evalharness.config.command import to_yaml
from evalharness.config.evaluate import EvaluateConfig
from evalharness.plan import Plan, make_plan, repeatable_config
from evalharness.report import terminal
from evalharness.report.page import write_run_page
from evalharness.report.progress import Progress
from evalharness.results.files import claimed_folder
from evalharness.results.reuse import Missing, split_requests
from evalharness.results.run_folder import Run, write_run
from evalharness.results.samples import sample_row
from evalharness.results.store import Response, Shelf
from evalharness.results.summary import Effort, settings_in_force, summarise
from evalharness.workbench import Workbench


def run(config: EvaluateConfig, quiet: bool = False) -> Run:
    """One evaluation, in a new folder."""
    labels = [config.model.label.split("/")[-1], config.dataset.label, config.prompt.label]
    with (
        claimed_folder(config.runs, config.out, labels, repr(config)) as folder,
        Workbench() as workbench,
    ):
        result = run_in(folder, config, workbench, quiet)
    if not quiet:
        terminal.show_result(result)
    return result


def run_in(folder: Path, config: EvaluateConfig, workbench: Workbench, quiet: bool) -> Run:
    plan = make_plan(config, workbench)
    if not quiet:
        terminal.show_plan(plan, settings_in_force(plan))

    effort, graded = Effort(), {}
    with Shelf(config.runs, plan.conditions) as shelf, Progress(len(plan.tasks), quiet) as progress:

        def grade(row: int, response: Response) -> None:
            task = plan.tasks[row]
            text = task.ending.text(response.token_ids, response.finish_reason)
            verdict = workbench.pool.submit(
                text,
                task.problem.gold,
                thinking_open=task.ending.thinking_open,
                truncated=response.finish_reason == "length",
            )
            progress.watch(verdict)
            graded[row] = response, text, verdict

        requests = [task.request for task in plan.tasks]
        stored, missing = split_requests(requests, shelf, config.reuse)
        for row, response in stored.items():
            grade(row, response)
        if missing:
            shelf.open_for_writing()
            for item, response in _generate(plan, missing, workbench, progress, effort):
                shelf.save(item.key, response)
                for row in item.rows:
                    grade(row, response)

        samples = []
        for row, task in enumerate(plan.tasks):
            response, text, verdict = graded[row]
            samples.append(sample_row(task, response, text, verdict.result()))

    summary = summarise(plan, samples, effort, workbench.pool)
    folder.mkdir(exist_ok=True)
    result = write_run(folder, to_yaml(repeatable_config(plan)), summary, samples)
    with terminal.optional_page():
        write_run_page(result)
    return result


def _generate(
    plan: Plan, missing: list[Missing], workbench: Workbench, progress: Progress, effort: Effort
) -> Iterator[tuple[Missing, Response]]:
    """Each response as it ends. The caller shares a thread with the device, so it must be quick."""
    started = time.perf_counter()
    engine = workbench.engine(plan.checkpoint.folder, plan.stamps, plan.engine)
    loaded = time.perf_counter()
    requests = [item.request for item in missing]
    progress.start(requests)
    for completion in engine.generate(requests, plan.sampling, progress.add_tokens):
        item = missing[completion.index]
        new_tokens = len(completion.token_ids) - len(item.request.generated_ids)
        effort.generated_samples += 1
        effort.continued_samples += bool(item.request.generated_ids)
        effort.generated_tokens += new_tokens
        progress.finished(item.request, new_tokens)
        yield item, Response(completion.token_ids, completion.finish_reason)
    effort.load_seconds = loaded - started
    effort.generate_seconds = time.perf_counter() - loaded
    effort.device_name = engine.device_name
