"""Where drafts pay. An accepted one spares a pass over the weights and the row's cache."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalharness.checkpoint.architecture import Architecture
from evalharness.generate.pages import PAGE, Ints
from evalharness.generate.step import Step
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
# From an H100's bandwidth and arithmetic, erring against drafts. No card has measured them.
GPU_COSTS = Costs(weight_read=110, cache_read=90, cache_reuse=3, drafting=4e10, widest=8)

# How often each node is accepted in reasoning text, until the run itself shows it.
USUAL_RATES = np.array([1, 0.46, 0.22, 0.14, 0.1, 0.08, 0.06, 0.05])
MEMORY = 0.98  # a step. As failures fade, drafts are tried again.
WORTH_A_GRAPH = 1.02  # the gain for which the width changes


class DraftBudget:
    """Chooses each decoding step's width, and how likely a draft must be.

    In a graph every row pays for the whole width. Elsewhere only the drafts that are fed cost.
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
        self._tried, self._kept = np.zeros((2, self.widest))  # for each node
        self._spent = 0.0  # the accepted drafts that would have paid for all that were fed
        self._width = 1

    def choose(self, step: Step) -> tuple[int, Floats]:
        """For a step that is planned without drafts: the width, and each row's least chance."""
        batch, costs, rows = step.batch, self._costs, len(step.batch.positions)
        # Memory was set aside for the logits of this many tokens, and penalties copy them.
        tokens = min(max(128, self._slots * (4 if step.mode.penalizes else 8)), self._most_tokens)
        widest = max(1, min(self.widest, tokens // rows))
        shared = PAGE * batch.shared_pages * (batch.group_firsts != np.arange(rows))
        attention = (self._values(batch.positions) + self._state_values) * costs.cache_reuse
        reading = self._values(batch.positions - shared) * (costs.cache_read - costs.cache_reuse)

        def cost(width: int) -> Floats:
            """Each row's part of the step."""
            products = width * self._weights(1) * costs.product
            common = self._weights(rows * width) * costs.weight_read + costs.drafting * (width > 1)
            # A state is read and written, and with drafts once more for the accepted path.
            states = 2 * min(width, 2) * self._state_values * costs.cache_read
            return reading + states + width * attention + products + common / rows

        self._tried *= MEMORY
        self._kept *= MEMORY
        self._spent *= MEMORY
        if not self._padded:
            # In text that misleads the rule, its drafts have not earned what they cost.
            doubt = max(1, (self._spent + 1) / (self._kept[1:].sum() + 1))
            return widest, (cost(2) / cost(1) - 1) * doubt
        usual = USUAL_RATES[: self.widest]
        gains = ((self._kept + usual) / (self._tried + 1)).cumsum()
        widths = [2**power for power in range(widest.bit_length())]
        speeds = {width: gains[width - 1] / cost(width).sum() for width in widths}
        if speeds.get(self._width, 0) * WORTH_A_GRAPH < max(speeds.values()):
            self._width = max(speeds, key=speeds.__getitem__)
        return self._width, np.zeros(rows)

    def observe(self, step: Step, tokens: Ints) -> None:
        """[sequences, width]. A narrower tree is the start of a wider, so it tells of that too."""
        self._tried[: step.width] += len(tokens)
        self._kept[: step.width] += (tokens > REJECTED).sum(0)
        least_chances = step.batch.least_chances.view(np.float64)[: len(tokens)]
        self._spent += least_chances @ (tokens[:, 1:] != UNUSED).sum(1)

    def _values(self, lengths: Ints) -> Floats:
        parts = (count * lengths.clip(max=at) for at, count in self._values_by_window.items())
        return sum(parts, np.zeros(len(lengths)))
