import pytest


def fast_kernels(backend, shape, device, dtype):
    if backend == "numba":
        from evalharness.generate.kernels.cpu.kernels import CpuKernels

        return CpuKernels(shape, device, dtype)
    pytest.importorskip("triton", reason="Triton has no build for this system")
    from evalharness.generate.kernels.cuda.kernels import Card, CudaKernels

    # The interpreter runs programs one by one, so it gets a very small card.
    return CudaKernels(shape, device, dtype, Card(8, 2**17) if device.type == "cpu" else None)
