"""Fitting the weights and the KV cache into the memory that is there."""

import contextlib
from collections.abc import Iterator, Sequence
from heapq import nlargest
from pathlib import Path

import psutil
import torch

from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.rows import Row
from evalharness.generate.settings import EngineSettings

HOST_SHARE = 0.8  # of free host memory; the rest is for grading and the results
OVERHEAD = 512 * 2**20  # libraries' workspaces, graphs and fragmentation
BYTES_PER_LOGIT = 48  # plain sampling's temporaries; the fast kernels need less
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


def ran_out(error: RuntimeError | MemoryError) -> bool:
    """numpy and numba raise Python's class for it, and torch has one for CUDA alone."""
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(words in str(error) for words in signs)


def check_weights_fit(kernels: Kernels, gpu_memory: float) -> None:
    needed = kernels.shape.parameters * kernels.dtype.itemsize + OVERHEAD
    free = free_bytes(kernels.device, gpu_memory)
    if needed > free:
        raise UserError(
            f"The model needs {needed / 1e9:.1f} GB and {kernels.device} has "
            f"{max(free, 0) / 1e9:.1f} GB to give. Free some memory, raise gpu_memory, or use "
            "a 16-bit dtype, a larger device or a smaller model."
        )


def pages_wanted(rows: Sequence[Row], max_rows: int, settings: EngineSettings) -> int:
    """Enough for the longest rows to reach their caps together, beside a kept prompt."""
    wanted = sum(nlargest(max_rows + 1, (pages_for(row.limit) + 1 for row in rows)))
    return min(wanted, pages_for(settings.cache_tokens)) if settings.cache_tokens else wanted


def fit_cache(kernels: Kernels, max_rows: int, pages: int, free: int) -> tuple[int, int]:
    """The rows and pages, up to those asked for, that `free` bytes can hold."""
    shape = kernels.shape
    # A prefill holds a few float32 copies of its widest activation.
    free -= OVERHEAD + kernels.prefill_tokens * 24 * (shape.intermediate + shape.hidden)
    row_bytes = shape.vocab * BYTES_PER_LOGIT
    max_rows = max(1, min(max_rows, free // 3 // row_bytes))
    page_bytes = PAGE * shape.cache_values_per_token * kernels.dtype.itemsize
    return max_rows, max(0, min(pages, (free - max_rows * row_bytes) // page_bytes - 1))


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
