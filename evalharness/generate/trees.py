"""Trees of drafts as a step's tokens, and the path of each that the model confirms.

All of it runs on the device, and in a graph no shape depends on a value.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from evalharness.generate.kernels.plain_drafts import Trees
from evalharness.generate.noise import position_keys
from evalharness.generate.pages import PAGE, SCRATCH_PAGE
from evalharness.generate.sampling_table import SamplingMode, SamplingTable
from evalharness.generate.step import Batch

REJECTED, UNUSED = -2, -3  # the token of a node off the confirmed path, and of one past the tree


class TreeStep:
    """`batch` has a token for each node, where the planned batch had one for each row."""

    def __init__(
        self, planned: Batch[Tensor], mode: SamplingMode, roots: Tensor, trees: Trees, tokens: int
    ) -> None:
        """With a number of `tokens`, as a graph has, they go to the drafts that are worth most."""
        self._trees, self._roots = trees, roots
        width, counts = trees.tokens.shape[1], trees.sizes
        self._numbers = numbers = torch.arange(width, device=roots.device)
        if tokens:
            worth = trees.chances / planned.least_chances.view(torch.float64)[:, None].float()
            worth[:, 0].fill_(torch.inf)
            best = worth.flatten().topk(tokens, sorted=False).indices // width
            counts = torch.zeros_like(counts).index_add_(0, best, torch.ones_like(best))
        token_starts = pad(counts.cumsum(0), (1, 0))
        each = torch.arange(tokens or int(token_starts[-1]), device=roots.device)
        self._rows = rows = torch.searchsorted(token_starts[1:], each, right=True)
        self._fed = fed = rows * width + each - token_starts[rows]
        self._real = numbers < counts.minimum(trees.sizes)[:, None]
        nodes = numbers * self._real
        # [rows, width], each node's place among the step's tokens
        self.outputs = token_starts[:-1, None] + nodes

        places = roots[:, None] + nodes
        pages = planned.pages[planned.page_starts[:-1, None] + places // PAGE]
        cache_slots = pages.where(self._real, SCRATCH_PAGE) * PAGE + places % PAGE
        positions = (roots[:, None] + trees.depths).take(fed)
        noise_keys, sampling = planned.seeds[rows], planned.sampling
        if mode.draws:
            noise_keys = position_keys(noise_keys, positions)
        if len(sampling):
            columns = sampling.view(torch.float32).view(len(SamplingTable._fields), -1)
            sampling = columns.index_select(1, rows).flatten().view(torch.long)
        self.token_ids = trees.tokens.take(fed)
        self.batch = replace(
            planned,
            positions=positions,
            cache_slots=cache_slots.take(fed),
            token_starts=token_starts,
            batch_slots=planned.batch_slots[rows],
            noise_keys=noise_keys,
            sampling=sampling,
            ancestors=trees.ancestors.flatten(0, 1)[fed].flatten(),
        )

    def drafts(self) -> tuple[Tensor, Tensor]:
        """For each token, its root's position, and the drafts that lead to it, then -1s."""
        tokens, depths, ancestors, *_ = self._trees
        paths = tokens.gather(1, ancestors.flatten(1)).view_as(ancestors)
        paths = paths.where(self._numbers <= depths[..., None], -1)[..., 1:]
        return self._roots[self._rows], paths.flatten(0, 1)[self._fed].int()

    def confirm(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, width], what the model chose at each confirmed node; and each path's last node."""
        tokens, depths, ancestors, *_ = self._trees
        chosen = chosen[self.outputs]
        parents = ancestors.gather(2, (depths - 1).clamp(min=0)[..., None])[..., 0]
        agrees = (chosen.gather(1, parents) == tokens) | (depths == 0)
        right = agrees.gather(1, ancestors.flatten(1)).view_as(ancestors).all(2) & self._real
        last = (self._numbers * right).amax(1, keepdim=True)
        # One path, even if two siblings should have the same token.
        path = ancestors.take_along_dim(last[..., None], 1)[:, 0]
        tokens = chosen.where(path.gather(1, depths) == self._numbers, REJECTED)
        return tokens.where(self._real, UNUSED), self.outputs.gather(1, last)[:, 0]


def path_moves(batch: Batch[Tensor], last: Tensor) -> tuple[Tensor, Tensor]:
    """[rows, width], the tokens on the path to each `last`, and those whose cache slots they take.

    Past a path's end, its last move is repeated.
    """
    firsts = batch.token_starts[:-1, None]
    depths = batch.positions[last, None] - batch.positions[firsts]
    sources = firsts + batch.ancestors.view(-1, batch.width)[last]
    return sources, firsts + torch.arange(batch.width, device=last.device).minimum(depths)
