"""The kernels that only Gemma 4 and gpt-oss need, each against its plain twin."""

from dataclasses import replace

import pytest
import torch

from evalharness.checkpoint.architecture import ClampedExperts
from evalharness.generate.kernels.mxfp4 import GROUP, Packed
from tests.generate.models import DEVICE
from tests.generate.test_kernels import assert_close, filled_caches, random, random_norm, twins

__all__ = ["twins"]  # a fixture


def test_capped_logits(twins):
    logits = 40 * random(twins[0], 3, 515)
    logits[0, :2] = torch.tensor([-1e4, 1e4])
    assert_close(*(kernels.cap(logits, 30) for kernels in twins))


def test_the_clamped_gate(twins):
    shape, gate_up = ClampedExperts(192, 4, 2, True, slope=1.702, limit=7), random(twins[0], 5, 384)
    assert_close(*(kernels.clamped_gate(shape, 6 * gate_up) for kernels in twins))


def test_packed_experts(twins):
    ends = torch.tensor([0, 1, 1, 65, 100], dtype=torch.int32, device=DEVICE)
    inputs, as_bytes = 5 * GROUP, {"dtype": torch.uint8, "device": DEVICE}
    pairs = torch.randint(256, (5, 128, inputs // 2), **as_bytes)
    weights = Packed(pairs, torch.randint(120, 129, (5, 128, inputs // GROUP), **as_bytes))
    x = random(twins[0], 100, inputs)
    assert_close(*(each.packed_linear(x, each.prepare_packed(weights), ends) for each in twins))


@pytest.mark.parametrize("shared", [False, True])
def test_a_value_norm_and_queries_alone(twins, shared):
    [shape], caches = twins[0].shape.attentions, filled_caches(twins, 1)
    shape = replace(shape, value_norm=True, kv_heads=0 if shared else shape.kv_heads)
    qkv = random(twins[0], 3, (shape.heads + 2 * shape.kv_heads) * shape.head_dim)
    angles = torch.randn(3, shape.head_dim // 2, device=DEVICE)
    slots, norm = torch.tensor([64, 70, 127], device=DEVICE), random_norm(3, shape.head_dim)
    before = caches[0].values.clone()
    queries = [
        kernels.rotate_and_store(shape, qkv, norm, (angles.cos(), angles.sin()), slots, cache)
        for kernels, cache in zip(twins, caches, strict=True)
    ]
    assert_close(*queries)
    assert_close(*(cache.values for cache in caches))
    assert torch.equal(before, caches[0].values) == shared
