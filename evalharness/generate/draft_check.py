"""The check, on a card's first use, that drafts change no bit."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from evalharness.generate.draft_budget import GPU_COSTS, Costs
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.loop import Loop
from evalharness.generate.pages import PAGE
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sequences import Sequence

ALWAYS = Costs(0, 0, 0, 0, GPU_COSTS.widest, product=0)  # Drafts are free, so all are fed.
STEPS = 16
SAMPLINGS = (Sampling(), Sampling(1.0, 20, 0.9, frequency_penalty=0.5, repetition_penalty=1.3))


def drafts_fault(runner: Runner) -> str | None:
    """The same requests without drafts and then with. The runner needs 2 slots and 8 pages."""
    shape = runner.model.kernels.shape
    prompt = [7 * at % shape.vocab for at in range(min(2 * PAGE, shape.context) - STEPS // 2)]
    requests = [Request(prompt, STEPS, sampling=sampling) for sampling in SAMPLINGS]
    plain, plain_steps = _run(Loop(runner, costs=ALWAYS._replace(widest=1)), requests)
    kernels, draft = runner.model.kernels, runner.model.kernels.draft
    kernels.draft = partial(_draft_behind_decoy, draft)  # type: ignore[method-assign]
    try:
        # The table learns the responses, so the second time whole paths are accepted.
        runs = [_run(Loop(runner, costs=ALWAYS), requests) for _ in range(2)]
    finally:
        del kernels.draft
    if not all(all(map(torch.equal, drafted, plain)) for drafted, _ in runs):
        return "gave other logits or tokens with drafts than without"
    if runs[-1][1] >= plain_steps:
        return "accepted no draft"
    return None


def _draft_behind_decoy(
    draft: Callable[..., None], counts: Counts, texts: Texts, wanted: Wanted, trees: Trees
) -> None:
    """Node 1 guesses the last token again, so that the other drafts' keys and values must move."""
    draft(counts, texts, wanted, trees)
    for nodes in (trees.tokens, trees.depths, trees.ancestors, trees.chances):
        nodes[:, 1:] = nodes[:, :-1].clone()
    trees.ancestors.add_(trees.ancestors > 0)
    trees.depths[:, 1], trees.ancestors[:, 1, 1:] = 1, 1
    trees.sizes.copy_((trees.sizes + 1).minimum(wanted.most_nodes).clamp(max=trees.depths.shape[1]))
    unused = torch.arange(trees.depths.shape[1], device=trees.sizes.device) >= trees.sizes[:, None]
    trees.depths.masked_fill_(unused, 0)
    trees.ancestors.masked_fill_(unused[..., None], 0)


def _run(loop: Loop, requests: list[Request]) -> tuple[list[Tensor], int]:
    """Each request's logits, then each one's tokens; and the steps that they took."""
    context = loop.runner.model.kernels.shape.context
    sequences = [Sequence(i, request, context) for i, request in enumerate(requests)]
    seen = defaultdict(list)
    steps = loop.run(sequences, lambda index, logits: seen[index].append(logits))
    logits = [torch.stack(seen[seq.index]) for seq in sequences]
    return logits + [torch.tensor(seq.response) for seq in sequences], steps
