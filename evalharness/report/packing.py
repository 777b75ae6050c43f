"""Samples as the page's script reads them: a small index, and responses in compressed chunks.

A browser opens the index at once, and a chunk only when one of its responses is shown or searched.
"""

import base64
import bisect
import itertools
import json
import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import isal_zlib
from markupsafe import Markup

from evalharness.core.records import Sample
from evalharness.core.text import clipped
from evalharness.report.formulas import FORMULA, Typesetter
from evalharness.report.labels import shortened
from evalharness.report.panels import panels_of
from evalharness.report.standings import Entry
from evalharness.results.run_folder import Run, stream_samples
from evalharness.stats.paired import pairing_key
from evalharness.stats.scores import group_label, is_cut_off

PACKING_VERSION = 1  # Raise it with any change: a ranking's snapshot keeps packed samples.
CHUNK_ROWS = 64
MAX_CHARACTERS = 400_000_000  # A search holds all the text in the browser's memory.

_SHOWN = (
    *("id", "sample", "outcome", "answer", "score", "metrics"),
    *("rule", "finish_reason", "response_tokens"),
)
# The id counts the rows of a run that has no texts.
_STREAMED = ["id", "response", "prompt", "details", "turns"]
_TYPESET = ("reply", "verdict", "choice")  # kinds of panel
_WAITING = 16  # chunks, at most, that are read and not yet compressed
_SEPARATOR = b"\xff"  # No UTF-8 text holds this byte.


@dataclass(frozen=True)
class Packed:
    index: str
    chunks: list[str]
    formulas: str  # of the responses
    clipped_to: int | None  # characters kept of each text, if the page could not hold them all
    all_typeset: bool


def pack_samples(entries: Sequence[Entry], facets: Sequence[str]) -> Packed:
    typesetter = Typesetter()
    index = _index(entries, facets, typesetter)
    allowance = None
    if (chunks := _pack(_chunks(entries, typesetter), MAX_CHARACTERS)) is None:
        allowance = _allowance([len(text) for texts in _chunks(entries) for text in texts])
        chunks = _pack([clipped(text, allowance) for text in own] for own in _chunks(entries))
    # As ASCII: a single letter such as MathML's bold x would make every character take 4 bytes.
    formulas = _compress([json.dumps(typesetter.table())])
    packed_index = _compress([_json(index)])
    return Packed(packed_index, chunks or [], formulas, allowance, not typesetter.skipped)


def _pack(chunks: Iterable[list[str]], most: float = math.inf) -> list[str] | None:
    """None if they hold over `most` characters. A thread compresses while the next are read."""
    packed: list[Future[str]] = []
    characters = 0
    with ThreadPoolExecutor(1) as pool:
        for texts in chunks:
            characters += sum(map(len, texts))
            if characters > most:
                return None
            packed.append(pool.submit(_compress, texts))
            if len(packed) > _WAITING:
                packed[-_WAITING].result()
    return [one.result() for one in packed]


def _chunks(entries: Sequence[Entry], typesetter: Typesetter | None = None) -> Iterator[list[str]]:
    """Each sample's response, its prompt, and its panels as JSON."""

    def texts(sample: Sample, run: Run) -> tuple[str, str, str]:
        response, panels = sample.get("response") or "", panels_of(sample, run.summary)
        if typesetter:
            typesetter.read([response, *(one.text for one in panels if one.kind in _TYPESET)])
        return response, sample.get("prompt") or "", _json(panels) if panels else ""

    every = (text for e in entries for one in _with_texts(e.run) for text in texts(one, e.run))
    while chunk := list(itertools.islice(every, 3 * CHUNK_ROWS)):
        yield chunk


def _with_texts(run: Run) -> Iterable[Sample]:
    """A run that was read without its texts has them read here, a few rows at a time."""
    if "response" in run.samples[0]:
        return run.samples
    return map(operator.or_, run.samples, stream_samples(run.folder, _STREAMED, len(run.samples)))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _index(
    entries: Sequence[Entry], facets: Sequence[str], typesetter: Typesetter
) -> dict[str, Any]:
    numbers: dict[Hashable, int] = {}
    problems: list[list[str | None]] = []

    def problem_number(entry: Entry, row: Sample) -> int:
        key = pairing_key(row) or (entry.number, row["id"])
        if key not in numbers:
            numbers[key] = len(problems)
            problems.append([row.get("problem") or "", row.get("gold")])
        return numbers[key]

    samples = [
        [
            place,
            problem_number(entry, row),
            [group_label(row.get(facet)) for facet in facets],
            is_cut_off(row),
            *map(row.get, _SHOWN),
        ]
        for place, entry in enumerate(entries)
        for row in entry.run.samples
    ]
    statements = [str(text) for text, _ in problems]
    answers = dict.fromkeys(
        str(text)
        for entry in entries
        for sample in entry.run.samples
        for text in (sample.get("gold"), sample.get("answer"))
    )
    typesetter.read([*answers, *statements])
    return {
        "formulaPattern": FORMULA.pattern,
        "formulas": typesetter.table(answers),
        "runs": shortened([entry.name for entry in entries]),
        "labels": [entry.label for entry in entries],
        "programs": [_holds_programs(entry) for entry in entries],
        "measures": [vars(entry.measure) for entry in entries],
        "columns": ["run", "problem", "facets", "cutOff", *_SHOWN],
        "samples": samples,
        "problems": problems,
        "chunkRows": CHUNK_ROWS,
    }


def _holds_programs(entry: Entry) -> bool:
    """Whether responses are run as code. One with a Python tool is prose around its code."""
    summary = entry.run.summary
    return bool(summary.get("sandbox")) and "tools_as" not in summary.get("settings", {})


def _allowance(lengths: list[int]) -> int:
    """The most characters a text that fit the page. Short texts leave room for long ones."""
    sizes = np.array(lengths)
    choices = range(max(lengths))
    return bisect.bisect(choices, MAX_CHARACTERS, key=lambda most: sizes.clip(0, most).sum()) - 1


def _compress(texts: list[str]) -> str:
    """Base 64 holds no character that HTML reads as markup, whatever the model wrote."""
    content = _SEPARATOR.join([text.encode(errors="replace") for text in texts])
    return Markup(base64.b64encode(isal_zlib.compress(content)).decode("ascii"))
