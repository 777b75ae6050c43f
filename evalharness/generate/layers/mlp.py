"""A gated MLP, and the mixtures of them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from evalharness.checkpoint.architecture import ClampedExperts, DenseAndExperts, Experts, Mlp
from evalharness.generate.kernels.mxfp4 import GROUP, Packed
from evalharness.generate.kernels.plain import Kernels, Linear, Norm, Routes
from evalharness.generate.reader import Reader

ROUTER_MULTIPLE = 64  # outputs, as the CPU's routing reads whole vectors
_BIASED_EXPERTS = ("gate_up_proj", "gate_up_proj_bias", "down_proj", "down_proj_bias")


class DenseMlp:
    def __init__(self, reader: Reader, layer: str, shape: Mlp, name: str = "mlp") -> None:
        module, hidden = f"{layer}.{name}", reader.shape.hidden
        gate = reader.borrow(f"{module}.gate_proj.weight", shape.width, hidden)
        up = reader.borrow(f"{module}.up_proj.weight", shape.width, hidden)
        self._gate_up = reader.linear(reader.joined([gate, up]))
        self._down = reader.linear(reader.borrow(f"{module}.down_proj.weight", hidden, shape.width))

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        return kernels.linear(kernels.gate(kernels.linear(x, self._gate_up)), self._down)


class ExpertsMlp:
    """No expert has a limit on its tokens, so a token's result is its own."""

    def __init__(self, reader: Reader, layer: str, shape: Experts) -> None:
        module, hidden = f"{layer}.{shape.module}", reader.shape.hidden
        self._shape, self._shared = shape, None
        router = reader.borrow(f"{module}.{shape.router}.weight", shape.count, hidden)
        if shape.shared:  # Its gate is one more of the router's outputs.
            self._shared = DenseMlp(reader, module, Mlp(shape.shared), "shared_expert")
            gate = reader.borrow(f"{module}.shared_expert_gate.weight", 1, hidden)
            router = torch.cat([router, gate])
        self._router = _router(reader, router)
        self._experts = _GatedExperts(reader, f"{module}.experts", shape)

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        logits = kernels.linear(x, self._router)
        mixed = self._experts.apply(kernels, *kernels.route(self._shape, x, logits))
        if self._shared:
            # A copy, since the shared expert's products may reuse the router's memory.
            gate = logits[:, self._shape.count, None].clone()
            mixed += kernels.sigmoid_gate(self._shared.apply(kernels, x), gate)
        return mixed


class DenseAndExpertsMlp:
    def __init__(self, reader: Reader, layer: str, shape: DenseAndExperts) -> None:
        hidden = reader.shape.hidden
        self._shape = shape
        self._dense = DenseMlp(reader, layer, Mlp(shape.shared))
        self._experts = _GatedExperts(reader, f"{layer}.experts", shape)
        self._before_dense = reader.norm(f"{layer}.pre_feedforward_layernorm", hidden)
        self._after_dense = reader.norm(f"{layer}.post_feedforward_layernorm_1", hidden)
        self._before_experts = reader.norm(f"{layer}.pre_feedforward_layernorm_2", hidden)
        self._after_experts = reader.norm(f"{layer}.post_feedforward_layernorm_2", hidden)
        router = f"{layer}.router"
        scale = reader.take(f"{router}.scale", hidden).float() / hidden**0.5
        self._before_router = Norm(scale, reader.shape.norm_eps)
        self._router = _router(reader, reader.borrow(f"{router}.proj.weight", shape.count, hidden))
        self._expert_scales = reader.take(f"{router}.per_expert_scale", shape.count).float()

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        def normalized(x: Tensor, norm: Norm) -> Tensor:
            kernels.normalize(x, norm)
            return x

        logits = kernels.linear(normalized(x.clone(), self._before_router), self._router)
        rows, routes = kernels.route(
            self._shape, normalized(x.clone(), self._before_experts), logits
        )
        routes.weights.mul_(self._expert_scales[_experts_of(routes.places, routes)])
        mixed = normalized(self._experts.apply(kernels, rows, routes), self._after_experts)
        dense = self._dense.apply(kernels, normalized(x.clone(), self._before_dense))
        return mixed.add_(normalized(dense, self._after_dense))


