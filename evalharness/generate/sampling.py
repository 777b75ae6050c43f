"""From logits to the next token, on the device and without sorting the vocabulary.

The order is vLLM's: penalties, then temperature, min-p, top-k and top-p.
"""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from evalharness.generate.kernels.plain import History, Kernels
from evalharness.generate.noise import position_keys
from evalharness.generate.requests import NOT_A_NUMBER
from evalharness.generate.sampling_table import (
    GREEDY,
    SamplingMode,
    SamplingTable,
    sampling_mode,
    sampling_table,
)
from evalharness.generate.sequences import Sequence

BLOCK = 128


def choose_tokens(
    logits: Tensor,
    noise_keys: Tensor,
    mode: SamplingMode,
    columns: Tensor,  # a `sampling_table`
    history: History | None,  # if the mode penalizes
    kernels: Kernels,
    drafts: Tensor | None = None,  # that follow each history
) -> Tensor:
    if mode != GREEDY:
        table = SamplingTable(*columns.view(len(SamplingTable._fields), -1)[:, : len(logits)])
    if history:
        logits = kernels.penalize(logits, history, table, drafts)
    top, tokens = kernels.highest(logits)
    if mode.draws:
        floor = top_k_floor(logits, table.top_k, mode.top_ks).maximum(top + table.min_p_offset)
        drawn = kernels.draw(logits, top, floor, noise_keys, table)
        tokens = drawn.where(table.temperature > 0, tokens)
    return tokens.where(top.abs() < math.inf, NOT_A_NUMBER)


def sample(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """Each sequence's next token, in plain torch and with no state kept on the device."""
    device, requests = logits.device, [seq.request for seq in sequences]
    seeds = np.array([request.seed for request in requests], np.int64)
    positions = np.array([seq.length - 1 for seq in sequences], np.int64)
    keys = torch.from_numpy(position_keys(seeds, positions)).to(device)
    mode = sampling_mode(request.sampling for request in requests)
    columns = torch.from_numpy(sampling_table(requests, len(requests))).to(device)
    history = None
    if mode.penalizes:
        tokens = [torch.from_numpy(np.array(seq.tokens(), np.int32)) for seq in sequences]
        history = History(
            pad_sequence(tokens, batch_first=True).to(device),
            torch.arange(len(sequences), device=device),
            torch.from_numpy(positions).to(device),
        )
    kernels = Kernels(cast(Any, None), device, torch.float32)  # Sampling needs no shape.
    return choose_tokens(logits, keys, mode, columns, history, kernels)


def top_k_floor(logits: Tensor, top_k: Tensor, distinct_ks: frozenset[int]) -> Tensor:
    """Each row's k-th highest logit. Tokens that tie with it are all kept."""
    rows, vocab = logits.shape
    most = max((k for k in distinct_ks if k < vocab), default=0)
    if not most:
        return torch.full((rows,), -math.inf, dtype=torch.float32, device=logits.device)
    if vocab % BLOCK == 0 and most < vocab // BLOCK:
        # The k highest logits lie in the k blocks whose maxima are highest.
        blocks = logits.unflatten(1, (-1, BLOCK))
        best = blocks.amax(dim=-1).topk(most, sorted=False).indices
        logits = blocks.gather(1, best[..., None].expand(-1, -1, BLOCK)).flatten(1)
    ranks = top_k.clamp(1, most).long()[:, None] - 1
    floor = logits.topk(most).values.gather(1, ranks)[:, 0].float()
    return floor.where((top_k > 0) & (top_k <= most), -math.inf)
