from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from evalharness.grade import answer_key, equivalent
from evalharness.grade.graders import Grader
from evalharness.run import summary as run_summary
from evalharness.stats.budget import budget_curve, lower_caps
from evalharness.stats.paired import compare, flipped_verdicts, holm
from evalharness.stats.repeats import majority, pass_at_k, repeat_scores
from evalharness.stats.scores import Measure, accuracy, breakdowns, estimate
from evalharness.stats.summary import headline_score, score_summary


def rows_of(verdicts, data="a"):
    return [
        {"id": str(i), "sample": j, "problem_hash": f"{data}{i}", "gold": "1", "answer": str(+ok)}
        | {
            "correct": ok,
            "score": float(ok),
            "metrics": {},
            "outcome": "correct" if ok else "wrong",
        }
        for i, samples in enumerate(np.asarray(verdicts, bool).tolist())
        for j, ok in enumerate(samples)
    ]


def test_the_error_is_clustered_by_problem():
    verdicts = np.random.default_rng(0).random((40, 8)) < np.linspace(0, 1, 40)[:, None]
    score = accuracy(rows_of(verdicts))
    assert (score.mean, score.stderr) == pytest.approx(
        (verdicts.mean(), stats.sem(verdicts.mean(1)))
    )


def test_greedy_repeats_add_nothing():
    once = np.random.default_rng(0).random((30, 1)) < 0.4
    copies = rows_of(once.repeat(16, axis=1))
    assert accuracy(copies) == accuracy(rows_of(once))
    assert repeat_scores(copies, str, greedy=True) == {}


@pytest.mark.parametrize("problems", [30, 500])
@pytest.mark.parametrize("samples", [1, 16])
@pytest.mark.parametrize(("a", "b"), [(0.03, 1), (0.3, 0.3), (5, 5), (2, 0.2)])
def test_intervals_cover_the_truth(problems, samples, a, b):
    random = np.random.default_rng(0)
    scores = random.binomial(samples, random.beta(a, b, (300, problems))) / samples
    found = [estimate(one) for one in scores.tolist()]
    assert np.mean([one.low <= a / (a + b) <= one.high for one in found]) >= 0.925


@pytest.mark.parametrize(("problems", "samples"), [(30, 1), (30, 8), (300, 1)])
def test_paired_intervals_cover_the_truth(problems, samples):
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        ease = random.beta(0.5, 0.5, (problems, 1))
        runs = [rows_of(random.random((problems, samples)) < ease * skill) for skill in (1, 0.8)]
        difference = compare(runs)[0].difference
        covered.append(difference.low <= 0.1 <= difference.high)
    assert np.mean(covered) >= 0.925


def test_equal_runs_are_seldom_told_apart_however_many():
    random = np.random.default_rng(0)
    sweeps = ([rows_of(random.random((60, 1)) < 0.5) for _ in range(8)] for _ in range(100))
    assert sum(not all(pair.tied for pair in compare(runs)) for runs in sweeps) <= 7


@pytest.mark.parametrize(("a", "b"), [(1, 19), (3, 97), (95, 5)])
@pytest.mark.parametrize("greedy_repeats", [1, 16])
def test_one_sample_is_not_told_from_sixteen_of_the_same_model(a, b, greedy_repeats):
    random, apart = np.random.default_rng(0), 0
    for _ in range(150):
        ease = random.beta(a, b, (30, 1))
        once = (random.random((30, 1)) < ease).repeat(greedy_repeats, axis=1)
        apart += not compare([rows_of(once), rows_of(random.random((30, 16)) < ease)])[0].tied
    assert apart <= 0.05 * 150


def test_pairing_finds_a_difference_that_an_unpaired_test_misses():
    better, worse = ([[n < right] for n in range(500)] for right in (260, 250))
    (pair,) = compare([rows_of(better), rows_of(worse)])
    assert stats.fisher_exact([[260, 240], [250, 250]]).pvalue > 0.5
    assert not pair.tied and pair.p_value == pytest.approx(stats.binomtest(10, 10).pvalue)


