import os
import subprocess
import sys

from tests.pipeline.conftest import keys  # noqa: F401


def test_a_stdout_with_no_plus_minus_sign_stops_nothing(keys):  # noqa: F811
    from_python = "import evalharness, sys; evalharness.evaluate(sys.argv[1:])"
    for arguments in (
        ["-m", "evalharness", "-m", *keys, "seed=0,1", "out=sweep"],
        ["-m", "evalharness", *keys, "out=run"],
        ["-m", "evalharness.report", "inputs=[sweep]"],
        ["-m", "evalharness.grade", "input=run"],
        ["-c", from_python, *keys],
    ):
        env = os.environ | {"PYTHONIOENCODING": "ascii"}
        done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert rb"\xb1" in done.stdout
