"""The paper's normalisation: a z-score for each benchmark, over the candidates."""

import numpy as np

from evalharness.rank.records import Floats

# Equal scores can differ in their last bit once averaged, and dividing by that spread gives z = ±1.
NO_SPREAD = 1e-12
TIE_DECIMALS = 9


def z_scores(accuracy: Floats) -> Floats:  # [..., candidates, columns]
    """Population z-scores down each column, and zero where all candidates are equal."""
    centred = accuracy - accuracy.mean(axis=-2, keepdims=True)
    spread = np.sqrt(np.mean(centred**2, axis=-2, keepdims=True))
    return centred / np.where(spread > NO_SPREAD, spread, np.inf) + 0.0  # -0.0 becomes 0.0
