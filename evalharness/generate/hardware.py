"""Turn `device=` and `dtype=` into concrete choices.

NVIDIA's driver is asked directly, since a run that is already stored should not wait for torch.
"""

import ctypes
import functools
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from evalharness.errors import UserError

_CAPABILITY_MAJOR = 75  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR


def choose_device(device: str) -> str:
    """`cpu`, `mps` or `cuda:N`. A device that was asked for and is absent is an error."""
    if device == "auto":
        return "cuda:0" if cuda_cards() else "mps" if _has_mps() else "cpu"
    if device == "mps" and not _has_mps():
        raise UserError("device=mps, but torch finds no Apple GPU here. Use device=cpu.")
    if not device.startswith("cuda"):
        return device
    card, cards = int(device.partition(":")[2] or 0), cuda_cards()
    if not cards:
        cause = "torch can use no GPU" if _driver() else "there is no NVIDIA driver"
        raise UserError(
            f"device={device}, but {cause} here. Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and "
            "that torch is a CUDA build, or use device=cpu."
        )
    if card >= cards:
        raise UserError(f"device={device}, but the last GPU here is cuda:{cards - 1}.")
    return f"cuda:{card}"


def choose_dtype(dtype: str, device: str) -> str:
    """`auto` is bfloat16 where the device computes in it, and otherwise what is next fastest."""
    if device == "cpu":
        if dtype != "auto":
            return dtype
        return "bfloat16" if cpu_has("avx512bf16") else "float32"
    if device == "mps":
        return "float16" if dtype == "auto" else dtype
    has_bfloat16 = _capability(int(device.partition(":")[2] or 0)) >= 8
    if dtype == "bfloat16" and not has_bfloat16:
        raise UserError("This GPU has no bfloat16. Use dtype=float16 or dtype=float32.")
    if dtype != "auto":
        return dtype
    return "bfloat16" if has_bfloat16 else "float16"


@functools.cache
def cpu_has(feature: str) -> bool:
    """Whether this CPU has an instruction set, by LLVM's name for it."""
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get(feature))


def cuda_cards() -> int:
    """The visible cards that torch can use."""
    driver, count = _driver(), ctypes.c_int()
    if driver is None or not _torch_has_cuda():
        return 0
    # torch sets this before it starts a driver older than 12.2, which reads it only then.
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _capability(card: int) -> int:
    driver, handle, major = _driver(), ctypes.c_int(), ctypes.c_int()
    if (
        driver is None
        or card >= cuda_cards()
        or driver.cuDeviceGet(ctypes.byref(handle), card)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
    ):
        raise UserError(
            f"Can't use cuda:{card}. Check `nvidia-smi` and that torch is a CUDA build."
        )
    return major.value


@functools.cache
def _driver() -> ctypes.CDLL | None:
    """Its functions return 0 on success."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _torch_has_cuda() -> bool:
    spec = find_spec("torch")
    assert spec and spec.origin
    return bool(runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"])


def _has_mps() -> bool:
    if sys.platform != "darwin":
        return False
    import torch

    return torch.backends.mps.is_available()
