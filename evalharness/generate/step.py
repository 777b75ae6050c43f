"""What one forward pass is told: flat integer arrays, which travel to the device in one copy."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import numpy as np

from evalharness.generate.noise import position_keys
from evalharness.generate.pages import PAGE, SCRATCH_PAGE, Ints, pages_for
from evalharness.generate.rows import Row

Array = TypeVar("Array")

SPARE_SEAT = 0  # takes the tokens of rows that only pad a batch
NOTHING = np.zeros(0, np.int64)


@dataclass
class Batch(Generic[Array]):
    """Rows packed end to end, with no padding between them."""

    token_ids: Array  # [tokens]; empty when decoding, as each seat's last token is on the device
    positions: Array  # [tokens]
    slots: Array  # [tokens], where each key and value goes in the cache
    token_starts: Array  # [rows + 1]
    page_starts: Array  # [rows + 1], into `pages`
    outputs: Array  # [outputs], the tokens that need logits; empty when decoding, as all do
    seats: Array  # [outputs]
    noise_keys: Array  # [outputs]
    targets: Array  # [outputs], the tokens to score; empty when generating
    copy_from: Array  # [copies], slots of a shared prefix that ends inside a page
    copy_to: Array  # [copies]
    pages: Array  # every row's pages; last, as its length alone varies within a graph's bucket

    @property
    def decoding(self) -> bool:
        return len(self.token_ids) == 0  # type: ignore[arg-type]


@dataclass(frozen=True)
class Chunk:
    """The part of a row that one prefill step computes."""

    row: Row
    start: int
    stop: int


@dataclass
class Step:
    batch: Batch[Ints]
    rows: list[Row]  # each output's, padding left out


def prefill_step(chunks: list[Chunk], copy_from: Ints = NOTHING, copy_to: Ints = NOTHING) -> Step:
    """Any number of known or guessed tokens for each row."""
    spans = [range(chunk.start, chunk.stop) for chunk in chunks]
    row_pages = [chunk.row.pages[: pages_for(chunk.stop)] for chunk in chunks]
    positions, token_starts = _joined(spans), _starts(spans)
    pages, page_starts = _joined(row_pages), _starts(row_pages)
    first_pages = np.repeat(page_starts[:-1], np.diff(token_starts))
    outputs = [
        (chunk.row, position, first_token + position - chunk.start)
        for chunk, first_token in zip(chunks, token_starts.tolist(), strict=False)
        for position in range(max(chunk.start, chunk.row.first_output), chunk.stop)
    ]
    rows = [row for row, _, _ in outputs]
    seeds = _ints([row.request.seed for row in rows])
    batch = Batch(
        token_ids=_joined([c.row.tokens(c.start)[: c.stop - c.start] for c in chunks]),
        positions=positions,
        slots=pages[first_pages + positions // PAGE] * PAGE + positions % PAGE,
        token_starts=token_starts,
        page_starts=page_starts,
        outputs=_ints([token for _, _, token in outputs]),
        seats=_ints([row.seat for row in rows]),
        noise_keys=position_keys(seeds, _ints([position for _, position, _ in outputs])),
        targets=_ints(
            [row.targets[at - row.first_output] for row, at, _ in outputs if row.targets]
        ),
        copy_from=copy_from,
        copy_to=copy_to,
        pages=pages,
    )
    return Step(batch, rows)


def decode_step(rows: list[Row], size: int) -> Step:
    """One token for each row, padded up to `size` rows."""
    spare = size - len(rows)
    positions = _ints([row.cached for row in rows] + [0] * spare)
    row_pages = [row.pages for row in rows] + [[SCRATCH_PAGE]] * spare
    pages, page_starts = _joined(row_pages), _starts(row_pages)
    batch = Batch(
        token_ids=NOTHING,
        positions=positions,
        slots=pages[page_starts[1:] - 1] * PAGE + positions % PAGE,
        token_starts=np.arange(size + 1, dtype=np.int64),
        page_starts=page_starts,
        outputs=NOTHING,
        seats=_ints([row.seat for row in rows] + [SPARE_SEAT] * spare),
        noise_keys=position_keys(_ints([r.request.seed for r in rows] + [0] * spare), positions),
        targets=NOTHING,
        copy_from=NOTHING,
        copy_to=NOTHING,
        pages=pages,
    )
    return Step(batch, rows)


def pack(batch: Batch[Ints]) -> tuple[Ints, list[slice]]:
    """One array, and where each field lies in it: `Batch(*(array[s] for s in spans))`."""
    arrays = [getattr(batch, field.name) for field in fields(batch)]
    # Triton compiles a kernel again for a pointer that is not 16-byte aligned.
    starts = list(accumulate((len(array) + len(array) % 2 for array in arrays), initial=0))
    spans = [slice(start, start + len(array)) for start, array in zip(starts, arrays, strict=False)]
    packed = np.zeros(starts[-1], np.int64)
    for span, array in zip(spans, arrays, strict=True):
        packed[span] = array
    return packed, spans


def _ints(values: Sequence[Any]) -> Ints:
    return np.array(values, np.int64)


def _joined(lists: Sequence[Sequence[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def _starts(parts: Sequence[Any]) -> Ints:
    return np.fromiter(accumulate(map(len, parts), initial=0), np.int64)
