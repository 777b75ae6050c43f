"""Tensors as numba's arrays, neither allocated nor converted anew for each operation."""

import torch
from numpy import ndarray
from torch import Tensor


def array_of(tensor: Tensor) -> ndarray:
    """The same memory, with bfloat16 as int16. It is kept on the tensor, for the next call."""
    if (array := tensor.__dict__.get("array")) is None:
        bits = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        array = tensor.__dict__["array"] = bits.numpy()
    return array


class Buffers:
    """One result for each role and shape of row, which the next of its kind overwrites."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._memory: dict[tuple[object, ...], Tensor] = {}
        self._latest: dict[tuple[object, ...], tuple[int, Tensor]] = {}

    def take(self, role: str, rows: int, *row_shape: int) -> Tensor:
        key = (role, *row_shape)
        if key not in self._latest or self._latest[key][0] != rows:
            if key not in self._memory or len(self._memory[key]) < rows:
                self._memory[key] = torch.empty(rows, *row_shape, dtype=self._dtype)
            self._latest[key] = rows, self._memory[key][:rows]
        return self._latest[key][1]