def test_pass_at_1_does_not_move_with_the_number_of_samples():
    four = np.random.default_rng(0).random((30, 4)) < 0.3
    for times in (1, 2, 4):
        scores = repeat_scores(rows_of(np.tile(four, times)), str, greedy=False)
        assert scores["pass@1"].mean == pytest.approx(four.mean())
        assert scores[f"pass@{4 * times}"].mean == pytest.approx(four.any(axis=1).mean())


def test_a_grader_that_gives_no_answers_has_no_vote():
    rows = [row | {"answer": None} for row in rows_of([[1, 1, 1], [1, 1, 0]])]
    assert list(repeat_scores(rows, str, greedy=False)) == [
        *("avg@3", "pass@1", "pass@2", "pass@3")
    ]


@pytest.mark.parametrize(("grader", "votes"), [("humanevalplus", False), ("math", True)])
def test_a_run_with_no_answer_at_all_has_a_vote_only_if_its_grader_finds_answers(grader, votes):
    rows = [row | {"answer": None, "metrics": {}} for row in rows_of([[0, 0], [0, 0]])]
    metrics = run_summary.scores(rows, False, Grader(grader))["metrics"]
    assert (metrics["pass@2"]["mean"], "maj@2" in metrics) == (0, votes)


def test_holm_steps_down():
    assert holm([0.04, 0.01, 0.03, 0.9], 4) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_runs_pair_by_content_and_only_on_what_they_share():
    first, second = rows_of([[1]] * 10), rows_of([[0]] * 8 + [[1]] * 12)[::-1]
    regolded = [row | {"gold": "2"} for row in first]
    (pair,) = compare([first, second, rows_of([[1]] * 10, data="b"), regolded])
    assert (pair.difference.problems, pair.difference.mean, pair.tied) == (10, 0.8, False)
    assert pair.seen_from(1).difference.high == pytest.approx(-pair.difference.low)
    assert flipped_verdicts(first, second) == (8, 10)


def test_pass_at_k_is_the_mean_over_subsets():
    for right in range(7):
        for k in range(1, 7):
            subsets = [any(one) for one in combinations([1] * right + [0] * (6 - right), k)]
            assert pass_at_k(6, right, k) == pytest.approx(np.mean(subsets))


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["1", "1", "0.5", "1/2", "2/4"], 0),
        (["1", "1", "2", "3", "4"], 1),
        (["1", "2", "3", None, None], Fraction(1, 3)),
        (["1", "(1,2)", "(2,1)"], Fraction(1, 3)),
        ([None, None], 0),
    ],
)
def test_votes_are_grouped_by_equivalence(answers, expected):
    votes = [{"answer": answer, "correct": answer == "1"} for answer in answers]
    assert majority(votes, answer_key, equivalent) == pytest.approx(float(expected))


def test_breakdowns_skip_columns_that_group_nothing():
    rows = rows_of([[1], [0], [1], [1]])
    for row, level in zip(rows, [10, 10, 2, None], strict=True):
        row.update(level=level, url=row["id"], split="test", tags=["a"])
    ((column, groups),) = breakdowns(rows).items()
    assert column == "level"
    assert [(g.value, g.accuracy.mean) for g in groups] == [("2", 1), ("10", 0.5), ("(none)", 1)]


def test_the_budget_curve_counts_the_end_token_and_grades_only_cut_rows():
    token_ids = [[0] * 16, [0] * 17, [1] * 40]

    def grade_cut(cut):
        return ["correct" if text == "1" * 32 else "truncated" for _, text in cut]

    def decode(batch):
        return ["".join(map(str, ids)) for ids in batch]

    curve = budget_curve(rows_of([[1], [1], [0]]), token_ids, 64, decode, grade_cut)
    found = {point.max_new_tokens: round(3 * point.accuracy.mean) for point in curve}
    assert found == {8: 0, 16: 1, 32: 3, 64: 2}
    assert lower_caps(32_768) == [2**power for power in range(7, 15)]


