"""The size of the batch and of its cache, for the requests at hand and the memory that is free."""

from typing import NamedTuple

from evalharness.generate.draft_budget import GPU_COSTS
from evalharness.generate.draft_rule import BUCKET
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.memory import OVERHEAD
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.runner import BUCKETS_A_TOKEN
from evalharness.generate.settings import EngineSettings
from evalharness.generate.snapshots import FEWEST_SNAPSHOTS
from evalharness.generate.windows import twins_needed

BYTES_PER_LOGIT = 48  # plain sampling's temporaries; the fast kernels need less
PREFIX_BYTES = 384 * 2**20  # of KV cache that even a small job may fill with finished sequences
SLOTS_PER_SNAPSHOT = 4  # at most; a question with four choices needs one snapshot
LEAST_TWINS = 0.75  # of those that an even split would give, so short sequences lose at most 25%


class Capacity(NamedTuple):
    slots: int
    pages: int
    twins: int = 0  # pages of the layers with a window, if not just as many
    snapshots: int = FEWEST_SNAPSHOTS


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
    shape, page_bytes, state_bytes = kernels.shape, _page_bytes(kernels), _state_bytes(kernels)
    free -= _fixed_bytes(kernels, wanted.pages)
    slot_bytes = _slot_bytes(kernels)
    row_bytes = _bytes(kernels, pages_for(longest), _least_twins(kernels, longest)) + page_bytes
    # Slots get a third at most, or half if they hold states, which stand in for pages.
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
    if most < row_twins:  # The longest can't fit, which the engine reports.
        return Capacity(wanted.slots, even)
    pages = max(wanted.pages, (wanted.slots + 1) * (row_pages + 1))
    # A window for each slot, and a step's prefill.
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


def _fixed_bytes(kernels: Kernels, pages: int) -> int:
    """What a batch of any size takes beside its pages."""
    shape = kernels.shape
    # A prefill holds a few float32 copies of its widest activation.
    widest = max(layer.mlp.activations(shape.hidden) for layer in shape.layers)
    total = OVERHEAD + kernels.prefill_tokens * 24 * (widest + shape.hidden)
    total += (1 + FEWEST_SNAPSHOTS) * _state_bytes(kernels)  # One is for the rows that pad a batch.
    if kernels.graphs and kernels.speculative:  # the drafts' table, of 4-byte words
        total += 4 * BUCKET * min(GraphRunner.draft_buckets, BUCKETS_A_TOKEN * PAGE * pages)
    return total


def _slot_bytes(kernels: Kernels) -> int:
    """Its logits, its tokens, and any state with its share of a snapshot."""
    shape, state_bytes = kernels.shape, _state_bytes(kernels)
    total = shape.vocab * BYTES_PER_LOGIT + 4 * shape.context
    total += state_bytes + state_bytes // SLOTS_PER_SNAPSHOT
    if kernels.graphs and kernels.speculative:  # Recurrent layers keep each draft's inputs.
        inputs = sum(mixer.parameters(hidden=1) for mixer in shape.recurrent)
        total += GPU_COSTS.widest * inputs * kernels.dtype.itemsize
    return total


def _state_bytes(kernels: Kernels) -> int:
    return sum(mixer.cache.nbytes(kernels.dtype.itemsize) for mixer in kernels.shape.recurrent)


def _page_bytes(kernels: Kernels) -> int:
    return max(1, _bytes(kernels, 1, 1))


def _bytes(kernels: Kernels, pages: int, twins: int) -> int:
    caches = [layer.mixer.cache for layer in kernels.shape.layers]
    values = sum((twins if cache.window else pages) * cache.values_per_token for cache in caches)
    return PAGE * values * kernels.dtype.itemsize
