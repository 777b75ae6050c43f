"""The engine for what ours lacks: transformers, in batches that shrink when memory runs out."""

import gc
import math
from collections import abc, deque
from contextlib import closing
from pathlib import Path

import torch

from evalharness.checkpoint.support import context_length
from evalharness.errors import UserError
from evalharness.generate.backends.padded import PaddedModel
from evalharness.generate.backends.transformers_model import load_model
from evalharness.generate.engine import describe_device
from evalharness.generate.memory import ran_out
from evalharness.generate.requests import Result, Work
from evalharness.generate.sequences import ScoredSequence, Sequence, check_sequence, new_sequence
from evalharness.generate.settings import EngineSettings

AUTO_BATCH_SIZE = {"cpu": 32, "mps": 32, "cuda": 128}
# Of padded input in one batch. A host that runs out of memory kills rather than raises.
AUTO_BATCH_TOKENS = {"cpu": 8192, "mps": 8192, "cuda": 65536}

_Steps = abc.Generator[list[Sequence], None, None]


class TransformersEngine:
    """Runs one batch at a time. Sequences keep their tokens, so any step can be its last."""

    slow_path: str | None = None  # It has no faster one to miss.

    def __init__(
        self,
        folder: Path,
        settings: EngineSettings,
        in_memory: tuple[torch.nn.Module, int] | None = None,  # a model, and its context
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.tokens = 0
        self._given = in_memory[0] if in_memory else None
        self._context = in_memory[1] if in_memory else context_length(folder)
        self._device = torch.device(settings.device)
        self._model: PaddedModel | None = None
        self._submitted = 0
        self._owed: dict[int, Sequence] = {}  # by id, until returned or cancelled
        self._arrived: list[Sequence] = []  # since the running batch began
        self._steps: _Steps | None = None

    @property
    def device_name(self) -> str:
        return describe_device(self._device)

    def open(self) -> PaddedModel:
        if self._model is None:
            model = self._given or load_model(self.folder, self.settings)
            self._model = PaddedModel(model, self._context)
        return self._model

    def submit(self, requests: abc.Sequence[Work]) -> range:
        ids = range(self._submitted, self._submitted + len(requests))
        sequences = [new_sequence(*pair, self._context) for pair in zip(ids, requests, strict=True)]
        for seq in sequences:
            check_sequence(seq, self._context, self.open().vocab, self.folder)
        self._submitted = ids.stop
        self._owed.update(zip(ids, sequences, strict=True))
        self._arrived += sequences
        return ids

    def step(self) -> list[Result]:
        if not self._owed:
            return []
        self._steps = self._steps or self._run()
        try:
            sequences = next(self._steps)
        except BaseException:
            self._drop_work()
            raise
        ended = [seq for seq in sequences if seq.finish_reason and self._owed.pop(seq.index, None)]
        if not self._owed:
            self._drop_work()
        return [seq.result() for seq in ended]

    def cancel(self, ids: abc.Iterable[int]) -> None:
        for index in ids:
            if seq := self._owed.pop(index, None):
                seq.finish_reason = "stop"  # Batches and queues pass over what has ended.
        if not self._owed:
            self._drop_work()

    def close(self) -> None:
        self._drop_work()
        self._model = None
        self._free_memory()

    def _drop_work(self) -> None:
        steps, self._steps, self._owed, self._arrived = self._steps, None, {}, []
        if steps:
            steps.close()

    def _run(self) -> _Steps:
        """After each step of the model, the sequences that it may have ended."""
        to_score, to_generate = deque[Sequence](), deque[Sequence]()
        batch_size = self.settings.batch_size or AUTO_BATCH_SIZE[self._device.type]
        while True:
            arrived, self._arrived = sorted(self._arrived, key=_batch_order), []
            for seq in arrived:
                (to_score if seq.targets else to_generate).append(seq)
            if ended := [seq for seq in arrived if seq.finish_reason]:
                yield ended
            waiting = to_score or to_generate
            if not (batch := self._take_batch(waiting, batch_size)):
                continue
            fitted = True
            try:
                yield from (
                    self._score(batch) if batch[0].targets else self._decode(batch, batch_size)
                )
            except (RuntimeError, MemoryError) as error:
                if not ran_out(error):
                    raise
                fitted = False
            waiting.extendleft(seq for seq in reversed(batch) if not seq.finish_reason)
            if not fitted:  # Out here the traceback no longer holds the batch's tensors.
                if len(batch) == 1:
                    raise UserError(
                        f"One sequence of {batch[0].length:,} tokens does not fit in the memory of "
                        f"{self._device}. Free some, or lower max_new_tokens or shots."
                    )
                batch_size = len(batch) // 2
                self._free_memory()

    def _score(self, batch: list[Sequence]) -> _Steps:
        for seq, values in zip(batch, self.open().log_probabilities(batch), strict=True):
            assert isinstance(seq, ScoredSequence)
            for value in values:
                seq.append(value)
            self.tokens += len(values)
        yield batch

    def _decode(self, batch: list[Sequence], batch_size: int) -> _Steps:
        """Until idle slots have cost as much as prefilling the live sequences again."""
        idle = 0
        with closing(self.open().decode(batch)) as steps:
            for tokens in steps:
                self.tokens += tokens
                yield batch
                lengths = [seq.length for seq in batch if not seq.finish_reason]
                idle += min(batch_size, len(batch) + len(self._arrived)) - len(lengths)
                if idle >= sum(lengths):
                    return

    def _take_batch(self, waiting: deque[Sequence], batch_size: int) -> list[Sequence]:
        model = self.open()
        budget = math.inf if self.settings.batch_size else AUTO_BATCH_TOKENS[self._device.type]
        batch: list[Sequence] = []
        head = tail = 0
        while waiting and len(batch) < batch_size:
            seq = waiting[0]
            if seq.finish_reason:
                waiting.popleft()
                continue
            head, tail = max(head, seq.first_output), max(tail, seq.length - seq.first_output)
            if batch and (
                not (seq.targets or model.ignores_padding)
                or (len(batch) + 1) * (head + tail) > budget
                or head + tail > self._context
                or (seq.length > model.short_length) != (batch[0].length > model.short_length)
            ):
                break
            batch.append(waiting.popleft())
        return batch

    def _free_memory(self) -> None:
        gc.collect()
        if self._device.type == "cuda" and torch.cuda.is_initialized():
            torch.cuda.empty_cache()


def _batch_order(seq: Sequence) -> tuple[int, list[int]]:
    """Like lengths need little padding, and a context's choices can share it."""
    return -seq.first_output, seq.tokens() if seq.targets else []
