"""Fitting the weights and the KV cache into the memory that is there."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.settings import EngineSettings
from evalharness.generate.snapshots import FEWEST_SNAPSHOTS
from evalharness.generate.windows import twins_needed

HOST_SHARE = 0.8  # of free host memory; the rest is for grading and the results
OVERHEAD = 512 * 2**20  # libraries' workspaces, graphs and fragmentation
BYTES_PER_LOGIT = 48  # plain sampling's temporaries; the fast kernels need less
PREFIX_BYTES = 384 * 2**20  # of KV cache that even a small job may fill with finished sequences
DRAFT_TABLE_BYTES = 256 * 2**20
MOST_DRAFTS = 8  # nodes of a row, on CUDA
SLOTS_PER_SNAPSHOT = 4  # at most; a question with four choices needs one snapshot
LEAST_TWINS = 0.75  # of those that an even split would give, so short sequences lose at most 25%
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, the file of the limit and the count of what can't be evicted: cgroup v2, then v1.
CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


class Capacity(NamedTuple):
    slots: int
    pages: int
    twins: int = 0  # pages of the layers with a window, if not just as many
    snapshots: int = FEWEST_SNAPSHOTS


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


def capacity_needed(slots: int, longest: int, settings: EngineSettings) -> Capacity:
    """Enough for a batch of the longest sequence, beside a prefix to copy from."""
    return _limited(slots, (slots + 1) * (pages_for(longest) + 1), settings)


def with_headroom(
    needed: Capacity, slots: int, kernels: Kernels, settings: EngineSettings
) -> Capacity:
    """For requests yet to come. A CPU's cache costs nothing until it is written."""
    if kernels.device.type == "cpu":
        pages = capacity_needed(slots, kernels.shape.context, settings).pages
    else:
        pages = 2 * needed.pages
    return _limited(slots, max(pages, PREFIX_BYTES // _page_bytes(kernels)), settings)


def resident_pages(kernels: Kernels) -> int | None:
    """How far a CPU's cache may grow only to keep prefixes. Other devices fill all of theirs."""
    return max(1, PREFIX_BYTES // _page_bytes(kernels)) if kernels.device.type == "cpu" else None


def fit_cache(kernels: Kernels, wanted: Capacity, longest: int, free: int) -> Capacity:
    """What `free` bytes can hold of it. Slots give way to the longest sequence."""
    shape, page_bytes = kernels.shape, _page_bytes(kernels)
    # A prefill holds a few float32 copies of its widest activation.
    widest = max(layer.mlp.activations(shape.hidden) for layer in shape.layers)
    free -= OVERHEAD + kernels.prefill_tokens * 24 * (widest + shape.hidden)
    state_bytes = sum(mixer.cache.nbytes(kernels.dtype.itemsize) for mixer in shape.recurrent)
    free -= (1 + FEWEST_SNAPSHOTS) * state_bytes  # One is for the rows that pad a batch.
    slot_bytes = shape.vocab * BYTES_PER_LOGIT + 4 * shape.context  # logits, and its tokens
    slot_bytes += state_bytes + state_bytes // SLOTS_PER_SNAPSHOT
    if kernels.graphs and kernels.speculative:
        free -= min(DRAFT_TABLE_BYTES, 1024 * PAGE * wanted.pages)
        kept = sum(mixer.parameters(1) for mixer in shape.recurrent)  # for each draft, at most
        slot_bytes += MOST_DRAFTS * kept * kernels.dtype.itemsize
    row_bytes = _bytes(kernels, pages_for(longest), _least_twins(kernels, longest)) + page_bytes
    for_slots = min(free // (2 if state_bytes else 3), free - row_bytes)
    slots = max(1, min(wanted.slots, for_slots // slot_bytes))
    free -= slots * slot_bytes + page_bytes
    room = max(0, min(wanted.pages * page_bytes, free))
    if shape.window:
        return _split(kernels, Capacity(slots, wanted.pages), longest, room)
    # What a batch of the longest can't fill may hold more snapshots, up to one for each slot.
    spare = max(0, free - min(room, (slots + 1) * (row_bytes + page_bytes)))
    reserved = slots // SLOTS_PER_SNAPSHOT
    more = min(slots - reserved, spare // state_bytes) if state_bytes else 0
    pages = max(0, min(room, free - more * state_bytes)) // page_bytes
    return Capacity(slots, pages, snapshots=FEWEST_SNAPSHOTS + reserved + more)


def _split(kernels: Kernels, wanted: Capacity, longest: int, room: int) -> Capacity:
    """Divide `room` between the layers with a window and those without.

    Short sequences need as many twins as pages, and long ones far fewer. Most end well before
    `longest`, so the split stays near an even one unless the twins would go unused.
    """
    page, twin = _bytes(kernels, 1, 0), _bytes(kernels, 0, 1)
    row_pages, row_twins = pages_for(longest), _least_twins(kernels, longest)
    even, most = room // (page + twin), (room - row_pages * page) // twin
    if most < row_twins:
        return Capacity(wanted.slots, even)
    pages = max(wanted.pages, (wanted.slots + 1) * (row_pages + 1))
    useful = (wanted.slots + 1) * (row_twins + 1) + pages_for(kernels.prefill_tokens)
    share = max(LEAST_TWINS, row_twins / row_pages)
    twins = max(row_twins, min(int(share * even), useful + PREFIX_BYTES // twin, most))
    pages = min(pages, (room - twins * twin) // page) if page else pages
    twins = min(pages, (room - pages * page) // twin)
    # A longer sequence, submitted later, is checked against the pages alone.
    enough = twins >= _least_twins(kernels, pages * PAGE)
    return Capacity(wanted.slots, pages if enough else twins, twins)


def _least_twins(kernels: Kernels, longest: int) -> int:
    return min(pages_for(longest), twins_needed(kernels.shape.window or longest))


def _limited(slots: int, pages: int, settings: EngineSettings) -> Capacity:
    limit = settings.cache_tokens
    return Capacity(slots, min(pages, pages_for(limit)) if limit else pages)


def _page_bytes(kernels: Kernels) -> int:
    return max(1, _bytes(kernels, 1, 1))


def _bytes(kernels: Kernels, pages: int, twins: int) -> int:
    caches = [layer.mixer.cache for layer in kernels.shape.layers]
    values = sum((twins if cache.window else pages) * cache.values_per_token for cache in caches)
    return PAGE * values * kernels.dtype.itemsize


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
