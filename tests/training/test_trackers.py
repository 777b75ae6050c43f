"""The real clients, on local files alone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from evalharness import evaluate
from evalharness.cli.evaluate import COMMAND, run_many
from evalharness.errors import UserError

ACCURACY = "eval/rows/accuracy"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}_DIR": tmp_path / kind for kind in ("CONFIG", "CACHE", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def log(small, tiny_llama):
    """Evaluates a step whose accuracy is a hundredth of it."""

    def run(tracker, step, **keys):
        grader = {"grader": lambda response, gold: step / 100}
        path = f"model.path={tiny_llama}"
        return evaluate(small, grader, path, keys, log=[tracker], step=step, quiet=True)

    return run


def tensorboard_curves():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    readers = [EventAccumulator(str(one)).Reload() for one in Path("runs/tensorboard").iterdir()]
    return [
        {
            tag: [(one.step, one.value) for one in reader.Scalars(tag)]
            for tag in reader.Tags()["scalars"]
        }
        for reader in readers
    ]


def test_tensorboard_gets_one_curve_for_the_steps_of_a_training_run(log):
    log("tensorboard", 25)
    done = log("tensorboard", 50)
    log("tensorboard", 75, limit=2)

    (curve,) = tensorboard_curves()
    assert curve[ACCURACY] == [(25, 0.25), (50, 0.5)]
    assert curve["eval/rows/limit=2/accuracy"] == [(75, 0.75)]
    assert "log: []" in (done.folder / "config.yaml").read_text()


def test_a_sweep_logs_each_training_run_and_names_what_else_it_varies(save_checkpoint):
    for folder in ("a/checkpoint-200", "a/checkpoint-1000", "b/checkpoint-7"):
        save_checkpoint(Path(folder))
    keys = "model.path=*/checkpoint-* dataset=starter limit=1 max_new_tokens=1 kernels=plain"

    run_many(COMMAND.cells([*keys.split(), "prompt=plain,boxed", "log=[tensorboard]"]))

    curves = [one["eval/starter/prompt=plain/limit=1/accuracy"] for one in tensorboard_curves()]
    assert sorted([step for step, _ in curve] for curve in curves) == [[7], [200, 1000]]


def wandb_rows(folder):
    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        for record in map(json.loads, subprocess.check_output(command).splitlines()):
            if record["type"] == "history":
                yield record["history"]["item"] | {"file": file.name}


def test_wandb_gets_one_run_for_a_curve_and_the_users_run_is_joined(log):
    import wandb

    try:
        for step in (25, 50):
            log("wandb", step)
        assert wandb.run is None
        with wandb.init(settings=wandb.Settings(console="off", x_disable_stats=True)) as theirs:
            for step in (10, 20):
                log("wandb", step)
            theirs.log({"loss": 1}, step=20)
            log("wandb", 30)
            theirs.log({"reward": 2}, step=20)
            assert wandb.run is theirs
    finally:
        wandb.teardown()

    ours, joined = list(wandb_rows("runs")), list(wandb_rows("."))
    assert [(row["eval/step"], row[ACCURACY]) for row in ours] == [(25, 0.25), (50, 0.5)]
    assert len({row["file"] for row in ours}) == 1
    assert [(row["eval/step"], row[ACCURACY]) for row in joined] == [
        (n, n / 100) for n in (10, 20, 30)
    ]
    assert (joined[-1]["loss"], joined[-1]["reward"]) == (1, 2)


def test_mlflow_gets_one_run_for_a_curve_and_the_users_run_is_joined(log):
    import mlflow

    def curve(run, name=ACCURACY):
        return sorted(
            (one.step, one.value) for one in client.get_metric_history(run.info.run_id, name)
        )

    for step in (25, 50):
        log("mlflow", step, samples=2, temperature=1)
    client = mlflow.MlflowClient()
    with mlflow.start_run() as theirs:
        log("mlflow", 75)
        assert mlflow.active_run().info.run_id == theirs.info.run_id
        assert client.get_run(theirs.info.run_id).info.status == "RUNNING"

    (ours,) = client.search_runs([client.get_experiment_by_name("evalharness").experiment_id])
    assert (curve(ours), ours.info.status) == ([(25, 0.25), (50, 0.5)], "FINISHED")
    assert curve(ours, "eval/rows/pass_at_2") == [(25, 0), (50, 0)]
    assert curve(theirs) == [(75, 0.75)]


def test_a_tracker_that_fails_loses_no_result(log, caplog):
    Path("runs").mkdir()
    Path("runs/tensorboard").touch()

    done = log("tensorboard", 25)

    assert (done.folder / "summary.json").is_file()
    assert "logging them to tensorboard failed" in caplog.text


def test_a_missing_or_misspelt_tracker_is_found_before_any_work(log, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r'pip install ".\[wandb\]"'):
        log("wandb", 1)
    with pytest.raises(UserError, match="Did you mean mlflow"):
        log("mlfow", 1)
    assert not Path("runs").exists()
