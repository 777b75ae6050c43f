import pytest

from evalharness.errors import UserError
from evalharness.rank.benchmarks import benchmark_of_heading
from evalharness.rank.experiment.trackers import choose_stubs, read_mentions
from tests.rank.builder import LITE, SUITE, SWE, TB2

HEADING = "| Model | SWE-Bench-100 | OT-TBLite | Terminal-Bench-2.0 |\n|---|--:|:-:|---|\n"


@pytest.fixture
def experiment(tmp_path):
    folder = tmp_path / "my experiment"
    folder.mkdir()
    return folder


@pytest.mark.parametrize(
    ("text", "stubs"),
    [
        ("Uploaded laion/a_b_c-1.5B, and **DCAgent2/x-1**.", ["laion/a_b_c-1.5B", "DCAgent2/x-1"]),
        ("- [best](https://huggingface.co/me/run-1/tree/main)", ["me/run-1"]),
        ("<https://huggingface.co/laion/run-1>, hf.co/me/run-2.", ["laion/run-1", "me/run-2"]),
        ("Traces are at https://huggingface.co/datasets/DCAgent2/traces-1", []),
        ("See [DCAgent/sft-1](https://huggingface.co/datasets/DCAgent/sft-1)", []),
        ("Base model: laion/start-8B\n\n- **Dataset:** `DCAgent/sft-1`", []),
        ("Named `laion/mix-*`, `laion/mix-{1,2}` or `laion/mix_<n>`", []),
        ("## Models\n- [x] run-1: done\n- `run-2` (queued)\n- retrain it", ["run-1", "run-2"]),
        ("Runs:\n1. run_a\n2. ~~run_b~~ abandoned\n3. train.py", ["run_a"]),
        ("## To do\n- re-run it with `lr=1e-5` and `known-run`", ["known-run"]),
        ("```\nhf upload laion/run-1 ./out\n```", ["laion/run-1"]),
        ("| # | Model | Status |\n|-|-|-|\n| 1 | **run-1** ✅ | ok |\n| 2 | TBD | |", ["run-1"]),
        ("Run name | lr\n--|--\n`0.10` (retry) | 1\nplain (old) | 2", ["0.10", "plain"]),
        ("| Arm | HF repo | Data |\n|-|-|-|\n| A | laion/a | DCAgent/d |", ["laion/a"]),
        ("| Base model | Model |\n|-|-|\n| laion/start | tuned-1 |", ["tuned-1"]),
        ("| Model |\n|-|\n| run-1 |\n\nPushed laion/run-1 and LAION/RUN-1", ["laion/run-1"]),
        ("| Model |\n|-|\n| arm |\n\nPushed laion/arm-45-8B", ["arm"]),
        ("| Name | Value |\n|-|-|\n| warmup_steps | 9 |\n| Base model | laion/start |", []),
        ("| Run | HF | Checkpoint |\n|-|-|-|\n| run-1 | not yet | 45 |\n| 2 | | |", ["run-1"]),
        ("<details>\nlaion/run-1\n</details>\n\n<!-- laion/run-2 -->", ["laion/run-1"]),
        ("laion/arm and laion/arm-2", ["laion/arm", "laion/arm-2"]),
    ],
)
def test_stubs_as_people_write_them(experiment, text, stubs):
    (experiment / "RL_Tracker.md").write_text(text, encoding="utf-8-sig", newline="\r\n")

    found = choose_stubs(read_mentions(experiment), ["laion/known-run-45-8B"])

    assert [mention.name for mention in found] == stubs


def test_a_folder_gives_the_stubs_and_gets_the_tables(registry, rank, experiment, capsys):
    for number, file in enumerate(["tracker.md", "DESIGN.md", "hf_upload_log.md"], start=1):
        registry.model(f"laion/run-{number}", number / 10)
        (experiment / file).write_text(f"- laion/run-{number}\n")

    first = rank(experiment_dir=experiment)

    assert first.order == ["laion/run-3", "laion/run-2", "laion/run-1"]
    assert "Found in DESIGN.md: laion/run-2" in capsys.readouterr().out
    for name in ("id_eval_ranking.md", "id_eval_ranking.csv"):
        assert (experiment / name).read_bytes() == (first.folder / name).read_bytes()
    assert rank(experiment_dir=experiment).files() == first.files()


def test_folders_that_cannot_be_used(registry, rank, experiment):
    registry.model("a", 0.2)
    with pytest.raises(UserError, match="not a folder"):
        rank(experiment_dir=experiment / "absent")
    with pytest.raises(UserError, match="No model is named"):
        rank(experiment_dir=experiment)
    (experiment / "tracker.md").write_text("laion/a", encoding="utf-16")
    with pytest.raises(UserError, match=r"tracker\.md is not UTF-8"):
        rank(experiment_dir=experiment)


