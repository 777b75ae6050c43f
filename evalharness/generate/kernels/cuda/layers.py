"""Norms, the gate, the experts' sum and rope, each as one launch."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from evalharness.generate.kernels.cuda import overlap


@triton.jit
def add_norm(
    update: tensor,
    residual: tensor,
    weight: tensor,
    normed: tensor,
    added: tensor,
    EPS: constexpr,
    SCALE: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token."""
    overlap.wait(OVERLAP)
    channels = tl.arange(0, BLOCK)
    inside = channels < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + channels
    scales = tl.load(weight + channels, inside).to(tl.float32)
    x = tl.load(update + at, inside, 0).to(tl.float32) * SCALE
    x = (x + tl.load(residual + at, inside, 0).to(tl.float32)).to(added.dtype.element_ty)
    tl.store(added + at, x, inside)
    x = x.to(tl.float32)
    tl.store(normed + at, x * tl.rsqrt(tl.sum(x * x) / WIDTH + EPS) * scales, inside)


@triton.jit
def normalize(
    x: tensor,
    weight: tensor,
    EPS: constexpr,
    STRIDE: constexpr,
    FIRST: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token."""
    overlap.wait(OVERLAP)
    channels = tl.arange(0, BLOCK)
    inside = channels < WIDTH
    at = x + tl.program_id(0).to(tl.int64) * STRIDE + FIRST + channels
    row, scales = tl.load(at, inside, 0).to(tl.float32), tl.load(weight + channels, inside)
    tl.store(at, row * tl.rsqrt(tl.sum(row * row) / WIDTH + EPS) * scales, inside)


@triton.jit
def gate(
    gate_up: tensor,
    out: tensor,
    GELU: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token and block of channels."""
    overlap.wait(OVERLAP)
    token = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = channels < WIDTH
    x = tl.load(gate_up + 2 * token * WIDTH + channels, inside, 0).to(tl.float32)
    up = tl.load(gate_up + (2 * token + 1) * WIDTH + channels, inside, 0).to(tl.float32)
    y = x
    if GELU:  # Its tanh form is x times the sigmoid of a cubic.
        y = 1.5957691216057308 * (x + 0.044715 * x * x * x)
    tl.store(out + token * WIDTH + channels, x * tl.sigmoid(y) * up, inside)


@triton.jit
def clamped_gate(
    gate_up: tensor,
    out: tensor,
    SLOPE: constexpr,
    LIMIT: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token and block of channels."""
    overlap.wait(OVERLAP)
    token = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = channels < WIDTH
    x = tl.load(gate_up + 2 * token * WIDTH + channels, inside, 0).to(tl.float32)
    up = tl.load(gate_up + (2 * token + 1) * WIDTH + channels, inside, 0).to(tl.float32)
    x = tl.minimum(x, LIMIT, tl.PropagateNan.ALL)
    up = tl.clamp(up, -LIMIT, LIMIT, tl.PropagateNan.ALL)
    tl.store(out + token * WIDTH + channels, x * tl.sigmoid(SLOPE * x) * (up + 1), inside)


@triton.jit
def cap(
    logits: tensor,
    out: tensor,
    LIMIT: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a row and block of tokens. tanh(x) is 2 sigmoid(2x) - 1."""
    overlap.wait(OVERLAP)
    tokens = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + tokens
    x = tl.load(logits + at, tokens < WIDTH, 0).to(tl.float32)
    tl.store(out + at, LIMIT * (2 * tl.sigmoid(x * (2 / LIMIT)) - 1), tokens < WIDTH)


@triton.jit
def combine(
    x: tensor,
    places: tensor,
    weights: tensor,
    out: tensor,
    CHOSEN: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token and block of channels."""
    overlap.wait(OVERLAP)
    token = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = channels < WIDTH
    total = tl.zeros([BLOCK], tl.float32)
    for rank in tl.static_range(CHOSEN):
        row = tl.load(x + tl.load(places + token * CHOSEN + rank) * WIDTH + channels, inside, 0)
        total += tl.load(weights + token * CHOSEN + rank) * row.to(tl.float32)
    tl.store(out + token * WIDTH + channels, total, inside)


@triton.jit
def rotate_and_store(
    qkv: tensor,
    qk_norm: tensor,  # or None
    cosines: tensor,
    sines: tensor,
    cache_slots: tensor,
    queries: tensor,
    keys: tensor,
    values: tensor,
    EPS: constexpr,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    DIM: constexpr,
    PAGE: constexpr,
    BLOCK: constexpr,
    VALUE_NORM: constexpr = False,
    OVERLAP: constexpr = False,
) -> None:
    """One program a token and block of heads, which run through the queries, keys and values."""
    overlap.wait(OVERLAP)
    token = tl.program_id(0).to(tl.int64)
    head = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    channel = tl.arange(0, DIM // 2)[None, :]
    is_query, is_value = head < HEADS, head >= HEADS + KV_HEADS
    inside = head < HEADS + 2 * KV_HEADS

    source = qkv + (token * (HEADS + 2 * KV_HEADS) + head) * DIM + channel
    first = tl.load(source, inside, 0).to(tl.float32)
    second = tl.load(source + DIM // 2, inside, 0).to(tl.float32)
    cos = tl.load(cosines + token * (DIM // 2) + channel)
    sin = tl.load(sines + token * (DIM // 2) + channel)
    slot = tl.load(cache_slots + token)
    a, b = first, second
    if qk_norm is not None:
        scale = tl.rsqrt(tl.sum(a * a + b * b, 1, keep_dims=True) / DIM + EPS)
        row = tl.where(is_query, 0, 1)
        if VALUE_NORM:
            row = tl.where(is_value, 2, row)
        weight = qk_norm + row * DIM + channel
        a = a * scale * tl.load(weight).to(tl.float32)
        b = b * scale * tl.load(weight + DIM // 2).to(tl.float32)
    if VALUE_NORM:
        first, second = a, b
    a, b = a * cos - b * sin, b * cos + a * sin

    query = queries + (token * HEADS + head) * DIM + channel
    tl.store(query, a, is_query)
    tl.store(query + DIM // 2, b, is_query)
    kv_head = head - tl.where(is_value, HEADS + KV_HEADS, HEADS)
    cached = ((slot // PAGE * KV_HEADS + kv_head) * PAGE + slot % PAGE) * DIM + channel
    is_key = (head >= HEADS) & (head < HEADS + KV_HEADS)
    tl.store(keys + cached, a, is_key)
    tl.store(keys + cached + DIM // 2, b, is_key)
    tl.store(values + cached, first, is_value & inside)
    tl.store(values + cached + DIM // 2, second, is_value & inside)
