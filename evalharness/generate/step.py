"""What one forward pass is told: flat integer arrays, which travel to the device in one copy."""

from collections import abc
from dataclasses import dataclass, fields, replace
from itertools import accumulate, chain
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evalharness.generate.groups import groups
from evalharness.generate.noise import position_keys
from evalharness.generate.pages import PAGE, SCRATCH_PAGE, Ints, pages_for
from evalharness.generate.sampling_table import (
    GREEDY,
    SamplingMode,
    has_penalty,
    sampling_mode,
    sampling_table,
)
from evalharness.generate.sequences import Sequence

Array = TypeVar("Array")

PADDING_SLOT = 0  # takes the tokens of rows that only pad a batch
SHARED_TAIL = 256  # tokens of a cached prefix that drafts count again as the sequence's own
NOTHING = np.zeros(0, np.int64)


@dataclass
class Batch(Generic[Array]):
    """One row for each sequence, packed end to end with no padding between them.

    The outputs that choose a token come before those that score one.

    With drafts, a decoding row's tokens are the nodes of a tree, parents first. Node 0 is its last
    token, at some position p. Node i stands at position p + its depth, but is cached in the slot
    of position p + i, so its key for position p + d lies in that of `p + ancestors[node, d]`.
    A node that only pads a row repeats node 0, and is cached in the scratch page.
    """

    token_ids: Array  # [tokens]; empty when decoding, as each slot's last token is on the device
    positions: Array  # [tokens]
    cache_slots: Array  # [tokens], where each key and value goes
    token_starts: Array  # [rows + 1]
    page_starts: Array  # [rows + 1], into `pages`
    outputs: Array  # [chosen + scored], the tokens that need logits; empty when decoding, as all do
    batch_slots: Array  # [chosen]
    noise_keys: Array  # [chosen]
    sampling: Array  # the bytes of a `sampling_table`; empty when plainly greedy
    history: Array  # (batch slot, position, token) for each new token that penalties or drafts read
    joining: Array  # (batch slot, id, first position to draft from) for each sequence that starts
    targets: Array  # [scored]
    copy_from: Array  # [copies], cache slots of a shared prefix that ends inside a page
    copy_to: Array  # [copies]
    # [rows], for the device to draft from. A row's position is then only the least that it may be.
    seeds: Array
    last_positions: Array  # that it may feed
    least_chances: Array  # the bytes of float64s
    ancestors: Array  # [tokens * width], by depth, then the node itself again; empty without drafts
    # Consecutive decoding rows form a group if they start with the same full pages.
    group_firsts: Array  # [rows], the first row of each one's group; empty in a prefill
    shared_pages: Array  # [rows], that its whole group starts with; 0 for a row alone
    # For recurrent layers, in a prefill. See `updates.py`.
    updates: Array  # [tokens * 3]
    update_starts: Array  # [runs + 1]
    # Last, as its length alone varies within a graph's bucket.
    pages: Array  # every row's pages, which with drafts may reach past its positions

    @property
    def decoding(self) -> bool:
        return len(self.token_ids) == 0  # type: ignore[arg-type]

    @property
    def chosen_positions(self) -> Any:
        batch: Batch[Any] = self
        chosen = batch.outputs[: len(batch.batch_slots)]
        return batch.positions if self.decoding else batch.positions[chosen]

    @property
    def width(self) -> int:
        """The most nodes that a decoding row may have."""
        return len(self.ancestors) // len(self.positions) or 1  # type: ignore[arg-type]


@dataclass(frozen=True)
class Chunk:
    """The part of a sequence that one prefill step computes."""

    seq: Sequence
    start: int
    stop: int
    is_first: bool = False  # since the sequence was given its slot


class DraftSize(NamedTuple):
    width: int = 1  # the most nodes of a row's tree
    tokens: int = 0  # of all rows, if that is fixed ahead


@dataclass
class Step:
    batch: Batch[Ints]
    sequences: list[Sequence]  # each output's, padding left out
    mode: SamplingMode
    drafts: DraftSize = DraftSize()  # noqa: RUF009 (a tuple)
    twins: Ints | None = None  # (page, twin) for each new pair; see `windows.py`

    @property
    def width(self) -> int:
        """Outputs for each of `sequences`."""
        return self.drafts.width


