import itertools

import numpy as np
import pytest

from benchmarks.race_simulation import FIELDS, by_betting, by_normal_bound, simulate
from evalharness.stats.racing import RISK, Drop, _odds, shuffled, standing


@pytest.mark.parametrize("name", [name for name in FIELDS if "12,032" not in name])
def test_the_best_is_lost_in_under_one_race_in_twenty(name):
    lost, _ = simulate(FIELDS[name], by_betting, races=150)
    assert lost < RISK


def test_a_normal_bound_would_lose_the_best_where_differences_are_lopsided():
    lost, _ = simulate(FIELDS["2, lopsided by 0.02"], by_normal_bound, races=300)
    assert lost > RISK


def test_a_wide_field_takes_far_fewer_samples():
    _, saving = simulate(FIELDS["28 models, 25% to 75%, 12,032 problems"], by_betting, races=10)
    assert saving > 8


@pytest.mark.parametrize("seed", range(5))
def test_no_bet_against_the_best_is_favourable_whatever_was_drawn_before(seed):
    rng = np.random.default_rng(seed)
    table, weights = rng.random((3, 5)).round(1), rng.random(5)
    best = (table @ weights).argmax()
    for count in range(5):
        for before in itertools.permutations(range(5), count):
            rest, expected = [one for one in range(5) if one not in before], 0.0
            for following in rest:
                order = [*before, following, *(one for one in rest if one != following)]
                left = np.cumsum(weights[order][::-1])[::-1]
                odds = _odds(table[:, order], table[:, order], weights[order], left)
                expected += odds[best, count] * weights[following] / left[count]
            assert expected <= 1 + 1e-9


def test_problems_are_drawn_in_proportion_to_their_weights():
    firsts = [shuffled(np.array([0.7, 0.2, 0.1]), seed)[0] for seed in range(2000)]
    assert np.bincount(firsts) / 2000 == pytest.approx([0.7, 0.2, 0.1], abs=0.03)


def test_only_whole_rounds_are_judged():
    weights, good, bad = np.ones(400), np.ones(50), np.zeros(50)
    waiting = standing([good, bad[:31]], [good, bad[:31]], weights, 32)
    assert (waiting.dropped, waiting.needed) == ({}, 32)
    judged = standing([good, bad], [good, bad], weights, 32)
    assert (judged.dropped, judged.needed) == ({1: Drop(after=32, leader=0)}, 400)


def test_errors_count_neither_against_a_candidate_nor_for_its_rival():
    unknown, fair = (np.zeros(400), np.ones(400)), np.full(400, 0.5)
    assert not standing([unknown[0], fair], [unknown[1], fair], np.ones(400), 32).dropped
