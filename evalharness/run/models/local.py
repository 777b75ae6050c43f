"""A checkpoint on this machine, whose samples are stored as tokens."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

import numpy as np

from evalharness.checkpoint.responses import StopStrings
from evalharness.checkpoint.support import choose_backend, vllm_version
from evalharness.checkpoint.training import place_in_training
from evalharness.config.evaluate import EvaluateConfig, RunConfig
from evalharness.config.model import ModelConfig
from evalharness.core.objects import in_memory
from evalharness.core.paths import absolute
from evalharness.core.thinking import opens_thinking
from evalharness.data.layout import Layout
from evalharness.data.prompts import Prompt, check_room, encode_chats
from evalharness.errors import UserError
from evalharness.generate.requests import (
    NUMERICS_VERSION,
    Completion,
    Continuation,
    Likelihood,
    Request,
    noise_seed,
)
from evalharness.generate.settings import EngineSettings
from evalharness.results.records import StoredLikelihood, StoredTokens
from evalharness.results.store import Partition
from evalharness.run.models.model import Ask, Decoding, ModelSource, OpenEngine, Query, Received
from evalharness.run.resources import HashedCheckpoint, Resources
from evalharness.tasks.needs import Generate, Response

_PROMPTS_AT_ONCE = 1024


class LocalModel:
    """Loads no weights until `engine` is called."""

    def __init__(
        self,
        model: ModelConfig,
        hashed: HashedCheckpoint,
        layout: Layout,
        decoding: Decoding,
        config: RunConfig,
        resources: Resources,
    ) -> None:
        self.layout, self.decoding = layout, decoding
        self.checkpoint = checkpoint = hashed.checkpoint
        self._hashed, self._config, self._resources = hashed, config, resources
        self._label = model.label
        self._is_judge = model is config.judge
        self._has_shots = self._has_turns = False
        if isinstance(config, EvaluateConfig) and not self._is_judge:
            self._has_shots, self._has_turns = bool(config.shots), bool(config.dataset.task)
        self._engine = engine = self._engine_settings(model)
        self._end_ids = checkpoint.tokenizer.end_ids(layout.chat, model.end_tokens)
        self._endings: dict[tuple[tuple[str, ...], bool], StopStrings] = {}
        self.partitions: dict[Any, Partition[Any]] = {}
        self.first_prompt: tuple[str, Sequence[int]] | None = None
        self.source = ModelSource(
            engine.backend,
            model.path if checkpoint.revision or in_memory(model.path) else absolute(model.path),
            checkpoint.revision,
            hashed.weights_hash,
            engine.device,
            engine.dtype,
            checkpoint.native_gap,
            {
                key: commit
                for key, commit in checkpoint.commits.items()
                if commit and key != "revision"
            },
            *place_in_training(model),
        )
        self.settings = {
            "end_tokens": [checkpoint.tokenizer.decode([token]) for token in sorted(self._end_ids)],
            "context": checkpoint.context,
            **asdict(engine),
            "batch_size": config.batch_size,
            "gpus": config.gpus,
            "ray_address": config.ray_address,
        }
        if engine.backend != "vllm":  # Or the run would differ from those of earlier releases.
            del self.settings["tensor_parallel"], self.settings["vllm_args"]
        gap = checkpoint.native_gap
        self.notes = list(checkpoint.notes)
        if gap and engine.backend == "transformers":
            self.notes.append(f"Our engine lacks {gap}, so transformers runs this model.")

    def engine(self) -> OpenEngine:
        config, loader, gpus = self._config, self._resources.loader, self._config.gpus
        if self._is_judge and _needs_two_engines(config):
            loader, gpus = self._resources.judge_loader, 1
        folder, check = self.checkpoint.folder, self._hashed.check_unchanged
        return loader.open(folder, self._engine, gpus, config.ray_address, check)

    def queries(self, asks: Sequence[Ask]) -> list[Query | Response]:
        turns = [ask for ask in asks if isinstance(ask.need, Generate)]
        prompts = self._prompts(turns)
        queries = [
            self._generation(ask, ask.need, next(prompts))
            if isinstance(ask.need, Generate)
            else self._likelihood(ask.need)
            for ask in asks
        ]
        caps = [one.allowance for one in queries if isinstance(one, GenerationQuery)]
        if caps and not asks[0].turn and min(caps) < self.decoding.max_new_tokens:
            context = self.checkpoint.context
            self.notes.append(
                f"The context of {context:,} tokens limits some responses to {min(caps):,}."
            )
        return queries

    def _prompts(self, asks: Sequence[Ask]) -> Iterator[Prompt]:
        """A problem's samples are neighbours, and share one. A bad template fails on the first."""
        chats = ((ask.need.messages, ask.need.tools) for ask in asks)  # type: ignore[union-attr]
        groups = ((chat, len(list(same))) for chat, same in itertools.groupby(chats))
        size = 1
        while batch := list(itertools.islice(groups, size)):
            tokenizer = self.checkpoint.tokenizer
            prompts = encode_chats([chat for chat, _ in batch], self.layout, tokenizer)
            for prompt, (_, count) in zip(prompts, batch, strict=True):
                self._check_tokens(prompt.token_ids)
                yield from itertools.repeat(prompt, count)
            size = _PROMPTS_AT_ONCE

    def _generation(self, ask: Ask, need: Generate, prompt: Prompt) -> Query | Response:
        ids, context, decoding = prompt.token_ids, self.checkpoint.context, self.decoding
        self.first_prompt = self.first_prompt or (prompt.text, ids)
        if not ask.turn:
            check_room(ask.problem, len(ids), context, self._has_shots)
        thinking_open = opens_thinking(prompt.text)
        if len(ids) >= context:  # The episode has used up the context, as a long reply may.
            error = f"{len(ids):,} tokens fill its context" if self._is_judge else None
            return Response("", "length", prompt.text, thinking_open, len(ids), 0, [], error)
        stops = (*self.layout.stop, *need.stop)
        ending = self._ending(stops, thinking_open)
        request = Request(
            ids,
            min(decoding.max_new_tokens, context - len(ids)),
            self._end_ids,
            # Greedy decoding draws no noise, so all its seeds and samples share one response.
            0 if decoding.greedy else noise_seed(decoding.seed, ids, ask.draw),
            stop=ending if stops else None,
            sampling=decoding.sampling,
            expects_turn=self._has_turns,
        )
        if stops not in self.partitions:
            conditions = self._conditions() | {
                "end_ids": sorted(self._end_ids),
                "stop": sorted(set(stops)),
                "sampling": decoding.in_force,
            }
            self.partitions[stops] = self._partition(conditions, StoredTokens)
        key, cap = _key([request.seed, *ids]), request.max_new_tokens
        return GenerationQuery(self.partitions[stops], key, cap, request, prompt.text, ending)

    def _likelihood(self, need: Continuation) -> Query:
        context, tokens = need.context_ids, need.token_ids
        self._check_tokens([*context, *tokens])
        if "likelihood" not in self.partitions:
            conditions = self._conditions() | {"scoring": "likelihood"}
            self.partitions["likelihood"] = self._partition(conditions, StoredLikelihood)
            self.first_prompt = self.checkpoint.tokenizer.decode(context), context
        key = _key([len(context), *context, *tokens])
        return LikelihoodQuery(self.partitions["likelihood"], key, len(tokens), need)

    def _ending(self, stops: tuple[str, ...], thinking_open: bool) -> StopStrings:
        if (stops, thinking_open) not in self._endings:
            ending = StopStrings(self.checkpoint.tokenizer, stops, thinking_open)
            self._endings[stops, thinking_open] = ending
        return self._endings[stops, thinking_open]

    def _engine_settings(self, model: ModelConfig) -> EngineSettings:
        backend = choose_backend(self.checkpoint.folder, model.backend, model.trust_remote_code)
        return self._settings_for(model, backend)

    def _settings_for(self, model: ModelConfig, backend: str) -> EngineSettings:
        config, adapter = self._config, self.checkpoint.adapter
        device, dtype = self._resources.hardware(config)
        leaves_room = _needs_two_engines(config) and not self._is_judge
        return EngineSettings(
            device=device,
            dtype=dtype,
            batch_size=None if config.batch_size == "auto" else config.batch_size,
            compile=config.compile,
            kernels=config.kernels,
            gpu_memory=config.gpu_memory / 2 if leaves_room else config.gpu_memory,
            cache_tokens=config.cache_tokens,
            speculate=config.speculate,
            backend=backend,
            adapter=str(adapter) if adapter else None,
            trust_remote_code=model.trust_remote_code,
            tensor_parallel=model.tensor_parallel,
            vllm_args=json.dumps(model.vllm_args, sort_keys=True),
        )

    def _partition(self, conditions: dict[str, Any], kind: type) -> Partition[Any]:
        return self._resources.store.partition(conditions, kind, self._label)

    def _conditions(self) -> dict[str, Any]:
        """All that decides the model's logits. The number of devices changes none."""
        engine = self._engine
        conditions = {
            "weights": self._hashed.weights_hash,
            "tokenizer": self._hashed.tokenizer_hash,
            "backend": engine.backend,
            "kernels": engine.kernels,
            "numerics": NUMERICS_VERSION,
            "device": engine.device.partition(":")[0],
            "dtype": engine.dtype,
            **self.checkpoint.store_key,
        }
        if engine.backend == "transformers":
            # Its models' code changes between releases.
            conditions["transformers"] = metadata.version("transformers")
            conditions["trust_remote_code"] = engine.trust_remote_code
        if engine.backend == "vllm":
            conditions |= {"vllm": vllm_version(), "vllm_args": engine.vllm_args}
        return conditions

    def _check_tokens(self, token_ids: Sequence[int]) -> None:
        if max(token_ids, default=0) >= self.checkpoint.vocab:
            raise UserError(
                f"The tokenizer of {self._label} has tokens that its model lacks. Give the "
                "tokenizer that it was trained with, or resize its embeddings."
            )


