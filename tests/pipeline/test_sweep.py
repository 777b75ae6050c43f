import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evalharness.cli.evaluate import COMMAND, run_many
from evalharness.errors import UserError
from evalharness.generate.engine import Engine
from evalharness.report.progress import Progress
from evalharness.results.run_folder import find_runs, read_run
from evalharness.run import pipeline


@pytest.fixture
def run_sweep(keys):
    def run_sweep(*overrides):
        typed = {override.partition("=")[0] for override in overrides}
        others = [key for key in keys if key.partition("=")[0] not in typed]
        return run_many(COMMAND.cells([*others, *overrides, "limit=6", "out=sweep"]))

    return run_sweep


def cells():
    return [read_run(folder) for folder in find_runs(Path("sweep"))]


def test_each_model_loads_once_though_typed_last(run_sweep, run, save_checkpoint, loads):
    folders = [save_checkpoint(Path(f"arm/step-{n}").absolute(), n) for n in (9, 10)]
    assert run_sweep("prompt=plain,qa", "seed=0,1", "temperature=1", "model.path=arm/step-*") == 0
    assert loads == folders

    table = pq.read_table("sweep/sweep.parquet")
    assert table.num_rows == 8 * 6
    last = table.to_pylist()[-6:]
    assert [last[0][key] for key in ("model", "prompt_name", "seed")] == ["arm/step-10", "qa", 1]
    keys = ["model.path=arm/step-10", "prompt=qa", "seed=1", "temperature=1", "limit=6"]
    alone = run(*keys, "reuse=false").samples
    assert cells()[-1].samples == alone
    assert [row["response"] for row in last] == [row["response"] for row in alone]
    assert Path("sweep/report.html").is_file()


def test_a_failed_cell_is_a_row_and_loses_no_other(run_sweep, tiny_llama, capsys):
    assert run_sweep(f"model.path=/no/such/folder,{tiny_llama}") == 1
    assert [len(cell.samples) for cell in cells()] == [6]
    failed, _ = json.loads(Path("sweep/sweep.json").read_bytes())["cells"]
    assert "neither a folder nor a Hub id" in failed["error"]
    assert "model.path=/no/such/folder failed" in capsys.readouterr().out


def test_the_same_command_finishes_a_sweep_whose_cell_failed(
    run_sweep, save_checkpoint, tiny_llama
):
    assert run_sweep(f"model.path=./late,{tiny_llama}") == 1
    save_checkpoint(Path("late"), seed=1)
    assert run_sweep(f"model.path=./late,{tiny_llama}") == 0
    assert [cell.summary["reused_samples"] for cell in cells()] == [0, 6]
    with pytest.raises(UserError, match="not empty"):
        run_sweep(f"model.path=./late,{tiny_llama}")


def test_cells_keep_their_weights_when_a_trainer_overwrites_them(
    run_sweep, run, save_checkpoint, monkeypatch
):
    expected, write = run("limit=6", "prompt=qa", "runs=apart"), pipeline.write_run
    save_checkpoint(Path("live"))

    def then_overwrite(*arguments):
        save_checkpoint(Path("live"), seed=1)
        return write(*arguments)

    monkeypatch.setattr(pipeline, "write_run", then_overwrite)
    monkeypatch.setattr(pipeline, "_BACKLOG", 1)  # The second starts after the first has ended.
    assert run_sweep("model.path=live", "prompt=plain,qa") == 0
    assert {cell.summary["weights_hash"] for cell in cells()} == {expected.summary["weights_hash"]}
    assert cells()[1].samples == expected.samples


def test_a_datasets_column_survives_beside_the_sweeps_own(run_sweep):
    Path("quiz.jsonl").write_text('{"problem": "p", "answer": "1", "Model": "T", "seed": 99}')
    run_sweep("seed=0,1")
    row = pq.read_table("sweep/sweep.parquet").to_pylist()[1]
    assert (row["seed"], row["dataset_seed"], row["dataset_Model"]) == (1, 99, "T")


def test_datasets_with_unlike_columns_join_in_one_file(run_sweep):
    Path("a.jsonl").write_text('{"problem": "p", "answer": "1", "level": 1, "x": 1, "tags": ["t"]}')
    Path("b.jsonl").write_text('{"problem": "q", "answer": "1", "level": "easy", "x": 0.5}')
    run_sweep("dataset.path=a.jsonl,b.jsonl")
    assert pq.read_table("sweep/sweep.parquet", columns=["level", "x", "tags"]).to_pydict() == {
        "level": ["1", "easy"],
        "x": [1, 0.5],
        "tags": [["t"], None],
    }


