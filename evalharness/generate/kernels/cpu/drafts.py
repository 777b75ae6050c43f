"""The draft rule, in one thread: it waits for memory, for a few microseconds a token."""

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

from evalharness.generate import draft_rule as rule
from evalharness.generate.draft_rule import BUCKET, COUNT_BITS, ID_BITS, MOST_COUNT, SPAN
from evalharness.generate.kernels.cpu.jit import inner, kernel
from evalharness.generate.noise import scramble

register_jitable(scramble)


@inner
def _read(text: ndarray, end: int, last: ndarray) -> None:
    for back in range(SPAN):
        last[back] = text[end - 1 - back] if back < end else 0


@inner
def _hash(counts: tuple, last: ndarray, sequence: int, places: ndarray, tags: ndarray) -> None:
    table, multipliers, salts, blurs, _ = counts
    for context in range(len(blurs)):
        key = salts[context, 0] + salts[context, 1] * sequence
        for back in range(SPAN):
            token = last[back]
            if blurs[context] != rule.EXACT and rule.ZERO <= token <= rule.NINE:
                token = rule.ZERO
            if blurs[context] == rule.ANY_RARE and token > rule.FIRST_RARE:
                token = rule.FIRST_RARE
            key += token * multipliers[context, back]
        key = scramble(key)
        places[context], tags[context] = key & (len(table) - 1), (key >> 32) & (2**ID_BITS - 1)
    # In a loop of its own, so that the cache misses overlap. A foreign bucket's tag turns negative.
    for context in range(len(blurs)):
        tags[context] ^= -np.int64(table[places[context], 0] >> COUNT_BITS != tags[context])


@inner
def _learn(table: ndarray, places: ndarray, tags: ndarray, token: int) -> None:
    for context in range(len(places)):
        at, leaving, count = places[context], 1, 0
        if tags[context] < 0:
            for lane in range(BUCKET):
                table[at, lane] = 0 if lane else ~tags[context] << COUNT_BITS
        if table[at, 0] & MOST_COUNT == MOST_COUNT:
            for lane in range(BUCKET):
                table[at, lane] -= (table[at, lane] & MOST_COUNT) // 2
        for lane in range(1, BUCKET):
            seen = table[at, lane] & MOST_COUNT
            if seen and table[at, lane] >> COUNT_BITS == token:
                leaving, count = lane, seen
                break
            if seen <= table[at, leaving] & MOST_COUNT:
                leaving = lane
        for lane in range(leaving, 1, -1):
            table[at, lane] = table[at, lane - 1]
        table[at, 0] += 1
        table[at, 1] = token << COUNT_BITS | count + 1


@inner
def _vote(
    counts: tuple, places: ndarray, tags: ndarray, chance: float, tokens: ndarray, chances: ndarray
) -> int:
    """The distinct tokens that may follow a node, each with its chance. Gives how many."""
    table, weights, found, total = counts[0], counts[4], 0, 1.0
    for context in range(len(places)):
        at = places[context]
        seen = table[at, 0] & MOST_COUNT
        if tags[context] < 0 or not seen:
            continue
        base = weights[context, 0] + weights[context, 2] * np.log(np.float32(seen))
        for lane in range(1, BUCKET):
            token, count = table[at, lane] >> COUNT_BITS, table[at, lane] & MOST_COUNT
            if not count:
                break
            vote = base + weights[context, 1] * np.log(np.float32(count))
            vote += weights[context, 3] * np.float32(lane == 1)
            vote = np.exp(vote + weights[context, 4] * np.float32(count == seen))
            i = 0
            while i < found and tokens[i] != token:
                i += 1
            if i == found:
                tokens[i], chances[i], found = token, 0, found + 1
            chances[i] += vote
            total += vote
    for i in range(found):
        chances[i] *= chance / total
    return found


@kernel
def draft(counts: tuple, texts: tuple, wanted: tuple, trees: tuple) -> None:
    history, ids, learned = texts
    slots, roots, most_nodes, least_chances = wanted
    tokens, depths, ancestors, node_chances, sizes = trees
    width, contexts = tokens.shape[1], len(counts[1])
    places, tags = np.empty(contexts, np.int64), np.empty(contexts, np.int64)
    last, found = np.empty((width, SPAN), np.int64), np.empty(width, np.int64)
    following = np.empty((width, contexts * BUCKET), np.int64)
    chances = np.empty((width, contexts * BUCKET))

    for row in range(len(slots)):
        slot, root = slots[row], roots[row]
        for at in range(learned[slot], min(root + 1, learned[slot] + rule.LEARNED_AT_ONCE)):
            _read(history[slot], at, last[0])
            _hash(counts, last[0], ids[slot], places, tags)
            _learn(counts[0], places, tags, history[slot, at] & (2**ID_BITS - 1))
            learned[slot] = at + 1

        _read(history[slot], root + 1, last[0])
        tokens[row], depths[row], ancestors[row], sizes[row] = last[0, 0], 0, 0, 1
        node_chances[row] = 0
        node_chances[row, 0] = chance = 1.0
        for node in range(1, min(most_nodes[row], width)):
            newest = node - 1
            _hash(counts, last[newest], ids[slot], places, tags)
            found[newest] = _vote(counts, places, tags, chance, following[newest], chances[newest])
            chance, parent, best = least_chances[row], -1, 0
            for other in range(node):
                for i in range(found[other]):
                    if chances[other, i] > chance:
                        chance, parent, best = chances[other, i], other, i
            if parent < 0:
                break
            chances[parent, best], node_chances[row, node], sizes[row] = 0, chance, node + 1
            tokens[row, node], depths[row, node] = following[parent, best], depths[row, parent] + 1
            for back in range(SPAN):
                last[node, back] = last[parent, back - 1] if back else tokens[row, node]
            for depth in range(width):
                above = depth < depths[row, node]
                ancestors[row, node, depth] = ancestors[row, parent, depth] if above else node
