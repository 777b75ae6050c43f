"""Python as a model's tool. What it says is part of the next prompt, so it must not vary."""

import re
import sysconfig
from collections.abc import Mapping
from typing import Any

from evalharness.core.text import clipped
from evalharness.sandbox.files import package_folders
from evalharness.sandbox.repl import run_cell
from evalharness.sandbox.result import Limits
from evalharness.sandbox.runner import Sandbox

_LIMITS = Limits(output_bytes=1 << 20)
_MOST_PRINTED, _LONGEST_ERROR = 3000, 1000
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,}")


def run_python(response: str, options: Mapping[str, Any], sandbox: Sandbox) -> dict[str, Any]:
    """A grader in shape, so that an episode's programs run in the grading pool."""
    result = sandbox.call(run_cell, options["program"], options.get("earlier", ()), limits=_LIMITS)
    printed, error = result.stdout, "".join(result.values)
    if result.status != "finished" and result.exit_code != 0:
        error = f"The program {result.error}." if result.status != "raised" else result.error
    if result.status in ("cpu_limit", "stalled"):
        printed = ""  # How far it got depends on the machine.
    parts = (_tidied(printed, _MOST_PRINTED), _tidied(error, _LONGEST_ERROR))
    return {"score": not error, "output": "\n".join(filter(None, parts))}


def _tidied(text: str, longest: int) -> str:
    for folder in (*package_folders(), sysconfig.get_path("stdlib")):
        text = text.replace(f"{folder}/", "")
    return clipped(_ADDRESS.sub("...", text).rstrip(), longest)
