"""Read the registry through the Supabase client, over a connection that can only send GET."""

import functools
import math
import sys
import time
from multiprocessing.dummy import Pool
from typing import Any

import httpx
from postgrest import CountMethod, SyncPostgrestClient

from evalharness.errors import UserError
from evalharness.rank.registry.credentials import KEYS, URL, Credentials
from evalharness.rank.registry.tables import (
    JOB_COLUMNS,
    JOBS,
    NAME_COLUMNS,
    NAME_TABLES,
    Names,
    Record,
    job_record,
    name_record,
)
from evalharness.rank.settings import RegistrySettings

IDS_PER_REQUEST = 100  # filters travel in the URL, and this is about 4 KB of it
_FEWEST_IDS = 25
_CONNECTIONS = 4
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10.0
_JOB_SELECTION = (*JOB_COLUMNS, "timeout_multiplier:config->timeout_multiplier")


def read_only_connection(timeout: float) -> httpx.Client:
    """The service key can write, so anything but a read is stopped before it is sent.

    Redirects are not followed, because the key's header would go with them.
    """

    def refuse_writes(request: httpx.Request) -> None:
        if request.method != "GET":
            raise PermissionError(f"The ranking stage only reads; {request.method} was stopped.")

    return httpx.Client(
        timeout=httpx.Timeout(timeout, connect=min(timeout, 5.0)),
        event_hooks={"request": [refuse_writes], "response": [_raise_for_status]},
    )


class SupabaseRegistry:
    def __init__(self, credentials: Credentials, settings: RegistrySettings) -> None:
        self._credentials, self._settings = credentials, settings
        self._connection = read_only_connection(settings.timeout)
        headers = {"Accept": "application/json", "apikey": credentials.key}
        if credentials.is_bearer_token:
            headers["Authorization"] = f"Bearer {credentials.key}"
        # Supabase's client for tables alone. Its other clients would double the import.
        self._client = SyncPostgrestClient(
            f"{credentials.url}/rest/v1", headers=headers, http_client=self._connection
        )
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._connection.close()

    def names(self) -> Names:
        # One at a time: a newly started @supabase/lite fails if its first requests overlap.
        tables = {table: self._read(table, NAME_COLUMNS) for table in NAME_TABLES}
        if empty := [table for table, rows in tables.items() if not rows]:
            raise self._hidden(", ".join(empty))
        return Names(*([name_record(row) for row in rows] for rows in tables.values()))

    def jobs(self, model_ids: list[str]) -> list[Record]:
        # Even a few models may have many pages of jobs, which the server sends while we parse.
        size = min(IDS_PER_REQUEST, max(_FEWEST_IDS, math.ceil(len(model_ids) / _CONNECTIONS)))
        batches = [model_ids[start : start + size] for start in range(0, len(model_ids), size)]
        read = functools.partial(self._read, JOBS, _JOB_SELECTION)
        # These threads are daemons, so that neither Ctrl-C nor an error waits for a silent server.
        with Pool(_CONNECTIONS) as threads:
            # By id, since a job that moves to another model meanwhile can come twice.
            rows = {row["id"]: row for batch in threads.imap(read, batches) for row in batch}
        if not rows and not self._send(JOBS, self._client.table(JOBS).select("id").limit(1)).data:
            raise self._hidden(JOBS)
        return [job_record(rows[key]) for key in sorted(rows)]

    def _read(
        self, table: str, columns: tuple[str, ...], model_ids: list[str] | None = None
    ) -> list[Record]:
        """Every row. The server caps a page silently, so a short page proves nothing."""
        rows: list[Record] = []
        while True:
            count = None if rows else CountMethod.exact
            query = self._client.table(table).select(*columns, count=count)
            query = query.in_("model_id", model_ids) if model_ids else query
            query = query.gt("id", rows[-1]["id"]) if rows else query
            page = self._send(table, query.order("id").limit(self._settings.page_size))
            if rows and page.data and page.data[-1]["id"] == rows[-1]["id"]:
                raise self._not_a_registry(table)
            rows += page.data
            if not page.data or page.count == len(rows):
                return rows

    def _send(self, table: str, query: Any) -> Any:
        """The client's own retries leave out time-outs, 429, 502 and 504, so these replace them."""
        tries = 0
        while True:
            try:
                page = query.retry(False).execute()
                break
            except httpx.HTTPError as error:
                tries += 1
                if tries > self._settings.retries or self._closed or not _is_transient(error):
                    raise UserError(self._explain(table, error, tries)) from None
                if isinstance(error, httpx.TimeoutException):
                    print(f"{self._credentials.host} is silent. Trying again.", file=sys.stderr)
                time.sleep(_wait(error, tries))
        needs = ("id",) if table == JOBS else ("id", "name")
        if not isinstance(page.data, list) or not all(
            isinstance(row, dict) and isinstance(row.get(column), str)
            for row in page.data
            for column in needs
        ):
            raise self._not_a_registry(table)
        return page

    def _explain(self, table: str, error: httpx.HTTPError, tries: int) -> str:
        host, key_name = self._credentials.host, self._credentials.key_name
        tried = f"tried {tries} times" if tries > 1 else "tried once"
        if isinstance(error, httpx.TimeoutException) and not isinstance(
            error, httpx.ConnectTimeout
        ):
            return (
                f"{host} timed out after {self._settings.timeout:g} s ({tried}). "
                "Try again, raise registry.timeout, or lower registry.page_size."
            )
        if not isinstance(error, httpx.HTTPStatusError):
            return (
                f"Can't reach {host}: {self._without_key(str(error))} ({tried}). The server may "
                f"be down: check {URL} and the network, or work offline with registry=snapshot."
            )
        status = error.response.status_code
        said = f"HTTP {status}: {self._without_key(error.response.text)}".rstrip(": ")
        if status in (401, 403):
            return f"{host} rejected the key ({said}). Put a current one in {key_name}."
        if _is_transient(error):
            return f"{host} is down or overloaded ({said}; {tried}). Try again later."
        return f"Can't read {table} from {host} ({said}). Check that {URL} is the registry's."

    def _without_key(self, text: str) -> str:
        return " ".join(text.replace(self._credentials.key, "[key]").split())[:200]

    def _hidden(self, table: str) -> UserError:
        return UserError(
            f"{self._credentials.host} shows no rows at all in {table}. Row-level security "
            f"probably hides them from the key in {self._credentials.key_name}. "
            f"Put the project's secret key in {KEYS[0]}."
        )

    def _not_a_registry(self, table: str) -> UserError:
        return UserError(
            f"{self._credentials.host} answered, but not with the rows of {table}. "
            f"Check that {URL} is the project's API address."
        )


def _raise_for_status(response: httpx.Response) -> None:
    """The client's own error loses the status, which tells a wrong key from an outage."""
    if not response.is_success:
        response.read()
        response.raise_for_status()


def _is_transient(error: httpx.HTTPError) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in (408, 429)
    return isinstance(error, httpx.TransportError)


def _wait(error: httpx.HTTPError, tries: int) -> float:
    headers = error.response.headers if isinstance(error, httpx.HTTPStatusError) else {}
    asked = headers.get("retry-after", "")
    seconds = int(asked) if asked.isdecimal() else _FIRST_WAIT_SECONDS * 2 ** min(tries - 1, 10)
    return min(seconds, _LONGEST_WAIT_SECONDS)
