"""How the CPU's kernels are compiled, and kept between runs."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from evalharness.generate import draft_rule, noise, pages

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCES += [Path(str(module.__file__)) for module in (draft_rule, noise, pages)]
_VERSION = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:8]


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    # numba's cache goes by name, and notices no change outside the kernel's own file.
    function.__qualname__ += f"_{_VERSION}"
    compiled: Any = njit(error_model="numpy", nogil=True, parallel=parallel)(function)
    with contextlib.suppress(RuntimeError):  # A container may have nowhere to write a cache.
        compiled.enable_caching()
    return compiled


def parallel_kernel(function: Callable[..., Any]) -> Any:
    return kernel(function, parallel=True)


def inner(function: Callable[..., Any], inline: bool = False) -> Any:
    """Called only from kernels, which spares compiling a way in from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline}
    return njit(error_model="numpy", _nrt=not inline, **options)(function)  # type: ignore[call-overload]


def inlined(function: Callable[..., Any]) -> Any:
    """So that vectors stay in their registers across the call. It can allocate no array."""
    return inner(function, inline=True)


@inner
def scratch(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """Unset, and aligned to a cache line. numba's own arrays may split every vector in two."""
    room = np.empty(rows * columns + 64, dtype)
    skipped = -np.int64(room.ctypes.data) % 64 // room.itemsize
    return room[skipped : skipped + rows * columns].reshape(rows, columns)
