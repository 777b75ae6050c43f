"""Merging a LoRA adapter into weights as they load, so that it costs nothing afterwards."""

import re
from contextlib import ExitStack

import torch
from torch import Tensor

from evalharness.checkpoint.adapter import MERGE_IT, Adapter
from evalharness.errors import UserError
from evalharness.generate.saved import open_tensors

_PEFT_WRAPPERS = re.compile(r"^base_model\.model\.|base_layer\.|modules_to_save\.")


class Lora:
    def __init__(self, adapter: Adapter, files: ExitStack) -> None:
        self._adapter = adapter
        saved = open_tensors([adapter.weights], files)
        self._unread = {
            _PEFT_WRAPPERS.sub("", name): read
            for name, read in saved.items()
            if ".original_module." not in name  # the untrained twin of a module trained in full
        }
        if not self._unread:
            raise UserError(
                f"{adapter.weights} holds no tensors, as happens when a sharded model is saved "
                "without being gathered. Save the adapter again."
            )

    def merged(self, name: str, base: Tensor, transposed: bool = False) -> Tensor:
        """`base` itself if the adapter leaves it alone. `transposed` weights are [in, out]."""
        module, _, kind = name.rpartition(".")
        whole = self._take(name, base.device)  # trained in full, or resized for added tokens
        tensor = base if whole is None else whole
        if (
            kind == "bias"
            and (bias := self._take(f"{module}.lora_B.bias", base.device)) is not None
        ):
            return tensor + self._adapter.scale(module) * bias
        if kind != "weight":
            return tensor
        if f"{module}.lora_embedding_A" in self._unread:
            return self._updated(module, tensor.T, "lora_embedding_A", "lora_embedding_B").T
        if f"{module}.lora_A.weight" not in self._unread:
            return tensor
        weight = tensor.T if transposed else tensor
        weight = self._updated(module, weight, "lora_A.weight", "lora_B.weight")
        if self._adapter.config.get("use_dora"):
            magnitude = self._need(f"{module}.lora_magnitude_vector", base.device)
            weight = weight * (magnitude / weight.norm(dim=1))[:, None]
        return weight.T if transposed else weight

    def check_all_merged(self) -> None:
        for name in self._unread:
            raise UserError(
                f"{self._adapter.weights} holds {name}, which has no place in the model. Check "
                f"that model.path is the adapter's base. If it is: {MERGE_IT}"
            )

    def _updated(self, module: str, weight: Tensor, down: str, up: str) -> Tensor:
        """[out, in], in float32."""
        a, b = (self._need(f"{module}.{name}", weight.device) for name in (down, up))
        rank = self._adapter.rank(module)
        if weight.ndim != 2 or (a.shape, b.shape) != ((rank, weight.shape[1]), (len(weight), rank)):
            raise UserError(
                f"{self._adapter.weights} has {module} as {list(b.shape)} by {list(a.shape)}, "
                f"which is no rank-{rank} update of the model's {list(weight.shape)}. Check that "
                "model.path is the adapter's base."
            )
        return torch.addmm(weight.float(), b, a, alpha=self._adapter.scale(module))

    def _take(self, name: str, device: torch.device) -> Tensor | None:
        read = self._unread.pop(name, None)
        return read().to(device, torch.float32, copy=True) if read else None

    def _need(self, name: str, device: torch.device) -> Tensor:
        if (tensor := self._take(name, device)) is None:
            raise UserError(f"{self._adapter.weights} lacks {name}. Save the adapter again.")
        return tensor