def test_a_sweep_in_which_every_cell_fails_says_why(run_sweep, capsys):
    assert run_sweep("dataset.path=a.csv,b.csv") == 1
    assert "No file b.csv" in capsys.readouterr().out


def test_weights_that_fail_to_load_fail_each_of_their_cells(run_sweep, save_checkpoint):
    weights = save_checkpoint(Path("cut")) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert run_sweep("model.path=cut", "prompt=plain,qa") == 1
    first, second = json.loads(Path("sweep/sweep.json").read_bytes())["cells"]
    assert "model.safetensors" in first["error"] == second["error"]


def test_a_batch_size_sweep_generates_afresh_and_counts_flips(run_sweep, run, monkeypatch, capsys):
    run("limit=6")
    samples_of = pipeline.samples_of

    def flip_one_at_batch_size_5(plan, evaluation):
        samples = samples_of(plan, evaluation)
        if plan.config.batch_size == 5:
            samples[0] |= {"correct": not samples[0]["correct"], "score": 1 - samples[0]["score"]}
        return samples

    monkeypatch.setattr(pipeline, "samples_of", flip_one_at_batch_size_5)
    assert run_sweep("batch_size=1,2,5") == 0
    assert [cell.summary["generated_samples"] for cell in cells()] == [6, 6, 6]
    noise = json.loads(Path("sweep/sweep.json").read_bytes())["noise"]
    assert [(pair["flipped_verdicts"], pair["changed_responses"]) for pair in noise] == [
        (0, 0),
        (1, 0),
    ]
    assert "1 of 6 verdicts flipped" in capsys.readouterr().out


def test_an_interrupted_sweep_resumes_into_its_folder(run_sweep, monkeypatch):
    def interrupt_the_second(_, folder, plan):
        if plan.config.prompt.label == "qa":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline.Announcer, "__call__", interrupt_the_second)
        patch.setattr(pipeline, "_BACKLOG", 1)
        run_sweep("prompt=plain,qa")
    assert run_sweep("prompt=plain,qa") == 0
    assert [cell.summary["reused_samples"] for cell in cells()] == [6, 0]


def test_cells_share_one_batch(run_sweep, monkeypatch):
    steps = []
    monkeypatch.setattr(Progress, "add_tokens", lambda _, count: steps.append(count))
    assert run_sweep("seed=0,1,2", "temperature=1") == 0
    assert max(steps) > 12


def test_cells_in_flight_together_pay_once_for_what_they_share(run_sweep, run):
    assert run_sweep("max_new_tokens=4,32", "dataset.grader=math,exact") == 0
    alone = run("limit=6", "runs=alone")
    assert cells()[2].samples == alone.samples
    paid = sum(cell.summary["generated_tokens"] for cell in cells())
    assert paid == alone.summary["generated_tokens"]


def test_an_engines_failure_is_laid_to_the_cell_that_causes_it(run_sweep, monkeypatch):
    submit, step, poisoned = Engine.submit, Engine.step, set()

    def note(engine, requests):
        if requests[0].sampling.temperature == 2:
            poisoned.add(engine)
        return submit(engine, requests)

    def fail(engine):
        if engine in poisoned:
            raise UserError("too hot")
        return step(engine)

    monkeypatch.setattr(Engine, "submit", note)
    monkeypatch.setattr(Engine, "step", fail)
    assert run_sweep("temperature=1,2,3") == 1
    listed = json.loads(Path("sweep/sweep.json").read_bytes())["cells"]
    assert [cell["error"] for cell in listed] == [None, "too hot", None]


def test_what_cells_share_is_printed_once(run_sweep, save_checkpoint, capsys):
    for step in range(1, 5):
        save_checkpoint(Path(f"arm/step-{step}"), step)
    run_sweep("model.path=arm/*", "prompt=plain,boxed,direct", "max_new_tokens=2")
    printed = capsys.readouterr().err
    assert [printed.count(one) for one in ("first 6 of 24", "greedy", "First prompt")] == [1, 1, 3]
    assert "Run 12 of 12: step-4 · direct\n" in printed
    assert len(printed.splitlines()) < 50


def test_a_bad_cell_is_named_before_the_good_ones_run(run_sweep, tiny_llama, capsys):
    assert run_sweep(f"model.path={tiny_llama},./absent") == 1
    printed = capsys.readouterr().err
    assert printed.index("neither a folder") < printed.index("Run 1 of")
