"""Decoding as one replayed graph a step, with the host planning a few steps ahead."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, partial

import torch
from torch import Tensor

from evalharness.generate.draft_budget import GPU_COSTS
from evalharness.generate.model import Transformer
from evalharness.generate.pages import pages_for
from evalharness.generate.runner import Output, Runner
from evalharness.generate.sampling_table import SamplingMode, SamplingTable
from evalharness.generate.step import Batch, DraftSize, Step, pack

Replay = Callable[[], Output]


class GraphRunner(Runner):
    """Buckets, padding and the fixed input buffer. Only `CudaRunner` needs a GPU."""

    # Fixed, not polled: on kernels whose bits change with the batch, results would depend on
    # timing. Three steps cover the launching of a prefill.
    lookahead = 3
    padded = True
    costs = GPU_COSTS
    draft_buckets = 2**23

    def __init__(self, model: Transformer, slots: int, pages: int, *more: int) -> None:
        super().__init__(model, slots, pages, *more)
        row_pages = min(pages, pages_for(model.kernels.shape.context))
        size = (slots + 2) * (len(fields(Batch)) + len(SamplingTable._fields) + row_pages)
        self._input = torch.zeros(size, dtype=torch.long, device=model.kernels.device)
        self._graphs: dict[tuple[int, SamplingMode, DraftSize, bool], Replay] = {}

    def padded_size(self, rows: int) -> int:
        """1, 2, 4, 8, 16, then multiples of 16, and of 64 from 128."""
        multiple = 64 if rows > 128 else min(16, 1 << (rows - 1).bit_length())
        return min(-(-rows // multiple) * multiple, self.slots)

    def launch(self, step: Step, keep_logits: bool) -> Output:
        if not step.batch.decoding:
            return self._download(super().launch(step, keep_logits))
        self._pair_twins(step)
        packed, spans = pack(step.batch)
        self._input[: len(packed)].copy_(self._stage(torch.from_numpy(packed)), non_blocking=True)
        key = len(step.batch.batch_slots), step.mode, step.drafts, keep_logits
        if replay := self._graphs.get(key):
            return self._download(replay())
        spans[-1] = slice(spans[-1].start, None)  # Later steps have other numbers of pages.
        forward = partial(self._forward, self._input, spans, step.mode, step.drafts, keep_logits)
        # The step itself is the warm-up that a capture needs.
        output = self._download(forward())
        self._graphs[key] = self._capture(forward)
        return output

    def close(self) -> None:
        self._graphs.clear()

    def _upload(self, packed: Tensor) -> Tensor:
        return self._stage(packed).to(self._input.device, non_blocking=True)

    def _download(self, output: Output) -> Output:
        """Copies, since the next replay overwrites a graph's outputs."""
        scores, logits = output.log_probabilities, output.logits
        return Output(
            output.tokens.to("cpu", non_blocking=True, copy=True),
            None if scores is None else scores.to("cpu", non_blocking=True),
            None if logits is None else logits.clone(),
        )

    def _stage(self, packed: Tensor) -> Tensor:
        return packed

    def _capture(self, forward: Replay) -> Replay:
        return forward


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream can't capture. cuBLAS keeps a workspace for each other one, for good."""
    return torch.cuda.Stream(device)


class CudaRunner(GraphRunner):
    def __init__(self, model: Transformer, slots: int, pages: int, *more: int) -> None:
        super().__init__(model, slots, pages, *more)
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = _side_stream(model.kernels.device)
        torch.cuda.synchronize(model.kernels.device)

    def launch(self, step: Step, keep_logits: bool) -> Output:
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            output = super().launch(step, keep_logits)
        return replace(output, wait=self._stream.record_event().synchronize)

    def close(self) -> None:
        self._stream.synchronize()
        super().close()

    def _stage(self, packed: Tensor) -> Tensor:
        return packed.pin_memory()

    def _capture(self, forward: Replay) -> Replay:
        if not self.model.kernels.capturable:
            return forward
        # `torch.cuda.graph` would wait for the device and empty the allocator at every capture.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._memory, capture_error_mode="thread_local")
        try:
            output = forward()
        except BaseException:
            with suppress(RuntimeError):  # It would hide the cause, such as a lack of memory.
                graph.capture_end()
            raise
        graph.capture_end()

        def replay() -> Output:
            graph.replay()
            return output

        return replay
