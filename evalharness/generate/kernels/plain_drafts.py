"""The draft rule in plain torch. It takes a row at a time, so it serves only as the oracle."""

from typing import NamedTuple

import torch
from torch import Tensor

from evalharness.generate import draft_rule as rule
from evalharness.generate.draft_rule import BUCKET, COUNT_BITS, ID_BITS, MOST_COUNT, SPAN
from evalharness.generate.noise import scramble


class Counts(NamedTuple):
    """The table, and the rule's contexts."""

    table: Tensor  # [a power of two, BUCKET], int32
    multipliers: Tensor  # [contexts, SPAN], of a hash, from the last token back; 0 skips one
    salts: Tensor  # [contexts, 2], a constant and the multiplier of the sequence's id
    blurs: Tensor  # [contexts]
    weights: Tensor  # [contexts, 5], float32

    @classmethod
    def empty(cls, buckets: int, device: torch.device) -> "Counts":
        scopes, blurs, patterns, weights = zip(*rule.CONTEXTS, strict=True)
        odd = scramble(torch.arange(len(scopes) * (SPAN + 2))).view(-1, SPAN + 2) | 1
        matched = [[mark == "x" for mark in pattern.rjust(SPAN)[::-1]] for pattern in patterns]
        multipliers = odd[:, :SPAN] * torch.tensor(matched)
        salts = odd[:, SPAN:] * torch.tensor([[1, scope] for scope in scopes])
        contexts = multipliers, salts, torch.tensor(blurs), torch.tensor(weights).float()
        table = torch.zeros(buckets, BUCKET, dtype=torch.int32, device=device)
        return cls(table, *(each.to(device) for each in contexts))


class Texts(NamedTuple):
    """Each batch slot's sequence."""

    tokens: Tensor  # [slots, positions], int32
    ids: Tensor  # [slots]
    learned: Tensor  # [slots], the first position that the table has not counted


class Wanted(NamedTuple):
    """[rows] each."""

    slots: Tensor
    roots: Tensor  # the position of its last token
    most_nodes: Tensor  # node 0 included
    least_chances: Tensor  # float64; a draft must be likelier


class Trees(NamedTuple):
    """Likelier nodes come first. Those past a row's size repeat node 0."""

    tokens: Tensor  # [rows, width]
    depths: Tensor  # [rows, width]
    ancestors: Tensor  # [rows, width, width], as in a `Batch`
    chances: Tensor  # [rows, width], float32; 0 past the size
    sizes: Tensor  # [rows]

    @classmethod
    def empty(cls, like: Tensor, width: int) -> "Trees":
        tokens, depths = (like.new_empty(len(like), width) for _ in range(2))
        ancestors = like.new_empty(len(like), width, width)
        chances = torch.empty_like(tokens, dtype=torch.float32)
        return cls(tokens, depths, ancestors, chances, torch.empty_like(like))


def draft(counts: Counts, texts: Texts, wanted: Wanted, trees: Trees) -> None:
    """Count each row's new tokens, and fill in its tree."""
    for row, (slot, root, most, least) in enumerate(
        zip(*(x.tolist() for x in wanted), strict=True)
    ):
        text, first = [0] * SPAN + texts.tokens[slot, : root + 1].tolist(), int(texts.learned[slot])
        for at in range(first, min(root + 1, first + rule.LEARNED_AT_ONCE)):
            _learn(counts, text[at : at + SPAN], texts.ids[slot], text[at + SPAN])
            texts.learned[slot] = at + 1

        width = trees.tokens.shape[1]
        drafts: list[tuple[int, ...]] = []  # each node's tokens after node 0
        frontier: dict[tuple[int, ...], float] = {(): 1.0}
        while len(drafts) < min(most, width) and frontier:
            best = max(frontier, key=frontier.__getitem__)
            chance = frontier.pop(best)
            if drafts and chance <= least:
                break
            trees.chances[row, len(drafts)] = chance
            drafts.append(best)
            following = _chances(counts, [*text[-SPAN:], *best][-SPAN:], texts.ids[slot])
            frontier |= {(*best, token): chance * each for token, each in following.items()}

        trees.sizes[row], trees.chances[row, len(drafts) :] = len(drafts), 0
        for node, path in enumerate(drafts + [()] * (width - len(drafts))):
            trees.tokens[row, node] = path[-1] if path else text[-1]
            trees.depths[row, node] = len(path)
            trees.ancestors[row, node] = torch.tensor(
                [drafts.index(path[:d]) for d in range(width)]
            )


def look_up(counts: Counts, last_tokens: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Each context's place and its bucket, which is empty if another context has that place."""
    tokens, blurs = last_tokens.flip(-1)[..., None, :], counts.blurs[:, None]
    digits = (tokens >= rule.ZERO) & (tokens <= rule.NINE)
    tokens = tokens.where(~digits | (blurs == rule.EXACT), rule.ZERO)
    tokens = tokens.where((tokens < rule.FIRST_RARE) | (blurs != rule.ANY_RARE), rule.FIRST_RARE)
    constants, scopes = counts.salts.T
    keys = scramble((tokens * counts.multipliers).sum(-1) + constants + scopes * ids[..., None])
    places, tags = keys & (len(counts.table) - 1), (keys >> 32) & (2**ID_BITS - 1)
    buckets = counts.table[places]
    buckets *= buckets[..., :1] >> COUNT_BITS == tags[..., None]
    buckets[..., 0] |= tags.int() << COUNT_BITS
    return places, buckets


def evidence(buckets: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry's token, and what its context's weights multiply: zeros if it is empty."""
    total, count = (buckets & MOST_COUNT).float().split([1, BUCKET - 1], dim=-1)
    latest = torch.arange(BUCKET - 1, device=buckets.device) == 0
    parts = count > 0, count.clamp(min=1).log(), total.clamp(min=1).log(), latest, count == total
    features = torch.stack(torch.broadcast_tensors(*parts), dim=-1)
    return buckets[..., 1:] >> COUNT_BITS, features * features[..., :1]


def _chances(counts: Counts, last_tokens: list[int], sequence: Tensor) -> dict[int, float]:
    _, buckets = look_up(counts, sequence.new_tensor(last_tokens), sequence)
    tokens, features = evidence(buckets)
    held = features[..., 0] > 0
    votes = (features * counts.weights[:, None]).sum(-1).exp()[held]
    distinct, which = tokens[held].unique(return_inverse=True)
    chances = votes.new_zeros(len(distinct)).index_add(0, which, votes) / (1 + votes.sum())
    return dict(zip(distinct.tolist(), chances.tolist(), strict=True))


def _learn(counts: Counts, last_tokens: list[int], sequence: Tensor, token: int) -> None:
    """The token moves to the front, or takes the place of the oldest of the rarest."""
    places, buckets = look_up(counts, sequence.new_tensor(last_tokens), sequence)
    token &= 2**ID_BITS - 1
    ids, seen = buckets >> COUNT_BITS, buckets & MOST_COUNT
    seen = seen.where(seen[:, :1] < MOST_COUNT, (seen + 1) // 2)
    words, lanes = ids << COUNT_BITS | seen, torch.arange(BUCKET, device=buckets.device)
    same = (ids == token) & (seen > 0) & (lanes > 0)
    ranks = (seen * BUCKET - lanes).where(~same, -2 * BUCKET)
    leaving = 1 + ranks[:, 1:].argmin(1, keepdim=True)
    buckets = words.roll(1, dims=1).where(lanes <= leaving, words)
    buckets[:, 0] = words[:, 0] + 1
    buckets[:, 1] = token << COUNT_BITS | (seen * same).sum(1) + 1
    counts.table[places] = buckets
