"""Gated DeltaNet: each head recalls values from a matrix, which each token fades and corrects."""

from collections.abc import Callable

from torch import Tensor

from evalharness.checkpoint.architecture import DeltaNet
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.kernels.plain_delta import DeltaWeights, States, by_head
from evalharness.generate.reader import Reader
from evalharness.generate.step import Batch
from evalharness.generate.updates import Updates, plan_updates

DeltaPlan = tuple[Updates, bool]  # and whether the batch has drafts


class DeltaMixer:
    @staticmethod
    def planner(shape: DeltaNet, kernels: Kernels) -> Callable[[Batch[Tensor]], DeltaPlan]:
        return lambda batch: (plan_updates(batch), batch.width > 1)

    def __init__(self, reader: Reader, layer: str, shape: DeltaNet) -> None:
        module, hidden = f"{layer}.linear_attn", reader.shape.hidden
        heads, width = shape.value_heads, shape.value_heads * shape.value_dim
        outputs = {"qkv": shape.channels, "z": width, "b": heads, "a": heads}
        inputs = [
            reader.borrow(f"{module}.in_proj_{name}.weight", count, hidden)
            for name, count in outputs.items()
        ]
        self._shape = shape
        self._inputs = reader.linear(reader.joined(inputs))
        self.output = reader.linear(reader.borrow(f"{module}.out_proj.weight", hidden, width))
        taps = reader.take(f"{module}.conv1d.weight", shape.channels, 1, shape.taps)[:, 0].T
        self._weights = DeltaWeights(
            convolution=by_head(shape, taps.float()).transpose(0, 1).contiguous(),
            rates=reader.take(f"{module}.A_log", heads).float().exp(),
            step_bias=reader.take(f"{module}.dt_bias", heads).float(),
            norm=reader.take(f"{module}.norm.weight", shape.value_dim).float(),
            eps=reader.shape.norm_eps,
        )

    def mix(self, kernels: Kernels, x: Tensor, plan: DeltaPlan, states: States) -> Tensor:
        """The input of `output`. The states take in every token but the drafts."""
        (updates, has_drafts), x = plan, kernels.linear(x, self._inputs)
        states.drafted = x.clone() if has_drafts else None
        return kernels.delta_rule(self._shape, x, self._weights, updates, states)

    def accept(self, kernels: Kernels, updates: Updates, states: States) -> None:
        """Take in the drafts that were accepted. Other rows' states are not even read."""
        x, states.drafted = states.drafted, None
        assert x is not None
        kernels.delta_rule(self._shape, x, self._weights, updates, states)
