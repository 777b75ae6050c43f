import math

import numpy as np
import pytest
from scipy import stats

from evalharness.rank.uncertainty import certainties, resampled_problems
from tests.rank.builder import SWE


def test_chance_of_being_first_matches_the_normal_distribution(registry, rank):
    registry.job("aa", SWE, 0.32, stderr=0.02)
    registry.job("bb", SWE, 0.30, stderr=0.01)

    result = rank("aa", "bb", suite=f"[{SWE}]")

    expected = stats.norm.cdf(0.02 / math.hypot(0.02, 0.01))
    assert result.rows["aa"]["chance_first"] == pytest.approx(expected, abs=0.015)
    assert result.rows["aa"]["rank_interval"] == [1, 2]
    assert "reported standard errors" in result.markdown


def test_z_is_recomputed_in_every_draw(registry, rank):
    # With two candidates each z is ±1, so two sure small wins always beat one noisy large loss.
    registry.model("aa", 0.201, 0.201, None, stderr=0.00001)
    registry.model("bb", 0.2, 0.2, None, stderr=0.00001)
    registry.model("aa", None, None, 0.40, stderr=0.1)
    registry.model("bb", None, None, 0.41, stderr=0.1)

    first = rank("aa", "bb").rows["aa"]

    assert (first["chance_first"], first["rank_interval"]) == (1, [1, 1])


def test_a_missing_error_is_not_zero(registry, rank):
    registry.model("aa", 0.21, stderr=None)
    registry.model("bb", 0.20, stderr=None)

    result = rank("aa", "bb")

    assert 0.5 < result.rows["aa"]["chance_first"] < 0.7
    assert result.rows["aa"]["scores"][SWE]["stderr"] is None
    assert "No error is reported for 6 of the 6 scores" in result.markdown


def test_with_nothing_to_go_on_there_is_no_interval(registry, rank):
    registry.model("aa", 0.21, stderr=None, n_trials=None)
    registry.model("bb", 0.20, stderr=None, n_trials=None)

    assert rank("aa", "bb").rows["aa"]["chance_first"] is None


def test_problems_are_resampled_jointly():
    results = np.zeros((200, 2))
    results[:108, 0], results[:100, 1] = 1, 1  # 54% and 50%, but one never loses a problem

    better, _ = certainties(resampled_problems([results]).sampler, 2, 4000, seed=0)

    assert better.chance_first > 0.99  # separate resampling would give about 0.79


def test_equal_candidates_share_first_place():
    sure = certainties(resampled_problems([np.ones((5, 4))]).sampler, 4, 4000, seed=0)

    assert [one.chance_first for one in sure] == pytest.approx([0.25] * 4, abs=0.03)
    assert {(one.best_rank, one.worst_rank) for one in sure} == {(1, 4)}


def test_intervals_cover_the_true_ranks():
    random, truth = np.random.default_rng(0), np.array([0.6, 0.55, 0.5, 0.45, 0.4])
    covered = []
    for seed in range(100):
        results = (random.random((150, 5)) < truth).astype(float)
        sure = certainties(resampled_problems([results]).sampler, 5, 500, seed)
        covered += [one.best_rank <= place <= one.worst_rank for place, one in enumerate(sure, 1)]

    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize("by_kind", [False, True])
def test_resampled_means_have_the_means_and_covariances_of_theory(by_kind):
    random = np.random.default_rng(0)
    results = random.binomial(4, random.random((60, 1)), (60, 3)) / 4

    means = resampled_problems([results], by_kind).sampler(random, 20_000)[..., 0]

    assert means.mean(axis=0) == pytest.approx(results.mean(axis=0), abs=0.002)
    assert np.cov(means.T) == pytest.approx(np.cov(results.T, ddof=0) / 60, rel=0.05)
