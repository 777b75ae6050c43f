"""One layer's products and attention alone, on the new kernels and the older ones."""

from dataclasses import fields, replace
from functools import partial
from itertools import count, islice

import numpy as np
import torch

from benchmarks.gpu.floor import BYTES, seconds_of
from evalharness.checkpoint.architecture import Architecture
from evalharness.generate.kernels.choice import choose_kernels
from evalharness.generate.kernels.plain import Kernels, Norm
from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.requests import Request
from evalharness.generate.sequences import Sequence
from evalharness.generate.settings import EngineSettings
from evalharness.generate.step import Batch, Chunk, decode_step, prefill_step
from tests.generate.trees import with_trees

TREE = [0, 0, 1, 1, 3, 2, 5]  # each draft's parent


def variants(shape: Architecture, device: str) -> dict[str, Kernels]:
    if device == "cpu":
        return {"plain": Kernels(shape, torch.device(device), torch.bfloat16)}
    new = choose_kernels(shape, EngineSettings(device, "bfloat16"))
    apart = type(new)(shape, new.device, new.dtype, replace(new.card, overlaps=False))
    return {"new": new, "new without overlap": apart, "older": apart.fallback()}


def products(shape: Architecture, device: str, bandwidth: float) -> None:
    """Through all layers' weights, which is more than the L2 cache holds."""
    [mixer], width, hidden = shape.attentions, shape.layers[0].mlp.width, shape.hidden
    queries, cached = mixer.heads * mixer.head_dim, mixer.cache.values_per_token
    sizes = (queries + cached, hidden), (hidden, queries), (2 * width, hidden), (hidden, width)
    random = partial(torch.randn, device=device, dtype=torch.bfloat16)
    every = variants(shape, device)
    prepare = next(iter(every.values())).prepare
    layers = [[prepare(random(size) / 50, None) for size in sizes] for _ in shape.layers]
    norm, least = Norm(random(hidden).float(), 1e-6), sum(map(np.prod, sizes)) * BYTES / bandwidth

    def alone(kernels, inputs):
        for layer in layers:
            for x, linear in zip(inputs, layer, strict=True):
                kernels.linear(x, linear)

    def with_norms(kernels, inputs):
        x = residual = inputs[0]
        for qkv, output, gate_up, down in layers:
            x, residual = kernels.add_norm(x, residual, norm)
            kernels.linear(x, qkv)
            x, residual = kernels.add_norm(kernels.linear(inputs[1], output), residual, norm)
            x = kernels.linear(kernels.gate(kernels.linear(x, gate_up)), down)

    for title, work in (("four products", alone), ("products, norms and gate", with_norms)):
        print(f"A layer's {title}; its weights' bytes take {least * 1e6:.1f} µs")
        for tokens in (2,) if device == "cpu" else (8, 32, 64, 128, 256, 1024, 8192):
            inputs = [random(tokens, size[1]) for size in sizes]
            calls = {name: partial(work, kernels, inputs) for name, kernels in every.items()}
            print(f"  {tokens} tokens: {_times(calls, device, len(layers))}")


def attention(shape: Architecture, device: str, bandwidth: float) -> None:
    [mixer], every = shape.attentions, variants(shape, device)

    def through_layers(kernels, batch, queries, caches):
        attend = kernels.attention(mixer, batch)
        for cache in caches:
            attend(queries, cache)

    print("A layer's attention, beside the time of its distinct keys' and values' bytes")
    for title, rows, batch in _steps(toy=device == "cpu"):
        pages = {page for row in rows for page in row.pages}
        caches = next(iter(every.values())).new_cache(1 + max(pages))
        for cache in caches:  # Zeros would draw less power, and so run faster.
            cache.keys.normal_(), cache.values.normal_()
        batch = Batch(*(torch.tensor(getattr(batch, f.name), device=device) for f in fields(batch)))
        size = len(batch.positions), mixer.heads, mixer.head_dim
        inputs = batch, torch.randn(size, device=device, dtype=torch.bfloat16), caches
        calls = {
            name: partial(through_layers, kernels, *inputs)
            for name, kernels in every.items()
            if name != "older" or batch.width == 1
        }
        tokens = len(pages) * PAGE - sum(len(row.pages) * PAGE - row.length for row in rows)
        least = tokens * mixer.cache.values_per_token * BYTES / bandwidth
        print(f"  {title}: {_times(calls, device, len(caches))}, bytes {least * 1e6:.1f} µs")


def _steps(toy: bool):
    def rows_of(number, shortest, longest, shared=0):
        if toy:
            number, shortest, longest, shared = 2, 65, 70, min(shared, PAGE)
        lengths = np.random.default_rng(0).integers(shortest, longest + 1, number).tolist()
        rows = [Sequence(i, Request([0] * n, 1), 10**6) for i, n in enumerate(lengths)]
        pages = count(1)
        common = list(islice(pages, shared // PAGE))
        for row in rows:
            row.pages = common + list(islice(pages, pages_for(row.length + 7) - len(common)))
            row.slot, row.cached = row.index + 1, row.length - 1
        return rows

    for title, rows in {
        "128 rows of 100 to 2,000 tokens": rows_of(128, 100, 2000),
        "32 rows of 100 to 1,800": rows_of(32, 100, 1800),
        "8 rows of 100 to 1,800": rows_of(8, 100, 1800),
        "1 row of 20,000": rows_of(1, 20_000, 20_000),
        "128 rows that share 1,024 of up to 1,400": rows_of(128, 1100, 1400, shared=1024),
    }.items():
        batch = decode_step(rows, len(rows)).batch
        yield title, rows, batch
        yield "  with 7 drafts a row", rows, with_trees(batch, [TREE] * len(rows))
    for number, length in ((80, 100), (2, 4096)):
        rows = rows_of(number, length, length)
        batch = prefill_step([Chunk(row, 0, row.length) for row in rows]).batch
        yield f"prefill of {number} rows of {length}", rows, batch


def _times(calls: dict, device: str, layers: int) -> str:
    each = {name: seconds_of(call, device) / layers for name, call in calls.items()}
    return ", ".join(f"{name} {seconds * 1e6:.1f} µs" for name, seconds in each.items())
