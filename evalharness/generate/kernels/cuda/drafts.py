"""The draft rule, and moving the keys and values of accepted drafts.

Rows share the table without locks. A race loses a count, which changes only what is drafted:
each word is written whole, so every token in the table is one that some row had.
"""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from evalharness.generate import draft_rule as rule
from evalharness.generate import pages
from evalharness.generate.kernels.plain_attention import LayerCache
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted

SPAN, BUCKET, CONTEXTS = map(constexpr, (rule.SPAN, rule.BUCKET, len(rule.CONTEXTS)))
COUNT_BITS, MOST_COUNT = constexpr(rule.COUNT_BITS), constexpr(rule.MOST_COUNT)
MOST_ID, LEARNED_AT_ONCE = constexpr(2**rule.ID_BITS - 1), constexpr(rule.LEARNED_AT_ONCE)
EXACT, ANY_RARE = constexpr(rule.EXACT), constexpr(rule.ANY_RARE)
ZERO, NINE, FIRST_RARE = map(constexpr, (rule.ZERO, rule.NINE, rule.FIRST_RARE))
PAGE = constexpr(pages.PAGE)


def draft(counts: Counts, texts: Texts, wanted: Wanted, trees: Trees) -> None:
    (rows, width), sizes = trees.tokens.shape, (len(counts.table), texts.tokens.stride(0))
    grow[rows,](*counts, *texts, *wanted, *trees, *sizes, width, num_warps=8)


def moving(sources: Tensor, targets: Tensor) -> Callable[[LayerCache], None]:
    def move(cache: LayerCache) -> None:
        (rows, width), (_, heads, _, dim) = sources.shape, cache.keys.shape
        move_path[rows, heads](*cache, sources, targets, heads, dim, width)

    return move


@triton.jit
def _look_up(
    table: tensor, buckets: tensor, last: tensor, multipliers: tensor, salts: tensor, blurs: tensor
) -> tuple[tensor, tensor]:
    """[CONTEXTS, BUCKET]: where each context's words lie, and the words."""
    tokens = tl.where((last >= ZERO) & (last <= NINE) & (blurs != EXACT), ZERO, last)
    tokens = tl.where(blurs == ANY_RARE, tl.minimum(tokens, FIRST_RARE), tokens)
    x = tl.sum(tokens.to(tl.int64) * multipliers, 1)[:, None] + salts
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47  # `noise.scramble`
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    x ^= (x >> 31) & 0x1FFFFFFFF
    lanes, tags = tl.arange(0, BUCKET)[None, :], ((x >> 32) & MOST_ID).to(tl.int32)
    at = table + (x & (buckets - 1)) * BUCKET + lanes
    words = tl.load(at)
    ours = _lane(words, 0) >> COUNT_BITS == tags
    return at, tl.where(ours, words, tl.where(lanes == 0, tags << COUNT_BITS, 0))


@triton.jit
def _lane(words: tensor, lane: tensor) -> tensor:
    return tl.sum(tl.where(tl.arange(0, BUCKET)[None, :] == lane, words, 0), 1)[:, None]


@triton.jit
def _row(matrix: tensor, row: tensor) -> tensor:
    return tl.sum(tl.where(tl.arange(0, matrix.shape[0])[:, None] == row, matrix, 0), 0)[None, :]


