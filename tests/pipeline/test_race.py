"""Races of tiny checkpoints, and of a scripted server's models, whose skill is in their names."""

import json
import re
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evalharness import evaluate
from evalharness.cli import report
from evalharness.cli.evaluate import COMMAND, run_many
from evalharness.errors import UserError
from evalharness.generate.engine import Engine
from evalharness.rank.local.folders import found_runs
from evalharness.report.stage import make_report
from evalharness.results.run_folder import find_runs, read_run
from evalharness.run import race
from tests.backends.servers import completion, scripted_server  # noqa: F401

RUN_FACTS = ("created", "generate_seconds", "load_seconds")


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def sweep(*overrides, out="race"):
    typed = dict(override.split("=", 1) for override in [*overrides, f"out={out}"])
    status = run_many(COMMAND.cells([f"{key}={value}" for key, value in typed.items()]))
    return status, [read_run(folder) for folder in find_runs(Path(out))]


def sizes(runs):
    return {run.summary["model"].split("/")[-1]: len(run.samples) for run in runs}


@pytest.fixture
def checkpoints(keys, save_checkpoint):
    """The golds are what the first and third say, and the others say something else."""
    for number, seed in enumerate([0, 1, 0, 2], 1):
        save_checkpoint(Path(f"ckpts/{number}"), seed)
    with Path("ckpts/3/config.json").open(
        "a"
    ) as file:  # Or it would share the first one's samples.
        file.write("\n")
    Path("same.py").write_text("def grade(response, gold):\n    return ascii(response) == gold\n")
    keys = [*keys, "max_new_tokens=4", "dataset.grader=same.py:grade", "model.chat=false"]
    write_rows("quiz.jsonl", [{"problem": f"{n * 7919}", "answer": "?"} for n in range(64)])
    said = evaluate(keys, runs="apart", quiet=True).samples
    rows = [{"problem": one["problem"], "answer": ascii(one["response"])} for one in said]
    write_rows("quiz.jsonl", rows)
    return [*keys, "model.path=ckpts/*"]


@pytest.fixture
def server(scripted_server):  # noqa: F811
    """The model `70` solves 70% of the problems, and `70-10` solves 10% of those with a B."""

    def answer(body):
        problem = body["messages"][-1]["content"]
        skill = body["model"].split("-")[-1 if "B" in problem else 0]
        right = int(re.search(r"\d+", problem)[0]) * 37 % 100 < int(skill)
        return 200, completion(rf"\boxed{{{int(right)}}}")

    scripted_server.answer = answer
    return scripted_server


@pytest.fixture
def served(keys, server):
    write_rows("quiz.jsonl", [{"problem": f"A{n}", "answer": 1} for n in range(100)])
    return [*keys, f"model.base_url={server.base_url}", "model.revision=1", "race=true"]


def test_survivors_equal_a_plain_sweeps_runs_and_the_dropped_are_marked(checkpoints, loads, capsys):
    loads.clear()
    status, raced = sweep(*checkpoints, "race=true")
    assert (status, sizes(raced)) == (0, {"1": 64, "2": 16, "3": 64, "4": 16})
    assert [folder.name for folder in loads] == ["1", "2", "3", "4", "1", "3", "1"]
    assert "Dropped after 16, behind ckpts/1: ckpts/2, ckpts/4" in capsys.readouterr().err

    _, whole = sweep(*checkpoints, "runs=fresh", out="whole")
    for ours, theirs in zip(raced[::2], whole[::2], strict=True):
        for name in ("samples.jsonl", "config.yaml"):
            assert (ours.folder / name).read_bytes() == (theirs.folder / name).read_bytes()
    ours, theirs = (runs[0].summary | dict.fromkeys(RUN_FACTS) for runs in (raced, whole))
    assert ours == theirs

    summary, samples = raced[1]
    assert summary["dropped"] == {"after": 16, "of": 64, "behind": "ckpts/1"}
    assert (summary["complete"], summary["problems"]) == (False, 16)
    assert all(one in whole[1].samples for one in samples) and samples != whole[1].samples[:16]
    cells = json.loads(Path("race/sweep.json").read_bytes())["cells"]
    assert ["dropped" in cell for cell in cells] == [False, True, False, True]
    assert sum(pq.read_table("race/sweep.parquet")["dropped"].to_pylist()) == 32
    assert {run.model for run in found_runs("race").runs} == {"ckpts/1", "ckpts/3"}
    assert not Path("race/.unfinished").exists()

    _, after = sweep(*checkpoints, out="after")
    assert [run.summary["reused_samples"] for run in after] == [64, 16, 64, 16]
    make_report(report.COMMAND.compose(["inputs=[race,after]", "out=both"]))
    assert "dropped" in Path("race/table.md").read_text()
    assert "dropped" not in Path("both/table.md").read_text()


def test_a_killed_race_resumes_to_the_same_rows_and_pays_once(checkpoints, monkeypatch):
    _, expected = sweep(*checkpoints, "race=true", "runs=fresh", out="expected")
    step, ended = Engine.step, []

    def killed_in_the_second_round(engine):
        if len(ended) >= 70 and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt
        ended.extend(results := step(engine))
        return results

    monkeypatch.setattr(Engine, "step", killed_in_the_second_round)
    with pytest.raises(KeyboardInterrupt):
        sweep(*checkpoints, "race=true")
    _, resumed = sweep(*checkpoints, "race=true")
    assert [run.samples for run in resumed] == [run.samples for run in expected]
    assert len(ended) == sum(run.summary["generated_samples"] for run in expected)


