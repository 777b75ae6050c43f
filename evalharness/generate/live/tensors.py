"""The weights that a model computes with now: its own, and its active adapters' updates."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evalharness.checkpoint.adapter import plain_name
from evalharness.checkpoint.files import WRAPPERS
from evalharness.generate.rounding import round_stochastically

Update = Callable[[Tensor], object]  # changes a float32 copy of the weight in place


class UnreadLayer(Exception):
    """Its weights alone don't say what it computes."""

    def __init__(self, layer: object) -> None:
        super().__init__(f"layer={type(layer).__module__}.{type(layer).__name__}")


class Weight(NamedTuple):
    base: Tensor
    updates: tuple[Update, ...] = ()

    def updated(self, update: Update) -> "Weight":
        return Weight(self.base, (*self.updates, update))

    @torch.no_grad()
    def read(self, name: str, device: str, dtype: torch.dtype) -> Tensor:
        """The model's own tensor, or else a new one, rounded as a saved adapter's would be."""
        if not self.updates:
            return self.base.detach()
        merged = self.base.to(device, dtype).to(torch.float32, copy=True)
        for update in self.updates:
            update(merged)
        return round_stochastically(merged, dtype, plain_name(name))


def weights_of(module: nn.Module) -> dict[str, Weight]:
    """By the names that they would have in a checkpoint of the merged model."""
    if "peft" in sys.modules and type(module).__module__.startswith("peft."):
        return _adapted(module)
    if isinstance(module, nn.Linear):
        _require_plain(module)
    buffers = module._buffers.keys() - module._non_persistent_buffers_set
    own = {**module._parameters, **{name: module._buffers[name] for name in sorted(buffers)}}
    weights = {name: Weight(tensor) for name, tensor in own.items() if tensor is not None}
    for child, inner in module._modules.items():
        prefix = "" if child in WRAPPERS else f"{child}."
        if inner is not None:
            weights |= {prefix + name: weight for name, weight in weights_of(inner).items()}
    return weights


def _require_plain(linear: nn.Linear) -> None:
    """Quantisers replace the layer, or only its weight's class."""
    if type(linear) is not nn.Linear:
        raise UnreadLayer(linear)
    if type(linear.weight.data) is not Tensor:
        raise UnreadLayer(linear.weight.data)


def _adapted(layer: Any) -> dict[str, Weight]:
    from peft.tuners import lora, trainable_tokens
    from peft.utils.other import ModulesToSaveWrapper, TrainableTokensWrapper

    if isinstance(layer, ModulesToSaveWrapper):
        copies = _active(layer, layer.modules_to_save)
        return weights_of(layer.modules_to_save[copies[0]] if copies else layer.original_module)
    if isinstance(layer, TrainableTokensWrapper):
        return weights_of(layer.token_adapter)
    adapters: Any
    if isinstance(layer, trainable_tokens.TrainableTokensLayer):
        update, adapters = _set_rows, layer.trainable_tokens_delta
    elif type(layer) in (lora.Linear, lora.Embedding):
        update, adapters = _add_product, {**layer.lora_A, **layer.lora_embedding_A}
    elif type(layer) is getattr(lora, "ParamWrapper", None):  # on stacked experts
        update, adapters = _add_delta, layer.lora_A
    else:
        raise UnreadLayer(layer)
    weights, active = weights_of(layer.base_layer), _active(layer, adapters)
    target = getattr(layer, "parameter_name", "weight")
    for name in active:
        variant = getattr(layer, "lora_variant", {}).get(name)
        if variant and (type(variant).__name__ != "DoraLinearVariant" or len(active) > 1):
            raise UnreadLayer(variant)
        weights[target] = weights[target].updated(partial(update, layer, name))
        if getattr(layer, "lora_bias", {}).get(name):
            if "bias" not in weights:
                raise UnreadLayer(layer)
            weights["bias"] = weights["bias"].updated(partial(_add_bias, layer, name))
    return weights


def _active(layer: Any, adapters: Any) -> list[str]:
    """Those that the layer's forward pass would add to its weights."""
    if layer.disable_adapters or getattr(layer, "merged", False):
        return []
    return [name for name in layer.active_adapters if name in adapters]


def _add_product(layer: Any, name: str, weight: Tensor) -> None:
    if name in layer.lora_A:
        a, b = layer.lora_A[name].weight, layer.lora_B[name].weight
    else:  # An embedding's rows are its inputs.
        a, b = layer.lora_embedding_B[name].T, layer.lora_embedding_A[name].T
    weight.addmm_(b.to(weight), a.to(weight), alpha=layer.scaling[name])
    if layer.use_dora.get(name):
        magnitude = layer.lora_magnitude_vector[name].weight.to(weight)
        weight *= (magnitude / weight.norm(dim=1))[:, None]


def _add_bias(layer: Any, name: str, bias: Tensor) -> None:
    bias += layer.scaling[name] * layer.lora_B[name].bias.to(bias)


def _add_delta(layer: Any, name: str, weight: Tensor) -> None:
    weight += layer.get_delta_weight(name).to(weight)


def _set_rows(layer: Any, name: str, weight: Tensor) -> None:
    weight[layer.token_indices[name]] = layer.trainable_tokens_delta[name].to(weight)
