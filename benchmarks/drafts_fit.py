"""Fit the draft rule's weights, and print its table: `python -m benchmarks.drafts_fit TRACES`.

Only the traces with even numbers are fitted, so that `benchmarks.drafts` can report the others.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.drafts import Trace, read_traces
from evalharness.generate import draft_rule as rule
from evalharness.generate.kernels import plain_drafts
from evalharness.generate.kernels.cpu.drafts import draft
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted

POSITIONS = 2560  # of each trace
FULL_WEIGHT = 1500  # A position is sampled in proportion to its context's length, up to this.
STEPS, BATCH = 1500, 768


def examples(traces: list[Trace]) -> tuple[Tensor, Tensor]:
    """The buckets that some positions saw, as all rows advance together, and the true tokens."""
    rows = torch.arange(len(traces))
    whole = [torch.tensor([*prompt, *response][:POSITIONS]) for prompt, response in traces]
    starts, ends = torch.tensor([len(t.prompt) for t in traces]), torch.tensor([*map(len, whole)])
    tokens = pad_sequence(whole, batch_first=True)
    counts = Counts.empty(2**23, tokens.device)
    texts, seen, truths = Texts(tokens.int(), rows, 0 * rows), [], []
    for step in range(POSITIONS):
        at = (starts + step).minimum(ends)
        wanted = Wanted(rows, at - 1, rows * 0 + 1, rows.double())
        inputs = counts, texts, wanted, Trees.empty(rows, 1)
        draft(*(tuple(tensor.numpy() for tensor in each) for each in inputs))
        lucky = torch.rand(len(rows)) < at / FULL_WEIGHT
        some = rows[lucky & (at < ends) & (rows % 2 == 0)]
        last = tokens[some[:, None], at[some, None] + torch.arange(-rule.SPAN, 0)]
        seen.append(plain_drafts.look_up(counts, last, some)[1])
        truths.append(tokens[some, at[some]])
    return torch.cat(seen), torch.cat(truths)


def brier_score(weights: Tensor, buckets: Tensor, truths: Tensor) -> Tensor:
    """Less a constant. Unlike the likelihood, it cares most for the tokens that get drafted."""
    tokens, features = plain_drafts.evidence(buckets)
    votes = ((features * weights[:, None]).sum(-1).exp() * features[..., 0]).flatten(1)
    tokens, order = tokens.flatten(1).sort(dim=1)
    shares = votes.gather(1, order) / (1 + votes.sum(1, keepdim=True))
    distinct = (tokens.diff(dim=1, prepend=tokens[:, :1]) != 0).cumsum(1)
    chances = torch.zeros_like(shares).scatter_add(1, distinct, shares)
    return (chances.square().sum(1) - 2 * (shares * (tokens == truths[:, None])).sum(1)).mean()


def main(path: Path) -> None:
    torch.manual_seed(0)
    buckets, truths = examples(read_traces(path))
    weights = torch.zeros(len(rule.CONTEXTS), 5, requires_grad=True)
    optimizer = torch.optim.Adam([weights], lr=0.08)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, STEPS)
    for some in torch.randint(len(truths), (STEPS, BATCH)):
        optimizer.zero_grad()
        brier_score(weights, buckets[some], truths[some]).backward()
        optimizer.step()
        schedule.step()
    for (scope, blur, pattern, _), fitted in zip(rule.CONTEXTS, weights.tolist(), strict=True):
        names = ("RUN", "ROW")[scope], ("EXACT", "ANY_DIGIT", "ANY_RARE")[blur]
        rounded = tuple(round(weight, 2) + 0.0 for weight in fitted)
        print(f'    Context({", ".join(names)}, "{pattern}", {rounded}),')


if __name__ == "__main__":
    main(Path(sys.argv[1]))
