import json
from pathlib import Path

import pytest
import torch

from evalharness import evaluate
from evalharness.generate.engine import Engine

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a tiny model and a busy machine, torch's threads mostly wait on each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def keys(tiny_llama, tmp_path, monkeypatch):
    """Overrides for a small float32 run, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    rows = [
        {"problem": f"{n * 7919} is {'odd ' * (n % 5)}{n}", "answer": n % 2, "level": n % 3}
        for n in range(24)
    ]
    Path("quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    engine = ["device=cpu", "dtype=float32", "kernels=plain", "max_new_tokens=32"]
    return [f"model.path={tiny_llama}", "dataset.path=quiz.jsonl", "prompt=plain", *engine]


@pytest.fixture
def run(keys):
    return lambda *overrides: evaluate(keys, overrides, quiet=True)


@pytest.fixture
def loads(monkeypatch):
    """The folder of each engine that is made."""
    made, init = [], Engine.__init__

    def counted(self, folder, settings):
        made.append(folder)
        init(self, folder, settings)

    monkeypatch.setattr(Engine, "__init__", counted)
    return made
