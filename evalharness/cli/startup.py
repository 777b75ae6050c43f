"""A quicker start for the commands that run none of a user's code."""

import sys
from importlib.abc import MetaPathFinder


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def hide_pandas() -> None:
    """pyarrow takes 0.1 s to import it, only to ask whether a list is a Series."""
    sys.meta_path.insert(0, _NoPandas())
