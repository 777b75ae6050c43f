"""Where drafts pay. An accepted one spares a pass over the weights and the row's cache."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalharness.checkpoint.architecture import Architecture
from evalharness.generate.pages import PAGE, Ints
from evalharness.generate.step import DraftSize, Step
from evalharness.generate.trees import REJECTED, UNUSED

Floats = NDArray[np.float64]


class Costs(NamedTuple):
    """A device's times, as multiples of that for one token's product with one weight."""

    weight_read: float
    cache_read: float  # of one value
    cache_reuse: float  # of one value, for each further token of its row or group
    drafting: float  # a step
    widest: int  # nodes in a tree
    product: float = 1.0


CPU_COSTS = Costs(weight_read=10, cache_read=14, cache_reuse=1.5, drafting=0, widest=16)
# From an H100's bandwidth and arithmetic. No card has measured them.
GPU_COSTS = Costs(weight_read=200, cache_read=120, cache_reuse=1, drafting=4e10, widest=8)

# By a graph's tokens for each row, the drafts that a row of reasoning text accepts.
USUAL_GAINS = {1: 0.0, 2: 0.49, 3: 0.68, 4: 0.79, 6: 0.94, 8: 1.03}
MEMORY = 0.98  # a step. As failures fade, drafts are tried again.
WORTH_A_GRAPH = 1.02  # the gain in speed for which the number of tokens changes


class DraftBudget:
    """Chooses each decoding step's width, and how likely a draft must be.

    A graph has a fixed number of tokens, which is chosen too. Elsewhere any likely draft is fed.
    """

    def __init__(
        self, shape: Architecture, costs: Costs, slots: int, most_tokens: int, padded: bool
    ) -> None:
        self.widest = costs.widest
        self._costs, self._slots, self._padded = costs, slots, padded
        self._most_tokens = most_tokens
        self._weights = cache(shape.parameters_used)  # More tokens reach more experts.
        self._values_by_window: Counter[int] = Counter()
        for mixer in (layer.mixer for layer in shape.layers):
            if mixer in shape.attentions:
                window = mixer.window or shape.context
                self._values_by_window[window] += 2 * mixer.kv_heads * mixer.head_dim
        self._state_values = sum(mixer.cache.nbytes(2) for mixer in shape.recurrent) // 2
        # Of late: the drafts that were accepted, and those that the choices had counted on.
        self._accepted = self._expected = 0.0
        self._each = 1  # a graph's tokens for each row

    def choose(self, step: Step) -> tuple[DraftSize, Floats]:
        """For a step that is planned without drafts: their size, and each row's least chance."""
        batch, costs, rows = step.batch, self._costs, len(step.batch.positions)
        # Memory was set aside for the logits of this many tokens, and penalties copy them.
        tokens = min(max(128, self._slots * (4 if step.mode.penalizes else 8)), self._most_tokens)
        widest = max(1, min(self.widest, tokens // rows))
        shared = PAGE * batch.shared_pages * (batch.group_firsts != np.arange(rows))
        attention = (self._values(batch.positions) + self._state_values) * costs.cache_reuse
        reading = self._values(batch.positions - shared) * (costs.cache_read - costs.cache_reuse)

        def cost(width: int) -> Floats:
            """Each row's part of the step, which is never quite free."""
            products = width * self._weights(1) * costs.product
            common = self._weights(rows * width) * costs.weight_read + costs.drafting * (width > 1)
            # A state is read and written, and with drafts once more for the accepted path.
            states = 2 * min(width, 2) * self._state_values * costs.cache_read
            return 1 + reading + states + width * attention + products + common / rows

        self._accepted *= MEMORY
        self._expected *= MEMORY
        luck, plain = (self._accepted + 1) / (self._expected + 1), cost(1)
        least_chances = np.maximum(cost(2) / plain - 1, 1e-9)
        if not self._padded:
            return DraftSize(widest), least_chances / min(luck, 1)
        speeds = {
            each: min(each, 1 + luck * gain) / cost(each).sum()
            for each, gain in USUAL_GAINS.items()
            if each <= widest
        }
        if speeds.get(self._each, 0) * WORTH_A_GRAPH < max(speeds.values()):
            self._each = max(speeds, key=speeds.__getitem__)
        size = DraftSize(self.widest, rows * self._each) if self._each > 1 else DraftSize()
        return size, least_chances

    def observe(self, step: Step, tokens: Ints) -> None:
        """[sequences, width]. Without graphs, drafts are expected only to pay for themselves."""
        self._accepted += (tokens[:, 1:] > REJECTED).sum()
        least_chances = step.batch.least_chances.view(np.float64)
        if self._padded:
            self._expected += len(tokens) * USUAL_GAINS[step.drafts.tokens // len(least_chances)]
        else:
            self._expected += least_chances[: len(tokens)] @ (tokens[:, 1:] != UNUSED).sum(1)

    def _values(self, lengths: Ints) -> Floats:
        parts = (count * lengths.clip(max=at) for at, count in self._values_by_window.items())
        return sum(parts, np.zeros(len(lengths)))
