"""Split a run's requests into those that the store answers and those left to generate."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evalharness.generate.requests import Request
from evalharness.results.records import Response
from evalharness.results.store import Shelf, sample_key


@dataclass(frozen=True)
class Missing:
    """One request to generate, and the rows that it answers: greedy repeats are all one."""

    key: bytes
    request: Request
    rows: list[int]


def split_requests(
    requests: Sequence[Request], shelf: Shelf[Response], reuse: bool
) -> tuple[dict[int, Response], list[Missing]]:
    """The stored response for each row that has one, and what the other rows need."""
    rows_of = defaultdict(list)
    for row, request in enumerate(requests):
        rows_of[sample_key(request)].append(row)
    found = shelf.find(rows_of) if reuse else {}
    stored: dict[int, Response] = {}
    missing = []
    for key, rows in rows_of.items():
        request, versions = requests[rows[0]], found.get(key, [])
        capped = (_under_cap(version, request.max_new_tokens) for version in reversed(versions))
        if response := next(filter(None, capped), None):
            stored |= dict.fromkeys(rows, response)
            continue
        if versions:
            start = max((version.token_ids for version in reversed(versions)), key=len)
            request = dataclasses.replace(request, generated_ids=start)
        missing.append(Missing(key, request, rows))
    return stored, missing


def _under_cap(response: Response, cap: int) -> Response | None:
    """What generating with this cap gives, or None if `response` was cut off sooner."""
    if len(response.token_ids) > cap:
        return Response(response.token_ids[:cap], "length")
    if len(response.token_ids) < cap and response.finish_reason == "length":
        return None
    return response
