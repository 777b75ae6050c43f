import json

import pytest

from evalharness.errors import UserError
from tests.rank.builder import LITE, SWE, TB2


@pytest.mark.parametrize(
    ("metrics", "accuracy"),
    [
        ([{"name": "accuracy", "value": 0.21}], 0.21),
        ({"accuracy": 0.21}, 0.21),
        ([{"other": 1}, {"accuracy": 0.21}], 0.21),
        ('{"accuracy": 0.21}', 0.21),
        ({"accuracy": 0}, 0),
        *((empty, None) for empty in (None, [], {}, [None], "?", [{"name": "accuracy"}])),
        *(({"accuracy": bad}, None) for bad in (None, True, "0.2", 21.0, -0.1, float("nan"))),
    ],
)
def test_shapes_of_metrics(registry, rank, metrics, accuracy):
    registry.job("arm", SWE, None, metrics=metrics)

    assert rank("arm").accuracy("arm", SWE) == accuracy


def test_repeats_are_averaged_with_the_first_error_and_link_by_date(registry, rank):
    registry.job("arm", SWE, 0.4, day=3, stderr=0.03, hf_traces_link="https://example.org/late")
    registry.job("arm", SWE, 0.2, day=1, stderr=0.02, hf_traces_link="https://example.org/early")
    registry.job("arm", SWE, 0.3, day=0, stderr=None, multiplier=2)

    score = rank("arm").rows["arm"]["scores"][SWE]

    assert score["accuracy"] == pytest.approx(0.3)
    assert (score["stderr"], score["trace"]) == (0.02, "https://example.org/early")


def two_evals(kind, count):
    half = {"n_trials": 150, "exception_stats": {kind: ["t"] * count}}
    return {"evals": {"a": half, "b": half}}


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"job_status": "Started"}, "unfinished"),
        ({"errors": {"DaytonaError": 30}}, "averaged"),
        ({"errors": {"DaytonaError": 31}}, "validity"),
        ({"errors": {"DaytonaError": 27}, "n_trials": 267}, "averaged"),
        ({"errors": {"AgentTimeoutError": 200, "VerifierRuntimeError": 90}}, "averaged"),
        ({"stats": two_evals("DaytonaError", 15)}, "averaged"),
        ({"stats": two_evals("DaytonaError", 16)}, "validity"),
        ({"stats": json.dumps(two_evals("DaytonaError", 16))}, "validity"),
        ({"completed": 270}, "averaged"),
        ({"completed": 269}, "validity"),
        ({"completed": 269, "n_trials": "300"}, "validity"),
        ({"n_rep_eval": "3"}, "averaged"),
        ({"completed": 0}, "validity"),
        ({"stats": {"n_completed_trials": 100}}, "validity"),
        ({"stats": {"evals": {"a": {"n_trials": 100}}}}, "validity"),
        ({"stats": None}, "averaged"),
        ({"errors": {"SummarizationTimeoutError": 15}}, "averaged"),
        ({"errors": {"SummarizationTimeoutError": 8, "SummarizationTimeout": 8}}, "summarization"),
        ({"metrics": {"accuracy": 0.02}}, "degenerate"),
        ({"multiplier": 1.0}, "setting"),
        ({"config": {}}, "setting"),
        ({"config": '{"timeout_multiplier": 2}'}, "averaged"),
        ({"n_rep_eval": 5}, "setting"),
        ({"harness": "openhands"}, "setting"),
        ({"day": 3}, "averaged"),
        ({"day": 3.01}, "generation"),
        ({"day": 9, "ended_at": None}, "generation"),
        ({"ended_at": "2026-05-04 05:00:00+06"}, "averaged"),
        ({"ended_at": None, "created_at": None}, "generation"),
    ],
)
def test_the_rule_that_decides_a_second_run(registry, rank, changes, rule):
    registry.job("arm", SWE, 0.07)
    second = registry.job("arm", SWE, 0.27, **changes)

    result = rank("arm")

    assert result.audit[second["id"]]["rule"] == rule
    assert result.audit[second["id"]]["kept"] == (rule == "averaged")
    assert result.accuracy("arm", SWE) == pytest.approx(0.17 if rule == "averaged" else 0.07)


