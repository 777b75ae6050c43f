"""Programmatic dependent launch: a kernel starts while the one before it still runs.

A small batch is bound by the pauses between kernels. With this, a product reads its weights into
the L2 cache while its input is still being computed.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra import cuda

IN_TRITON = hasattr(cuda, "gdc_wait")

if IN_TRITON:

    @triton.jit
    def wait(OVERLAP: constexpr, SHORT: constexpr = True) -> None:
        """Until all earlier kernels have ended. Every program must call it, even an idle one.

        A short kernel lets the next one start even sooner, beside the one before itself.
        """
        if OVERLAP and SHORT:
            cuda.gdc_launch_dependents()
        if OVERLAP:
            cuda.gdc_wait()
        if OVERLAP and not SHORT:
            cuda.gdc_launch_dependents()

else:  # Triton looks up every name in a kernel, even in a branch that is not taken.

    @triton.jit
    def wait(OVERLAP: constexpr, SHORT: constexpr = True) -> None:
        tl.static_assert(not OVERLAP)


@triton.jit
def prefetch(pointers: tensor) -> None:
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, is_pure=False, pack=1
    )
