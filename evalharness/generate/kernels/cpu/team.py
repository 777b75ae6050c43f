"""How many threads the kernels use, which changes no result.

A step has hundreds of kernels, and each waits for all its threads. One that shares its core with
another program costs more than it brings, so the team gives up cores that others keep busy.
"""

import math
import os
import time

import numba
import psutil
import torch

PERIOD = 0.25  # seconds between looks at the machine, whose clock counts hundredths
TAKEN = 0.7  # of a core's time


class Team:
    def __init__(self) -> None:
        # Equal teams let numba and torch share OpenMP's threads instead of spinning side by side.
        threads = torch.get_num_threads()
        self._most = self.size = min(threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        numba.set_num_threads(self.size)
        torch.set_num_threads(threads)  # Starting numba's threads resets OpenMP's count.
        self._looked, self._used = time.monotonic(), _used_by_others()[1]

    def resize(self) -> None:
        now = time.monotonic()
        if self._most == 1 or now - self._looked < PERIOD:
            return
        cores, used = _used_by_others()
        taken = math.floor((used - self._used) / (now - self._looked) + 1 - TAKEN)
        # At least half, or a program that takes all it can get would push us down to one.
        self.size = min(self._most, max(cores - taken, (self._most + 1) // 2))
        numba.set_num_threads(self.size)
        self._looked, self._used = now, used


def _used_by_others() -> tuple[int, float]:
    """The cores that we may run on, and the seconds that other processes have spent on them."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        # A container may show only its own cores, under other numbers.
        if len(allowed) < len(cores):
            cores = [core for number, core in enumerate(cores) if number in allowed]
    return len(cores), sum(core.user + core.system for core in cores) - time.process_time()
