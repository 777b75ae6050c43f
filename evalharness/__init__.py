"""Evaluate and rank language models."""

import random
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    from evalharness.results.run_folder import Run, Runs

__all__ = ["evaluate"]


def evaluate(
    *overrides: str | Iterable[str] | Mapping[str, Any],
    config_dir: "str | Path | None" = None,
    quiet: bool = False,
    **keys: Any,
) -> "Run | Runs":
    """Run one evaluation, with the command line's overrides, and write its folder.

        run = evaluate("model.path=ckpts/step-500", "dataset=gsm8k", limit=100)
        run = evaluate("dataset=gsm8k", model=model, tokenizer=tokenizer, step=500)
        run.metrics["accuracy"], run.summary, run.samples[0]["response"], run.folder

    Overrides are strings, lists of them, mappings or keywords. `model=` may be a transformers or
    peft model, `dataset=` rows and `grader=` a function. The result also unpacks as
    `summary, samples`. A `suite=` gives a run for each benchmark, by name.
    Bad input raises `evalharness.errors.UserError`.
    """
    state = random.getstate()  # Importing rich draws from it.
    try:
        # Imported here because grading workers and the other commands import this package too.
        from evalharness.cli.call import configured
        from evalharness.cli.command import is_several

        with configured([*overrides, keys], config_dir) as cells:
            if not is_several(cells):
                from evalharness.run.pipeline import run

                return run(cells[0].config, quiet)
            from evalharness.results.run_folder import Runs
            from evalharness.run.sweep import runs_by_name

            return Runs(runs_by_name(cells, quiet))
    finally:
        random.setstate(state)
