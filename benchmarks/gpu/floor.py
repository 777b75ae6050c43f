"""The least time in which a card's memory can feed ordinary decoding, one token a row and step."""

import heapq
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from evalharness.checkpoint.architecture import Architecture

BYTES = 2  # bfloat16


def seconds_of(work: Callable[[], object], device: str) -> float:
    """On a card, the median of replays as a graph, which leaves out the host's time."""
    if device == "cpu":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    graph, stream, seconds = torch.cuda.CUDAGraph(), torch.cuda.Stream(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    for _ in range(15):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # The card is busy while the next one is launched.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1000)
    return statistics.median(seconds)


def measure_bandwidth(device: str) -> float:
    """Bytes a second, read plus written, of a large copy within the device."""
    source = torch.randn(2**16 if device == "cpu" else 2**29, device=device)
    target = torch.empty_like(source)
    # A graph would give a plain copy to the copy engines, which are slower than a kernel.
    return 2 * source.nbytes / seconds_of(lambda: torch.neg(source, out=target), device)


def bytes_read(shape: Architecture, prompt: int, lengths: list[int], batch_size: int) -> int:
    """Each step reads the weights that its rows use, and each row's cache. Slots are refilled."""
    slots = [0] * batch_size
    for length in lengths:
        heapq.heapreplace(slots, slots[0] + length)
    unread = 0 if shape.tied else shape.vocab * shape.hidden
    steps_with = np.diff([0, *sorted(slots)])[::-1]  # 1 row, 2 rows, and so on
    weights = sum(
        int(steps) * (shape.parameters_used(rows) - unread)
        for rows, steps in enumerate(steps_with, 1)
    )
    cached = sum(prompt * length + length * (length - 1) // 2 for length in lengths)
    state = sum(mixer.cache.nbytes(BYTES) for mixer in shape.recurrent)  # read and written
    return BYTES * (weights + cached * shape.cache_values_per_token) + 2 * state * sum(lengths)
