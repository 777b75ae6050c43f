"""Time the sample store, on SmolLM2-135M and MATH-500."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rich.console import Console
from rich.table import Table

from benchmarks.process import data_keys, seconds_of
from evalharness import evaluate
from evalharness.cli.evaluate import COMMAND
from evalharness.results.records import StoredTokens
from evalharness.results.store import Partition
from evalharness.run import resources
from evalharness.run.models.model import Ask
from evalharness.run.plan import make_plan
from evalharness.tasks import Generate

Result = tuple[str, str, str]  # what was timed, the figure, the target
LONG_RESPONSE = 1365  # tokens: a reasoning model's mean under a cap of 2,048


def command(*overrides: str) -> float:
    return seconds_of([sys.executable, "-m", "evalharness", *overrides])


def stored(keys: list[str], _scratch: Path) -> Iterator[Result]:
    command(*keys)
    seconds = statistics.median(command(*keys) for _ in range(5))
    yield "500 stored samples, cap 256, whole process", f"{seconds:.2f} s", "under 2 s"


def stored_long(keys: list[str], scratch: Path) -> Iterator[Result]:
    """A CPU would take an hour to generate these, so reference solutions are stored instead."""
    keys = [*keys, "max_new_tokens=2048", f"runs={scratch}"]
    with resources.Resources(str(scratch)) as held:
        plan = make_plan(COMMAND.compose(keys), held)
        model, problems = plan.model, plan.dataset.problems
        asks = [Ask(Generate(model.layout.messages(one, [])), one, 0, 0) for one in problems]
        for problem, query in zip(problems, model.queries(asks), strict=True):
            (ids,) = model.checkpoint.tokenizer.encode([problem.solution + "\n\n"])
            ids = [*(ids * LONG_RESPONSE)[1 - LONG_RESPONSE :], min(query.request([]).end_ids)]
            query.partition.save(query.key, StoredTokens(ids, "eos"))
    seconds = statistics.median(command(*keys) for _ in range(5))
    yield f"500 stored samples of {LONG_RESPONSE:,} tokens", f"{seconds:.2f} s", "under 2 s"


def cost(keys: list[str], scratch: Path) -> Iterator[Result]:
    """Timed inside one run, because two runs differ by more than the store costs."""
    spent = []

    def timed(owner: Any, name: str) -> Any:
        function = getattr(owner, name)

        def wrapper(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            spent.append(time.perf_counter() - started)
            return result

        return patch.object(owner, name, wrapper)

    started = time.perf_counter()
    with (
        timed(resources, "fingerprint"),
        timed(Partition, "find"),
        timed(Partition, "save"),
    ):
        evaluate(keys, limit=128, runs=scratch, quiet=True)
    seconds = time.perf_counter() - started
    figure = f"{sum(spent):.2f} s of {seconds:.1f} s: {sum(spent) / seconds:.1%}"
    yield "the store in a fresh run of 128, hashing included", figure, "under 2%"


PARTS: dict[str, Callable[[list[str], Path], Iterator[Result]]] = {
    part.__name__: part for part in (cost, stored, stored_long)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", help="a tree in which `stored` keeps its samples between calls")
    arguments = parser.parse_args()
    keys = ["model=smollm2", "dataset=math500", *data_keys(), "device=cpu"]
    keys += ["temperature=0", "max_new_tokens=256"]
    table = Table("The store", "Measured", "Target")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            for result in PARTS[name]([*keys, f"runs={arguments.runs or scratch}"], Path(scratch)):
                table.add_row(*result)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
