"""How a sweep's cells ended, and what is printed and written of them together."""

import operator
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.config.saved import write_sweep_config
from evalharness.core.records import Dropped
from evalharness.errors import UserError
from evalharness.report import terminal
from evalharness.report.labels import short_labels
from evalharness.results.files import write_json
from evalharness.results.parquet import join_files
from evalharness.results.run_folder import FORMAT_VERSION, Run, read_samples
from evalharness.run.announce import label_of
from evalharness.run.identity import NOISE_KEYS
from evalharness.stats.paired import flipped_verdicts


@dataclass
class CellResult:
    folder: Path
    cell: Cell[EvaluateConfig]
    run: Run | None = None  # without its `BULKY` columns, which stay in its folder
    error: str | None = None
    dropped: Dropped | None = None

    @property
    def done(self) -> bool:
        """Whether nothing is left to try again."""
        if self.error or not self.run:
            return not self.error and bool(self.dropped)
        summary = self.run.summary
        return bool(summary["complete"] or self.dropped or self.cell.config.dry_run)

    def fail(self, error: Exception, quiet: bool) -> None:
        expected = isinstance(error, UserError | OSError)
        self.error = str(error) if expected else f"{type(error).__name__}: {error}"
        if not (expected or quiet):
            terminal.say("".join(traceback.format_exception(error)), stderr=True)

    @property
    def label(self) -> str:
        return label_of(self.cell)


def rounding_noise(results: Sequence[CellResult]) -> list[dict[str, Any]]:
    """Each cell against the first that differs from it in `NOISE_KEYS` alone."""
    references: dict[object, tuple[CellResult, Run]] = {}
    noise = []
    for result in results:
        if result.run is None or result.dropped:
            continue
        rest = tuple(item for item in result.cell.varied.items() if item[0] not in NOISE_KEYS)
        reference, run = references.setdefault(rest, (result, result.run))
        if reference is not result:
            flipped, samples = flipped_verdicts(run.samples, result.run.samples)
            before, after = (read_samples(one.folder, ["response"]) for one in (run, result.run))
            noise.append(
                {
                    "cell": result.label,
                    "against": reference.label,
                    "samples": samples,
                    "flipped_verdicts": flipped,
                    "changed_responses": sum(map(operator.ne, before, after)),
                }
            )
    return noise


def show_noise(noise: Sequence[Mapping[str, Any]]) -> None:
    line = (
        "Noise: {flipped_verdicts:,} of {samples:,} verdicts flipped and "
        "{changed_responses:,} responses changed between {against} and {cell}."
    )
    for pair in noise:
        terminal.say(line.format(**pair))


def show_incomplete(results: Sequence[CellResult], folder: Path) -> None:
    labels: dict[str, list[str]] = {}
    for label, result in zip(short_labels([one.label for one in results]), results, strict=True):
        if result.run and not result.done:
            labels.setdefault(terminal.why_incomplete(result.run, folder), []).append(label)
    for why, alike in labels.items():
        terminal.say(f"{', '.join(alike)}: {why}", style="red")


def write_sweep(folder: Path, results: Sequence[CellResult], noise: list[dict[str, Any]]) -> None:
    if done := [(result, result.run) for result in results if result.run]:
        parts = [run.folder / "samples.parquet" for _, run in done]
        raced = any(result.dropped for result in results)
        join_files(folder / "sweep.parquet", parts, [_cell_columns(*each, raced) for each in done])
    cells = [
        {
            "folder": result.folder.name,
            "varied": result.cell.varied,
            "error": result.error,
            "complete": bool(result.run and result.run.summary["complete"]),
            **({"dropped": result.dropped} if result.dropped else {}),
            "accuracy": result.run and result.run.summary["accuracy"],
            "stderr": result.run and result.run.summary["stderr"],
            "metrics": result.run and result.run.summary["metrics"],
        }
        for result in results
    ]
    write_json(
        folder / "sweep.json", {"format_version": FORMAT_VERSION, "cells": cells, "noise": noise}
    )
    write_sweep_config(folder, {result.folder.name: result.cell for result in results})


def _cell_columns(result: CellResult, run: Run, raced: bool) -> dict[str, Any]:
    """`prompt` is already a sample's text, so the template's name is `prompt_name`."""
    columns: dict[str, Any] = {
        "cell": result.folder.name,
        "model": run.summary["model"],
        "dataset": run.summary["dataset"],
        "prompt_name": run.summary["prompt"],
    }
    if raced:
        columns["dropped"] = bool(result.dropped)
    for key, typed in result.cell.varied.items():
        if key not in ("model", "dataset", "prompt", "judge"):
            columns[key.replace(".", "_")] = getattr(result.cell.config, key, typed)
    return columns
