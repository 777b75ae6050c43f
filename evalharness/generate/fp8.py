"""FP8 weights, multiplied by their scales as they are read. Activations are not quantised."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from evalharness.checkpoint.architecture import Fp8
from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.saved import Saved

_ACTIVATION_SCALE = re.compile(r"[._](input|output|activation)_scale$")
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def with_scales_applied(saved: Saved, fp8: Fp8, kernels: Kernels, folder: Path) -> Saved:
    def read(name: str, weight: Callable[[], Tensor], scale: Callable[[], Tensor] | None) -> Tensor:
        tensor = weight()
        try:
            if (tensor.dtype in _FLOAT8) != bool(scale):
                raise ValueError(f"as {tensor.dtype}, {'with' if scale else 'without'} a scale")
            return _scaled(tensor, scale(), fp8, kernels) if scale else tensor
        except ValueError as error:
            raise UserError(
                f"The checkpoint in {folder} has {name} {error}, which its quantization_config "
                "doesn't describe. Quantise it again, or evaluate the unquantised model."
            ) from None

    # Despite its name, `_scale_inv` multiplies too.
    scales = {
        name: name + ending
        for name in saved
        for ending in ("_scale", "_scale_inv")
        if name + ending in saved
    }
    used = {*scales.values(), *filter(_ACTIVATION_SCALE.search, saved)}
    return {
        name: partial(read, name, weight, saved[scales[name]] if name in scales else None)
        for name, weight in saved.items()
        if name not in used
    }


def _scaled(weight: Tensor, scale: Tensor, fp8: Fp8, kernels: Kernels) -> Tensor:
    """A matrix, or one for each expert, with a scale for all of it, for each row or each block."""
    if weight.ndim == 3 and scale.shape[:1] == weight.shape[:1]:
        return torch.stack(
            [_scaled(*pair, fp8, kernels) for pair in zip(weight, scale, strict=True)]
        )
    misfit = f"as {list(weight.shape)}, with scales as {list(scale.shape)}"
    if weight.ndim != 2:
        raise ValueError(misfit)
    (rows, columns), grid = weight.shape, (*scale.shape, 1, 1)[: max(2, scale.ndim)]
    for height, width in filter(None, [(rows, columns), (1, columns), fp8.block]):
        if grid == (-(-rows // height), -(-columns // width)):
            break
    else:
        raise ValueError(misfit)
    factors = scale.to(kernels.device, torch.float32).view(grid)
    if scale.dtype == torch.uint8:  # biased exponents
        factors = (factors - 127).exp2()
    # The last block of a row or of a column may be cut short.
    factors = factors.repeat_interleave(height, dim=0)[:rows]
    widened = weight.to(kernels.device).float()
    for block, column in zip(widened.split(width, dim=1), factors.T, strict=True):
        block *= column[:, None]
    return widened.to(kernels.dtype)
