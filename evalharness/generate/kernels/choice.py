"""Which kernels serve a device, and `torch.compile` over them."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from evalharness.checkpoint.architecture import Architecture, Attention
from evalharness.core.paths import cache_folder
from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.settings import EngineSettings


def choose_kernels(shape: Architecture, settings: EngineSettings) -> Kernels:
    device, dtype = torch.device(settings.device), getattr(torch, settings.dtype)
    kernels = Kernels(shape, device, dtype)
    if settings.kernels == "fast":
        fast = _fast_kernels(shape, device, dtype)
        if isinstance(fast, str):
            kernels.slow_path = f"This runs in plain torch, which is slower: {fast}."
        else:
            kernels = fast
    kernels.speculative &= settings.speculate
    if settings.compile:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))
        for name in ("add_norm", "gate"):
            twin = partial(getattr(Kernels, name), Kernels(shape, device, dtype))
            setattr(kernels, name, _compiled(twin))
    return kernels


@contextmanager
def explaining_compilers() -> Iterator[None]:
    """Triton and `torch.compile` build code on first use, with tools that slim images lack."""
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_globals.get("__name__") == "triton.runtime.build" for frame, _ in frames):
            raise UserError(
                "Triton could not build its launcher, which takes a C compiler and Python's "
                "headers. Install them (Debian: apt install gcc python3-dev) or set CC, or run "
                "with kernels=plain, which is slower."
            ) from None
        if any(sign in str(error) for sign in ("InvalidCxxCompiler", "Python.h")):
            raise UserError(
                "compile=true takes a C++ compiler and Python's headers. Install them (Debian: "
                "apt install g++ python3-dev), or run with compile=false."
            ) from None
        raise


def _fast_kernels(shape: Architecture, device: torch.device, dtype: torch.dtype) -> Kernels | str:
    """Or else what stands in their way."""
    if device.type == "cpu":
        from evalharness.generate.kernels.cpu.kernels import CpuKernels

        shape = _padded(shape, CpuKernels.HEAD_DIMS)
        return CpuKernels.obstacle(shape, dtype) or CpuKernels(shape, device, dtype)
    if device.type != "cuda":
        return f"there are no fast kernels for {device.type}"
    if not find_spec("triton"):
        return "Triton is not installed"
    from evalharness.generate.kernels.cuda.kernels import CudaKernels

    shape = _padded(shape, CudaKernels.HEAD_DIMS)
    obstacle = CudaKernels.obstacle(shape, dtype, torch.cuda.get_device_capability(device))
    return obstacle or CudaKernels(shape, device, dtype)


def _padded(shape: Architecture, head_dims: Sequence[int]) -> Architecture:
    """Heads widened with zeros to the next of `head_dims`, if that less than doubles the cache."""

    def pad(mixer: Attention) -> Attention:
        fitting = (width for width in head_dims if mixer.head_dim <= width < 2 * mixer.head_dim)
        return mixer.padded_to(next(fitting, mixer.head_dim))

    return shape.with_mixers(pad)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One compilation for any number of tokens, one included."""
    from torch._dynamo import maybe_mark_dynamic
    from torch.fx.experimental import _config

    compiled = torch.compile(function, fullgraph=True)

    def call(*arguments: Any) -> Any:
        for tensor in arguments:
            if isinstance(tensor, torch.Tensor):
                maybe_mark_dynamic(tensor, 0)
        with _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            return compiled(*arguments)

    return call
