import csv
import itertools
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.report.standings import compare_runs
from evalharness.results.run_folder import write_run
from evalharness.stats.summary import score_summary
from tests.report.runs import SETTINGS, scored_run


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
            | {"score": float(outcome == "correct"), "metrics": {}}
            for n, outcome in enumerate(outcomes)
        ]
        rows = rows[:: -1 if number % 2 else 1]  # pairing must not rest on position
        summary = {
            **{"model": model, "weights_hash": model, "prompt": prompt, "grader_version": "1"},
            **{"dataset": "math", "dataset_hash": "d", "total_problems": 100},
            "created": f"2026-05-01T00:00:{number:02}Z",
            "settings": {**SETTINGS, "template": f"{prompt} {{problem}}", **dict(settings)},
            **score_summary(rows, greedy=True, answer_key=str),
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
    assert result.rows["a"]["chance_first"] == 0.5  # Four wins and no loss are still a tie.
    assert "problems: all 100; template: boxed; shots: 0; max_new_tokens: 256" in result.markdown


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"problems": 8}, "problems (first 8 of 100, not all 100)"),
        ({"problems": 8, "settings": {"spread": True}}, "problems (8 spread over 100, not all"),
        ({"dataset_hash": "edited"}, "problems (all 100, with other content"),
        ({"prompt": "plain"}, "template (plain, not boxed)"),
        ({"settings": {"system": "Be brief."}}, "template (boxed, with other content"),
        ({"settings": {"shots": 4}}, "shots (4, not 0)"),
        ({"settings": {"max_new_tokens": 64}}, "max_new_tokens (64, not 256)"),
        ({"settings": {"temperature": 0.6}}, "sampling (temperature=0.6"),
        ({"grader_version": "2"}, "grader (math, version 2, not math, version 1)"),
        ({"settings": {"min_p": 0.1, "temperature": 1}}, "min_p=0.1"),
        ({"settings": {"presence_penalty": 1.5}}, "presence_penalty (1.5, not default)"),
        ({"settings": {"template_args": {"effort": "low"}}}, "template_args"),
        ({"settings": {"tolerance": 0.01}}, "tolerance (0.01, not default)"),
        ({"settings": {"judge": {"path": "large"}}}, "judge"),
        ({"settings": {"vllm_args": '{"quantization": "fp8"}'}}, "vllm_args"),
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


def test_a_suite_takes_the_runs_that_have_its_settings(add, command, tmp_path):
    raw = {"chat": False, "shots": 5}
    for model, right in [("a", 10), ("b", 20)]:
        add(model, right, dataset="mmlu", scoring="likelihood", settings=raw)
        add(model, right + 1, dataset="gsm8k", prompt="qa", settings=raw)
        add(model, right + 50, dataset="mmlu")
        add(model, right + 51, dataset="gsm8k")
    (suites := tmp_path / "conf" / "suite").mkdir(parents=True)
    (suites / "raw.yaml").write_text("mmlu:\ngsm8k: {model.chat: false, max_new_tokens: 7}\n")
    (suites / "tuned.yaml").write_text("mmlu: {dataset.scoring: generate}\ngsm8k: {shots: 0}\n")

    def scores(result):
        return [result.accuracy("a", name) for name in ("mmlu", "gsm8k")]

    own = ("registry=runs", f"runs={tmp_path / 'runs'}")
    assert scores(command(*own, "suite=tuned", config_dir=suites.parent)) == [0.6, 0.61]
    first = command(*own, "suite=raw", config_dir=suites.parent)
    assert scores(first) == [0.1, 0.11]
    assert scores(command("registry=snapshot", f"registry.path={first.folder}")) == [0.1, 0.11]
    assert scores(command(config_dir=first.folder)) == [0.1, 0.11]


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
        lambda table: table.drop_columns("score").append_column("score", [[1.0] * 100]),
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


def test_shots_as_counts_only_where_there_are_shots_and_the_engine_never(add, rank):
    add("a", 5, settings={"shots_as": "chat", "device": "cpu", "dtype": "float32"})
    add("b", 6, settings={"shots_as": "plain", "device": "cuda", "base_url": "http://host"})
    for model, way in [("a", "chat"), ("b", "chat"), ("c", "plain")]:
        add(model, 5, dataset="gsm", settings={"shots": 2, "shots_as": way})

    assert rank("suite=[math]").order == ["b", "a"]
    assert "shots_as (plain, not chat)" in rank("suite=[gsm]").flags("c", "gsm")


def test_a_smoke_test_never_displaces_larger_runs(add, rank, capsys):
    add("a", 63)
    add("b", 67)
    for model, right in [("a", 5), ("b", 3), ("c", 4)]:
        add(model, right, problems=5)

    result = rank()

    assert (result.order, list(result.incomplete), result.failure) == (["b", "a"], ["c"], None)
    assert "Left out of math, differs in problems (first 5 of 100, not all 100): run97, run96" in (
        capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([{"prompt": "boxed"}, {"prompt": "plain"}], ["prompt=boxed", "prompt=plain"]),
        ([{"settings": {"shots": n}} for n in (0, 4)], ["shots=0", "shots=4"]),
        (
            [{"settings": {"temperature": t}} for t in (0.5, 1)],
            ["temperature=0.5", "temperature=1"],
        ),
        ([{"settings": {"temperature": 1, "seed": n}} for n in (0, 1)], ["seed=0", "seed=1"]),
        ([{}, {"settings": {"chat": False}}], ["format=chat", "format=raw text"]),
    ],
)
def test_a_sweep_has_a_row_for_each_setting(add, rank, command, cells, labels):
    for model, base in [("a", 10), ("b", 50)]:
        for more, cell in enumerate(cells):
            add(model, base + more, **cell)

    result = rank()

    assert result.order[::-1] == [f"{model} · {label}" for model in "ab" for label in labels]
    assert [result.accuracy(name, "math") for name in result.order] == [0.51, 0.5, 0.11, 0.1]
    assert command("registry=snapshot", f"registry.path={result.folder}").files() == result.files()