def prefill_step(
    chunks: list[Chunk], copies: dict[int, int] | None = None, speculates: bool = False
) -> Step:
    """Any number of known tokens for each sequence."""
    copies = copies or {}
    spans = [range(chunk.start, chunk.stop) for chunk in chunks]
    row_pages = [chunk.seq.pages[: pages_for(chunk.stop)] for chunk in chunks]
    positions, token_starts = _joined(spans), _starts(spans)
    pages, page_starts = _joined(row_pages), _starts(row_pages)
    first_pages = np.repeat(page_starts[:-1], np.diff(token_starts))
    outputs = [
        (chunk.seq, position, first_token + position - chunk.start)
        for chunk, first_token in zip(chunks, token_starts.tolist(), strict=False)
        for position in range(max(chunk.start, chunk.seq.first_output), chunk.stop)
    ]
    outputs.sort(key=lambda output: bool(output[0].targets))
    choosing = [seq for seq, _, _ in outputs if not seq.targets]
    chosen, scored = outputs[: len(choosing)], outputs[len(choosing) :]
    seeds = _ints([seq.request.seed for seq in choosing])
    mode, table = _sampling(choosing, len(choosing))
    read = [
        chunk
        for chunk in chunks
        if has_penalty(chunk.seq.request.sampling) or (speculates and not chunk.seq.targets)
    ]
    batch = _batch(
        token_ids=_joined([c.seq.tokens(c.start)[: c.stop - c.start] for c in chunks]),
        positions=positions,
        cache_slots=pages[first_pages + positions // PAGE] * PAGE + positions % PAGE,
        token_starts=token_starts,
        page_starts=page_starts,
        outputs=_ints([token for _, _, token in outputs]),
        batch_slots=_ints([seq.slot for seq in choosing]),
        noise_keys=position_keys(seeds, _ints([position for _, position, _ in chosen])),
        sampling=table,
        history=np.concatenate([NOTHING, *map(_history, read)]),
        joining=_ints(
            [(c.seq.slot, c.seq.index, max(0, c.start - SHARED_TAIL)) for c in read if c.is_first]
        ).ravel(),
        targets=_ints([seq.targets[at - seq.first_output] for seq, at, _ in scored]),
        copy_from=_ints(list(copies.values())),
        copy_to=_ints(list(copies)),
        pages=pages,
    )
    return Step(batch, [seq for seq, _, _ in outputs], mode)


def decode_step(sequences: list[Sequence], size: int) -> Step:
    """One token for each sequence, padded up to `size` rows."""
    spare = size - len(sequences)
    positions = _ints([seq.cached for seq in sequences] + [0] * spare)
    row_pages = [seq.pages for seq in sequences] + [[SCRATCH_PAGE]] * spare
    pages, page_starts = _joined(row_pages), _starts(row_pages)
    seeds = _ints([seq.request.seed for seq in sequences] + [0] * spare)
    mode, table = _sampling(sequences, size)
    group_firsts, shared_pages = groups(pages, page_starts, positions // PAGE)
    batch = _batch(
        positions=positions,
        cache_slots=pages[page_starts[:-1] + positions // PAGE] * PAGE + positions % PAGE,
        token_starts=np.arange(size + 1, dtype=np.int64),
        page_starts=page_starts,
        batch_slots=_ints([seq.slot for seq in sequences] + [PADDING_SLOT] * spare),
        noise_keys=position_keys(seeds, positions),
        sampling=table,
        group_firsts=group_firsts,
        shared_pages=shared_pages,
        pages=pages,
    )
    return Step(batch, sequences, mode)


def with_drafts(step: Step, size: DraftSize, least_chances: NDArray[np.float64]) -> Step:
    spare = [0] * (len(least_chances) - len(step.sequences))
    batch = replace(
        step.batch,
        seeds=_ints([seq.request.seed for seq in step.sequences] + spare),
        last_positions=_ints([seq.limit - 2 for seq in step.sequences] + spare),
        least_chances=least_chances.view(np.int64),
    )
    return replace(step, batch=batch, drafts=size)


def _batch(**arrays: Ints) -> Batch[Ints]:
    """Its other fields are empty."""
    return Batch(**{field.name: NOTHING for field in fields(Batch)} | arrays)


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


def _sampling(sequences: list[Sequence], size: int) -> tuple[SamplingMode, Ints]:
    requests = [seq.request for seq in sequences]
    mode = sampling_mode(request.sampling for request in requests)
    if mode == GREEDY:
        return mode, NOTHING
    return mode, sampling_table(requests, size).ravel().view(np.int64)


def _history(chunk: Chunk) -> Ints:
    """A first chunk also brings the tokens before it, which the prefix cache spared it."""
    start = 0 if chunk.is_first else chunk.start
    tokens = _ints(chunk.seq.tokens(start)[: chunk.stop - start])
    slots = np.full_like(tokens, chunk.seq.slot)
    return np.column_stack([slots, np.arange(start, chunk.stop), tokens]).ravel()


def _ints(values: list[Any]) -> Ints:
    return np.array(values, np.int64)


def _joined(lists: abc.Iterable[abc.Iterable[int]]) -> Ints:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def _starts(parts: list[Any]) -> Ints:
    return np.fromiter(accumulate(map(len, parts), initial=0), np.int64)
