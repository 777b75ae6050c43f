"""Compile the CPU kernels now, which would otherwise add some seconds to the first run."""

from pathlib import Path

import torch

from evalharness.checkpoint.architecture import Architecture, Attention, Layer, Mlp, Rope
from evalharness.generate.hardware import choose_dtype
from evalharness.generate.kernels.cpu.kernels import CpuKernels
from evalharness.generate.kernels.cpu.vectors import LANES
from evalharness.generate.loop import Loop
from evalharness.generate.model import Transformer
from evalharness.generate.reader import Reader
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sequences import Sequence
from evalharness.generate.weights import read_weights


class Ones(Reader):
    def borrow(self, name: str, *shape: int, tied_to: str | None = None) -> torch.Tensor:
        return torch.ones(shape, dtype=self.kernels.dtype)


# The kernels are compiled for a dtype, not for a shape, so the smallest model will do.
layer = Layer(Attention(1, 1, LANES, 1.0, Rope((1.0,) * (LANES // 2))), Mlp(LANES))
shape = Architecture((layer,), hidden=LANES, vocab=LANES, context=LANES)
kernels = CpuKernels(shape, torch.device("cpu"), getattr(torch, choose_dtype("auto", "cpu")))
runner = Runner(
    Transformer(read_weights(Ones(Path(), {}, kernels, None)), kernels), slots=1, pages=4
)
samplings = Sampling(), Sampling(1.0), Sampling(1.0, presence_penalty=1.0)
# They start alike, so that there is a prefix to copy.
requests = [Request([0, i], 2, sampling=sampling) for i, sampling in enumerate(samplings)]
Loop(runner).run([Sequence(i, request, shape.context) for i, request in enumerate(requests)])
