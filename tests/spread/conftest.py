import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.pipeline.conftest import keys, one_thread, run  # noqa: F401


@pytest.fixture
def start(keys):  # noqa: F811
    """Starts the command as a user would. What is still running at the end is killed."""
    started = []

    def start(*overrides, env=None):
        command = [sys.executable, "-m", "evalharness", *keys, *overrides]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(command, env=os.environ | (env or {}), **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.stdout.close()
        process.wait()


@pytest.fixture
def wait_for():
    def wait_for(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return found

    return wait_for


@pytest.fixture
def saved():
    """The bytes of samples that the store holds."""
    return lambda: sum(path.stat().st_size for path in Path("runs").rglob("*.samples"))
