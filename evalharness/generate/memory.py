"""How much memory is free, whether the weights fit it, and the signs that it ran out."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels

HOST_SHARE = 0.8  # of free host memory; the rest is for grading and the results
OVERHEAD = 512 * 2**20  # libraries' workspaces, graphs and fragmentation
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, the file of the limit and the count of what can't be evicted: cgroup v2, then v1.
CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_bytes(device: torch.device, gpu_memory: float) -> int:
    """What we may still take on this device."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        return min(free, int(gpu_memory * total) - torch.cuda.memory_reserved(device))
    if device.type == "mps":
        allowed = int(gpu_memory * torch.mps.recommended_max_memory())
        return allowed - torch.mps.driver_allocated_memory()
    return int(HOST_SHARE * min([psutil.virtual_memory().available, *_cgroup_room()]))


def ran_out(error: BaseException) -> bool:
    """numpy and numba raise Python's class for it, and torch has one for CUDA alone."""
    signs = ("out of memory", "can't allocate memory")
    from_torch = isinstance(error, RuntimeError) and any(words in str(error) for words in signs)
    return from_torch or isinstance(error, MemoryError)


def check_weights_fit(kernels: Kernels, gpu_memory: float) -> None:
    needed = kernels.shape.weight_bytes(kernels.dtype.itemsize) + OVERHEAD
    free = free_bytes(kernels.device, gpu_memory)
    if needed > free:
        raise UserError(
            f"The model needs {needed / 1e9:.1f} GB and {kernels.device} has "
            f"{max(free, 0) / 1e9:.1f} GB to give. Free some memory, raise gpu_memory, or use "
            f"a 16-bit dtype. {more_cards(needed, free)}"
        )


def more_cards(needed: int, each: int) -> str:
    """The keys for enough cards, with a fifth to spare for the cache. Heads divide in halves."""
    cards = 2 ** max(1, math.ceil(math.log2(1.2 * needed / max(each, 2**30))))
    return (
        f"To split it over {cards} GPUs of that size, add: model.backend=vllm "
        f"model.tensor_parallel={cards}"
    )


def _cgroup_room() -> Iterator[int]:
    """What each limit on this process leaves: containers and Slurm jobs see the whole host."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_NAMES:
            continue
        (limit_name, used_name), group = CGROUP_NAMES[controller], Path(path.lstrip("/"))
        for folder in (CGROUPS / controller / one for one in (group, *group.parents)):
            # A group may have no limit ("max"), or be hidden from us.
            with contextlib.suppress(OSError, ValueError, KeyError):
                limit = int((folder / limit_name).read_text())
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - int(used[used_name])
