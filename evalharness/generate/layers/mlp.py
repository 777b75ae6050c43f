"""A gated MLP, and a mixture of them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from evalharness.checkpoint.architecture import Experts, Mlp
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.reader import Reader

ROUTER_MULTIPLE = 64  # outputs, which the CPU's own product takes


class DenseMlp:
    def __init__(self, reader: Reader, layer: str, shape: Mlp, name: str = "mlp") -> None:
        module, hidden, kernels = f"{layer}.{name}", reader.shape.hidden, reader.kernels
        gate_up = dict.fromkeys([f"{module}.gate_proj", f"{module}.up_proj"], shape.width)
        self._gate_up = kernels.prepare(reader.fused(gate_up, "weight", hidden), None)
        down = reader.take(f"{module}.down_proj.weight", hidden, shape.width)
        self._down = kernels.prepare(down, None)

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        return kernels.linear(kernels.gate(kernels.linear(x, self._gate_up)), self._down)


class ExpertsMlp:
    """No expert has a limit on its tokens, so a token's result is its own."""

    def __init__(self, reader: Reader, layer: str, shape: Experts) -> None:
        module, hidden, kernels = f"{layer}.{shape.module}", reader.shape.hidden, reader.kernels
        self._shape = shape
        router = reader.take(f"{module}.{shape.router}.weight", shape.count, hidden)
        self._shared = None
        if shape.shared:
            self._shared = DenseMlp(reader, module, Mlp(shape.shared), "shared_expert")
            gate = reader.take(f"{module}.shared_expert_gate.weight", 1, hidden)
            router = torch.cat([router, gate])
        self._router = kernels.prepare(pad(router, (0, 0, 0, -len(router) % ROUTER_MULTIPLE)), None)
        self._gate_up = kernels.prepare_grouped(
            reader.stacked(f"{module}.experts.gate_up_proj", shape.count, 2 * shape.width, hidden)
        )
        self._down = kernels.prepare_grouped(
            reader.stacked(f"{module}.experts.down_proj", shape.count, hidden, shape.width)
        )

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        logits = kernels.linear(x, self._router)
        routed = self._routed(kernels, x, logits)
        if self._shared:
            gate = logits[:, self._shape.count, None].float().sigmoid()
            routed.addcmul_(self._shared.apply(kernels, x), gate.to(x.dtype))
        return routed

    def _routed(self, kernels: Kernels, x: Tensor, logits: Tensor) -> Tensor:
        x, routes = kernels.route(self._shape, x, logits)
        x = kernels.gate(kernels.grouped_linear(x, self._gate_up, routes.ends))
        return kernels.combine(kernels.grouped_linear(x, self._down, routes.ends), routes)
