"""Gated DeltaNet as one launch: a head's state stays in registers for a whole run of updates.

A chunked algorithm, as flash-linear-attention has for prompts, is faster on one long prompt. But
it rounds by where its chunks fall, and otherwise than decoding does. This one binary serves
prompts, decoding and drafts, so a token has the same bits in each.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from evalharness.checkpoint.architecture import DeltaNet
from evalharness.generate.kernels.plain_delta import L2_EPS, DeltaWeights, States
from evalharness.generate.updates import NONE, Updates

DIMS = (16, 32, 64, 128)
_NONE, _L2_EPS = tl.constexpr(NONE), tl.constexpr(L2_EPS)


def delta_rule(
    shape: DeltaNet, x: Tensor, weights: DeltaWeights, updates: Updates, states: States
) -> Tensor:
    out = x.new_empty(len(x), shape.value_heads * shape.value_dim)
    sizes = shape.key_heads, shape.value_heads, shape.key_dim, shape.value_dim, x.stride(0)
    arguments = x, *updates, states.matrices, states.tails, out, *weights, *sizes
    # So few registers let two programs share a multiprocessor, one loading as the other computes.
    recur[len(updates.starts) - 1, shape.value_heads](
        *arguments, num_warps=8, num_stages=1, maxnreg=128
    )
    return out


@triton.jit
def _load_tail(tail: tensor, CHANNELS: constexpr, kept: tensor) -> tuple[tensor, tensor, tensor]:
    return (
        tl.load(tail, kept, 0),
        tl.load(tail + CHANNELS, kept, 0),
        tl.load(tail + 2 * CHANNELS, kept, 0),
    )


@triton.jit
def _store_tail(tail: tensor, CHANNELS: constexpr, inputs: tensor) -> None:
    for age in tl.static_range(3):
        tl.store(tail + age * CHANNELS, inputs[age])


@triton.jit
def _convolve(
    inputs: tensor, newest: tensor, weights: tensor, CHANNELS: constexpr
) -> tuple[tensor, tensor]:
    """And the next tail."""
    mixed = newest.to(tl.float32) * tl.load(weights + 3 * CHANNELS)
    for age in tl.static_range(3):
        mixed += inputs[age].to(tl.float32) * tl.load(weights + age * CHANNELS)
    # Without this sum of one row, Triton convolves again in each thread that needs a channel.
    return tl.sum((mixed * tl.sigmoid(mixed))[None, :], 0), (inputs[1], inputs[2], newest)


@triton.jit
def recur(
    x: tensor,
    updates: tensor,
    starts: tensor,
    matrices: tensor,
    tails: tensor,
    out: tensor,
    convolution: tensor,
    rates: tensor,
    step_bias: tensor,
    norm: tensor,
    EPS: constexpr,
    KEY_HEADS: constexpr,
    HEADS: constexpr,
    KEY_DIM: constexpr,
    VALUE_DIM: constexpr,
    STRIDE: constexpr,
) -> None:
    """One program a run and head. The convolution has four taps."""
    CHANNELS: constexpr = 2 * KEY_DIM + VALUE_DIM
    KEYED: constexpr = KEY_HEADS * KEY_DIM
    WIDTH: constexpr = HEADS * VALUE_DIM
    run, head = tl.program_id(0), tl.program_id(1)
    rows, columns = tl.arange(0, KEY_DIM), tl.arange(0, VALUE_DIM)
    matrix = matrices + (head * KEY_DIM + rows[:, None]) * VALUE_DIM + columns[None, :]
    queries, values = head // (HEADS // KEY_HEADS) * KEY_DIM + rows, head * VALUE_DIM + columns
    # The channels of the head's query, key and value, in its tail and its convolution.
    q, k, v = rows, KEY_DIM + rows, 2 * KEY_DIM + columns
    taps = convolution + head * 4 * CHANNELS
    rate, bias = tl.load(rates + head), tl.load(step_bias + head)

    state = tl.zeros([KEY_DIM, VALUE_DIM], tl.float32)
    no_key = tl.zeros([KEY_DIM], x.dtype.element_ty)
    no_value = tl.zeros([VALUE_DIM], x.dtype.element_ty)
    q_tail, k_tail = (no_key, no_key, no_key), (no_key, no_key, no_key)
    v_tail = (no_value, no_value, no_value)
    for update in range(tl.load(starts + run), tl.load(starts + run + 1)):
        token, source = tl.load(updates + 3 * update), tl.load(updates + 3 * update + 1)
        target = tl.load(updates + 3 * update + 2)
        if source != _NONE:
            tl.debug_barrier()  # Another thread of this program may have stored it.
            state = tl.load(matrix + source * WIDTH * KEY_DIM, source >= 0, 0)
            tail = tails + (source * HEADS + head) * 3 * CHANNELS
            q_tail = _load_tail(tail + q, CHANNELS, source >= 0)
            k_tail = _load_tail(tail + k, CHANNELS, source >= 0)
            v_tail = _load_tail(tail + v, CHANNELS, source >= 0)

        row = x + token * STRIDE
        gate = tl.load(row + 2 * KEYED + WIDTH + values).to(tl.float32)
        strength = tl.sigmoid(tl.load(row + 2 * (KEYED + WIDTH) + head).to(tl.float32))
        step = tl.load(row + 2 * (KEYED + WIDTH) + HEADS + head).to(tl.float32) + bias
        query, q_tail = _convolve(q_tail, tl.load(row + queries), taps + q, CHANNELS)
        key, k_tail = _convolve(k_tail, tl.load(row + KEYED + queries), taps + k, CHANNELS)
        value, v_tail = _convolve(v_tail, tl.load(row + 2 * KEYED + values), taps + v, CHANNELS)
        query *= tl.rsqrt((tl.sum(query * query) + _L2_EPS) * KEY_DIM)
        key *= tl.rsqrt(tl.sum(key * key) + _L2_EPS)

        state *= tl.exp(-rate * (tl.maximum(step, 0) + tl.log(1 + tl.exp(-tl.abs(step)))))
        change = (value - tl.sum(state * key[:, None], 0)) * strength
        state += key[:, None] * change[None, :]
        recalled = tl.sum(state * query[:, None], 0)
        recalled *= tl.rsqrt(tl.sum(recalled * recalled) / VALUE_DIM + EPS)
        gated = recalled * tl.load(norm + columns) * gate * tl.sigmoid(gate)
        tl.store(out + token * WIDTH + values, gated)

        if target != _NONE:
            tl.store(matrix + target * WIDTH * KEY_DIM, state)
            tail = tails + (target * HEADS + head) * 3 * CHANNELS
            _store_tail(tail + q, CHANNELS, q_tail)
            _store_tail(tail + k, CHANNELS, k_tail)
            _store_tail(tail + v, CHANNELS, v_tail)