@dataclass(slots=True)
class GenerationQuery:
    """The cap is no part of its key: a stored response is cut to a lower one, or continued."""

    partition: Partition[Any]
    key: bytes
    allowance: int
    _request: Request
    _prompt: str
    _ending: StopStrings

    def stored(self, versions: Sequence[StoredTokens]) -> Response | None:
        cap = self._request.max_new_tokens
        for version in reversed(versions):
            if len(version.token_ids) > cap:
                return self._response(StoredTokens(version.token_ids[:cap], "length"))
            if self._is_whole(version):
                return self._response(version)
        return None

    def request(self, versions: Sequence[StoredTokens]) -> Request:
        start = max((version.token_ids for version in reversed(versions)), key=len, default=())
        if start:
            self._request = dataclasses.replace(self._request, generated_ids=start)
            self.allowance -= len(start)
        return self._request

    def receive(self, result: Completion) -> Received:
        record = StoredTokens(result.token_ids, result.finish_reason)
        new_tokens = len(result.token_ids) - len(self._request.generated_ids)
        return Received(self._response(record), record, new_tokens)

    def _is_whole(self, version: StoredTokens) -> bool:
        if version.finish_reason == "stop":  # It may have stopped in thinking that we now know.
            return self._ending.stops_in(version.token_ids)
        reached_cap = len(version.token_ids) == self._request.max_new_tokens
        return version.finish_reason == "eos" or reached_cap

    def _response(self, record: StoredTokens) -> Response:
        ids, reason = record.token_ids, record.finish_reason
        text, thinking_open = self._ending.text(ids, reason), self._ending.thinking_open
        prompt_tokens = len(self._request.prompt_ids)
        return Response(text, reason, self._prompt, thinking_open, prompt_tokens, len(ids), ids)


@dataclass(slots=True)
class LikelihoodQuery:
    partition: Partition[Any]
    key: bytes
    allowance: int
    _continuation: Continuation

    def stored(self, versions: Sequence[StoredLikelihood]) -> float | None:
        return versions[-1].log_probability if versions else None

    def request(self, versions: Sequence[StoredLikelihood]) -> Continuation:
        return self._continuation

    def receive(self, result: Likelihood) -> Received:
        total = result.log_probability
        return Received(total, StoredLikelihood(total), self.allowance)


def _key(words: list[int]) -> bytes:
    return hashlib.blake2b(np.array(words, dtype="<i8").tobytes(), digest_size=16).digest()


def _needs_two_engines(config: RunConfig) -> bool:
    """A model that is its own judge is loaded once."""
    if not isinstance(config, EvaluateConfig) or config.judge is None:
        return False
    if config.judge.served or config.model.served:
        return False
    model, judge = (
        (m.location, m.backend, m.trust_remote_code) for m in (config.model, config.judge)
    )
    return model != judge
