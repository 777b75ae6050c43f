"""Two changes to Triton's interpreter, for the tests that run our kernels without a card."""

from functools import cache

import numpy as np
from triton.runtime import interpreter


@cache
def adapt():
    interpreter.InterpreterBuilder.create_dot = _dot
    first_call, seen = interpreter.InterpretedFunction.__call__, set()

    def call(function, *arguments, **named):
        """Triton patches its language again at every call within a kernel, which is slow."""
        if function.fn.__module__ in seen:
            return function.rewrite()(*arguments, **named)
        seen.add(function.fn.__module__)
        return first_call(function, *arguments, **named)

    interpreter.InterpretedFunction.__call__ = call


def _dot(builder, a, b, total, *_):
    """As on tensor cores, and unlike in BLAS, no result depends on the tile around it."""
    exact = a.data.astype(np.float64) @ b.data.astype(np.float64) + total.data
    return interpreter.TensorHandle(exact.astype(total.data.dtype), total.dtype.scalar)
