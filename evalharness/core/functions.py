"""A function named in a config: `file.py:function`, `module:function` or `module.function`."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

from evalharness.core.objects import held, in_memory
from evalharness.core.paths import absolute, content_hash
from evalharness.core.text import suggest
from evalharness.errors import UserError


def resolve(name: str, attribute: str, key: str, others: Iterable[str] = ()) -> str:
    """A bare name stands for `attribute` of our benchmark of that name. `others` are valid too."""
    if in_memory(name):
        held(name, f"dataset.{key.removeprefix('dataset.')}")
    if not name.isidentifier():
        return anchored(name)
    if name not in (ours := _benchmarks_with(attribute)):
        raise UserError(
            f"There is no {key} '{name}'. {suggest(name, [*others, *ours])} "
            "Name your own as module:function or file.py:function."
        )
    return f"evalharness.benchmarks.{name}:{attribute}"


def _benchmarks_with(attribute: str) -> list[str]:
    """Read, not imported: one may need an extra that is not installed."""
    defined = re.compile(rf"^(def {attribute}\(|{attribute} = )", re.MULTILINE)
    files = Path(__file__).parents[1].glob("benchmarks/[a-z]*.py")
    return [file.stem for file in files if defined.search(file.read_text(encoding="utf-8"))]


def anchored(name: str) -> str:
    """A name that finds the same function from any working folder."""
    source, function = _parts(name)
    if source.endswith(".py"):
        return f"{absolute(source)}:{function}"
    if Path(f"{source}.py").is_file():
        return f"{absolute(source)}.py:{function}"
    package = source.partition(".")[0]
    if "/" not in source and package != "evalharness" and Path(package).is_dir():
        return f"{Path.cwd() / source}:{function}"
    return name


def load_function(name: str) -> Callable[..., Any]:
    """Runs the function's file, which may raise anything."""
    if in_memory(name):
        return cast(Callable[..., Any], held(name, "function"))
    source, attribute = _parts(name)
    if source.endswith(".py"):
        file = Path(source).expanduser().absolute()
        sys.path.append(str(file.parent))  # for the modules beside it
        spec = importlib.util.spec_from_file_location(f"own_{file.stem}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        # A module of the working folder is anchored as FOLDER/module.
        folder, _, source = source.rpartition("/")
        sys.path[:0] = [folder] if folder else []
        module = importlib.import_module(source)
    function: Any = functools.reduce(getattr, attribute.split("."), module)
    return function


def file_hash(name: str) -> str | None:
    """Of the function's file, if it was named by one, or else of its own source."""
    if not in_memory(name):
        return content_hash(name.rpartition(":")[0])
    try:
        source = inspect.getsource(load_function(name))
    except (OSError, TypeError):  # It was typed at a prompt, or is some other callable.
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def _parts(name: str) -> tuple[str, str]:
    source, _, function = name.rpartition(":" if ":" in name else ".")
    if not source or not function or (":" not in name and function == "py"):
        raise UserError(f"{name} names no function. Write it as file.py:function.")
    return source, function
