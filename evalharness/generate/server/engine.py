"""An OpenAI-compatible server as a generator: text in, and text or an error out."""

import logging
import os
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from evalharness.config.model import ModelConfig
from evalharness.core.text import install_command
from evalharness.errors import UserError, require
from evalharness.generate.server.requests import TextCompletion, TextRequest

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    from evalharness.generate.server.client import Client

log = logging.getLogger(__name__)

STEP_SECONDS = 0.05
REFUSAL_SECONDS = 0.5  # A server that refuses a request does so within this.
QUIET_SECONDS = 300

_Result = TypeVar("_Result")


class ServerEngine:
    """Sends nothing before `open`, or a `step` that has a request to send."""

    works_elsewhere = True

    def __init__(self, model: ModelConfig) -> None:
        assert model.base_url is not None
        require(
            model.concurrency >= 1, f"model.concurrency must be 1 or more, not {model.concurrency}."
        )
        require(find_spec("httpx2"), f"A server needs an HTTP client: {install_command('openai')}.")
        require(
            not model.chat_template,
            "A server applies its own chat template, so it takes no model.chat_template. Give the "
            "file to the server: --chat-template in vLLM, --chat-template-file in llama.cpp.",
        )
        self.device_name = model.base_url
        self.tokens = 0
        self._model = model
        self._key = _read_key(model.api_key_env)
        self._submitted = 0
        self._waiting: OrderedDict[int, TextRequest] = OrderedDict()
        self._in_flight: dict[int, Future[TextCompletion]] = {}
        self._resources = ExitStack()
        self._opened: tuple[BlockingPortal, Client] | None = None
        self._last_heard = 0.0
        self._accepted = False  # whether the server has taken a request without refusing it

    def open(self) -> None:
        self._connect()

    def close(self) -> None:
        self.cancel([*self._waiting, *self._in_flight])
        self._opened = None
        self._resources.close()

    def fingerprint(self) -> str:
        """What the server shows of its weights now, for a later `still_serves`."""
        from evalharness.generate.server.identity import fingerprint

        return self._call(fingerprint)

    def still_serves(
        self, fingerprint: str | None, stored: Sequence[tuple[TextRequest, str]]
    ) -> bool:
        """Whether the model that gave these texts, under that fingerprint, is the one served."""
        from evalharness.generate.server.identity import still_serves

        return self._call(still_serves, fingerprint, stored)

    def takes_tools(self) -> bool:
        try:
            return self._call(lambda client: client.facts.shows_tools())
        except UserError:  # A run that is all stored needs no server, and any other will say so.
            return True

    def submit(self, requests: Sequence[TextRequest]) -> range:
        ids = range(self._submitted, self._submitted + len(requests))
        self._submitted = ids.stop
        self._waiting.update(zip(ids, requests, strict=True))
        return ids

    def cancel(self, ids: Iterable[int]) -> None:
        for index in ids:
            self._waiting.pop(index, None)
            if future := self._in_flight.pop(index, None):
                future.cancel()

    def step(self) -> list[TextCompletion]:
        """The replies that are in. Raises `UserError` once no further request could succeed."""
        self._send_waiting()
        if not self._in_flight:
            return []
        ended, _ = wait(self._in_flight.values(), STEP_SECONDS, FIRST_COMPLETED)
        if not ended:
            self._warn_of_silence()
            return []
        # Replies that were paid for come before an error that stops the run.
        answered = [future for future in ended if not future.exception()]
        completions = [future.result() for future in answered or ended]
        for completion in completions:
            del self._in_flight[completion.index]
            self.tokens += completion.response_tokens or 0
            self._accepted |= completion.error is None
        self._last_heard = time.monotonic()
        return completions

    def _send_waiting(self) -> None:
        # Requests go singly until one is accepted, so that a refusal of all is met only once.
        if self._in_flight and time.monotonic() - self._last_heard > REFUSAL_SECONDS:
            self._accepted = True
        room = self._model.concurrency if self._accepted else 1
        while self._waiting and len(self._in_flight) < room:
            portal, client = self._connect()
            index, request = self._waiting.popitem(last=False)
            if not self._in_flight:
                self._last_heard = time.monotonic()
            self._in_flight[index] = portal.start_task_soon(client.ask, index, request)

    def _connect(self) -> "tuple[BlockingPortal, Client]":
        if self._opened is None:
            from anyio.from_thread import start_blocking_portal

            from evalharness.generate.server.client import Client

            with ExitStack() as resources:
                # The event loop has its own thread, so Ctrl-C can cancel requests in flight.
                # Another starts it, since anyio hangs if it is interrupted while it does.
                with ThreadPoolExecutor(1) as starter:
                    starting = starter.submit(resources.enter_context, start_blocking_portal())
                    portal = starting.result()
                client = Client(self._model, self._key)
                resources.enter_context(portal.wrap_async_context_manager(client))
                self._opened, self._resources = (portal, client), resources.pop_all()
        return self._opened

    def _call(self, function: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        portal, client = self._connect()
        future = portal.start_task_soon(function, client, *arguments)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _warn_of_silence(self) -> None:
        """Long responses and a hung server look alike from here, so the user must judge."""
        if time.monotonic() - self._last_heard < QUIET_SECONDS:
            return
        self._last_heard = time.monotonic()
        log.warning(
            "No reply from %s for %d s. If the server has hung, press Ctrl-C: the replies so far "
            "are stored. model.timeout limits each attempt.",
            *(self.device_name, QUIET_SECONDS),
        )


def _read_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        # What was given may be the key itself.
        is_a_name = re.fullmatch(r"[A-Z]+(_[A-Z0-9]{1,12})*", variable) and len(variable) < 32
        raise UserError(
            f"model.api_key_env names {variable if is_a_name else 'a variable'}, which is not "
            "set. Export the key, and give the variable's name, never the key itself."
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(f"The key in {variable} holds a space or a non-ASCII character.")
    return key
