"""How to start one of our modules in a fresh interpreter that can import all that this one can."""

import os
import sys
from pathlib import Path


def python_module(module: str, *arguments: object) -> tuple[list[str], dict[str, str]]:
    """The command and its environment."""
    paths = [str(Path(__file__).parents[2]), *(str(path) for path in sys.path if path)]
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return command, {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
