"""The native engine: requests join and leave while it runs, and results come as they end."""

import dataclasses
import platform
from collections import abc
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from evalharness.checkpoint.adapter import read_adapter
from evalharness.checkpoint.architecture import Architecture
from evalharness.checkpoint.families import read_architecture
from evalharness.errors import UserError
from evalharness.generate import capacity, memory, parity
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.graphs import CudaRunner
from evalharness.generate.kernels.choice import choose_kernels, explaining_compilers
from evalharness.generate.loop import Loop, OnLogits
from evalharness.generate.model import Transformer
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.requests import Completion, Request, Result, Sampling, Work, noise_seed
from evalharness.generate.runner import Runner
from evalharness.generate.saved import Saved
from evalharness.generate.sequences import Sequence, check_sequence, new_sequence
from evalharness.generate.settings import EngineSettings
from evalharness.generate.weights import load_weights

# Larger batches gain little: a CPU is then bound by arithmetic, a GPU by reading the cache.
AUTO_BATCH_SIZE = {"cpu": 64, "mps": 64, "cuda": 512}
MEMORY_SHARES = (1.0, 0.8, 0.6, 0.4)  # of what is free, after each time that memory ran out


class Engine:
    """Loads its weights on first use, and keeps them, its cache and its graphs until closed."""

    def __init__(
        self,
        folder: Path,
        settings: EngineSettings,
        in_memory: tuple[Architecture, Saved] | None = None,  # `folder` then only names it
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.shape = in_memory[0] if in_memory else read_architecture(folder)
        self._saved = in_memory[1] if in_memory else None
        self._adapter = read_adapter(Path(settings.adapter)) if settings.adapter else None
        if self._adapter:
            vocab = self._adapter.vocab(self.shape.vocab)
            self.shape = dataclasses.replace(self.shape, vocab=vocab)
        self._device = torch.device(settings.device)
        self._model: Transformer | None = None
        self.tokens = 0
        self.slow_path: str | None = None
        self.on_logits: OnLogits | None = None
        self._submitted = 0
        self._unfinished: dict[int, Sequence] = {}  # in the order in which they should start
        self._ended: dict[int, Sequence] = {}  # outside a step, and not given yet
        self._loop: Loop | None = None
        self._asked = capacity.Capacity(0, 0)  # of the loop, which memory may have cut
        self._longest = 0  # tokens that a sequence may reach
        self._shortages = 0  # times that memory ran out
        self._start_afresh()

    @property
    def device_name(self) -> str:
        return describe_device(self._device)

    def open(self) -> Transformer:
        if self._model is None:
            kernels = choose_kernels(self.shape, self.settings)
            if self._saved is None:  # Tensors in memory may be shared, and their owner has checked.
                memory.check_weights_fit(kernels, self.settings.gpu_memory)
            model = Transformer(
                load_weights(self.folder, kernels, self._adapter, self._saved), kernels
            )
            if kernels.graphs:
                compiled = ", compiled" if self.settings.compile else ""
                setting = f"{self.device_name} in {self.settings.dtype}{compiled}"
                model = parity.checked(model, CudaRunner, setting)
            self._model, self.slow_path = model, model.kernels.slow_path
        return self._model

    def submit(self, requests: abc.Sequence[Work]) -> range:
        ids = range(self._submitted, self._submitted + len(requests))
        context = self.shape.context
        sequences = [new_sequence(*pair, context) for pair in zip(ids, requests, strict=True)]
        for seq in sequences:
            check_sequence(seq, context, self.shape.vocab, self.folder)
        if not self._unfinished:
            self._start_afresh()
        self._submitted = ids.stop
        # In the order of their tokens, those that share a prefix run while it is cached.
        sequences.sort(key=lambda seq: tuple(seq.request.prompt_ids))
        self._ended |= {seq.index: seq for seq in sequences if seq.finish_reason}
        sequences = [seq for seq in sequences if not seq.finish_reason]
        self._unfinished |= {seq.index: seq for seq in sequences}
        self._longest = max(self._longest, self._longest_of(sequences))
        if self._loop:
            self._loop.scheduler.add(sequences)
        return ids

    def step(self) -> list[Result]:
        if self._unfinished and not self._ended:
            try:
                with explaining_compilers():
                    self._advance()
            except BaseException as error:
                # The cache may be half written, or hold a NaN that would reach later sums.
                self._drop_cache()
                if not memory.ran_out(error):
                    raise
                self._back_off()
        ended, self._ended = self._ended, {}
        return [seq.result() for seq in ended.values()]

    def cancel(self, ids: abc.Iterable[int]) -> None:
        for index in ids:
            self._ended.pop(index, None)
            if seq := self._unfinished.pop(index, None):
                seq.cancelled = True
                if self._loop and seq.pages:
                    self._loop.scheduler.release(seq)

    def generate_padded(
        self,
        token_ids: ArrayLike,  # [rows, longest prompt], padded on the left
        attention_mask: ArrayLike,
        max_new_tokens: int,
        end_ids: frozenset[int] = frozenset(),
        sampling: Sampling = Sampling(),  # noqa: B008 (frozen)
        seed: int = 0,
    ) -> list[Completion]:
        """A tokenizer's padded batch, answered in order, each with its row as its `index`."""
        # Only the mask counts, as the pad id may be a real token.
        rows = zip(np.asarray(token_ids), np.asarray(attention_mask, dtype=bool), strict=True)
        requests = [
            Request(prompt, max_new_tokens, end_ids, noise_seed(seed, prompt, 0), sampling=sampling)
            for prompt in (ids[mask].tolist() for ids, mask in rows)
        ]
        completions = cast(list[Completion], run_to_end(self, requests))
        return [dataclasses.replace(each, index=row) for row, each in enumerate(completions)]

    def close(self) -> None:
        self._unfinished, self._ended = {}, {}
        self._drop_cache()
        self._model = None
        if self._device.type == "cuda" and torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _start_afresh(self) -> None:
        """An idle engine forgets its last requests' lengths, and that memory ran out."""
        self._batch_size = self.settings.batch_size or AUTO_BATCH_SIZE[self._device.type]
        self._longest = self._shortages = 0

    def _longest_of(self, sequences: abc.Iterable[Sequence]) -> int:
        """A likelihood's last target may lie past the context, but is never cached."""
        return min(max((seq.limit for seq in sequences), default=0), self.shape.context)

    def _advance(self) -> None:
        slots = min(self._batch_size, len(self._unfinished))
        needed = capacity.capacity_needed(slots, self._longest, self.settings)
        if self._loop is None or self._outgrown(self._loop.runner, needed):
            self._drop_cache()
            self._loop = self._new_loop(needed)
        ended, taken = self._loop.step(self.on_logits)
        self.tokens += taken
        self._ended |= {seq.index: self._unfinished.pop(seq.index) for seq in ended}

    def _outgrown(self, runner: Runner, needed: capacity.Capacity) -> bool:
        """A cache that memory cut short is replaced only for a sequence that doesn't fit it."""
        memory_has_more = runner.pages >= self._asked.pages
        return (
            needed.slots > self._asked.slots
            or (needed.pages > runner.pages and memory_has_more)
            or pages_for(self._longest) > runner.pages
        )

    def _new_loop(self, needed: capacity.Capacity) -> Loop:
        kernels = self.open().kernels
        self._longest = self._longest_of(self._unfinished.values())  # less the cancelled
        runner = None
        if not self._shortages:
            roomy = capacity.with_headroom(needed, self._batch_size, kernels, self.settings)
            with suppress(MemoryError):  # `ulimit -v` counts untouched memory too.
                runner = self._new_runner(roomy)
        loop = Loop(runner or self._new_runner(needed), capacity.resident_pages(kernels))
        loop.scheduler.add(self._unfinished.values())
        return loop

    def _new_runner(self, asked: capacity.Capacity) -> Runner:
        model, self._asked = self.open(), asked
        free = memory.free_bytes(self._device, self.settings.gpu_memory)
        share = MEMORY_SHARES[self._shortages]
        fitted = capacity.fit_cache(model.kernels, asked, self._longest, int(share * free))
        if pages_for(self._longest) > fitted.pages:
            raise UserError(
                f"One prompt and its response may reach {self._longest:,} tokens, but the KV cache "
                f"on {self._device} holds {fitted.pages * PAGE:,}. Lower max_new_tokens, or give "
                "it more room (free memory, gpu_memory, cache_tokens)."
            )
        return (CudaRunner if model.kernels.graphs else Runner)(model, *fitted)

    def _drop_cache(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            loop.runner.close()
        for seq in list(self._unfinished.values()):
            if seq.pages:
                seq.rewind()
            if seq.finish_reason:  # It ended in a step that failed.
                self._ended[seq.index] = self._unfinished.pop(seq.index)

    def _back_off(self) -> None:
        """Another process may take memory that was free when the cache was sized."""
        if self._shortages + 1 == len(MEMORY_SHARES):
            raise UserError(
                f"{self._device} ran out of memory {len(MEMORY_SHARES)} times, with ever smaller "
                "batches. Stop whatever else uses it, or lower batch_size or gpu_memory."
            ) from None
        self._shortages += 1
        self._batch_size = max(1, min(self._batch_size, len(self._unfinished)) // 2)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({platform.machine()})"
