"""How often a race loses the best candidate, and what it saves, beside a normal bound.

Scores are made up. Each field is drawn anew for each race, and the best is whoever scores highest
on all of its problems. Where several do, the first of them is watched.
"""

import sys
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from evalharness.stats.racing import RISK, Floats, shuffled, standing

FIRST_LOOK = 32
Field = Callable[[np.random.Generator], Floats]  # [candidates, problems]


def models(count: int, problems: int, low: float, high: float, samples: int = 1) -> Field:
    """Accuracies from `low` to `high`. Problems differ in difficulty, so scores are correlated."""

    def draw(rng: np.random.Generator) -> Floats:
        skills = np.array([NormalDist().inv_cdf(one) for one in np.linspace(low, high, count)])
        ease = 0.75 * rng.normal(size=problems)  # With the noise below, the variance is 1.
        noise = 0.66 * rng.normal(size=(samples, count, problems))
        return np.asarray((skills[:, None] + ease + noise > 0).mean(axis=0))

    return draw


def exact_ties(rng: np.random.Generator) -> Floats:
    scores = (np.arange(1000) < 500).astype(float)
    return np.array([rng.permutation(scores) for _ in range(12)])


def rare_differences(rng: np.random.Generator) -> Floats:
    """Two runs that differ on 21 problems of 1,000."""
    table = np.zeros((2, 1000))
    table[0, :11] = table[1, 11:21] = 1
    return table


def lopsided(gap: float) -> Field:
    """The best trails by `gap` on most problems, and makes up for it with a few whole points."""

    def draw(rng: np.random.Generator) -> Floats:
        table, wins = np.zeros((2, 2000)), int(2000 * gap / (1 + gap)) + 1
        table[0, :wins], table[1, wins:] = 1, gap
        return table

    return draw


FIELDS = {
    "28 models, 25% to 75%, 12,032 problems": models(28, 12_032, 0.25, 0.75),
    "12 models, 52% to 60%, 12,032 problems": models(12, 12_032, 0.52, 0.60),
    "28 models, 5% to 65%, 721 problems": models(28, 721, 0.05, 0.65),
    "28 models, 70% to 96%, 1,319 problems": models(28, 1319, 0.70, 0.96),
    "12 models, 92% to 96%, 1,319 problems": models(12, 1319, 0.92, 0.96),
    "12 models, 40% to 55%, 500 problems x 8": models(12, 500, 0.40, 0.55, samples=8),
    "12 models, all 50%, 1,000 problems": models(12, 1000, 0.5, 0.5),
    "12 exact ties, 1,000 problems": exact_ties,
    "2 that differ on 21 of 1,000": rare_differences,
    "2, lopsided by 0.02": lopsided(0.02),
    "2, lopsided by 0.2": lopsided(0.2),
}


def by_betting(table: Floats) -> dict[int, int]:
    """The problems that each dropped candidate was asked."""
    dropped = standing(list(table), list(table), np.ones(table.shape[1]), FIRST_LOOK).dropped
    return {candidate: drop.after for candidate, drop in dropped.items()}


def by_normal_bound(table: Floats) -> dict[int, int]:
    """Paired, with 1/n added to the variance, and Bonferroni's correction for looks and rivals."""
    count, total = table.shape
    looks = [n for k in range(30) if (n := FIRST_LOOK * 2**k) <= 2 / 3 * total]
    z = NormalDist().inv_cdf(1 - RISK / len(looks) / (count - 1))
    alive, dropped = np.arange(count), {}
    for n in looks:
        seen = table[alive, :n]
        gaps = seen[seen.mean(axis=1).argmax()] - seen
        error = np.sqrt((gaps.var(axis=1, ddof=1) + 1 / n) / n * (1 - n / total))
        beaten = gaps.mean(axis=1) > z * error
        dropped |= dict.fromkeys(alive[beaten].tolist(), n)
        alive = alive[~beaten]
    return dropped


def simulate(
    field: Field, rule: Callable[[Floats], dict[int, int]], races: int
) -> tuple[float, float]:
    """The share of races that lost the best, and how many times fewer samples they took."""
    rng, lost, asked, full = np.random.default_rng(0), 0, 0, 0
    for race in range(races):
        table = field(rng)
        count, total = table.shape
        dropped = rule(table[:, shuffled(np.ones(total), race)])
        lost += int(table.sum(axis=1).argmax()) in dropped
        asked += sum(dropped.values()) + (count - len(dropped)) * total
        full += count * total
    return lost / races, full / asked


def main(races: int = 400) -> None:
    print(f"{f'{races} races each':<42}{'betting':>18}{'normal bound':>18}")
    print(f"{'':<42}" + f"{'lost':>10}{'saving':>8}" * 2)
    for name, field in FIELDS.items():
        results = (simulate(field, rule, races) for rule in (by_betting, by_normal_bound))
        print(f"{name:<42}" + "".join(f"{lost:>10.1%}{saved:>7.1f}x" for lost, saved in results))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
