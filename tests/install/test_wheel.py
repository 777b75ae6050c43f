"""Every command, installed outside the checkout, with only the libraries that the core needs."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Set where this interpreter is itself a clean install, and there is time to compile kernels.
INSTALLED = bool(os.environ.get("EVALHARNESS_INSTALLED"))


def needed_by(requirements):
    """The names of these distributions, and of all that they need."""
    seen, waiting = set(), [Requirement(one) for one in requirements]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in ["", *requirement.extras]:
            if name != "evalharness" and (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, distribution(name).requires or [])
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if INSTALLED:
        return sys.executable
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for library in map(distribution, needed_by(PROJECT["dependencies"])):
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(library.locate_file(top))
    return folder / "bin/python"


@pytest.fixture
def run(python, tmp_path):
    def run(*arguments):
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [python, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("command", ["", ".grade", ".rank", ".report"])
def test_each_command_has_help(run, command):
    text = run("-m", f"evalharness{command}", "--help")
    assert f"evalharness{command} " in text or f"evalharness {command[1:]} " in text


def test_a_users_presets_are_swept_graded_ranked_and_compared(run, tiny_llama, tmp_path):
    files = {
        "mes données.csv": "problem,answer\nOne?,1\nNone?,0\n",
        "my conf/dataset/quiz.yaml": "path: mes données.csv\n",
        "my conf/prompt/terse.yaml": "template: 'Briefly: {problem}'\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    keys = [f"model.path={tiny_llama}", "dataset=quiz", "device=cpu", "max_new_tokens=16"]
    keys.append(f"kernels={'fast' if INSTALLED else 'plain'}")

    run("-m", "evalharness", "--config-dir", "my conf", "-m", *keys, "prompt=terse,boxed")
    summaries = {path: json.loads(path.read_text()) for path in tmp_path.rglob("summary.json")}
    cells = {one["prompt"]: path.parent for path, one in summaries.items()}
    assert set(cells) == {"terse", "boxed"}
    assert 'id="chunk0"' in (cells["terse"] / "report.html").read_text(encoding="utf-8")

    run("-m", "evalharness.rank", "registry=runs", "by=prompt", "out=ranked")
    ranking = json.loads((tmp_path / "ranked/id_eval_ranking.json").read_text())
    assert {row["model"] for row in ranking["ranked"]} == {"terse", "boxed"}
    assert "terse" in run("-m", "evalharness.report", f"inputs=[{cells['terse'].parent}]")
    run("-m", "evalharness.grade", f"input={cells['terse']}", "out=graded")
    assert (tmp_path / "graded/samples.parquet").is_file()

    script = rf"""
import evalharness, evalharness.rank.registry.server
from evalharness.grade import grade
summary, _ = evalharness.evaluate({keys}, prompt="terse", config_dir="my conf", quiet=True)
print(summary["reused_samples"], grade(r"\boxed{{(x+1)^2}}", "x^2+2x+1").correct)
print(evalharness.__file__)
"""
    result, file = run("-c", script).splitlines()
    assert result == "2 True"
    assert "site-packages" in file


@pytest.mark.skipif(INSTALLED, reason="needs the dev extra")
def test_nothing_that_is_pinned_is_unused():
    optional = PROJECT["optional-dependencies"]
    extras = [one for name in optional.keys() - {"vllm"} for one in optional[name]]
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    if distribution("torch").version.partition("+")[0] != pins["torch"]:
        pytest.skip("needs the pinned versions")
    used = needed_by(PROJECT["dependencies"] + extras)
    assert set(map(canonicalize_name, pins)) - used == set()
