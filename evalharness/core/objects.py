"""A Python caller's objects: a model, rows or a function, each named in the config by a text."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from evalharness.errors import UserError

IN_MEMORY = "<memory>:"  # Their names start so.

_held: ContextVar[Mapping[str, Any]] = ContextVar("held")


@contextlib.contextmanager
def holding(objects: Mapping[str, Any]) -> Iterator[None]:
    """The names stand for these objects until the block ends, and never in a later run."""
    token = _held.set(objects)
    try:
        yield
    finally:
        _held.reset(token)


def in_memory(name: str | None) -> bool:
    return name is not None and name.startswith(IN_MEMORY)


def held(name: str, key: str) -> Any:
    if name not in (objects := _held.get({})):
        raise UserError(
            f"{key}={name} was an object in Python's memory, which a run's folder does not keep. "
            f"Pass it to evaluate() again, or set {key}= to a saved copy."
        )
    return objects[name]
