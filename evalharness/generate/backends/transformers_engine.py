"""The engine for what ours lacks: transformers, in batches that shrink when memory runs out."""

import gc
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from evalharness.checkpoint.support import context_length
from evalharness.errors import UserError
from evalharness.generate.backends.padded import PaddedModel
from evalharness.generate.backends.transformers_model import load_model
from evalharness.generate.engine import check_row, describe_device
from evalharness.generate.memory import ran_out
from evalharness.generate.requests import Completion, Continuation, Likelihood, Request, Sampling
from evalharness.generate.rows import Row, ScoredRow
from evalharness.generate.settings import EngineSettings

AUTO_BATCH_SIZE = {"cpu": 32, "mps": 32, "cuda": 128}
# Of padded input in one batch. A host that runs out of memory kills rather than raises.
AUTO_BATCH_TOKENS = {"cpu": 8192, "mps": 8192, "cuda": 65536}


class TransformersEngine:
    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        self.folder = folder
        self.settings = settings
        self._context = context_length(folder)
        self._device = torch.device(settings.device)
        self._model: PaddedModel | None = None

    @property
    def device_name(self) -> str:
        return describe_device(self._device)

    def open(self) -> PaddedModel:
        if self._model is None:
            self._model = PaddedModel(load_model(self.folder, self.settings), self._context)
        return self._model

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_tokens: Callable[[int], None] | None = None,
    ) -> Iterator[Completion]:
        rows = [Row(index, request, self._context) for index, request in enumerate(requests)]
        rows.sort(key=lambda row: -row.length)
        for row in self._run(rows, lambda batch: self.open().extend(batch, sampling, on_tokens)):
            yield row.completion()

    def score(self, continuations: Sequence[Continuation]) -> Iterator[Likelihood]:
        rows = [ScoredRow(i, each, self._context) for i, each in enumerate(continuations)]
        by_context = sorted(rows, key=lambda row: (-row.first_output, row.tokens()))
        for row in self._run(by_context, self._score_batch):
            yield rows[row.index].likelihood()

    def close(self) -> None:
        self._model = None
        self._free_memory()

    def _score_batch(self, batch: Sequence[Row]) -> None:
        for row, values in zip(batch, self.open().log_probabilities(batch), strict=True):
            assert isinstance(row, ScoredRow)
            for value in values:
                row.append(value)

    def _run(self, rows: Sequence[Row], advance: Callable[[list[Row]], None]) -> Iterator[Row]:
        """Each row once it has ended. Rows keep their tokens, so a failed batch loses none."""
        for row in rows:
            check_row(row, self._context, self.open().vocab, self.folder)
        yield from (row for row in rows if row.finish_reason)
        waiting = deque(row for row in rows if not row.finish_reason)
        max_rows = self.settings.batch_size or AUTO_BATCH_SIZE[self._device.type]
        while waiting:
            batch = [waiting.popleft() for _ in range(self._batch_size(waiting, max_rows))]
            try:
                fitted = _fits(advance, batch)
            finally:  # What has ended is saved even on Ctrl-C.
                yield from (row for row in batch if row.finish_reason)
            waiting.extendleft(row for row in reversed(batch) if not row.finish_reason)
            if not fitted:
                if len(batch) == 1:
                    raise UserError(
                        f"One sequence of {batch[0].length:,} tokens does not fit in the memory of "
                        f"{self._device}. Free some, or lower max_new_tokens or shots."
                    )
                max_rows = len(batch) // 2
                self._free_memory()

    def _batch_size(self, waiting: deque[Row], max_rows: int) -> int:
        if not (waiting[0].targets or self.open().ignores_padding):
            return 1
        budget = math.inf if self.settings.batch_size else AUTO_BATCH_TOKENS[self._device.type]
        short, head, tail = self.open().short_length, 0, 0
        for size, row in enumerate(itertools.islice(waiting, max_rows)):
            head, tail = max(head, row.first_output), max(tail, row.length - row.first_output)
            too_large = (size + 1) * (head + tail) > budget or head + tail > self._context
            if size and (too_large or (row.length > short) != (waiting[0].length > short)):
                return size
        return min(max_rows, len(waiting))

    def _free_memory(self) -> None:
        gc.collect()
        if self._device.type == "cuda" and torch.cuda.is_initialized():
            torch.cuda.empty_cache()


def _fits(advance: Callable[[list[Row]], None], batch: list[Row]) -> bool:
    try:
        advance(batch)
    except (RuntimeError, MemoryError) as error:
        if not ran_out(error):
            raise
        return False
    return True
