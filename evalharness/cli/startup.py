"""A quicker start for the commands that run none of a user's code."""

import gc
import sys
from importlib.abc import MetaPathFinder


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_lean() -> None:
    gc.disable()  # The rows live until the process ends, so looking for cycles only costs time.
    # pyarrow takes 0.1 s to import pandas, only to ask whether a list is a Series.
    sys.meta_path.insert(0, _NoPandas())
