"""Norms, the gate and rope, each as one pass over memory."""

import numpy as np
from numba import prange
from numpy import ndarray

from evalharness.generate.kernels.cpu.vectors import (
    LANES,
    exp,
    fma,
    kernel,
    load,
    parallel_kernel,
    splat,
    store,
    total,
)
from evalharness.generate.pages import PAGE


@kernel
def _normalise(x: ndarray, weight: ndarray, eps: float, out: ndarray) -> None:
    squares = splat(0)
    for i in range(0, len(x), LANES):
        squares = fma(load(x, i), load(x, i), squares)
    scale = splat(1 / np.sqrt(total(squares) / len(x) + eps))
    for i in range(0, len(x), LANES):
        store(out, i, load(x, i) * scale * load(weight, i))


@parallel_kernel
def add_norm(
    update: ndarray, residual: ndarray, weight: ndarray, eps: float, normed: ndarray, added: ndarray
) -> None:
    tokens, width = update.shape
    for token in prange(tokens):
        for i in range(token * width, (token + 1) * width, LANES):
            store(added, i, load(update, i) + load(residual, i))
        _normalise(added[token], weight, eps, normed[token])


@parallel_kernel
def gate(gate_up: ndarray, out: ndarray) -> None:
    tokens, width = out.shape
    for token in prange(tokens):
        for i in range(0, width, LANES):
            x = load(gate_up, 2 * token * width + i)
            up = load(gate_up, (2 * token + 1) * width + i)
            store(out, token * width + i, x / (splat(1) + exp(splat(0) - x)) * up)


@kernel
def _rotate_token(
    heads: ndarray,  # [heads + 2 kv_heads, head_dim]
    qk_norm: ndarray,  # [2, head_dim], or no rows
    eps: float,
    cos: ndarray,
    sin: ndarray,
    queries: ndarray,  # [heads, head_dim]
    keys: ndarray,  # a page: [kv_heads, head_dim, PAGE]
    values: ndarray,  # a page: [kv_heads, PAGE, head_dim]
    offset: int,
) -> None:
    width, half = heads.shape[1], len(cos)
    x, key = np.empty(width, np.float32), np.empty(width, heads.dtype)
    for head in range(len(queries) + len(keys)):
        kv_head = head - len(queries)
        for i in range(0, width, LANES):
            store(x, i, load(heads, head * width + i))
        if len(qk_norm):
            _normalise(x, qk_norm[int(kv_head >= 0)], eps, x)
        first, second = x[:half], x[half:]
        for i in range(half):
            a, b = first[i], second[i]
            first[i], second[i] = a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]
        out = key if kv_head >= 0 else queries[head]
        for i in range(0, width, LANES):
            store(out, i, load(x, i))
        if kv_head >= 0:
            for i in range(width):
                keys[kv_head, i, offset] = key[i]
                values[kv_head, offset, i] = heads[head + len(keys), i]


@parallel_kernel
def rotate_and_store(
    qkv: ndarray,
    qk_norm: ndarray,
    eps: float,
    cos: ndarray,
    sin: ndarray,
    slots: ndarray,
    queries: ndarray,
    keys: ndarray,
    values: ndarray,
) -> None:
    for t in prange(len(qkv)):
        page, offset = slots[t] // PAGE, slots[t] % PAGE
        _rotate_token(
            qkv[t], qk_norm, eps, cos[t], sin[t], queries[t], keys[page], values[page], offset
        )