def test_slow_weights_load_less_often_and_end_alike(checkpoints, loads, monkeypatch):
    monkeypatch.setattr(race, "_SLOW_LOAD_SECONDS", 0)
    monkeypatch.setattr(race, "_WORK_PER_LOAD", 10**9)
    loads.clear()
    _, raced = sweep(*checkpoints, "race=true", "reuse=false")
    assert sizes(raced) == {"1": 64, "2": 16, "3": 64, "4": 16}
    assert Counter(folder.name for folder in loads) == {"1": 2, "2": 1, "3": 1, "4": 1}


def test_prompts_race_on_one_load(checkpoints, loads):
    loads.clear()
    status, raced = sweep(*checkpoints, "model.path=ckpts/1", "prompt=qa,plain", "race=true")
    assert (status, [len(run.samples) for run in raced], len(loads)) == (0, [16, 64], 1)


def test_the_fewest_bits_win(keys, save_checkpoint):
    from safetensors.numpy import load_file, save_file

    for name, scale in {"flat": 0, "sure": 8}.items():  # Random and sure of itself is worst.
        file = save_checkpoint(Path("arm", name)) / "model.safetensors"
        weights = load_file(file)
        save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * scale}, file)
    write_rows("quiz.jsonl", [{"text": f"Document {n}" + "." * (n % 9)} for n in range(90)])
    _, (flat, sure) = sweep(*keys, "model.path=arm/*", "dataset.scoring=perplexity", "race=true")
    assert flat.summary["complete"] and "dropped" in sure.summary


def test_several_samples_of_a_problem_stay_together(served, server):
    status, raced = sweep(*served, "model.path=0,90", "samples=3", "temperature=1")
    assert (status, sizes(raced), len(server.bodies)) == (0, {"0": 75, "90": 300}, 375)
    assert set(Counter(one["id"] for one in raced[0].samples).values()) == {3}


def test_several_datasets_race_on_their_average_whatever_their_sizes(served):
    write_rows("small.jsonl", [{"problem": f"B{n}", "answer": 1} for n in range(40)])
    models = "model.path=90-0,50-100,0-0"  # The first solves most, and the second averages best.
    status, raced = sweep(*served, models, "dataset.path=quiz.jsonl,small.jsonl")
    dropped = Counter(run.summary["model"] for run in raced if "dropped" in run.summary)
    assert (status, dropped["50-100"], dropped["0-0"]) == (0, 0, 2)


def test_a_leader_that_fails_gives_back_those_that_it_beat(checkpoints, monkeypatch, capsys):
    submit = Engine.submit

    def fail_late(engine, requests):
        if len(requests) > 16 and not Path("failed").exists():
            Path("failed").touch()
            raise UserError("out of memory")
        return submit(engine, requests)

    monkeypatch.setattr(Engine, "submit", fail_late)
    status, raced = sweep(*checkpoints, "model.path=ckpts/1,ckpts/2,./absent", "race=true")
    assert (status, sizes(raced)) == (1, {"2": 64})
    assert "Back in the race" in capsys.readouterr().err


def test_a_candidate_is_not_dropped_for_its_errors(served, server):
    answer = server.answer

    def refuse_the_best(body):
        problem = int(re.search(r"\d+", body["messages"][-1]["content"])[0])
        refused = body["model"] == "100" and problem % 10
        return (400, {"error": {"message": "too long"}}) if refused else answer(body)

    server.answer = refuse_the_best
    status, raced = sweep(*served, "model.path=100,90")
    assert (status, sizes(raced)) == (1, {"100": 100, "90": 100})


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["limit=10,20"], "same problems"),
        (["race=true,false"], "one value"),
        (["dataset.grader=own.py:grade", "dataset.metric=length"], "no known bounds"),
    ],
)
def test_what_cannot_be_raced_is_refused_before_any_work(served, server, overrides, cause):
    Path("own.py").write_text("def grade(response, gold):\n    return {'score': 1, 'length': 9}\n")
    with pytest.raises(UserError, match=cause):
        sweep(*served, "model.path=0,90", *overrides)
    assert not server.bodies


def test_a_prompt_that_does_not_fit_is_found_before_any_round(checkpoints, loads):
    with Path("quiz.jsonl").open("a") as file:
        file.write(json.dumps({"problem": "word " * 200, "answer": "?"}))
    loads.clear()
    assert (sweep(*checkpoints, "race=true"), loads) == ((1, []), [])


def test_a_race_on_a_server_with_no_revision_resumes_too(served, server, monkeypatch):
    keys, visit = [*served, "model.revision=null", "model.path=0,90"], race.Race._visit

    def killed_in_the_last_round(self, folders, end, progress):
        if end == 100:
            raise KeyboardInterrupt
        return visit(self, folders, end, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(race.Race, "_visit", killed_in_the_last_round)
        sweep(*keys)
    _, resumed = sweep(*keys)
    assert [run.summary["reused_samples"] for run in resumed] == [25, 25]


def test_one_run_is_no_race(keys):
    with pytest.raises(UserError, match="needs candidates"):
        evaluate(keys, race=True)
