"""The real command line on an altered engine: `python -m benchmarks.gpu.altered JOB.json KEY=...`.

The job may give `texts` to force: every token is computed and chosen as ever, and then replaced.
It may ask for the `older` kernels, or for trees of one `width` whatever they cost. With `toy`,
plain torch takes a card's path on the CPU.
"""

import json
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
from torch.nn.utils.rnn import pad_sequence

from evalharness.cli.main import main
from evalharness.generate import engine
from evalharness.generate.draft_check import ALWAYS
from evalharness.generate.graphs import GraphRunner
from evalharness.generate.kernels.plain import Kernels


def force(runner, texts, counts: Counter):
    """The token after position p is the text's, wherever in a tree of drafts p stands."""
    numbers = {tuple(prompt): number for number, (prompt, _) in enumerate(texts)}
    # Rows run a few steps past their end.
    whole = [torch.tensor([*prompt, *response, 0]) for prompt, response in texts]
    forced = pad_sequence(whole, batch_first=True).to(runner.model.kernels.device)
    text_of_slot, launch, choose = forced.new_zeros(runner.slots + 1), runner.launch, runner._choose
    starting = []

    def counting_launch(step, *more):
        if step.batch.decoding:
            counts["row steps"] += len(step.sequences)
        else:
            starting[:] = [numbers[tuple(seq.request.prompt_ids)] for seq in step.sequences]
        return launch(step, *more)

    def forcing_choose(logits, batch, *more):
        choose(logits, batch, *more)
        if not batch.decoding:
            text_of_slot[batch.batch_slots] = runner._upload(torch.tensor(starting))
        following = (batch.chosen_positions + 1).clamp(max=forced.shape[1] - 1)
        return forced[text_of_slot[batch.batch_slots], following]

    runner.launch, runner._choose = counting_launch, forcing_choose
    return runner


def run(job_file: str, *overrides: str) -> None:
    job, counts = json.loads(Path(job_file).read_text()), Counter()
    new_runner, choose_kernels = engine.Engine._new_runner, engine.choose_kernels

    def forced_runner(*arguments):
        return force(new_runner(*arguments), job["texts"], counts)

    def older_kernels(*arguments):
        kernels = choose_kernels(*arguments)
        while slower := kernels.fallback():
            kernels = slower
        return kernels

    changes = [(sys, "argv", ["evalharness", *overrides])]
    if job["texts"]:
        changes.append((engine.Engine, "_new_runner", forced_runner))
    if job["older"]:
        changes.append((engine, "choose_kernels", older_kernels))
    if job["width"]:
        changes.append((GraphRunner, "costs", ALWAYS._replace(widest=job["width"])))
    if job["toy"]:
        changes += [(engine, "CudaRunner", GraphRunner), (Kernels, "graphs", True)]
        changes += [(Kernels, "speculative", True), (engine.parity, "checked", lambda it, *_: it)]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        stack.callback(
            lambda: Path(job_file).with_name("counts.json").write_text(json.dumps(counts))
        )
        main()


if __name__ == "__main__":
    run(*sys.argv[1:])
