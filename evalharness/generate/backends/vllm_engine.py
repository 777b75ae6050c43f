"""vLLM as an engine, for a model larger than one card. It runs in a worker, on token ids."""

import dataclasses
import json
import os
import sys
from collections import abc
from pathlib import Path
from typing import Any, cast

from evalharness.checkpoint.adapter import MERGE_IT, Adapter, read_adapter
from evalharness.checkpoint.support import context_length
from evalharness.core.text import first_line
from evalharness.errors import UserError, require
from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.engine import describe_device
from evalharness.generate.requests import Continuation, Likelihood, Request, Result, Sampling, Work
from evalharness.generate.sequences import Sequence, new_sequence
from evalharness.generate.settings import EngineSettings

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM has kernels for
_SURE_CONTEXT = 40_960  # A longer one may not fit the cache, so vLLM takes as much as does.
_HOST_SHARE = 0.4
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # This is a process of its own already.
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",
    # Its workers are all on this machine, and their sockets have no password.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


class VllmEngine:
    """vLLM chooses the tokens. Where a response ends is decided here, as for every engine."""

    slow_path: str | None = None

    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        self.folder, self.settings = folder, settings
        self.tokens = 0
        self._context = context_length(folder)
        self._vllm: Any = None
        self._lora: Any = None
        self._submitted = 0
        self._running: dict[int, Sequence] = {}

    @property
    def device_name(self) -> str:
        import torch

        cards = self.settings.tensor_parallel
        name = describe_device(torch.device(self.settings.device))
        return name if cards == 1 else f"({cards} × {name})"

    def open(self) -> Any:
        if self._vllm is None:
            os.environ.update(_ENVIRONMENT | os.environ.copy())
            adapter = read_adapter(Path(self.settings.adapter)) if self.settings.adapter else None
            arguments = self._arguments() | (_lora_arguments(adapter) if adapter else {})
            try:
                from vllm import EngineArgs, LLMEngine

                own = json.loads(self.settings.vllm_args)
                self._vllm = LLMEngine.from_engine_args(EngineArgs(**arguments | own))
            except Exception as error:
                raise UserError(
                    f"vLLM did not start: {first_line(error, 500).rstrip('.')}. Its settings are "
                    "model.tensor_parallel, gpu_memory and model.vllm_args.NAME."
                ) from None
            if adapter:
                self._use(adapter)
        return self._vllm

    def submit(self, requests: abc.Sequence[Work]) -> range:
        ids = range(self._submitted, self._submitted + len(requests))
        self._submitted = ids.stop
        for index, work in zip(ids, requests, strict=True):
            if isinstance(work, Request) and work.sampling != Sampling():
                # vLLM's noise and penalties count from the prompt's end, so this starts again.
                work = dataclasses.replace(work, generated_ids=())
            self._running[index] = seq = new_sequence(index, work, self._context)
            if not seq.finish_reason:
                self._add(seq)
        return ids

    def step(self) -> list[Result]:
        waits = self._vllm and self._vllm.has_unfinished_requests()
        for output in self._vllm.step() if waits else ():
            seq = self._running[int(output.request_id)]
            for value in _scores(seq, output) if seq.targets else output.outputs[0].token_ids:
                if not seq.finish_reason:
                    seq.append(value)  # type: ignore[arg-type]
                    self.tokens += 1
            if output.finished and not seq.finish_reason:
                raise UserError(f"vLLM ended a request early: {output.outputs[0].finish_reason}.")
        ended = [seq for seq in self._running.values() if seq.finish_reason]
        self.cancel(seq.index for seq in ended)
        return [seq.result() for seq in ended]

    def cancel(self, ids: abc.Iterable[int]) -> None:
        if names := [str(index) for index in ids if self._running.pop(index, None)]:
            self.open().abort_request(names)

    def close(self) -> None:
        vllm, self._vllm, self._running = self._vllm, None, {}
        if vllm:
            vllm.engine_core.shutdown()

    def _arguments(self) -> dict[str, Any]:
        settings, on_cpu = self.settings, self.settings.device == "cpu"
        arguments = {
            "model": str(self.folder),
            "dtype": settings.dtype,
            "tensor_parallel_size": settings.tensor_parallel,
            "trust_remote_code": settings.trust_remote_code,
            # vLLM wants a place for the token after the last, even of a prompt that it only scores.
            "max_model_len": self._context + 1 if self._context <= _SURE_CONTEXT else -1,
            "max_num_seqs": settings.batch_size,
            "gpu_memory_utilization": settings.gpu_memory,
            "enforce_eager": on_cpu and not settings.compile,
            "skip_tokenizer_init": True,
            "generation_config": "vllm",
            "disable_log_stats": True,
        }
        if on_cpu:  # There the share is of all the machine's memory, whoever else is using it.
            arguments["gpu_memory_utilization"] = _HOST_SHARE / settings.tensor_parallel
        return arguments

    def _add(self, seq: Sequence) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        vllm, request = self.open(), seq.request
        require(
            seq.limit <= vllm.model_config.max_model_len,
            f"A prompt and its response may reach {seq.limit:,} tokens, but vLLM has room for "
            f"{vllm.model_config.max_model_len:,}. Lower max_new_tokens or dataset.window, or "
            "raise model.tensor_parallel.",
        )
        options: dict[str, Any] = {
            "max_tokens": seq.limit - seq.length,
            "ignore_eos": True,
            "detokenize": False,
        }
        if seq.targets:
            # Prompts' likelihoods turn the prefix cache off, so a single token goes without them.
            options |= {"temperature": 0, "logprob_token_ids": [seq.targets[-1]]}
            options |= {"prompt_logprobs": 0} if len(seq.targets) > 1 else {}
        else:
            options |= dataclasses.asdict(request.sampling)
            options |= {"seed": request.seed, "stop_token_ids": list(request.end_ids)}
            options |= {"output_kind": RequestOutputKind.DELTA}
        prompt = {"prompt_token_ids": [*request.prompt_ids, *seq.response]}
        vllm.add_request(str(seq.index), prompt, SamplingParams(**options), lora_request=self._lora)

    def _use(self, adapter: Adapter) -> None:
        """vLLM passes over tensors whose names it does not match, so see that it applies some."""
        from vllm.lora.request import LoRARequest

        probe, likelihoods = Continuation([1], range(2, 34)), []
        for self._lora in (None, LoRARequest("adapter", 1, str(adapter.folder))):
            likelihoods += [cast(Likelihood, run_to_end(self, [probe])[0]).log_probability]
        require(
            likelihoods[0] != likelihoods[1],
            f"In vLLM, {adapter.folder} scores as its base. If it is trained: {MERGE_IT}",
        )
        self._submitted = self.tokens = 0


def _scores(seq: Sequence, output: Any) -> list[float]:
    """The log-probability of each target: the last follows the prompt, and the rest are in it."""
    if not output.finished:
        return []
    in_prompt = (output.prompt_logprobs or [])[seq.first_output + 1 :]
    tables = [*in_prompt, output.outputs[0].logprobs[0]]
    return [table[token].logprob for table, token in zip(tables, seq.targets, strict=True)]


def _lora_arguments(adapter: Adapter) -> dict[str, Any]:
    """vLLM applies one rank and scale, to linear layers."""
    odd = [key for key in ("rank_pattern", "alpha_pattern") if adapter.config.get(key)]
    odd += [name for name in adapter.names if not name.endswith(("_A.weight", "_B.weight"))]
    rank = next((one for one in _LORA_RANKS if one >= adapter.config.get("r", 8)), None)
    if odd or not rank:
        what = odd[0] if odd else f"a rank above {_LORA_RANKS[-1]}"
        raise UserError(f"{adapter.folder} has {what}, which vLLM can't apply. {MERGE_IT}")
    return {"enable_lora": True, "max_lora_rank": rank}
