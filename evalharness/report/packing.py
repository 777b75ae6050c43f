"""Samples as the page's script reads them: a small index, and responses in compressed chunks.

A browser opens the index at once, and a chunk only when one of its responses is shown or searched.
"""

import base64
import bisect
import itertools
import json
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import isal_zlib

from evalharness.data.choices import LETTERS
from evalharness.report.standings import Entry
from evalharness.results.run_folder import Run
from evalharness.stats.paired import pairing_key
from evalharness.stats.scores import Row, group_label

CHUNK_ROWS = 64
MAX_CHARACTERS = 400_000_000  # A search holds all the text in the browser's memory.

_SHOWN = ("id", "sample", "outcome", "answer", "rule", "finish_reason", "response_tokens")
_STREAMED = ["id", "response", "prompt"]  # The id counts the rows of a run that has no texts.
_SEPARATOR = b"\xff"  # No UTF-8 text holds this byte.


@dataclass(frozen=True)
class Packed:
    index: str
    chunks: list[str]
    clipped_to: int | None  # characters kept of each text, if the page could not hold them all


def pack_samples(entries: Sequence[Entry], facets: Sequence[str]) -> Packed:
    index = json.dumps(_index(entries, facets), separators=(",", ":"), default=str).encode()
    chunks: list[str] = []
    characters, allowance = 0, None
    for texts in _chunks(entries):
        characters += sum(map(len, texts))
        if characters > MAX_CHARACTERS:
            chunks.clear()
            allowance = _allowance([len(text) for texts in _chunks(entries) for text in texts])
            chunks += (_pack([_clip(one, allowance) for one in own]) for own in _chunks(entries))
            break
        chunks.append(_pack(texts))
    return Packed(_compress(index), chunks, allowance)


def _chunks(entries: Sequence[Entry]) -> Iterator[list[str]]:
    """Each row's response and then its prompt."""
    texts = (
        text
        for entry in entries
        for row in _with_texts(entry.run)
        for text in (_response(row), str(row.get("prompt") or ""))
    )
    while chunk := list(itertools.islice(texts, 2 * CHUNK_ROWS)):
        yield chunk


def _with_texts(run: Run) -> Iterator[Row]:
    """A run that was read without its texts has them read here, a few rows at a time."""
    if "response" in run.samples[0]:
        yield from run.samples
        return
    from evalharness.results.parquet import stream_rows  # pyarrow is slow to import.

    stored = stream_rows(run.folder / "samples.parquet", _STREAMED, len(run.samples))
    yield from map(operator.or_, run.samples, stored)


def _response(row: Row) -> str:
    """For a problem that was scored by likelihood, each choice's."""
    if "answer_acc" not in row:
        return str(row.get("response") or "")
    lines = []
    for letter, text, value in zip(LETTERS, row["choices"], row["log_likelihoods"], strict=False):
        picks = [name for name in ("acc", "acc_norm") if row[f"answer_{name}"] == letter]
        figure = "not finite" if value is None else f"{value:.3f}"
        chosen = f", chosen by {' and '.join(picks)}" if picks else ""
        lines.append(f"{letter}. {text}  (log-likelihood {figure}{chosen})")
    return "\n".join(lines)


def _index(entries: Sequence[Entry], facets: Sequence[str]) -> dict[str, Any]:
    numbers: dict[Hashable, int] = {}
    problems: list[list[str]] = []

    def problem_number(entry: Entry, row: Row) -> int:
        key = pairing_key(row) or (entry.number, row["id"])
        if key not in numbers:
            numbers[key] = len(problems)
            problems.append([row.get("problem") or "", row.get("gold") or ""])
        return numbers[key]

    samples = [
        [
            place,
            problem_number(entry, row),
            [group_label(row.get(facet)) for facet in facets],
            *(row.get(column) for column in _SHOWN),
        ]
        for place, entry in enumerate(entries)
        for row in entry.run.samples
    ]
    return {
        "runs": [entry.label for entry in entries],
        "columns": ["run", "problem", "facets", *_SHOWN],
        "samples": samples,
        "problems": problems,
        "chunkRows": CHUNK_ROWS,
    }


def _allowance(lengths: list[int]) -> int:
    """The most characters a text that fit the page. Short texts leave room for long ones."""
    sizes = np.array(lengths)
    choices = range(max(lengths))
    return bisect.bisect(choices, MAX_CHARACTERS, key=lambda most: sizes.clip(0, most).sum()) - 1


def _clip(text: str, allowance: int) -> str:
    if len(text) <= allowance:
        return text
    half = allowance // 2
    gap = f"\n[… {len(text) - 2 * half:,} characters left out …]\n"
    return text[:half] + gap + text[len(text) - half :]


def _pack(texts: list[str]) -> str:
    return _compress(_SEPARATOR.join([text.encode(errors="replace") for text in texts]))


def _compress(content: bytes) -> str:
    """Base 64 holds no character that HTML reads as markup, whatever the model wrote."""
    return base64.b64encode(isal_zlib.compress(content)).decode("ascii")
