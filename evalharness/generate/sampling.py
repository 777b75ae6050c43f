"""From logits to the next token, on the device and without sorting the vocabulary."""

import math

import torch
from torch import Tensor

from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.requests import NOT_A_NUMBER, Sampling

COLDEST = 1e-6  # Below it sampling is greedy, where dividing by it could overflow.
BLOCK = 128


def next_tokens(logits: Tensor, noise_keys: Tensor, sampling: Sampling, kernels: Kernels) -> Tensor:
    top, tokens = kernels.highest(logits)
    if sampling.temperature >= COLDEST:
        tokens = kernels.draw(
            logits, top, top_k_floor(logits, sampling.top_k), noise_keys, sampling
        )
    return tokens.where(top.abs() < math.inf, NOT_A_NUMBER)


def top_k_floor(logits: Tensor, k: int) -> Tensor:
    """Each row's k-th highest logit. Tokens that tie with it are all kept."""
    rows, vocab = logits.shape
    if not 0 < k < vocab:
        return torch.full((rows,), -math.inf, dtype=torch.float32, device=logits.device)
    if vocab % BLOCK == 0 and k < vocab // BLOCK:
        # The k highest logits lie in the k blocks whose maxima are highest.
        blocks = logits.unflatten(1, (-1, BLOCK))
        best = blocks.amax(dim=-1).topk(k, sorted=False).indices
        logits = blocks.gather(1, best[..., None].expand(-1, -1, BLOCK)).flatten(1)
    return logits.topk(k, sorted=False).values.amin(dim=-1).float()
