"""Problems of stated lengths, and the tokens that their responses are forced to be."""

import json
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import NormalDist

import numpy as np

from evalharness.generate.draft_rule import FIRST_RARE, NINE, ZERO

PROMPT_TOKENS = 100  # of its own, after any shared ones

Traces = list[tuple[list[int], list[int]]]  # prompts and responses


@dataclass(frozen=True)
class Workload:
    problems: int = 500
    mean_tokens: int = 1365
    cap: int = 2048
    spread: float = 0.6  # of the lengths' logarithm; a quarter of the rows then reach the cap
    shape: str = "Qwen3-0.6B"
    batch_size: int = 128
    sampling: tuple[str, ...] = ("temperature=0",)
    shared: int = 0  # tokens that every prompt starts with

    def __str__(self) -> str:
        return (
            f"{self.shape}, {self.problems} problems, mean {self.mean_tokens}, cap {self.cap}, "
            f"batch {self.batch_size}, {' '.join(self.sampling)}"
        ) + (f", {self.shared} shared tokens" if self.shared else "")

    def toy(self) -> "Workload":
        return replace(self, problems=3, mean_tokens=8, cap=12, shared=min(self.shared, 64))

    def lengths(self) -> list[int]:
        """Shuffled log-normal quantiles, scaled until their mean under the cap is the one asked."""
        ranks = (np.random.default_rng(0).permutation(self.problems) + 0.5) / self.problems
        lengths = np.exp([self.spread * NormalDist().inv_cdf(rank) for rank in ranks])
        for _ in range(100):
            lengths *= self.mean_tokens / lengths.clip(max=self.cap).mean()
        return lengths.round().clip(2, self.cap + 2).astype(int).tolist()

    def texts(self, vocab: int, traces: Traces | None = None) -> Traces:
        """A prompt ends in its response's length. Without traces, all else is random."""
        rng, lengths = np.random.default_rng(1), self.lengths()
        shared = rng.integers(2, vocab, self.shared).tolist()
        real = _from_traces(traces, lengths, vocab) if traces else [([], [])] * self.problems
        texts = []
        for length, (prompt, response) in zip(lengths, real, strict=True):
            filler = rng.integers(2, vocab, PROMPT_TOKENS + length).tolist()
            prompt = [*shared, *(filler[:PROMPT_TOKENS] + prompt)[1 - PROMPT_TOKENS :], length]
            response = [*(response or filler[PROMPT_TOKENS:])[: length - 1], 0]
            texts.append((prompt, response[: self.cap]))
        return texts


def write_problems(texts: Traces, path: Path) -> None:
    problems = (" ".join(f"t{token}" for token in prompt) for prompt, _ in texts)
    path.write_text("".join(json.dumps({"problem": t, "answer": "1"}) + "\n" for t in problems))


def _from_traces(traces: Traces, lengths: list[int], vocab: int) -> Traces:
    """Longer rows get longer traces. A trace that is used again is first put into other tokens.

    Otherwise the drafter would know it by heart.
    """
    traces = sorted(traces, key=lambda trace: -len(trace[1]))
    renamings, texts = (_renaming(seed, vocab) for seed in count()), {}
    for first in range(0, len(lengths), len(traces)):
        rows, tokens = range(len(lengths))[first : first + len(traces)], next(renamings)
        ordered = sorted(rows, key=lambda row: -lengths[row])
        for row, (prompt, response) in zip(ordered, traces, strict=False):
            renamed = tokens.take(response, mode="wrap").tolist()
            while len(renamed) < lengths[row]:
                renamed += next(renamings).take(response, mode="wrap").tolist()
            texts[row] = tokens.take(prompt, mode="wrap").tolist(), renamed
    return [texts[row] for row in range(len(lengths))]


def _renaming(seed: int, vocab: int) -> np.ndarray:
    """Digits, common tokens and rare ones stay so, as the draft rule tells them apart."""
    rng, tokens = np.random.default_rng(seed), np.arange(vocab).clip(min=2)
    for start, stop in ((0, ZERO), (ZERO, NINE + 1), (NINE + 1, FIRST_RARE), (FIRST_RARE, vocab)):
        rng.shuffle(tokens[start:stop])
    return tokens
