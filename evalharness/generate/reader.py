"""Taking a checkpoint's tensors one by one: checked, on the device, and with the adapter merged.

A trainer may overwrite a mapped file, so the model keeps no view of one. But most weights are
copied anyway, into their kernels' layout. Those are borrowed, and copied only if that didn't.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage

from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels, Linear, Norm
from evalharness.generate.lora import EXPERT_PARTS, Lora
from evalharness.generate.saved import Saved


class Reader:
    """It never writes to a saved tensor. Unless they are `mapped`, the model may share them."""

    def __init__(
        self, folder: Path, saved: Saved, kernels: Kernels, lora: Lora | None, mapped: bool = True
    ) -> None:
        self._folder = folder
        self._lora = lora
        self._mapped = mapped
        self._lent: WeakSet[UntypedStorage] = WeakSet()
        self._scratch = torch.empty(0, dtype=kernels.dtype, device=kernels.device)
        self.kernels = kernels
        self.shape = kernels.shape
        self.unread = saved

    def tie(self, embedding: str, head: str) -> None:
        """A tied pair is saved under either name, and an adapter may change just one of them."""
        if embedding not in self.unread and head in self.unread:
            self.unread[embedding] = self.unread.pop(head)
        if self._lora and embedding in self.unread:
            self.unread.setdefault(head, self.unread[embedding])

    def borrow(self, name: str, *shape: int, tied_to: str | None = None) -> Tensor:
        """To pass to `joined`, `linear`, `grouped` or `keep`."""
        return self._checked(name, self._merged(name, tied_to), shape).contiguous()

    def keep(self, tensor: Tensor) -> Tensor:
        lent = not tensor.is_mkldnn and tensor.untyped_storage() in self._lent
        return tensor.clone() if lent else tensor

    def take(self, name: str, *shape: int) -> Tensor:
        return self.keep(self.borrow(name, *shape))

    def skip(self, name: str) -> None:
        """A tensor that the model never uses, which a checkpoint and its adapter may still hold."""
        if name in self.unread:
            self._merged(name)

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """Their rows in turn, lent until the next `joined` or `stacked`."""
        return torch.cat(
            list(parts), out=self._borrow_scratch(sum(map(len, parts)), *parts[0].shape[1:])
        )

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        linear = self.kernels.prepare(weight, None if bias is None else self.keep(bias))
        return linear._replace(weight=self.keep(linear.weight))

    def grouped(self, weights: Tensor) -> Tensor:
        return self.keep(self.kernels.prepare_grouped(weights))

    def norm(self, module: str, width: int) -> Norm:
        weight = self.borrow(f"{module}.weight", width).float() + self.shape.norm_offset
        return Norm(weight, self.shape.norm_eps)

    def stacked(
        self,
        name: str,
        *shape: int,
        siblings: Sequence[str] = tuple(EXPERT_PARTS),
        transposed: bool = False,
    ) -> Tensor:
        """Borrow all experts' tensor, whether it was saved whole or as a module for each."""
        module, _, kind = name.rpartition(".")
        if name in self.unread or transposed:
            tensor = self._saved(name).to(self.kernels.device, self.kernels.dtype)
        else:
            tensor, parts = self._borrow_scratch(*shape), EXPERT_PARTS[kind]
            for expert, weight in enumerate(tensor):
                for part, rows in zip(parts, weight.chunk(len(parts)), strict=True):
                    saved = f"{module}.{expert}.{part}.weight"
                    rows.copy_(self._checked(saved, self._saved(saved), rows.shape))
        if self._lora:
            tensor = self._lora.merged_experts(name, tensor, siblings, transposed)
        return self._checked(name, tensor, shape).contiguous()

    def packed(self, name: str, *shape: int) -> Tensor:
        """Borrow bytes, which no adapter changes."""
        tensor = self._checked(name, self._saved(name), shape)
        if tensor.dtype != torch.uint8:
            raise self.mismatch(f"has {name} as {tensor.dtype}, not as bytes")
        return tensor.to(self.kernels.device)

    def mismatch(self, fault: str) -> UserError:
        adapted = ", with its adapter," if self._lora else ""
        return UserError(
            f"The checkpoint in {self._folder}{adapted} {fault}. Its weights and config.json "
            "disagree: save it again with `save_pretrained`."
        )

    def _saved(self, name: str) -> Tensor:
        if name not in self.unread:
            raise self.mismatch(f"lacks {name}")
        tensor = self.unread.pop(name)().detach()
        if self._mapped:
            self._lent.add(tensor.untyped_storage())
        return tensor

    def _merged(self, name: str, tied_to: str | None = None) -> Tensor:
        tensor = self._saved(name).to(self.kernels.device, self.kernels.dtype)
        return self._lora.merged(name, tensor, tied_to=tied_to) if self._lora else tensor

    def _borrow_scratch(self, *shape: int) -> Tensor:
        """Touching new memory costs several times as much as a copy."""
        if len(self._scratch) < math.prod(shape):
            self._scratch = self._scratch.new_empty(math.prod(shape))
            self._lent.add(self._scratch.untyped_storage())
        return self._scratch[: math.prod(shape)].view(shape)

    def _checked(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        if tensor.shape != shape:
            raise self.mismatch(f"has {name} as {list(tensor.shape)}, not {list(shape)}")
        return tensor
