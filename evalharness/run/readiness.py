"""What runs lack, all found together: a suite's before any model is fetched."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from evalharness.checkpoint.locate import locate
from evalharness.config.evaluate import EvaluateConfig
from evalharness.errors import UserError
from evalharness.run.grading import named_grader
from evalharness.run.plan import check_scoring
from evalharness.run.resources import HashedCheckpoint, Resources, UnchangedCheck
from evalharness.tasks.dialogue import takes_sandbox

T = TypeVar("T")


def lacks(
    config: EvaluateConfig, resources: Resources, runs_here: bool, with_model: bool = False
) -> list[Exception]:
    """Each is looked for whatever the others show. A cluster's nodes have their own sandboxes."""
    faults: list[Exception] = []

    def attempt(check: Callable[[], T]) -> T | None:
        try:
            return check()
        except (UserError, OSError) as fault:
            faults.append(fault)
            return None

    task = config.dataset.task
    function = attempt(lambda: resources.episode(task)) if task else None
    grader = attempt(lambda: named_grader(config, resources))
    if not faults:
        attempt(lambda: check_scoring(config, grader))
    needs_gold = not (grader.takes_row if grader else function or faults)
    attempt(lambda: resources.dataset(config, needs_gold))
    if runs_here and ((grader and grader.takes_sandbox) or (function and takes_sandbox(function))):
        from evalharness.sandbox import choose_mechanism

        attempt(lambda: choose_mechanism(config.sandbox))
    if with_model and not config.model.served:
        attempt(lambda: resources.hardware(config))
        attempt(lambda: resources.checkpoint(*config.model.location))
    return faults


def at_a_glance(resources: Resources) -> Resources:
    """For plans that are only checked: it neither downloads nor reads a model's weights."""

    @functools.lru_cache(maxsize=2)
    def checkpoint(*location: Any) -> HashedCheckpoint:
        found = locate(*location, with_weights=False)  # type: ignore[misc]
        return HashedCheckpoint(found, UnchangedCheck(found.folder, ()), "", "")

    glance = copy.copy(resources)
    glance.checkpoint = checkpoint
    return glance


def listed(faults: Iterable[tuple[str, Exception]]) -> list[str]:
    """A line for each fault, with the names of all that have it."""
    names: dict[str, dict[str, None]] = {}
    for name, fault in faults:
        names.setdefault(str(fault).replace("\n", "\n    "), {})[name] = None
    return [f"  {', '.join(alike)}: {fault}" for fault, alike in names.items()]


def refuse(faults: Iterable[tuple[str, Exception]]) -> None:
    """If there are any."""
    heading = "The suite has not started. Fix these, or name its other benchmarks in suite=[a,b]:"
    if lines := listed(faults):
        raise UserError("\n".join([heading, *lines]))
