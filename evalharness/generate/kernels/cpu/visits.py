"""Which tokens read which pages together: attention's plan for a step, made once for all layers.

A block is a run of tokens that one thread takes through their pages, in order. A visit is one page
and the run of a block's tokens that see it, whatever their rows. So a prefix that neighbouring
rows share is read once for a block of them.
"""

import numpy as np
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inner, kernel
from evalharness.generate.pages import PAGE

UNSEEN = -1


@inner
def _block_starts(
    token_starts: ndarray, page_starts: ndarray, pages: ndarray, most_tokens: int, most_pages: int
) -> list[int]:
    starts, held = [0], 0
    for row in range(len(token_starts) - 1):
        first, end = token_starts[row], token_starts[row + 1]
        held += page_starts[row + 1] - page_starts[row]
        if row and (
            pages[page_starts[row]] != pages[page_starts[row - 1]]
            or end - starts[-1] > most_tokens
            or held > most_pages
        ):
            starts.append(first)
            held = page_starts[row + 1] - page_starts[row]
        while end - starts[-1] > most_tokens:
            starts.append(starts[-1] + most_tokens)
    starts.append(token_starts[-1])
    return starts


@kernel
def plan_visits(
    positions: ndarray,
    token_starts: ndarray,
    page_starts: ndarray,
    pages: ndarray,
    ancestors: ndarray,  # [tokens, width], or no columns
    window: int,
    most_tokens: int,  # of a block
    most_pages: int,  # of a block's rows, if it has several
) -> tuple[ndarray, ndarray]:
    """Where each block's tokens and visits start, and the visits.

    A visit is (page, its first position, first token, end token, row). The row is -1 unless the
    token is a draft whose ancestors lie elsewhere than their positions say.
    """
    starts = _block_starts(token_starts, page_starts, pages, most_tokens, most_pages)
    rows = np.empty(len(positions), np.int64)
    for row in range(len(token_starts) - 1):
        for token in range(token_starts[row], token_starts[row + 1]):
            rows[token] = row
    blocks, visits = np.empty((len(starts), 2), np.int64), [(0, 0, 0, 0, 0)][:0]
    for block in range(len(starts) - 1):
        first, end = starts[block], starts[block + 1]
        blocks[block, 0], blocks[block, 1] = first, len(visits)
        lowest = highest = positions[first]
        for token in range(first, end):
            lowest, highest = min(lowest, positions[token]), max(highest, positions[token])
        for seen in range(max(lowest + 1 - window, 0) // PAGE * PAGE, highest + 1, PAGE):
            open_page = UNSEEN  # of the last visit, if the next token may join it
            for token in range(first, end):
                row, position = rows[token], positions[token]
                if not position + 1 - window - PAGE < seen <= position:
                    open_page = UNSEEN
                    continue
                page, root = pages[page_starts[row] + seen // PAGE], positions[token_starts[row]]
                depth = position - root
                if ancestors.size and ancestors[token, depth] != depth and root + 1 < seen + PAGE:
                    visits.append((page, seen, token, token + 1, row))
                    page = UNSEEN
                elif page == open_page:
                    visits[-1] = page, seen, visits[-1][2], token + 1, -1
                else:
                    visits.append((page, seen, token, token + 1, -1))
                open_page = page
    blocks[-1, 0], blocks[-1, 1] = len(positions), len(visits)
    return blocks, np.array(visits)