def test_a_dropped_run_neither_stands_in_nor_starts_a_generation(registry, rank):
    bug = {"errors": {"SummarizationTimeoutError": 60}}
    registry.model("arm", 0.1, 0.1, None, **bug)
    registry.job("arm", LITE, 0.2, day=10)

    result = rank("arm")

    assert result.incomplete["arm"]["missing"] == [SWE, TB2]
    assert "60 summarization time-outs" in result.flags("arm", SWE)
    assert result.accuracy("arm", LITE) == 0.2


def test_a_low_score_is_kept_and_flagged_unless_its_own_setting_does_better(registry, rank):
    registry.job("arm", SWE, 0.0037)
    registry.job("arm", SWE, 0.3, multiplier=16)

    result = rank("arm")

    assert result.accuracy("arm", SWE) == 0.0037
    assert "broken batch" in result.flags("arm", SWE)


def test_the_nearest_setting_is_flagged_and_the_preferred_one_can_be_set(registry, rank):
    registry.job("arm", SWE, 0.1, harness="openhands", day=0)
    registry.job("arm", SWE, 0.2, n_rep_eval=1, day=1)
    registry.job("arm", SWE, 0.3, multiplier=4, day=2)
    registry.job("arm", SWE, 0.4, multiplier=16, day=3)

    nearest, large = rank("arm"), rank("arm", rules__timeout_multiplier=16)

    assert nearest.accuracy("arm", SWE) == 0.3
    assert "×4" in nearest.flags("arm", SWE)
    assert (large.accuracy("arm", SWE), large.flags("arm", SWE)) == (0.4, "")


def test_a_harness_is_known_by_what_it_duplicates(registry, rank):
    registry.link("agents", "terminus2-old", "terminus-2")
    registry.job("arm", SWE, 0.2)
    registry.job("arm", SWE, 0.4, harness="terminus2-old")

    assert rank("arm").accuracy("arm", SWE) == pytest.approx(0.3)


def test_benchmark_families_follow_links_and_never_names(registry, rank):
    links = [("a", "b"), ("b", LITE), ("c", TB2), (TB2, "c"), ("x", "y"), ("y", "x")]
    for name, target in [*links, ("swebench-verified", SWE)]:
        registry.link("benchmarks", name, target)
    registry.job("arm", "a", 0.1)
    registry.job("arm", "c", 0.2)
    strays = [registry.job("arm", name, 0.9) for name in ("x", "swebench-verified", f"{LITE}_2x")]

    result = rank("arm")

    assert [result.accuracy("arm", name) for name in (SWE, LITE, TB2)] == [None, 0.1, 0.2]
    assert {result.audit[job["id"]]["rule"] for job in strays} == {"benchmark"}


def test_another_suite_can_be_ranked(registry, rank):
    registry.job("arm", "aider_polyglot", 0.3)

    assert rank("arm", suite="[aider_polyglot]").order == ["arm"]
    with pytest.raises(UserError, match="Did you mean aider_polyglot"):
        rank("arm", suite="[aider-polyglot]")


def test_every_job_of_every_matched_model_is_in_both_audits(registry, rank):
    registry.model("arm", 0.2)
    registry.model("arm-v2", 0.3)
    registry.job("arm", SWE, None, job_status="Pending")

    result = rank("arm")

    ids = {job["id"] for job in registry.tables["sandbox_jobs"]}
    appendix = (result.folder / "audit.md").read_text()
    assert set(result.audit) == ids and all(one in appendix for one in ids)
    rules = sorted(row["rule"] for row in result.audit.values())
    assert rules == ["kept"] * 3 + ["model"] * 3 + ["unfinished"]
