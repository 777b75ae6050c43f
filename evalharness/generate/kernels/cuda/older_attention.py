"""Paged attention. Scores are in base 2, and the softmax is online and in float32.

Decoding lays all rows' pages end to end and cuts them into equal shares, one for each program of
a single wave. The load is then even whether 512 rows are short or one is long. A share may cover
parts of several rows; `merge` joins each row's parts. Pages behind a window are left out.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _attend_pages(
    queries: tensor,  # [any, DIM]
    positions: tensor,  # each query's, broadcasting to [any, 1]
    length: tensor,
    keys: tensor,
    values: tensor,
    kv_head: tensor,
    row_pages: tensor,
    start: tensor,
    stop: tensor,
    window: tensor,
    SCALE: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    PAGE: constexpr,
) -> tuple[tensor, tensor]:
    """Attention over some of a row's pages, and the logarithm of its softmax's sum."""
    offsets = tl.arange(0, PAGE)
    within = offsets[:, None] * DIM + tl.arange(0, DIM)[None, :]
    top = tl.full([queries.shape[0]], float("-inf"), tl.float32)
    mass = tl.zeros([queries.shape[0]], tl.float32)
    mixed = tl.zeros([queries.shape[0], DIM], tl.float32)
    for index in range(start, stop):
        block = (tl.load(row_pages + index) * KV_HEADS + kv_head) * (PAGE * DIM)
        tokens = index * PAGE + offsets
        held = tokens[:, None] < length
        page_keys = tl.load(keys + block + within, held, 0)
        page_values = tl.load(values + block + within, held, 0)
        scores = tl.dot(queries, tl.trans(page_keys), input_precision="ieee")
        scores *= 1.4426950408889634 * SCALE
        scores = tl.where(tokens[None, :] <= positions, scores, float("-inf"))
        if window is not None:  # Finite, since it may hide all of a query's first page.
            scores = tl.where(tokens[None, :] > positions - window, scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, mass = new_top, mass * decay + tl.sum(weights, 1)
        mixed = tl.dot(
            weights.to(queries.dtype), page_values, mixed * decay[:, None], input_precision="ieee"
        )
    return mixed / mass[:, None], top + tl.log2(mass)


@triton.jit
def prefill(
    queries: tensor,
    keys: tensor,
    values: tensor,
    positions: tensor,
    token_starts: tensor,
    page_starts: tensor,
    pages: tensor,
    out: tensor,
    window: tensor,  # or None
    SCALE: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    PAGE: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a head, row and block of its new tokens."""
    head, row = tl.program_id(0), tl.program_id(1)
    first = tl.load(token_starts + row) + tl.program_id(2) * BLOCK
    end = tl.minimum(tl.load(token_starts + row + 1), first + BLOCK)
    if first < end:
        position = tl.load(positions + first).to(tl.int32)
        length = position + (end - first).to(tl.int32)
        offsets = tl.arange(0, BLOCK)[:, None]
        at = ((first + offsets) * HEADS + head) * DIM + tl.arange(0, DIM)[None, :]
        inside = first + offsets < end
        start = 0
        if window is not None:
            start = tl.maximum(position + 1 - window, 0) // PAGE
        attended, _ = _attend_pages(
            tl.load(queries + at, inside, 0),
            position + offsets,
            length,
            keys,
            values,
            head // (HEADS // KV_HEADS),
            pages + tl.load(page_starts + row),
            start,
            tl.cdiv(length, PAGE),
            window,
            SCALE,
            KV_HEADS,
            DIM,
            PAGE,
        )
        tl.store(out + at, attended, inside)


@triton.jit(do_not_specialize=["rows"])
def decode(
    queries: tensor,
    keys: tensor,
    values: tensor,
    positions: tensor,
    page_starts: tensor,
    read_starts: tensor,  # like `page_starts`, counting only the pages within the window
    pages: tensor,
    parts: tensor,  # [SHARES + rows, HEADS, DIM]; a part's number is its share plus its row
    log_masses: tensor,  # [SHARES + rows, HEADS]
    rows: tensor,
    window: tensor,  # or None
    SCALE: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    PAGE: constexpr,
    SHARES: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a key head and share. It serves all that head's queries, so reads keys once."""
    kv_head, share = tl.program_id(0), tl.program_id(1)
    total = tl.load(read_starts + rows).to(tl.int32)
    size = tl.cdiv(total, SHARES)
    page, end = share * size, tl.minimum((share + 1) * size, total)
    row = 0
    for base in range(0, rows, 512):
        others = base + tl.arange(0, 512)
        row += tl.sum(
            (tl.load(read_starts + others + 1, others < rows, 2**30) <= page).to(tl.int32)
        )

    members = tl.arange(0, BLOCK)
    heads, inside = kv_head * (HEADS // KV_HEADS) + members, members < HEADS // KV_HEADS
    within = heads[:, None] * DIM + tl.arange(0, DIM)[None, :]
    while page < end:
        row_start = tl.load(read_starts + row).to(tl.int32)
        stop = tl.minimum(tl.load(read_starts + row + 1).to(tl.int32), end)
        position = tl.load(positions + row).to(tl.int32)
        row_pages = pages + row_start
        if window is not None:
            row_pages = pages + tl.load(page_starts + row)
            row_start -= tl.maximum(position + 1 - window, 0) // PAGE
        attended, log_mass = _attend_pages(
            tl.load(queries + row * (HEADS * DIM) + within, inside[:, None], 0),
            position,
            position + 1,
            keys,
            values,
            kv_head,
            row_pages,
            page - row_start,
            stop - row_start,
            window,
            SCALE,
            KV_HEADS,
            DIM,
            PAGE,
        )
        tl.store(parts + (share + row) * (HEADS * DIM) + within, attended, inside[:, None])
        tl.store(log_masses + (share + row) * HEADS + heads, log_mass, inside)
        page, row = stop, row + 1


@triton.jit
def merge(
    parts: tensor,
    log_masses: tensor,
    read_starts: tensor,
    out: tensor,
    HEADS: constexpr,
    DIM: constexpr,
    SHARES: constexpr,
    BLOCK: constexpr,
) -> None:
    """One program a row and head."""
    row, head = tl.program_id(0), tl.program_id(1)
    size = tl.cdiv(tl.load(read_starts + tl.num_programs(0)).to(tl.int32), SHARES)
    first = tl.load(read_starts + row).to(tl.int32) // size + row
    last = (tl.load(read_starts + row + 1).to(tl.int32) - 1) // size + row
    channels = tl.arange(0, DIM)
    top = float("-inf")  # Triton 3.3 can't unpack a tuple of Python floats.
    mass = 0.0
    mixed = tl.zeros([DIM], tl.float32)
    for base in range(first, last + 1, BLOCK):
        part = base + tl.arange(0, BLOCK)
        at, inside = part * HEADS + head, part <= last
        log_mass = tl.load(log_masses + at, inside, float("-inf"))
        attended = tl.load(parts + at[:, None] * DIM + channels[None, :], inside[:, None], 0)
        new_top = tl.maximum(top, tl.max(log_mass))
        weights, decay = tl.exp2(log_mass - new_top), tl.exp2(top - new_top)
        top, mass = new_top, mass * decay + tl.sum(weights)
        mixed = mixed * decay + tl.sum(attended * weights[:, None], 0)
    tl.store(out + (row * HEADS + head) * DIM + channels, mixed / mass)
