"""JSON to and from one server: its key, time limits, retries and rate limit."""

import json
import logging
import math
import random
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from evalharness.errors import UserError
from evalharness.generate.server.errors import Failure, error_text

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
LOOK_UP_SECONDS = 20  # for a request that generates nothing
RETRIES = 4
FIRST_PAUSE_SECONDS = 0.5  # It doubles with each retry, and with each refusal by a rate limit.
LONGEST_PAUSE_SECONDS = 10.0
RATE_LIMIT_SECONDS = (
    180.0  # A limit that lets nothing through for so long is not one by the minute.
)

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class Connection:
    def __init__(self, base_url: str, key: str | None) -> None:
        self.base_url = base_url.rstrip("/")
        self.root = self.base_url.removesuffix("/v1")  # where servers put routes of their own
        self.key = key
        self.where = f"The server at {self.base_url}"  # as messages begin
        self._pace = _Pace()
        self._awaited = 0  # requests that the server has now
        self._limited_since = math.inf
        self._warned = False
        self._http = httpx2.AsyncClient(
            headers={"Accept": "application/json"},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            follow_redirects=False,  # The key would go along.
            trust_env=urlsplit(base_url).hostname not in _LOOPBACK,  # A proxy has another loopback.
        )
        if key:
            self._http.headers["Authorization"] = f"Bearer {key}"

    async def close(self) -> None:
        await self._http.aclose()

    async def models(self) -> Any:
        """None where the server, or the key, lists none. Stops the run if nothing is there."""
        for _ in range(2):
            try:
                return await self._attempt(f"{self.base_url}/models", None, LOOK_UP_SECONDS)
            except Failure as failure:
                if failure.status:
                    return None
                cause = failure.cause
            await anyio.sleep(FIRST_PAUSE_SECONDS)
        raise UserError(
            f"No server answers at {self.base_url} ({cause}). Start it, or check model.base_url."
        )

    async def look_up(self, route: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What one of the server's own routes says, or nothing if it lacks the route."""
        try:
            found = await self._attempt(f"{self.root}/{route}", body, LOOK_UP_SECONDS)
        except Failure:
            return {}
        return found if isinstance(found, dict) else {}

    async def complete(self, body: Mapping[str, Any], seconds: float) -> Any:
        """The server's reply, after retrying passing faults and waiting out a rate limit."""
        url = f"{self.base_url}/{'chat/completions' if 'messages' in body else 'completions'}"
        retries = 0
        while True:
            gap = await self._pace.take_turn()
            try:
                reply = await self._attempt(url, body, seconds)
            except Failure as failure:
                if failure.status in (402, 429) and not failure.is_refusal:
                    self._slow_down(failure, gap)
                    continue
                if not failure.may_pass or retries == RETRIES:
                    raise
                pause = FIRST_PAUSE_SECONDS * 2**retries * random.uniform(0.75, 1)
                await anyio.sleep(min(failure.retry_after or pause, RATE_LIMIT_SECONDS))
                retries += 1
            else:
                self._limited_since = math.inf
                return reply

    def _slow_down(self, failure: Failure, gap: float) -> None:
        now, asked = time.monotonic(), failure.retry_after or 0
        self._limited_since = min(self._limited_since, now)
        stuck = now - self._limited_since > RATE_LIMIT_SECONDS and not self._awaited
        if failure.is_out_of_quota or stuck or asked > 5 * RATE_LIMIT_SECONDS:
            raise UserError(
                f"{self.where} takes no more requests ({failure.cause}). Check "
                "your quota, and run the same command again: the replies so far are stored."
            ) from None
        if not self._warned:
            self._warned = True
            log.warning("Slowing down for the server's rate limit (%s).", failure)
        self._pace.slow_down(gap, now + asked)

    async def _attempt(self, url: str, body: Mapping[str, Any] | None, seconds: float) -> Any:
        status, problem, headers = None, None, None
        self._awaited += 1
        try:
            # Not built by the client, whose cookies could tie all requests to one replica.
            method = "GET" if body is None else "POST"
            request = httpx2.Request(method, url, headers=self._http.headers, json=body)
            with anyio.fail_after(seconds):  # Gateways send blanks while they wait.
                response = await self._http.send(request)
            reply = json.loads(response.raise_for_status().content)
            if not (isinstance(reply, dict) and (problem := reply.get("error"))):
                return reply
            # OpenRouter sends its status line before it knows how the request ends.
            code = problem.get("code") if isinstance(problem, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 200
        except httpx2.HTTPStatusError:
            status, headers, problem = response.status_code, response.headers, _problem(response)
        except (httpx2.TimeoutException, TimeoutError):
            problem = "timed out"
        except (httpx2.HTTPError, OSError) as error:
            problem = str(error) or "the connection failed"
        except UnicodeEncodeError:
            status, problem = 200, "the prompt holds half of a surrogate pair"
        except ValueError:
            status, problem = 200, "the reply is not JSON"
        finally:
            self._awaited -= 1
        # Raised out here, so that the client's own error, which may quote the key, is not chained.
        text = error_text(problem, self.key)
        cause = f"HTTP {status}: {text}" if status and status != 200 else text
        raise Failure(cause, status, str(problem), _retry_after(headers or {}))


class _Pace:
    """One queue for all requests. The gap between them doubles at a refusal, and else halves."""

    def __init__(self) -> None:
        self._queue = anyio.Lock(fast_acquire=True)
        self._gap = 0.0
        self._next_turn = 0.0

    async def take_turn(self) -> float:
        """Gives the gap that this request kept."""
        async with self._queue:
            while (left := self._next_turn - time.monotonic()) > 0:
                await anyio.sleep(left)
            gap = self._gap
            self._gap = gap / 2 if gap > FIRST_PAUSE_SECONDS / 16 else 0
            self._next_turn = time.monotonic() + self._gap
            return gap

    def slow_down(self, refused_gap: float, not_before: float) -> None:
        self._gap = min(max(self._gap, 2 * refused_gap, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        self._next_turn = max(self._next_turn, time.monotonic() + self._gap, not_before)


def _problem(response: httpx2.Response) -> object:
    try:
        said = json.loads(response.content)
    except ValueError:
        said = response.text.strip()
    return (said.get("error", said) if isinstance(said, dict) else said) or "no reason given"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    return None