def test_a_swept_prompt_is_one_row_across_benchmarks(add, rank):
    for prompt, right in [("boxed", 10), ("plain", 20)]:
        add("a", right, prompt=prompt)
        add("a", right + 1, prompt=prompt, dataset="gsm")
    add("a", 7, prompt="letter", dataset="choices")
    add("a", 9, prompt="boxed", dataset="aime")

    result = rank()

    assert result.incomplete["a · prompt=plain"]["missing"] == ["aime"]
    scores = result.rows["a · prompt=plain"]["scores"]
    assert [one["accuracy"] for one in scores.values()] == [0.07, 0.21, 0.2]


@pytest.mark.parametrize("rights", [(5, 3, 3), (8, 3), (20, 10, 8, 0), (0, 0, 0), range(0, 34)])
def test_a_ranking_has_the_ties_of_a_sweep_of_the_same_runs(rank, tmp_path, rights):
    runs = [
        scored_run(tmp_path / "runs" / f"m{place}", [n < right for n in range(40)])
        for place, right in enumerate(rights)
    ]

    result, (section,) = rank("draws=100"), compare_runs(runs).sections

    for entry in section.entries:
        row = result.rows[entry.label]
        apart = [pair.first_is_ahead for pair in entry.against.values() if not pair.tied]
        assert (row["rank_interval"][0] == 1) == all(apart) == (row["chance_first"] > 0.05)
        assert row["chance_first"] <= 0.5 or section.difference(entry) == "best"
        if len(entry.against) == len(runs) - 1:
            assert row["rank_interval"] == [1 + apart.count(False), len(runs) - sum(apart)]
    assert "±0.00" not in result.markdown


def test_where_lower_is_better_z_is_turned(rank, command, tmp_path):
    for model, bits, score in [("a", 1.0, 0.75), ("b", 2.0, 0.25)]:
        values = {"bits": [bits + n / 10 for n in range(11)]}
        folder = tmp_path / "runs" / model
        scored_run(folder / "1", None, metrics=values, headline="bits", model=model, dataset="text")
        scored_run(folder / "2", [score] * 11, model=model)

    result = rank()

    first = result.rows["a"]
    assert (first["normalized"], first["raw_avg"], first["rank_interval"]) == (1, 0.75, [1, 1])
    assert "| 1.500 ±0.100" in result.markdown and "↓" in result.markdown
    assert command("registry=snapshot", f"registry.path={result.folder}").files() == result.files()


@pytest.mark.parametrize("stubs", ["[nosuch]", "[a,b,nosuch]"])
def test_a_mistyped_stub_fails_and_leaves_the_experiment_alone(add, tmp_path, stubs):
    add("a", 5)
    add("b", 6)
    table = tmp_path / "id_eval_ranking.md"
    table.write_text("Edited by hand.")
    keys = ["registry=runs", f"runs={tmp_path / 'runs'}", f"experiment_dir={tmp_path}"]

    command = [sys.executable, "-m", "evalharness.rank", *keys, f"stubs={stubs}"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 1 and "No model was taken for nosuch" in done.stderr
    assert table.read_text() == "Edited by hand."


def test_a_table_that_is_replaced_is_kept(add, rank, tmp_path):
    add("a\x1b[2J", 5)
    (tmp_path / "id_eval_ranking.md").write_text("Edited by hand.")

    for _ in range(2):
        result = rank(f"experiment_dir={tmp_path}", "stubs=[a]")

    assert (tmp_path / "id_eval_ranking.md").read_text() == result.markdown
    assert [path.read_text() for path in tmp_path.glob("earlier_rankings/*")] == ["Edited by hand."]
    assert "\x1b" not in (tmp_path / "id_eval_ranking.csv").read_text()


def test_a_weighted_metric_is_ranked_by_its_ratio(rank, tmp_path):
    for model, bits in [("a", [1, 1, 3]), ("b", [4, 4, 2])]:
        keys = {"metrics": {"bits": bits}, "weights": {"bits": [1, 1, 8]}, "headline": "bits"}
        scored_run(tmp_path / "runs" / model, None, **keys)

    result = rank()

    assert (result.order, result.accuracy("b", "sums")) == (["b", "a"], pytest.approx(2.4))


def test_a_lead_that_only_just_passes_its_test_is_not_certain(rank, tmp_path):
    for model, right in (("a", 27), ("b", 20)):
        scored_run(tmp_path / "runs" / model, [n < right for n in range(40)])

    leader = max(rank("draws=100").rows.values(), key=lambda row: row["chance_first"])

    assert leader["rank_interval"] == [1, 1]
    assert 0.95 < leader["chance_first"] < 0.999


def test_a_column_names_the_part_of_its_benchmark(rank, tmp_path):
    scored_run(tmp_path / "runs" / "a", [1, 0], dataset_scope="June to August")

    assert "sums, June to August" in rank().markdown
