import subprocess
import sys
from pathlib import Path

import pytest

from evalharness import evaluate
from evalharness.cli.evaluate import COMMAND, run_many, run_one
from evalharness.errors import UserError
from tests.backends.servers import completion, scripted_server  # noqa: F401


def tree():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def cells(*overrides):
    return COMMAND.cells([f"{k}={v}" for k, v in dict(o.split("=", 1) for o in overrides).items()])


def work(run):
    return [run.summary[key] for key in ("samples", "stored_samples", "most_tokens")]


def test_it_shows_the_prompt_and_the_work_and_touches_nothing(keys, loads, capsys):
    before = tree()
    assert run_one(COMMAND.compose([*keys, "dry_run=true", "out=mine"])) == 0
    assert (tree(), loads) == (before, [])
    printed = capsys.readouterr()
    assert "0 is 0<|im_end|>" in printed.err and f"{24 * 32}" in printed.out


def test_it_counts_what_is_stored_and_what_would_be_continued(run):
    first = run("limit=6", "max_new_tokens=4")
    cut = sum(one["finish_reason"] == "length" for one in first.samples)
    before = tree()
    assert work(run("dry_run=true", "max_new_tokens=4")) == [24, 6, 18 * 4]
    assert work(run("dry_run=true", "limit=6")) == [6, 6 - cut, cut * 28] and cut
    assert work(run("dry_run=true", "limit=6", "reuse=false", "samples=2")) == [12, 0, 6 * 32]
    assert tree() == before


def test_a_suite_gives_a_result_for_each_benchmark(keys):
    Path("data").mkdir()
    Path("data/arc_easy.jsonl").write_text('{"question":"?","choices":["a","bc"],"answerKey":"B"}')
    own = [key for key in keys if not key.startswith(("dataset.", "prompt"))]
    runs = evaluate(own, "suite=[starter,arc_easy]", data_dir="data", limit=2, dry_run=True)
    assert {name: work(runs[name]) for name in runs} == {
        "starter": [2, 0, 64],
        "arc_easy": [1, 0, 5],
    }


def test_every_fault_of_a_sweep_is_named_at_once(keys, tiny_llama):
    Path("long.jsonl").write_text(f'{{"problem": "{"word " * 200}", "answer": 1}}')
    datasets = "dataset.path=quiz.jsonl,long.jsonl,absent.csv"
    with pytest.raises(UserError) as raised:
        run_many(
            cells(*keys, f"model.path={tiny_llama},./nothing", datasets, "dry_run=true", "out=.")
        )
    for cause in ("no room", "No file absent.csv", "neither a folder", "not empty"):
        assert str(raised.value).count(cause) == 1


def test_a_server_is_sent_nothing(keys, scripted_server):  # noqa: F811
    before, address = tree(), scripted_server.base_url
    dry = evaluate(keys, "model.path=m", f"model.base_url={address}", dry_run=True, quiet=True)
    assert (work(dry), scripted_server.bodies, tree()) == ([24, 0, 24 * 32], [], before)


def test_no_weights_are_downloaded(keys, mock_hub, tiny_llama):
    mock_hub.repos["models/org/tiny"] = {one.name: one.read_bytes() for one in tiny_llama.iterdir()}
    line = [sys.executable, "-m", "evalharness", *keys[1:], "model.path=org/tiny", "dry_run=true"]
    env = mock_hub.env | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(line, capture_output=True, text=True, env=env)
    assert done.returncode == 0 and "<|im_start|>" in done.stderr
    assert "not downloaded" in done.stdout
    assert not any("safetensors" in path for path in mock_hub.requests)
