import json
import shutil

import pytest

from evalharness.cli.rank import COMMAND, run
from evalharness.errors import UserError

KEY = "sk-this-must-stay-in-the-config"


@pytest.fixture
def rank(tmp_path):
    def ranked(*keys, path=tmp_path / "jobs"):
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        keys = ["registry=harbor", f"registry.path={path}", *keys, f"out={out}", "draws=400"]
        run(COMMAND.cells(keys, None, sweep=False)[0].config, keys)
        return out

    return ranked


def table(out):
    return json.loads((out / "id_eval_ranking.json").read_text())


def scores(out):
    return {
        row["model"]: {name: cell["accuracy"] for name, cell in row["scores"].items()}
        for row in table(out)["ranked"]
    }


def rules(out):
    from pyarrow.parquet import read_table

    return {row["job_name"]: row["rule"] for row in read_table(out / "audit.parquet").to_pylist()}


@pytest.fixture
def job(tmp_path):
    """`rewards` has a list for each task. A text in it is an exception, which left no reward."""

    def write(name, model, rewards, dataset="shell", provider=None, finished=True, total=None):
        folder, trials = tmp_path / "jobs" / name, sum(map(len, rewards))
        for task, attempts in enumerate(rewards):
            for attempt, reward in enumerate(attempts):
                failed = isinstance(reward, str)
                named = reward if isinstance(reward, dict) else {"reward": reward}
                result = {
                    "task_name": f"{'a-long-name-' * 3}{task}",
                    "source": dataset,
                    "config": {"agent": {"env": {"API_KEY": KEY}}},
                    "agent_info": {
                        "name": "terminus-2",
                        "model_info": {"name": model, "provider": provider},
                    },
                    "verifier_result": None if failed or reward is None else {"rewards": named},
                    "exception_info": {"exception_type": reward} if failed else None,
                }
                trial = folder / f"{model}-{dataset}-{task}__{attempt}"
                trial.mkdir(parents=True)
                (trial / "result.json").write_text(json.dumps(result))
        config = {"n_attempts": len(rewards[0]), "agents": [{"kwargs": {"api_key": KEY}}]}
        ended = "2026-05-01T10:00:00" if finished else None
        (folder / "config.json").write_text(json.dumps(config))
        summary = {"finished_at": ended, "n_total_trials": total or trials}
        (folder / "result.json").write_text(json.dumps(summary))
        return folder

    return write


def test_a_real_job_scores_seven_of_twelve_and_has_too_many_errors(shared, rank):
    folder = shared / "tasks" / "harbor"
    for path in (folder, folder / "toy-job"):
        assert rules(rank(path=path)) == {"toy-job": "validity"}
        allowed = scores(rank("rules.max_errors=0.3", path=path))
        assert allowed == {"example/toy-model": {"toy": pytest.approx(7 / 12)}}


def test_each_dataset_is_a_column_and_a_snapshot_repeats_it_without_any_key(job, rank, tmp_path):
    for model, solved in {"arm": 10, "arm-45": 15}.items():
        job(f"{model}-a", model, [[1, 1]] * solved + [[0, 1]] * (20 - solved))
        job("both", model, [[0.5]] * solved + [[0]] * (20 - solved), dataset="patches")
    out = rank()
    assert scores(out) == {
        "arm-45": {"patches": 0.375, "shell": 0.875},
        "arm": {"patches": 0.25, "shell": 0.75},
    }
    shutil.rmtree(tmp_path / "jobs")
    assert table(rank("registry=snapshot", path=out)) == table(out)
    assert not [one for one in out.rglob("*.*") if KEY.encode() in one.read_bytes()]


def test_pairing_by_task_sees_a_small_steady_lead(job, rank):
    for model, solved in {"ahead": 58, "behind": 50, "level": 57}.items():
        job(model, model, [[1]] * solved + [[0]] * (100 - solved))
    ranks = {row["model"]: row["rank_interval"] for row in table(rank())["ranked"]}
    assert ranks == {"ahead": [1, 2], "level": [1, 2], "behind": [3, 3]}
    assert list(scores(rank("stubs=[level,behind]"))) == ["level", "behind"]


def test_only_sound_jobs_on_the_columns_tasks_count(job, rank, caplog):
    good = [[1]] * 18
    job("whole", "a", [*good, [None], ["RuntimeError"]])
    job("smoke", "a", [[1]] * 3)
    job("running", "a", [[1]] * 30, finished=False)
    job("no-rewards", "a", [[1]] * 17 + [[None]] * 3)
    job("several-rewards", "a", [*good, [{"x": 1, "y": 0}], [1]])
    job("timed-out", "b", [[{"passed": 1}]] * 10 + [["AgentTimeoutError"]] * 10)
    cut = job("cut", "c", [[1]] * 20)
    next(cut.glob("*/result.json")).write_text('{"task_name": "a-lo')
    (cut.parent / "latest").symlink_to(cut.parent)
    out = rank()
    assert scores(out) == {"c": {"shell": 0.95}, "a": {"shell": 0.9}, "b": {"shell": 0.5}}
    assert {name: rule for name, rule in rules(out).items() if rule != "kept"} == {
        "smoke": "tasks",
        "running": "unfinished",
        "no-rewards": "validity",
        "several-rewards": "unscored",
    }
    assert "result.json is not valid JSON" in caplog.text


def test_one_name_from_two_providers_is_two_models(job, rank):
    job("one", "tuned", [[1], [0]], provider="north")
    job("two", "tuned", [[1], [1]], provider="south")
    assert scores(rank()) == {"south/tuned": {"shell": 1}, "north/tuned": {"shell": 0.5}}


def test_a_folder_without_jobs_is_named(rank, tmp_path):
    with pytest.raises(UserError, match="There is no folder"):
        rank()
    with pytest.raises(UserError, match=r"no result\.json of a Harbor trial"):
        rank(path=tmp_path)
