import pytest
import torch

from evalharness.checkpoint.architecture import Architecture, Attention, Layer, Mlp, Rope
from evalharness.generate.requests import Request
from evalharness.generate.sampling import choose_tokens
from evalharness.generate.sampling_table import sampling_mode, sampling_table


def one_layer(hidden, mlp, heads, kv_heads, head_dim, vocab=151936, **changes):
    mixer = Attention(heads, kv_heads, head_dim, head_dim**-0.5, Rope(()))
    return Architecture((Layer(mixer, Mlp(mlp)),), hidden, vocab, 40960, **changes)


def fast_kernels(backend, shape, device, dtype):
    if backend == "numba":
        from evalharness.generate.kernels.cpu.kernels import CpuKernels

        return CpuKernels(shape, device, dtype)
    pytest.importorskip("triton", reason="Triton has no build for this system")
    from evalharness.generate.kernels.cuda.card import Card
    from evalharness.generate.kernels.cuda.kernels import CudaKernels
    from evalharness.generate.kernels.cuda.older import OlderKernels
    from tests.generate import interpreter

    interpreter.adapt()
    # The interpreter runs programs one by one, so it gets a very small card.
    card = Card(8, 2**17, (9, 0)) if device.type == "cpu" else None
    return (OlderKernels if backend == "older" else CudaKernels)(shape, device, dtype, card)


def choose(kernels, logits, keys, samplings, history=None, prompt_length=0):
    """Each row's token, under its own sampling."""
    requests = [Request([0] * prompt_length, 1, sampling=each) for each in samplings]
    columns = torch.from_numpy(sampling_table(requests, len(requests))).to(logits.device)
    return choose_tokens(logits, keys, sampling_mode(samplings), columns, history, kernels)
