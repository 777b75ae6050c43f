"""For tests that hold a library to what its pinned version does."""

import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest
from packaging.version import Version

_REQUIREMENTS = Path(__file__).parent.parent / "requirements.txt"


def need_pinned(package, why):
    """Skips beside an older version, or none."""
    pinned = re.search(rf"^{package}==(\S+)", _REQUIREMENTS.read_text(), re.MULTILINE)[1]
    try:
        is_older = Version(version(package)) < Version(pinned)
    except PackageNotFoundError:
        is_older = True
    if is_older:
        pytest.skip(f"needs {package} {pinned}: {why}")