@triton.jit
def _learn(at: tensor, words: tensor, token: tensor) -> None:
    lanes = tl.arange(0, BUCKET)[None, :]
    words -= tl.where(_lane(words, 0) & MOST_COUNT == MOST_COUNT, (words & MOST_COUNT) // 2, 0)
    seen = words & MOST_COUNT
    same = (words >> COUNT_BITS == token) & (seen > 0) & (lanes > 0)
    ranks = tl.where(same, -2 * BUCKET, seen * BUCKET - lanes)
    leaving = tl.argmin(tl.where(lanes > 0, ranks, 2**30), 1)[:, None]
    count = tl.minimum(tl.max(tl.where(same, seen, 0), 1)[:, None] + 1, MOST_COUNT)
    words = tl.where(lanes == leaving, token << COUNT_BITS | count, words + (lanes == 0))
    moved = tl.where((lanes > 0) & (lanes < leaving), 1, tl.where(lanes == leaving, 1 - lanes, 0))
    tl.store(at + moved, words)


@triton.jit
def _chances(words: tensor, weights: tensor) -> tuple[tensor, tensor]:
    """[1, CONTEXTS * BUCKET]: each entry's token, and the chance of that token."""
    lanes, tokens = tl.arange(0, BUCKET)[None, :], words >> COUNT_BITS
    count, total = words & MOST_COUNT, _lane(words, 0) & MOST_COUNT
    held = (count > 0) & (lanes > 0)
    votes = tl.load(weights) + tl.load(weights + 1) * tl.log(tl.maximum(count, 1).to(tl.float32))
    votes += tl.load(weights + 2) * tl.log(tl.maximum(total, 1).to(tl.float32))
    votes += tl.where(lanes == 1, tl.load(weights + 3), 0.0)
    votes += tl.where(count == total, tl.load(weights + 4), 0.0)
    votes = tl.reshape(tl.where(held, tl.exp(votes), 0.0), [CONTEXTS * BUCKET])
    tokens = tl.reshape(tl.where(held, tokens, -1), [CONTEXTS * BUCKET])
    sums = tl.sum(tl.where(tokens[:, None] == tokens[None, :], votes[None, :], 0.0), 1)
    return tokens[None, :], sums[None, :] / (1 + tl.sum(votes))


@triton.jit(do_not_specialize=["buckets", "history_width"])
def grow(
    table: tensor,
    multipliers: tensor,
    salts: tensor,
    blurs: tensor,
    weights: tensor,
    history: tensor,
    ids: tensor,
    learned: tensor,
    slots: tensor,
    roots: tensor,
    most_nodes: tensor,
    least_chances: tensor,
    tree_tokens: tensor,
    tree_depths: tensor,
    tree_ancestors: tensor,
    tree_chances: tensor,
    sizes: tensor,
    buckets: tensor,
    history_width: tensor,
    WIDTH: constexpr,
) -> None:
    """One program a row: count its new tokens, then add the likeliest node until there is none."""
    row, each, back = tl.program_id(0), tl.arange(0, CONTEXTS)[:, None], tl.arange(0, SPAN)[None, :]
    slot, root = tl.load(slots + row), tl.load(roots + row).to(tl.int32)
    text, first = history + slot * history_width, tl.load(learned + slot).to(tl.int32)
    factors, blur = tl.load(multipliers + each * SPAN + back), tl.load(blurs + each)
    salt = tl.load(salts + 2 * each) + tl.load(salts + 2 * each + 1) * tl.load(ids + slot)
    end = tl.minimum(root + 1, first + LEARNED_AT_ONCE)
    for position in range(first, end):
        before = tl.load(text + position - 1 - back, back < position, 0)
        at, words = _look_up(table, buckets, before, factors, salt, blur)
        tl.debug_barrier()  # A word moves to a place that another thread has to read first.
        _learn(at, words, tl.load(text + position) & MOST_ID)
        tl.debug_barrier()
    tl.store(learned + slot, end, end > first)

    nodes, depths = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    last = tl.broadcast_to(tl.load(text + root - back, back <= root, 0), [WIDTH, SPAN])
    ancestors, depth = tl.zeros([WIDTH, WIDTH], tl.int32), tl.zeros([WIDTH, 1], tl.int32)
    following = tl.zeros([WIDTH, CONTEXTS * BUCKET], tl.int32)
    chances = tl.zeros([WIDTH, CONTEXTS * BUCKET], tl.float32)
    least, most = tl.load(least_chances + row).to(tl.float32), tl.load(most_nodes + row)
    node_chances = tl.where(nodes == 0, 1.0, 0.0)
    chance = 1.0
    size = 1
    for node in range(1, WIDTH):
        _, entries = _look_up(table, buckets, _row(last, node - 1), factors, salt, blur)
        tokens, shares = _chances(entries, weights + 5 * each)
        following = tl.where(nodes == node - 1, tokens, following)
        chances = tl.where(nodes == node - 1, chance * shares, chances)
        chance = tl.max(chances)
        parent = tl.min(tl.where(chances == chance, nodes, WIDTH))
        token = tl.max(tl.where((chances == chance) & (nodes == parent), following, 0))
        chances = tl.where((nodes == parent) & (following == token), 0.0, chances)

        size += tl.where(chance > least, 1, 0) * tl.where((node < most) & (size == node), 1, 0)
        new, below = (nodes == node) & (nodes < size), _row(depth, parent) + 1
        shifted = tl.where(tl.trans(back) == back + 1, _row(last, parent), 0)
        last = tl.where(new, tl.where(back == 0, token, tl.sum(shifted, 1)[None, :]), last)
        path = tl.where(depths < below, _row(ancestors, parent), node)
        ancestors, depth = tl.where(new, path, ancestors), tl.where(new, below, depth)
        node_chances = tl.where(new, chance, node_chances)

    out = row * WIDTH + nodes
    tl.store(tree_tokens + out, tl.sum(tl.where(back == 0, last, 0), 1)[:, None])
    tl.store(tree_depths + out, depth)
    tl.store(tree_ancestors + out * WIDTH + depths, ancestors)
    tl.store(tree_chances + out, node_chances)
    tl.store(sizes + row, size)


@triton.jit
def move_path(
    keys: tensor,
    values: tensor,
    sources: tensor,
    targets: tensor,
    KV_HEADS: constexpr,
    DIM: constexpr,
    WIDTH: constexpr,
) -> None:
    """One program a row and key head."""
    path = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[:, None]
    source, target = tl.load(sources + path), tl.load(targets + path)
    moves, within = source != target, tl.program_id(1) * (PAGE * DIM) + tl.arange(0, DIM)[None, :]
    source = (source // PAGE * (KV_HEADS * PAGE) + source % PAGE) * DIM + within
    target = (target // PAGE * (KV_HEADS * PAGE) + target % PAGE) * DIM + within
    path_keys, path_values = tl.load(keys + source, moves), tl.load(values + source, moves)
    tl.debug_barrier()  # One move's target may be another's source.
    tl.store(keys + target, path_keys, moves)
    tl.store(values + target, path_values, moves)
