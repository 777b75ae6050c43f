"""Sharing a kernel's units of work among threads, of which any may start late or be descheduled.

A thread takes its own run of units in order, so that it can prefetch the next. Then it helps with
the others' runs. No unit's result depends on who takes it.
"""

import numpy as np
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inlined, inner
from evalharness.generate.kernels.cpu.vectors import increment

UNITS_PER_THREAD = 8  # at least, where work can be cut at will
NEXT, END, HELPED = range(3)
STRIDE = 16  # keeps each thread's counters in cache lines of their own


@inner
def share_out(units: int, threads: int) -> ndarray:
    shares = np.zeros((threads, STRIDE), np.int64)
    for thread in range(threads):
        shares[thread, NEXT] = units * thread // threads
        shares[thread, END] = units * (thread + 1) // threads
    return shares


@inlined
def claim(shares: ndarray, thread: int) -> int:
    """A unit that no other thread has, or -1 once there is none."""
    while shares[thread, HELPED] < len(shares):
        owner = (thread + shares[thread, HELPED]) % len(shares)
        unit = increment(shares, owner * STRIDE + NEXT)
        if unit < shares[owner, END]:
            return unit
        shares[thread, HELPED] += 1
    return -1
