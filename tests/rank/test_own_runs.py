import csv
import itertools

import pyarrow.parquet as pq
import pytest

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.results.run_folder import write_run
from evalharness.results.summary import scores

SETTINGS = {
    **{"system": None, "stop": [], "chat": True, "thinking": None, "shots": 0, "samples": 1},
    **{"max_new_tokens": 256, "temperature": 0.0, "top_p": 1.0, "top_k": 0},
}


@pytest.fixture
def add(tmp_path):
    """Write a run that gets its first `right` problems right. Each is newer than the last."""
    numbers = itertools.count()

    def add_run(model, right, problems=100, prompt="boxed", errors=0, settings=(), **summary):
        number = next(numbers)
        outcomes = ["correct"] * right + ["error"] * errors
        outcomes += ["wrong"] * (problems - len(outcomes))
        rows = [
            {"id": str(n), "sample": 0, "problem_hash": f"h{n}", "answer": "1"}
            | {"correct": outcome == "correct", "outcome": outcome}
            for n, outcome in enumerate(outcomes)
        ]
        rows = rows[:: -1 if number % 2 else 1]  # pairing must not rest on position
        summary = {
            **{"model": model, "weights_hash": model, "prompt": prompt, "grader_version": "1"},
            **{"dataset": "math", "dataset_hash": "d", "total_problems": 100},
            "created": f"2026-05-01T00:00:{number:02}Z",
            "settings": {**SETTINGS, "template": f"{prompt} {{problem}}", **dict(settings)},
            **scores(rows, greedy=True),
            **summary,
        }
        folder = tmp_path / "runs" / f"run{99 - number}"
        folder.mkdir(parents=True)
        return write_run(folder, "", summary, rows).folder

    return add_run


@pytest.fixture
def rank(command, tmp_path):
    return lambda *keys: command("registry=runs", f"runs={tmp_path / 'runs'}", *keys)


def test_a_cell_is_the_newest_complete_full_run(add, rank):
    for model in ("a", "b"):
        add(model, 10)
    add("a", 54)
    add("b", 50)
    add("a", 90, errors=1)
    for model in ("a", "b"):
        add(model, 4, problems=4)

    result = rank()

    assert (result.accuracy("a", "math"), result.accuracy("b", "math")) == (0.54, 0.5)
    rules = [row["rule"] for row in result.audit.values() if row["candidate"] == "a"]
    assert rules == ["superseded", "kept", "errors", "protocol"]
    assert result.rows["a"]["chance_first"] > 0.97  # it wins four problems and loses none
    assert "problems: all 100; template: boxed; shots: 0; max_new_tokens: 256" in result.markdown


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"problems": 8}, "problems (first 8 of 100, not all 100)"),
        ({"dataset_hash": "edited"}, "problems (all 100, with other content"),
        ({"prompt": "plain"}, "template (plain, not boxed)"),
        ({"settings": {"system": "Be brief."}}, "template (boxed, with other content"),
        ({"settings": {"shots": 4}}, "shots (4, not 0)"),
        ({"settings": {"max_new_tokens": 64}}, "max_new_tokens (64, not 256)"),
        ({"settings": {"temperature": 0.6}}, "sampling (temperature=0.6"),
        ({"grader_version": "2"}, "grader (2, not 1)"),
        ({"errors": 1}, "errors"),
    ],
)
def test_a_candidate_under_another_protocol_is_incomplete(add, rank, changes, named):
    add("a", 5)
    add("b", 6)
    add("c", 7, **changes)

    result = rank()

    assert result.order == ["b", "a"]
    assert named in result.flags("c", "math")


def test_templates_are_ranked_on_one_model(add, rank):
    for prompt, right in [("boxed", 3), ("plain", 5), ("qa", 4)]:
        add("small", right, problems=10, prompt=prompt)
    add("large", 9, problems=10, prompt="boxed")
    add("large", 9, problems=10, prompt="direct")

    result = rank("by=prompt")

    assert result.order == ["plain", "qa", "boxed"]
    assert "model (large, not small)" in result.flags("direct", "math")
    assert "math, first 10 of 100 (%)" in result.markdown and "3 prompts ranked" in result.markdown


def test_different_weights_under_one_name_are_not_merged(add, rank):
    add("a", 10, weights_hash="11111111")
    add("a", 20, weights_hash="22222222", dataset="gsm")

    assert list(rank().incomplete) == ["a@11111111", "a@22222222"]
    assert rank("suite=[gsm]").order == ["a"]


def test_stubs_choose_among_runs(add, rank):
    for model, right in [("ckpt/step-1", 1), ("ckpt/step-10", 2), ("other", 3)]:
        add(model, right)

    assert rank("stubs=[step-1]").rows["step-1"]["matched"] == ["ckpt/step-1"]
    assert rank("stubs=[ckpt]").order == ["ckpt/step-10", "ckpt/step-1"]
    assert "Near names: other" in rank("stubs=[othre]").flags("othre")


def test_a_snapshot_repeats_it_and_a_damaged_run_is_named(add, rank, command):
    add("a", 50)
    add("a", 30, prompt="plain")
    (add("a", 1) / "summary.json").write_text("{")
    first = rank("by=prompt")

    again = command("registry=snapshot", f"registry.path={first.folder}")

    assert again.files() == first.files()
    assert "run97" in first.json["notes"][0]


def test_it_reads_what_the_pipeline_writes(tiny_llama, rank, tmp_path):
    common = [f"model.path={tiny_llama}", f"runs={tmp_path / 'runs'}", "dataset=starter"]
    common += ["limit=6", "max_new_tokens=8", "device=cpu"]
    runs = {name: evaluate([*common, f"prompt={name}"]) for name in ("plain", "boxed")}

    result = rank("by=prompt")

    assert sorted(result.order) == ["boxed", "plain"]
    for name, run in runs.items():
        score = result.rows[name]["scores"]["starter"]
        assert (score["accuracy"], score["runs"]) == (run.summary["accuracy"], [run.folder.name])
        assert score["truncated"] == run.summary["cut_off"] / 6


def test_nothing_to_read(add, rank):
    with pytest.raises(UserError, match="no runs"):
        rank()
    add("a", 1)
    with pytest.raises(UserError, match="Did you mean math"):
        rank("suite=[maths]")


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table.drop_columns("problem_hash"),
        lambda table: table.slice(0, 50),
        lambda table: table.drop_columns("correct").append_column("correct", [[True] * 100]),
    ],
)
def test_samples_that_are_not_their_summarys_are_named(add, rank, damage):
    path = add("a", 50) / "samples.parquet"
    pq.write_table(damage(pq.read_table(path)), path)

    with pytest.raises(UserError, match=r"run99.*move it away"):
        rank()


def test_a_dataset_named_like_a_column_of_the_csv_replaces_nothing(add, rank):
    add("a", 50, dataset="matched")

    with (rank().folder / "id_eval_ranking.csv").open() as file:
        (row,) = csv.DictReader(file)

    assert (row["matched"], row["matched_accuracy"]) == ("a", "50.00")