@pytest.mark.parametrize(
    ("cited", "accuracy", "flag"),
    [
        ("—", 0.205, ""),
        ("**20.5** ±1.6", 0.205, ""),
        ("`9.8%`", 0.098, "rules alone give 20.50%"),
        ("10", 0.098, "Follows the grid"),
        ("9,8", 0.098, "Follows the grid"),
        ("21.00", 0.21, "Follows the grid"),
        ("33.0", 0.33, "not the preferred"),
        ("14.0", 0.14, "overrules the summarization rule"),
        ("10.0", None, "No clean run gives"),
        ("44.0", None, "No clean run gives"),
    ],
)
def test_the_grid_decides_among_runs(registry, rank, experiment, cited, accuracy, flag):
    registry.job("laion/arm-45-8B", LITE, 0.20)
    registry.job("laion/arm-45-8B", LITE, 0.21, day=1)
    registry.job("laion/arm-45-8B", LITE, 0.098, day=9)
    registry.job("laion/arm-45-8B", LITE, 0.33, multiplier=1)
    registry.job("laion/arm-45-8B", LITE, 0.14, day=20, errors={"SummarizationTimeoutError": 18})
    registry.job("laion/arm-45-8B", LITE, 0.44, completed=50)
    (experiment / "id_eval_grid.md").write_text(f"{HEADING}| `laion/arm-45-8B` | - | {cited} | |")

    result = rank("arm", experiment_dir=experiment)

    assert result.accuracy("arm", LITE) == (accuracy and pytest.approx(accuracy))
    assert flag in result.flags("arm", LITE) if flag else not result.flags("arm", LITE)


def test_grids_that_disagree_are_both_named(registry, rank, experiment):
    registry.model("arm", 0.2012)
    (experiment / "id_eval_grid.md").write_text(f"{HEADING}| arm | 20.1 | 20.1 | |")
    (experiment / "COMPARISON_a.md").write_text(f"{HEADING}| arm | 20.12 | 25.0 | |")

    result = rank("arm", experiment_dir=experiment)

    assert result.flags("arm", SWE) == ""
    assert "20.1% in id_eval_grid.md and 25.0% in COMPARISON_a.md" in result.flags("arm", LITE)


def test_a_grid_row_is_never_applied_to_another_model(registry, rank, experiment):
    registry.model("laion/run-1", 0.2)
    registry.model("laion/arm", 0.2)
    registry.model("laion/mix-top4-8B", 0.2)
    rows = "".join(f"| {name} | 50 | | |\n" for name in ("run-10", "arm-v2", "top4"))
    (experiment / "id_eval_grid.md").write_text(HEADING + rows)

    result = rank("run-1", "arm", "mix-top4", experiment_dir=experiment)

    assert list(result.incomplete) == ["mix-top4"]
    assert "were not used: run-10, arm-v2" in result.markdown


def test_a_snapshot_keeps_the_grid_and_the_rules(registry, rank, command, experiment):
    registry.model("arm", 0.2, multiplier=16)
    registry.model("arm", 0.3, multiplier=16, day=9)
    (experiment / "id_eval_grid.md").write_text(f"{HEADING}| arm | 30.0 | | |")
    first = rank(experiment_dir=experiment, rules__timeout_multiplier=16, seed=5)

    again = command("registry=snapshot", f"registry.path={first.folder}")

    assert again.accuracy("arm", SWE) == 0.3
    assert again.files() == first.files()
    usual = command(f"registry.path={first.folder}", "rules.timeout_multiplier=2", "seed=0")
    assert "not the preferred" in usual.flags("arm", SWE) and usual.json["uncertainty"]["seed"] == 0


def test_a_row_number_in_a_grid_is_not_a_model(registry, rank, experiment):
    registry.model("laion/mix-1", 0.2)
    registry.model("laion/mix-2", 0.3)
    table = "| Rank | Strategy | TB2 |\n|-|-|-|\n| 1 | mix-2 | 30.0 |\n| 2 | mix-1 | 20.0 |\n"
    (experiment / "id_eval_grid.md").write_text(table)

    result = rank("mix-1", "mix-2", experiment_dir=experiment)

    assert result.order == ["mix-2", "mix-1"] and not result.json["notes"]


@pytest.mark.parametrize(
    ("heading", "benchmark"),
    [
        *((one, SWE) for one in ("SWE-Bench Verified (100)", "swe", "SWE-100 (%)", SWE)),
        *((one, LITE) for one in ("OT-TBLite ±SE", "dev_set_v2", "v2 acc")),
        *((one, TB2) for one in ("Terminal-Bench 2.0 (%)", "TB2", "tb2 (n=89)")),
        *((one, None) for one in ("swebench-verified", "Δ tb2", "tb2 SE", "swe z", "Raw avg")),
    ],
)
def test_grid_headings(heading, benchmark):
    assert benchmark_of_heading(heading, list(SUITE)) == benchmark
