"""A model on an OpenAI-compatible server, whose samples are stored as text."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalharness.checkpoint.training import place_in_training
from evalharness.config.judge import JudgeConfig
from evalharness.config.model import ModelConfig
from evalharness.core.thinking import find_stop, opens_thinking
from evalharness.data.layout import Layout
from evalharness.data.messages import transcript
from evalharness.generate.server.engine import ServerEngine
from evalharness.generate.server.requests import TextCompletion, TextRequest
from evalharness.results.records import StoredText
from evalharness.results.store import Partition
from evalharness.run.models.model import Ask, Decoding, ModelSource, Received, template_settings
from evalharness.run.resources import Resources
from evalharness.tasks.needs import Generate, Response

_FINGERPRINT = b"what was served."  # a key, beside the samples that it vouches for


class ServedModel:
    """Needs no weights or tokenizer, and sends nothing if every sample is stored."""

    def __init__(
        self,
        model: ModelConfig,
        layout: Layout,
        decoding: Decoding,
        reuse: bool,
        resources: Resources,
    ) -> None:
        self.layout, self.decoding = layout, decoding
        self._model, self._reuse, self._resources = model, reuse, resources
        self._server = resources.server(model)
        self._address = str(model.base_url).rstrip("/")
        step, run = place_in_training(model)
        self.source = ModelSource("openai", model.path, model.revision, step=step, training_run=run)
        self.settings: dict[str, Any] = {
            "backend": "openai",
            "base_url": self._address,
            "concurrency": model.concurrency,
        }
        self.notes: list[str] = []
        if not model.revision:
            key = "judge" if isinstance(model, JudgeConfig) else "model"
            self.notes.append(
                f"A later run will pay for the {key}'s replies again. To keep them, name the "
                f"server's weights with {key}.revision=."
            )
        self.partitions: dict[Any, Partition[Any]] = {}
        self.first_prompt: tuple[str, Sequence[int]] | None = None
        self.run_digest: str | None = None  # what a run must repeat to resume: its first requests

    def engine(self) -> ServerEngine:
        return self._server

    def queries(self, asks: Sequence[Ask]) -> list["TextQuery"]:
        requests = [self._request(ask) for ask in asks]
        if self.run_digest is None:
            self.run_digest = hashlib.sha256(b"".join(sorted(dict(requests)))).hexdigest()
        queries = [
            TextQuery(
                self._partition(tuple(request.stop)),
                key,
                request.max_new_tokens,
                request,
                self.layout.thinking,
            )
            for key, request in requests
        ]
        for partition in self.partitions.values():
            if self._resources.provisional.get(partition):
                self._check_same_model(partition, dict(requests))
        self.first_prompt = self.first_prompt or (_shown(requests[0][1].prompt), ())
        return queries

    def _request(self, ask: Ask) -> tuple[bytes, TextRequest]:
        need, layout, decoding = ask.need, self.layout, self.decoding
        assert isinstance(need, Generate)
        # A copy, since the episode may add to its turns.
        prompt = list(need.messages) if layout.is_chat else layout.text(need.messages, need.tools)
        draw = None if decoding.greedy else [decoding.seed, ask.draw]
        content = json.dumps([prompt, draw, *([need.tools] if need.tools else [])], default=str)
        key = hashlib.blake2b(content.encode(), digest_size=16).digest()
        seed = int.from_bytes(key[:4], "little") >> 1  # 31 bits, the most that every server takes
        stops, cap = (*layout.stop, *need.stop), decoding.max_new_tokens
        return key, TextRequest(prompt, cap, seed, stops, decoding.sampling, need.tools)

    def _partition(self, stops: tuple[str, ...]) -> Partition[Any]:
        if stops not in self.partitions:
            self.partitions[stops] = self._open_partition(stops)
        return self.partitions[stops]

    def _open_partition(self, stops: Sequence[str]) -> Partition[Any]:
        """A server's text can't be cut at a lower cap or continued, so the cap is a condition."""
        model, chat = self._model, self.layout.is_chat
        conditions = {
            "backend": "openai",
            "base_url": self._address,
            "model": model.path,
            "revision": model.revision,
            "thinking": model.thinking if chat else None,
            "max_new_tokens": self.decoding.max_new_tokens,
            "stop": sorted(set(stops)),
            "sampling": self.decoding.in_force,
            **template_settings(model),
        }
        if model.revision:
            return self._resources.store.partition(conditions, StoredText, self._model.label)
        # Nothing says that the server will hold the same model next time, so these samples serve
        # only to resume the very same requests, and only if it still answers as it did.
        conditions["run"] = self.run_digest
        partition = self._resources.store.partition(conditions, StoredText, self._model.label)
        if not self._resources.dry and partition not in self._resources.provisional:
            earlier = partition.keys() - {_FINGERPRINT}
            self._resources.provisional[partition] = earlier if self._reuse else set()
            if not (earlier and self._reuse):
                self._start_afresh(partition)
        return partition

    def _check_same_model(
        self, partition: Partition[StoredText], requests: dict[bytes, TextRequest]
    ) -> None:
        """Once, before the first of an unfinished run's samples is used."""
        earlier = self._resources.provisional[partition]
        found = partition.find(key for key in requests if key in earlier)
        if not found:
            return
        stored = [(requests[key], versions[-1].text) for key, versions in found.items()]
        fingerprints = partition.find([_FINGERPRINT]).get(_FINGERPRINT)
        if self._server.still_serves(fingerprints[-1].text if fingerprints else None, stored):
            self.notes.append(f"Resuming an unfinished run, which stored {len(earlier):,} samples.")
        else:
            self.notes.append(
                "The server no longer answers as it did in an unfinished run, so every sample is "
                "asked for again. With model.revision=, stored samples are always kept."
            )
            self._start_afresh(partition)
        earlier.clear()

    def _start_afresh(self, partition: Partition[StoredText]) -> None:
        partition.discard()
        partition.save(_FINGERPRINT, StoredText(self._server.fingerprint(), "eos", None, None))


@dataclass(slots=True)
class TextQuery:
    partition: Partition[Any]
    key: bytes
    allowance: int
    _request: TextRequest
    _thinking: bool | None

    def stored(self, versions: Sequence[StoredText]) -> Response | None:
        if not versions:
            return None
        response = self._response(versions[-1])
        # Earlier releases could stop inside thinking, and take a whole answer for thinking.
        reason, suspect = response.finish_reason, self._thinking is False
        if reason == "stop" or (reason == "eos" and suspect):
            _, still_thinking = find_stop(response.text, (), response.thinking_open)
            return None if still_thinking else response
        return response

    def request(self, versions: Sequence[StoredText]) -> TextRequest:
        return self._request

    def receive(self, result: TextCompletion) -> Received:
        if result.finish_reason == "error":
            prompt = _shown(self._request.prompt)
            return Received(Response("", "error", prompt, error=str(result.error)), None, 0)
        tokens = result.response_tokens
        record = StoredText(result.text, result.finish_reason, result.prompt_tokens, tokens)
        return Received(self._response(record), record, tokens or 0)

    def _response(self, record: StoredText) -> Response:
        prompt = self._request.prompt
        return Response(
            record.text,
            record.finish_reason,
            _shown(prompt),
            isinstance(prompt, str) and opens_thinking(prompt),
            record.prompt_tokens,
            record.response_tokens,
        )


def _shown(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else transcript(prompt)
