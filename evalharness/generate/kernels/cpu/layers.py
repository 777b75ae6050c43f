"""Norms, the gate, rope and copies within the cache, each as one pass over memory."""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.jit import inlined, inner, parallel_kernel
from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    exp,
    fma,
    load,
    prefetch_line,
    splat,
    store,
    total,
    where_at_least,
)
from evalharness.generate.pages import PAGE

GELU_LINEAR = 2 * (2 / np.pi) ** 0.5
GELU_CUBIC = 0.044715 * GELU_LINEAR


@inner
def _normalize(x: ndarray, weight: ndarray, eps: float, out: ndarray) -> None:
    squares = splat(0)
    for i in range(0, len(x), LANES):
        squares = fma(load(x, i), load(x, i), squares)
    scale = splat(1 / np.sqrt(total(squares) / len(x) + eps))
    for i in range(0, len(x), LANES):
        store(out, i, load(x, i) * scale * load(weight, i))


@parallel_kernel
def add_norm(
    update: ndarray,
    residual: ndarray,
    weight: ndarray,
    eps: float,
    scale: float,
    normed: ndarray,
    added: ndarray,
) -> None:
    tokens, width = update.shape
    for token in prange(tokens):
        for i in range(token * width, (token + 1) * width, LANES):
            store(added, i, fma(splat(scale), load(update, i), load(residual, i)))
        _normalize(added[token], weight, eps, normed[token])


@parallel_kernel
def normalize(x: ndarray, first: int, weight: ndarray, eps: float) -> None:
    for token in prange(len(x)):
        columns = x[token, first : first + len(weight)]
        _normalize(columns, weight, eps, columns)


@parallel_kernel
def gate(gate_up: ndarray, gelu: bool, out: ndarray) -> None:
    """SiLU is x times the sigmoid of x, and GELU's tanh form is x times the sigmoid of a cubic."""
    tokens, width = out.shape
    for token in prange(tokens):
        for i in range(0, width, LANES):
            x = load(gate_up, 2 * token * width + i)
            up = load(gate_up, (2 * token + 1) * width + i)
            y = x * fma(x * x, splat(GELU_CUBIC), splat(GELU_LINEAR)) if gelu else x
            store(out, token * width + i, x / (splat(1) + exp(splat(0) - y)) * up)


@inlined
def _at_most(x: Any, limit: float) -> Any:
    return x - where_at_least(x, limit, x) + where_at_least(x, limit, splat(limit))


@parallel_kernel
def clamped_gate(gate_up: ndarray, slope: float, limit: float, out: ndarray) -> None:
    tokens, width = out.shape
    for token in prange(tokens):
        for i in range(0, width, LANES):
            x = _at_most(load(gate_up, 2 * token * width + i), limit)
            up = _at_most(load(gate_up, (2 * token + 1) * width + i), limit)
            up = splat(1) - _at_most(splat(0) - up, limit)
            store(out, token * width + i, x / (splat(1) + exp(splat(-slope) * x)) * up)


@parallel_kernel
def cap(logits: ndarray, limit: float, out: ndarray) -> None:
    """tanh(x) is 1 - 2 / (exp(2x) + 1)."""
    rows, width = out.shape
    for row in prange(rows):
        for i in range(row * width, (row + 1) * width, LANES):
            grown = exp(load(logits, i) * splat(2 / limit))
            store(out, i, splat(limit) - splat(2 * limit) / (grown + splat(1)))


@inner
def _rotate_token(
    heads: ndarray,  # [heads + 2 kv_heads, head_dim], or the queries alone
    qk_norm: ndarray,  # [2, head_dim]; 3 rows with the values', or none
    eps: float,
    cos: ndarray,
    sin: ndarray,
    queries: ndarray,  # [heads, head_dim]
    keys: ndarray,  # a page: [kv_heads, words, PAGE]
    values: ndarray,  # a page: [kv_heads, PAGE, head_dim]
    offset: int,
) -> None:
    width, half = heads.shape[1], len(cos)
    kv_heads = (len(heads) - len(queries)) // 2
    for i in range(kv_heads * keys.shape[1]):
        prefetch_line(keys, i * PAGE + offset)
    scratch, key = np.empty((4, width), np.float32), np.empty(width, heads.dtype)
    x, cosines, sines = scratch[0], scratch[2], scratch[3]
    for i in range(half):
        cosines[i], cosines[half + i], sines[i], sines[half + i] = cos[i], cos[i], -sin[i], sin[i]

    for head in range(len(queries) + kv_heads):
        kv_head = head - len(queries)
        for i in range(0, width, LANES):
            store(x, i, load(heads, head * width + i))
        if len(qk_norm):
            _normalize(x, qk_norm[int(kv_head >= 0)], eps, x)
        # With a second copy behind it, the head read from its middle has its halves swapped.
        for i in range(0, width, LANES):
            store(scratch, width + i, load(x, i))
        for i in range(0, width, LANES):
            rotated = load(x, i) * load(cosines, i) + load(scratch, half + i) * load(sines, i)
            if kv_head < 0:
                store(queries, head * width + i, rotated)
            else:
                store(key, i, rotated)
                value = load(heads, (head + kv_heads) * width + i)
                store(values, (kv_head * PAGE + offset) * width + i, value)
        if kv_head >= 0:
            if len(qk_norm) == 3:
                _normalize(heads[head + kv_heads], qk_norm[2], eps, values[kv_head, offset])
            for i, word in enumerate(key.view(np.int32)):
                keys[np.uint64(kv_head), i, np.uint64(offset)] = word


@parallel_kernel
def rotate_and_store(
    qkv: ndarray,
    qk_norm: ndarray,
    eps: float,
    cos: ndarray,
    sin: ndarray,
    cache_slots: ndarray,
    queries: ndarray,
    keys: ndarray,
    values: ndarray,
) -> None:
    for t in prange(len(qkv)):
        page, offset = cache_slots[t] // PAGE, cache_slots[t] % PAGE
        _rotate_token(
            qkv[t], qk_norm, eps, cos[t], sin[t], queries[t], keys[page], values[page], offset
        )


@parallel_kernel
def copy_slots(sources: ndarray, targets: ndarray, keys: ndarray, values: ndarray) -> None:
    """No slot is both a source and a target."""
    kv_heads, words, width = keys.shape[1], keys.shape[2], values.shape[3]
    flat_keys = keys.reshape(-1)
    for i in prange(len(sources)):
        for head in range(kv_heads):
            source, target = (
                sources[i] // PAGE * kv_heads + head,
                targets[i] // PAGE * kv_heads + head,
            )
            old, new = sources[i] % PAGE, targets[i] % PAGE
            for word in range(words):
                moved = flat_keys[np.uint64((source * words + word) * PAGE + old)]
                flat_keys[np.uint64((target * words + word) * PAGE + new)] = moved
            for j in range(0, width, LANES):
                vector = load(values, (source * PAGE + old) * width + j)
                store(values, (target * PAGE + new) * width + j, vector)
