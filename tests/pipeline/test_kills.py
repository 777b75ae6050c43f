"""Commands of several parts, killed at random moments by SIGKILL and Ctrl-C, and run again."""

import json
import signal
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter
from pathlib import Path

import pytest

from evalharness import evaluate
from evalharness.results.run_folder import find_runs, read_samples
from evalharness.run import sweep
from tests.backends.servers import completion, scripted_server  # noqa: F401

EPISODE = """
from evalharness.tasks import Generate, Grade

def episode(problem):
    turns = [*problem.messages]
    for _ in range(3):
        response = yield Generate(turns)
        turns += [response.message, {"role": "user", "content": "Again."}]
    return (yield Grade(response))
"""


@pytest.fixture
def judge(scripted_server):  # noqa: F811
    def answer(body):
        right = zlib.crc32(json.dumps(body["messages"]).encode()) % 2
        return 200, completion(f"Verdict: {'correct' if right else 'incorrect'}")

    scripted_server.answer = answer
    return scripted_server


@pytest.fixture
def suite(keys, judge):
    """Three benchmarks: one plain, one of several turns, and one that a server judges."""
    Path("turns.py").write_text(EPISODE)
    Path("conf/dataset").mkdir(parents=True)
    for name, text in {
        "one": "",
        "turns": "task: turns.py:episode",
        "judged": "grader: judge",
    }.items():
        rows = [{"problem": f"{name} {n * 7919}", "answer": n % 2} for n in range(24)]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        Path(f"conf/dataset/{name}.yaml").write_text(f"path: {name}.jsonl\n{text}")
    judged = ["judge.path=model", f"judge.base_url={judge.base_url}"]
    kept = [key for key in keys if not key.startswith(("dataset.", "max_new"))]
    return [*kept, "max_new_tokens=6", "batch_size=4", "suite=[one,turns,judged]", *judged]


def kills_survived(keys, seed, trials):
    killer = [sys.executable, Path(__file__).with_name("killer.py"), str(seed), str(trials)]
    done = subprocess.run([*killer, "--config-dir=conf", *keys], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr

    def ending(trial):
        out = Path(trial, "out")
        rows = {run.name: read_samples(run) for run in find_runs(out)}
        return rows, sorted(path.relative_to(out) for path in out.rglob("*"))

    for trial in map(str, range(trials)):
        assert ending(trial) == ending("whole")
        paid = Counter(Path(trial, "paid").read_text().splitlines())
        assert paid.total() - len(paid) <= 2  # A kill can fall between an answer and its write.
    return int(done.stdout.split()[-1])


def test_a_race_on_a_suite_with_turns_and_a_judge_ends_alike_and_pays_once(suite, save_checkpoint):
    save_checkpoint(Path("ckpts/1"), 0)
    save_checkpoint(Path("ckpts/2"), 1)
    race = ["-m", *suite[1:], "model.path=ckpts/*", "race=true"]
    assert kills_survived(race, seed=0, trials=1) > 0


def test_ctrl_c_while_a_servers_client_starts_does_not_hang(suite, monkeypatch):
    from anyio import from_thread

    start = from_thread.run_eventloop

    def interrupted(*given, **keys):
        time.sleep(0.05)  # Until its starter waits for it.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        start(*given, **keys)

    monkeypatch.setattr(from_thread, "run_eventloop", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        evaluate(suite, config_dir="conf", quiet=True)
    signal.signal(signal.SIGINT, before)
    assert not [one for one in threading.enumerate() if "portal" in one.name]


def test_a_judges_replies_outlast_a_kill_after_the_last_run(suite, judge, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweep, "write_comparison", interrupt)
        evaluate(suite, "out=out", config_dir="conf", quiet=True)

    again = evaluate(suite, "out=out", "judge.concurrency=2", config_dir="conf", quiet=True)

    assert again["judged"].summary["judge_tokens"] == 0
