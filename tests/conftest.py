import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of datasets and labelled responses that the project does not ship."""
    folder = os.environ.get("EVALHARNESS_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set EVALHARNESS_SHARED to the folder of shared test data")
    return Path(folder).resolve()
