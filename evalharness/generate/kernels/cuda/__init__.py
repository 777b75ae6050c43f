"""CUDA kernels in Triton. The order of every sum is fixed by its row alone, never by the batch."""
