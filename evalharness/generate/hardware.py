"""Turn `device=` and `dtype=` into concrete choices, without torch where the answer is plain."""

import ctypes
import functools
import sys

from evalharness.errors import UserError


def choose_device(device: str) -> str:
    """`cpu`, `mps` or `cuda:N`. A device that was asked for and is absent is an error."""
    if device == "auto":
        return "cuda:0" if _cuda_cards() else "mps" if _has_mps() else "cpu"
    if device == "mps" and not _has_mps():
        raise UserError("device=mps, but torch finds no Apple GPU here. Use device=cpu.")
    if not device.startswith("cuda"):
        return device
    card, cards = int(device.partition(":")[2] or 0), _cuda_cards()
    if not cards:
        cause = "torch can use no GPU" if _has_nvidia_driver() else "there is no NVIDIA driver"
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
    import torch

    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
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


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _cuda_cards() -> int:
    if not _has_nvidia_driver():
        return 0
    import torch

    return torch.cuda.device_count()


def _has_mps() -> bool:
    if sys.platform != "darwin":
        return False
    import torch

    return torch.backends.mps.is_available()