class ClampedExpertsMlp:
    def __init__(self, reader: Reader, layer: str, shape: ClampedExperts) -> None:
        module, hidden = f"{layer}.mlp", reader.shape.hidden
        self._shape = shape
        router = reader.borrow(f"{module}.router.weight", shape.count, hidden)
        self._router = _router(reader, router, reader.borrow(f"{module}.router.bias", shape.count))
        experts = f"{module}.experts"
        self._gate_up = _BiasedProduct(
            reader, f"{experts}.gate_up_proj", shape, 2, shape.width, hidden
        )
        self._down = _BiasedProduct(reader, f"{experts}.down_proj", shape, 1, hidden, shape.width)

    def apply(self, kernels: Kernels, x: Tensor) -> Tensor:
        x, routes = kernels.route(self._shape, x, kernels.linear(x, self._router))
        experts = _experts_of(torch.arange(len(x), device=x.device), routes)
        x = kernels.clamped_gate(self._shape, self._gate_up.apply(kernels, x, routes, experts))
        return kernels.combine(self._down.apply(kernels, x, routes, experts), routes)


class _GatedExperts:
    def __init__(self, reader: Reader, module: str, shape: Experts) -> None:
        hidden, count, width = reader.shape.hidden, shape.count, shape.width
        self._gate_up = reader.grouped(
            reader.stacked(f"{module}.gate_up_proj", count, 2 * width, hidden)
        )
        self._down = reader.grouped(reader.stacked(f"{module}.down_proj", count, hidden, width))

    def apply(self, kernels: Kernels, x: Tensor, routes: Routes) -> Tensor:
        x = kernels.gate(kernels.grouped_linear(x, self._gate_up, routes.ends))
        return kernels.combine(kernels.grouped_linear(x, self._down, routes.ends), routes)


class _BiasedProduct:
    """Its outputs are saved as `parts` that alternate, and given one part after the other."""

    def __init__(
        self, reader: Reader, name: str, shape: ClampedExperts, parts: int, width: int, inputs: int
    ) -> None:
        count, outputs = shape.count, parts * width

        def ordered(tensor: Tensor) -> Tensor:
            by_part = tensor.unflatten(1, (width, parts)).transpose(1, 2)
            return reader.keep(by_part.contiguous().flatten(1, 2))

        self._bias = ordered(reader.borrow(f"{name}_bias", count, outputs))
        self._weights: Tensor | Packed
        if shape.packed:
            blocks = reader.packed(f"{name}_blocks", count, outputs, inputs // GROUP, GROUP // 2)
            scales = reader.packed(f"{name}_scales", count, outputs, inputs // GROUP)
            packed = Packed(ordered(blocks).flatten(2), ordered(scales))
            self._weights = reader.kernels.prepare_packed(packed)
        else:
            sizes = count, inputs, outputs
            weights = reader.stacked(name, *sizes, siblings=_BIASED_EXPERTS, transposed=True)
            self._weights = reader.grouped(ordered(weights.mT))

    def apply(self, kernels: Kernels, x: Tensor, routes: Routes, experts: Tensor) -> Tensor:
        if isinstance(self._weights, Packed):
            x = kernels.packed_linear(x, self._weights, routes.ends)
        else:
            x = kernels.grouped_linear(x, self._weights, routes.ends)
        return x.add_(self._bias.index_select(0, experts))


def _router(reader: Reader, weight: Tensor, bias: Tensor | None = None) -> Linear:
    more = -len(weight) % ROUTER_MULTIPLE
    return reader.linear(
        pad(weight, (0, 0, 0, more)), None if bias is None else pad(bias, (0, more))
    )


def _experts_of(rows: Tensor, routes: Routes) -> Tensor:
    return torch.searchsorted(routes.ends, rows.int(), right=True)
