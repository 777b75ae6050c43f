"""The generator that the pipeline calls: requests in, completions out as they end."""

import dataclasses
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from evalharness.checkpoint.adapter import read_adapter
from evalharness.checkpoint.architecture import read_architecture
from evalharness.errors import UserError
from evalharness.generate import memory, parity
from evalharness.generate.graphs import CudaRunner
from evalharness.generate.kernels.choice import choose_kernels
from evalharness.generate.loop import Observers, run_rows
from evalharness.generate.model import Model
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.requests import (
    Completion,
    Continuation,
    Likelihood,
    Request,
    Sampling,
    noise_seed,
)
from evalharness.generate.rows import NotFinite, Row, ScoredRow, unpad
from evalharness.generate.runner import Runner
from evalharness.generate.settings import EngineSettings
from evalharness.generate.weights import load_weights

# More rows than these gain little: a CPU is then bound by arithmetic, a GPU by reading the cache.
AUTO_BATCH_SIZE = {"cpu": 64, "mps": 64, "cuda": 512}
MEMORY_SHARES = (1.0, 0.8, 0.6, 0.4)  # of what is free, for each attempt at a run


class Engine:
    """Loads its weights on first use, and keeps them, its cache and its graphs until closed."""

    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        self.folder = folder
        self.settings = settings
        self.shape = read_architecture(folder)
        self._adapter = read_adapter(Path(settings.adapter)) if settings.adapter else None
        if self._adapter and (vocab := self._adapter.vocab()):
            self.shape = dataclasses.replace(self.shape, vocab=vocab)
        self._device = torch.device(settings.device)
        self._model: Model | None = None
        self._runner: Runner | None = None
        self._runner_serves = (0, 0)  # the rows and pages asked of it, which memory may have cut

    @property
    def device_name(self) -> str:
        return describe_device(self._device)

    def open(self) -> Model:
        if self._model is None:
            kernels = choose_kernels(self.shape, self.settings)
            memory.check_weights_fit(kernels, self.settings.gpu_memory)
            model = Model(load_weights(self.folder, self.shape, kernels, self._adapter), kernels)
            if kernels.graphs:
                compiled = ", compiled" if self.settings.compile else ""
                with closing(CudaRunner(model, parity.ROWS, parity.PAGES)) as runner:
                    setting = f"{self.device_name} in {self.settings.dtype}{compiled}"
                    parity.warm_up_and_check(runner, setting)
            self._model = model
        return self._model

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        on_tokens: Callable[[int], None] | None = None,
        on_logits: Callable[[int, Tensor], None] | None = None,
    ) -> Iterator[Completion]:
        rows = [Row(index, request, self.shape.context) for index, request in enumerate(requests)]
        for row in self._run(rows, sampling, Observers(on_tokens, on_logits)):
            yield row.completion()

    def score(self, continuations: Sequence[Continuation]) -> Iterator[Likelihood]:
        """Each continuation's likelihood as it is known. A shared context is computed once."""
        rows = [ScoredRow(i, each, self.shape.context) for i, each in enumerate(continuations)]
        for row in self._run(rows, Sampling(), Observers()):
            yield rows[row.index].likelihood()

    def generate_padded(
        self,
        token_ids: ArrayLike,  # [rows, longest prompt], padded on the left
        attention_mask: ArrayLike,
        max_new_tokens: int,
        end_ids: frozenset[int] = frozenset(),
        sampling: Sampling = Sampling(),  # noqa: B008 (frozen)
        seed: int = 0,
    ) -> list[Completion]:
        """A tokenizer's padded batch, answered in order. The padding is dropped at the door."""
        requests = [
            Request(prompt, max_new_tokens, end_ids, noise_seed(seed, prompt, 0))
            for prompt in unpad(token_ids, attention_mask)
        ]
        return sorted(self.generate(requests, sampling), key=lambda completion: completion.index)

    def close(self) -> None:
        self._close_runner()
        self._model = None
        if self._device.type == "cuda" and torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _run(self, rows: Sequence[Row], sampling: Sampling, observers: Observers) -> Iterator[Row]:
        for row in rows:
            check_row(row, self.shape.context, self.shape.vocab, self.folder)
        yield from (row for row in rows if row.finish_reason)
        owed = dict.fromkeys(row for row in rows if not row.finish_reason)
        batch_size = self.settings.batch_size or AUTO_BATCH_SIZE[self._device.type]
        # Another process may take memory that was free when the cache was sized.
        for share in MEMORY_SHARES:
            if not owed:
                return
            batch_size = min(batch_size, len(owed))
            try:
                for row in self._attempt(list(owed), batch_size, share, sampling, observers):
                    del owed[row]
                    yield row
                return
            except NotFinite:
                self._close_runner()  # A NaN left in a masked slot would reach the next run's sums.
                raise
            except (RuntimeError, MemoryError) as error:
                if not memory.ran_out(error):
                    raise
            self._close_runner()
            batch_size = max(1, batch_size // 2)
            for row in list(owed):
                row.rewind()
                if row.finish_reason:  # It ended in the step that failed.
                    del owed[row]
                    yield row
        raise UserError(
            f"{self._device} ran out of memory {len(MEMORY_SHARES)} times, with ever smaller "
            "batches. Stop whatever else uses it, or lower batch_size or gpu_memory."
        )

    def _attempt(
        self, rows: list[Row], max_rows: int, share: float, sampling: Sampling, observers: Observers
    ) -> Iterator[Row]:
        runner = self._runner_for(rows, max_rows, share)
        return run_rows(rows, runner, min(max_rows, runner.max_rows), sampling, observers)

    def _runner_for(self, rows: Sequence[Row], max_rows: int, share: float) -> Runner:
        model = self.open()
        pages = memory.pages_wanted(rows, max_rows, self.settings)
        if not self._runner or max_rows > self._runner_serves[0] or pages > self._runner_serves[1]:
            self._close_runner()
            free = memory.free_bytes(self._device, self.settings.gpu_memory)
            fitted = memory.fit_cache(model.kernels, max_rows, pages, int(share * free))
            self._runner = (CudaRunner if model.kernels.graphs else Runner)(model, *fitted)
            self._runner_serves = (max_rows, pages)
        longest = max(row.limit for row in rows)
        if pages_for(longest) > self._runner.pages:
            raise UserError(
                f"One prompt and its response may reach {longest:,} tokens, but the KV cache on "
                f"{self._device} holds {self._runner.pages * PAGE:,}. Lower max_new_tokens, or "
                "give it more room (free memory, gpu_memory, cache_tokens)."
            )
        return self._runner

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({platform.machine()})"


def check_row(row: Row, context: int, vocab: int, folder: Path) -> None:
    prompt = row.request.prompt_ids
    if not 0 < len(prompt) < context:
        raise UserError(
            f"A prompt has {len(prompt):,} tokens; this model takes 1 to {context - 1:,}."
        )
    if (highest := max([*prompt, *row.targets])) >= vocab:
        raise UserError(
            f"A prompt holds token {highest}, but the model has only {vocab} "
            f"embeddings. The tokenizer in {folder} does not belong to its weights."
        )
