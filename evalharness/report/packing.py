"""Samples as the page's script reads them: a small index, and responses in compressed chunks.

A browser opens the index at once, and a chunk only when one of its responses is shown or searched.
"""

import base64
import json
import zlib
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from evalharness.data.choices import LETTERS
from evalharness.report.standings import Entry
from evalharness.stats.paired import pairing_key
from evalharness.stats.scores import Row, group_label

CHUNK_ROWS = 64
MAX_CHARACTERS = 400_000_000  # A search holds all the text in the browser's memory.

_SHOWN = ("id", "sample", "outcome", "answer", "rule", "finish_reason", "response_tokens")


@dataclass(frozen=True)
class Packed:
    index: str
    chunks: list[str]
    clipped_to: int | None  # characters kept of each text, if the page could not hold them all


def pack_samples(entries: Sequence[Entry], facets: Sequence[str]) -> Packed:
    rows = [row for entry in entries for row in entry.run.samples]
    texts = [(_response(row), row.get("prompt") or "") for row in rows]
    allowance = None
    if sum(len(response) + len(prompt) for response, prompt in texts) > MAX_CHARACTERS:
        allowance = MAX_CHARACTERS // (2 * len(texts))
        texts = [
            (_clip(response, allowance), _clip(prompt, allowance)) for response, prompt in texts
        ]
    chunks = [texts[start : start + CHUNK_ROWS] for start in range(0, len(texts), CHUNK_ROWS)]
    with ThreadPoolExecutor(4) as threads:  # zlib lets go of the interpreter's lock.
        index, *packed = threads.map(_compress, [_index(entries, facets), *chunks])
    return Packed(index, packed, allowance)


def _response(row: Row) -> str:
    """For a problem that was scored by likelihood, each choice's."""
    if "answer_acc" not in row:
        return row.get("response") or ""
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


def _clip(text: str, allowance: int) -> str:
    if len(text) <= allowance:
        return text
    half = allowance // 2
    gap = f"\n[… {len(text) - 2 * half:,} characters left out …]\n"
    return text[:half] + gap + text[len(text) - half :]


def _compress(value: object) -> str:
    """Base 64 holds no character that HTML reads as markup, whatever the model wrote."""
    encoded = json.dumps(value, separators=(",", ":"), default=str).encode("ascii")
    return base64.b64encode(zlib.compress(encoded, 1)).decode("ascii")
