"""MXFP4: weights of four bits, of which each 32 along a row share a power of two."""

from typing import NamedTuple

import torch
from torch import Tensor

GROUP = 32
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # The fourth bit is the sign.


class Packed(NamedTuple):
    """As bytes, in this layout or in the one that `Kernels.prepare_packed` chose."""

    pairs: Tensor  # [experts, outputs, inputs / 2], the first weight in the low bits
    exponents: Tensor  # [experts, outputs, inputs / GROUP], plus 127


def unpack(pairs: Tensor, exponents: Tensor) -> Tensor:
    """[..., inputs], in float32."""
    values = torch.tensor([*_MAGNITUDES, *(-x for x in _MAGNITUDES)], device=pairs.device)
    codes = torch.stack([pairs & 15, pairs >> 4], dim=-1).view(*exponents.shape, GROUP)
    return (values[codes.int()] * (exponents[..., None].float() - 127).exp2()).flatten(-2)
