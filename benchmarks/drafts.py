"""Replay real responses through the engine's drafts: `python -m benchmarks.drafts TRACES`.

TRACES is a JSON Lines file with `prompt` and `response` texts. The scheduler, the drafts and
their acceptance are the engine's own, as on a GPU. Only the model is left out: it "chooses" each
trace's next token. So these are counts, and no times.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, pre_tokenizers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from evalharness.checkpoint.architecture import Architecture, Attention, Layer, Mlp, Rope
from evalharness.generate.draft_budget import Costs
from evalharness.generate.draft_check import ALWAYS
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.kernels.cpu.kernels import CpuKernels
from evalharness.generate.loop import Loop
from evalharness.generate.pages import pages_for
from evalharness.generate.requests import Request
from evalharness.generate.runner import Output, Runner
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import Batch, Step

TOKENIZER = "allenai/OLMo-2-0425-1B-Instruct"  # With digits split, it is much like Qwen's.
QWEN3_LAYER = Layer(Attention(16, 8, 128, 128**-0.5, Rope(())), Mlp(3072))
QWEN3 = Architecture((QWEN3_LAYER,) * 28, hidden=1024, vocab=151_936, context=40_960, tied=True)


class Trace(NamedTuple):
    prompt: list[int]
    response: list[int]


class Passes(NamedTuple):
    """One entry for each row of each decoding step."""

    steps: Any
    traces: Any
    contexts: Any  # cached tokens that it read
    fed: Any
    kept: Any

    def tokens_a_step(self, among: Any = True) -> float:
        """Weighted by context length, and without the steps that run ahead past a row's end."""
        _, first = np.unique(np.stack([self.traces, self.contexts]), axis=1, return_index=True)
        return float(np.average(self.kept[first], weights=(self.contexts * among)[first]))


def read_traces(path: Path) -> list[Trace]:
    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, tokenizer.pre_tokenizer])
    rows = map(json.loads, path.read_bytes().splitlines())
    return [
        Trace(*(tokenizer.encode(row[key], add_special_tokens=False).ids for key in Trace._fields))
        for row in rows
    ]


class _NoCache(CpuKernels):
    def new_cache(self, *_: int) -> Any:
        return [None] * len(self.shape.layers)


class _NoModel:
    def __init__(self, shape: Architecture) -> None:
        self.kernels = _NoCache(shape, torch.device("cpu"), torch.float32)

    def states(self, token_ids: Tensor, *_: Any) -> Tensor:
        return token_ids

    def logits(self, states: Tensor, _: bool) -> Tensor:
        return states

    def accept(self, *_: Any) -> None:
        pass


def replay(
    traces: list[Trace],
    kind: type[Runner] = GraphRunner,
    costs: Costs | None = None,
    shape: Architecture = QWEN3,
    slots: int | None = None,
) -> Passes:
    texts = [torch.tensor(prompt + response) for prompt, response in traces]
    truth, slots = pad_sequence(texts, batch_first=True), slots or len(traces)
    trace_of_slot, passes = torch.zeros(slots + 1, dtype=torch.long), []

    class Forced(kind):  # type: ignore[valid-type, misc]
        def launch(self, step: Step, keep_logits: bool) -> Output:
            rows = len(step.sequences)
            ids = [seq.index for seq in step.sequences]
            trace_of_slot[step.batch.batch_slots[:rows]] = torch.tensor(ids, dtype=torch.long)
            output = super().launch(step, keep_logits)
            if step.batch.decoding:
                starts, positions = self.batch.token_starts[: rows + 1], self.batch.positions
                kept = (output.tokens.view(-1, step.width)[:rows] >= 0).sum(1)
                columns = [len(passes)] * rows, ids, positions[starts[:-1]] + 1, starts.diff(), kept
                passes.append(np.array(list(map(np.asarray, columns))))
            return output

        def _choose(self, _: Tensor, batch: Batch[Tensor], *__: Any) -> Tensor:
            self.batch = batch
            return truth[trace_of_slot[batch.batch_slots], batch.chosen_positions + 1]

    runner = Forced(_NoModel(shape), slots, 2 * slots * (pages_for(truth.shape[1]) + 1))
    requests = [Request(prompt, len(response)) for prompt, response in traces]
    sequences = [Sequence(i, request, shape.context) for i, request in enumerate(requests)]
    Loop(runner, costs=costs).run(sequences)
    assert [seq.response for seq in sequences] == [trace.response for trace in traces]
    return Passes(*np.concatenate(passes, axis=1))


def main(path: Path) -> None:
    whole = read_traces(path)
    capped = [Trace(prompt, response[:2048]) for prompt, response in whole]
    print(
        "| Traces | Tokens a row | Tokens a step | In odd traces | Fed a token | Cache read, TB |"
    )
    for name, traces, costs in (
        ("Cap 2,048", capped, ALWAYS),
        ("Cap 2,048", capped, None),
        ("Whole", whole, ALWAYS),
    ):
        passes = replay(traces, costs=costs)
        ordinary = sum(sum(range(len(p) + 1, len(p) + len(r))) for p, r in traces)
        terabytes = 2 * QWEN3.cache_values_per_token / 1e12
        print(
            f"| {name} | {'8' if costs else 'By cost'} | {passes.tokens_a_step():.3f} "
            f"| {passes.tokens_a_step(passes.traces % 2):.3f} "
            f"| {passes.fed.sum() / sum(len(response) for _, response in traces):.1f} "
            f"| {passes.contexts.sum() * terabytes:.1f} of {ordinary * terabytes:.1f} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
