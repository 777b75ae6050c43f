"""A decoding step does nothing that a CUDA graph can't record, in any family."""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from evalharness.checkpoint.families import read_architecture
from evalharness.generate.draft_check import ALWAYS
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.loop import Loop
from evalharness.generate.model import Transformer
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.sequences import Sequence
from evalharness.generate.weights import load_weights
from tests.generate.backends import fast_kernels
from tests.generate.models import OTHER_FAMILIES, save_random_checkpoint
from tests.pins import need_pinned

READS = {"item", "tolist", "numpy", "cpu", "equal", "__bool__", "__int__", "__float__", "__index__"}
SHAPED_BY_VALUES = {"nonzero", "unique", "masked_select", "bincount", "repeat_interleave"}
UPLOADS = {"tensor", "as_tensor", "new_tensor"}
FACTORIES = {"arange", "empty", "full", "ones", "zeros"}


class Watch(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.capturing, self.captures, self.faults = False, 0, set()

    def __torch_function__(self, function, types, arguments=(), named=None):
        name, named = function.__name__, named or {}
        if self.capturing and (
            name in READS | SHAPED_BY_VALUES | UPLOADS
            or (name in FACTORIES and "device" not in named)
            or (name in ("__getitem__", "__setitem__") and indexes_from_host(name, *arguments))
        ):
            self.faults.add(name)
        result = function(*arguments, **named)
        return result.zero_() if "empty" in name else result  # No kernel will fill it.


def indexes_from_host(name, _, index, value=None):
    """A mask is counted on the host. A list is uploaded, as is a number to scatter."""
    parts = index if isinstance(index, tuple) else (index,)
    tensors = [part for part in parts if isinstance(part, Tensor)]
    return (
        any(isinstance(part, list) for part in parts)
        or any(part.dtype == torch.bool for part in tensors)
        or (name == "__setitem__" and bool(tensors) and not isinstance(value, Tensor))
    )


def faults_of_decoding(folder, monkeypatch, backend="triton"):
    need_pinned("triton", "its interpreter is patched")
    kernels = fast_kernels(backend, read_architecture(folder), torch.device("cpu"), torch.float32)
    monkeypatch.setattr("triton.runtime.interpreter.InterpretedFunction.run", lambda *_, **__: None)
    runner, watch = GraphRunner(Transformer(load_weights(folder, kernels), kernels), 4, 16), Watch()

    def capture(forward):
        watch.capturing, watch.captures = True, watch.captures + 1
        forward()
        watch.capturing = False
        return forward

    runner._capture = capture
    sampling = Sampling(1.0, 2, 0.9, presence_penalty=1.0)
    with watch:
        for costs in (ALWAYS, ALWAYS._replace(widest=1)):
            sequences = [Sequence(i, Request([1, i], 2, sampling=sampling), 64) for i in range(3)]
            loop = Loop(runner, costs=costs)
            loop.scheduler.add(sequences)
            for _ in ("prefill", "decoding"):
                loop.step()
    assert watch.captures == 1 + kernels.speculative
    return watch.faults


@pytest.mark.parametrize("family", ["qwen3", *OTHER_FAMILIES])
def test_decoding_never_waits_for_the_device(family, tmp_path, monkeypatch):
    assert not faults_of_decoding(save_random_checkpoint(family, tmp_path), monkeypatch)


@pytest.mark.parametrize(("family", "faults"), [("qwen3", set()), ("qwen3_moe", {"tolist"})])
def test_the_older_kernels_wait_only_for_experts(family, faults, tmp_path, monkeypatch):
    folder = save_random_checkpoint(family, tmp_path)
    assert faults_of_decoding(folder, monkeypatch, "older") == faults