def test_a_vote_makes_one_key_for_each_distinct_answer():
    rows = rows_of([[1, 1] + [0] * 254])
    rows = [row if row["correct"] else row | {"answer": f"w{row['sample']}"} for row in rows]
    asked = []
    scores = repeat_scores(rows, lambda answer: asked.append(answer) or answer, greedy=False)
    assert (scores["maj@256"].mean, len(asked)) == (1, 254)


def test_partial_credit_is_averaged_and_only_full_marks_pass():
    rows = rows_of([[1, 0], [0, 0]])
    for row, score, length in zip(rows, [1, 0.5, 0.25, 0.25], [10, 30, 40, None], strict=True):
        row.update(score=score, metrics={"f1": score} | ({"length": length} if length else {}))

    summary = score_summary(rows, greedy=False, answer_key=str)

    means = {name: one["mean"] for name, one in summary["metrics"].items()}
    assert summary["accuracy"] == means["avg@2"] == means["f1"] == 0.5
    assert (means["pass@1"], means["pass@2"], means["length"]) == (0.25, 0.5, 30)
    assert summary["metrics"]["f1"]["high"] <= 1 < summary["metrics"]["length"]["high"]


def test_a_headline_metric_needs_no_score_and_is_never_taken_for_a_share():
    rows = rows_of([[0]] * 4)
    for row, bits, kind in zip(rows, [0.90, 0.91, 0.92, 0.93], "aabb", strict=True):
        row.update(score=None, metrics={"bits": bits}, kind=kind)

    summary = score_summary(rows, greedy=True, answer_key=str, headline="bits")

    score = headline_score(summary)
    assert (summary["accuracy"], summary["problems"]) == (None, 4)
    assert (score.low, score.high) == pytest.approx(stats.t.interval(0.95, 3, 0.915, score.stderr))
    assert summary["breakdowns"]["kind"][1]["accuracy"]["mean"] == pytest.approx(0.925)


@pytest.mark.parametrize("problems", [3, 30])
@pytest.mark.parametrize("shape", [2, 50])
def test_intervals_of_unbounded_scores_cover_the_truth(problems, shape):
    scores = np.random.default_rng(0).gamma(shape, 100, (400, problems))
    found = [estimate(one, None) for one in scores.tolist()]
    assert np.mean([one.low <= 100 * shape <= one.high for one in found]) >= 0.9


def weighted(values, weights):
    rows = rows_of([[0]] * len(values))
    return [
        row | {"metrics": {"rate": value}, "weights": {"rate": weight}, "half": n % 2}
        for n, (row, value, weight) in enumerate(zip(rows, values, weights, strict=True))
    ]


@pytest.mark.parametrize("scale", [1, 50])
def test_a_weighted_metric_is_a_ratio_with_the_delta_methods_error(scale):
    random = np.random.default_rng(0)
    values, weights = scale * random.random(40), random.integers(1, 30, 40)
    rows = weighted(values.tolist(), weights.tolist())

    summary = score_summary(rows, greedy=True, answer_key=str)

    ratio, found = np.average(values, weights=weights), summary["metrics"]["rate"]
    error = stats.sem(weights * (values - ratio)) / weights.mean()
    assert (found["mean"], found["stderr"]) == pytest.approx((ratio, error))
    assert found["low"] < ratio - 1.9 * error and found["high"] > ratio + 1.9 * error
    group = breakdowns(rows, Measure("rate"))["half"][1]
    assert group.accuracy.mean == pytest.approx(np.average(values[1::2], weights=weights[1::2]))


def test_weighted_runs_differ_by_their_ratios_on_the_problems_that_they_share():
    first, second = weighted([1, 2, 3], [1, 1, 8]), weighted([1, 1, 5, 9], [1, 1, 8, 100])
    (pair,) = compare([first, second], Measure("rate"))
    assert (pair.difference.mean, pair.wins, pair.losses) == (pytest.approx(2.7 - 4.2), 1, 1)
