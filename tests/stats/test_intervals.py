import numpy as np
import pytest
from scipy import special, stats

from evalharness.stats.intervals import beta_cdf, mean_interval, tally_of, zero_mean_p_value


def test_beta_cdf_matches_scipy():
    random = np.random.default_rng(0)
    for _ in range(2000):
        a, b = 10 ** random.uniform(0, 5, 2)
        x = random.choice([random.random(), random.beta(a, b)])
        assert beta_cdf(x, a, b) == pytest.approx(special.betainc(a, b, x), rel=1e-7, abs=1e-250)


@pytest.mark.parametrize("problems", [1, 2, 30, 500, 14_000])
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 0.9, 1])
def test_right_or_wrong_scores_get_the_clopper_pearson_interval(problems, share):
    right = round(share * problems)
    expected = stats.binomtest(right, problems).proportion_ci(method="exact")

    found = mean_interval(tally_of([1.0] * right + [0.0] * (problems - right)), 0, 1)

    assert found == pytest.approx(tuple(expected), abs=1e-7)


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (5, 0), (6, 0), (2, 10), (7, 7), (60, 40)])
def test_right_or_wrong_differences_get_the_exact_mcnemar_test(wins, losses):
    differences = [1.0] * wins + [-1.0] * losses + [0.0] * 200

    expected = stats.binomtest(wins, wins + losses).pvalue

    assert zero_mean_p_value(tally_of(differences), 1) == pytest.approx(expected)


def test_fractional_scores_match_a_simulation_of_the_weights():
    random = np.random.default_rng(1)
    scores = random.binomial(8, random.beta(0.4, 0.8, 30)) / 8
    weights = random.dirichlet(np.ones(31), 200_000)
    low = np.quantile(weights @ np.append(scores, 0), 0.025)
    high = np.quantile(weights @ np.append(scores, 1), 0.975)

    assert mean_interval(tally_of(scores), 0, 1) == pytest.approx((low, high), abs=0.002)


def test_the_interval_leaves_out_zero_just_when_the_test_rejects():
    random = np.random.default_rng(2)
    rejected = []
    for _ in range(200):
        differences = (random.binomial(4, 0.6, 30) - random.binomial(4, 0.5, 30)) / 4
        low, high = mean_interval(tally_of(differences.tolist()), -1, 1)
        rejected.append(zero_mean_p_value(tally_of(differences.tolist()), 1) < 0.05)
        assert rejected[-1] == (low > 0 or high < 0)
    assert 0 < sum(rejected) < 200
