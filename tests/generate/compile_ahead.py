"""Compile every Triton launch of the engine for a card that is not here, and print its needs.

A script, because Triton can't both interpret and compile in one process.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from evalharness.checkpoint.architecture import ClampedExperts, DeltaNet, Experts
from evalharness.generate.kernels.cuda.card import Card
from evalharness.generate.kernels.cuda.kernels import CudaKernels
from evalharness.generate.kernels.cuda.older import OlderKernels
from evalharness.generate.kernels.cuda.overlap import IN_TRITON
from evalharness.generate.kernels.mxfp4 import Packed
from evalharness.generate.kernels.plain import History, Linear, Norm
from evalharness.generate.kernels.plain_delta import DeltaWeights, States
from evalharness.generate.kernels.plain_drafts import Counts, Texts, Trees, Wanted
from evalharness.generate.sampling_table import SamplingTable
from evalharness.generate.step import Batch
from evalharness.generate.updates import Updates
from tests.generate.backends import one_layer

PTXAS = Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"
capability, shared_memory, dtype = int(sys.argv[1]), int(sys.argv[2]), getattr(torch, sys.argv[3])


def compile_instead(kernel, *arguments, grid, warmup, **named):
    compiled = launch(kernel, *arguments, grid=grid, warmup=True, **named)
    ptx, notes = compiled.asm["ptx"], ""
    if "mma." in ptx:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.ptx").write_text(ptx)
            target = re.search(r"\.target (\w+)", ptx)[1]
            command = [PTXAS, "-v", "--gpu-name", target, "k.ptx"]
            notes = subprocess.check_output(
                command, cwd=folder, stderr=subprocess.STDOUT, text=True
            )
    facts = {
        "kernel": kernel.__name__,
        "binary": compiled.hash,
        "registers": sum(map(int, re.findall(r"(\d+) registers", notes))),
        "spilled": sum(map(int, re.findall(r"(\d+) bytes stack frame", notes))),
        "serialized": "instructions are serialized" in notes,
        "shared": compiled.metadata.shared,
        "prefetches": "cp.async" in ptx,
        "waits": "griddepcontrol.wait" in ptx,
        "starts early": getattr(compiled.metadata, "launch_pdl", False),
        "multiplies": sorted(set(re.findall(r"\b(wgmma|mma)\.", ptx))),
    }
    print(json.dumps(facts))


absent_card = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", capability, 32),
)
triton.runtime.driver.set_active(absent_card)
launch, JITFunction.run = JITFunction.run, compile_instead
card = Card(108, shared_memory, divmod(capability, 10), overlaps=IN_TRITON and capability >= 90)
ints, floats = torch.zeros(1024, dtype=torch.long), torch.zeros(4, 64)
x = torch.zeros(4, 1024, dtype=dtype)
norm = Norm(x[0].float(), 1e-6)


def kernels_for(shape, kind=CudaKernels):
    return kind(shape, torch.device("cpu"), dtype, card)


def attend(kernels, rows, tokens, decoding, *sinks):
    [mixer], nothing = kernels.shape.attentions, ints[:0]
    batch = replace(
        Batch(*[ints[:rows]] * len(fields(Batch))),
        token_ids=nothing if decoding else ints[:tokens],
        positions=ints[:tokens],
        token_starts=ints[: rows + 1],
        page_starts=ints[: rows + 1],
        ancestors=ints[: tokens * tokens // rows] if decoding and tokens > rows else nothing,
        group_firsts=ints[:rows] if decoding else nothing,
    )
    queries = torch.empty(tokens, mixer.heads, mixer.head_dim, dtype=dtype)
    kernels.attention(mixer, batch)(queries, kernels.new_cache(2)[0], *sinks)


def multiply(kernels, tokens, outputs, inputs, bias=None):
    weight = Linear(torch.empty(outputs, inputs, dtype=dtype), bias)
    kernels.linear(torch.empty(tokens, inputs, dtype=dtype), weight)


def usual():
    """Qwen3's layer, at each tile of its products and in each kind of step."""
    kernels = kernels_for(one_layer(1024, 3072, 16, 8, 128))
    kernels.add_norm(x, x, norm)
    kernels.gate(x)
    cache = kernels.new_cache(2)[0]
    kernels.rotate_and_store(*kernels.shape.attentions, x, norm, (floats, floats), ints, cache)
    for step in ((1, 1, True), (16, 128, True), (3, 1001, False)):
        attend(kernels, *step)
    for tokens, outputs in ((1, 4096), (8, 1024), (2048, 1024), (8192, 4096)):
        multiply(kernels, tokens, outputs, 2048)
    logits = torch.zeros(4, kernels.shape.vocab, dtype=dtype)
    table = SamplingTable(*[floats[0]] * len(SamplingTable._fields))
    kernels.penalize(logits, History(floats.int(), ints, ints), table)
    kernels.draw(logits, floats, floats, ints, table)
    kernels.log_probabilities(logits, ints)
    drafts(kernels, logits, table)


def drafts(kernels, logits, table):
    wanted, paths = Wanted(*[ints[:4]] * 3, floats.double()), ints[:32].view(4, 8)
    counts, texts = Counts.empty(64, ints.device), Texts(floats.int(), ints, ints)
    kernels.draft(counts, texts, wanted, Trees.empty(wanted.slots, 8))
    kernels.moving(paths, paths)(kernels.new_cache(2)[0])
    kernels.penalize(logits, History(floats.int(), ints, ints), table, paths[:, 1:].int())


def unusual():
    """All that it lacks, and the older attention."""
    shape = one_layer(1024, 3072, 8, 4, 256, activation="gelu_pytorch_tanh", residual_scale=0.2)
    kernels = kernels_for(shape.with_mixers(lambda mixer: replace(mixer, window=1024)))
    kernels.add_norm(x, x, norm)
    kernels.gate(x)
    kernels.normalize(x, norm)
    copies, routes = kernels.route(Experts(64, 32, 8, True), x, floats)
    weights = torch.empty(32, 64, 1024, dtype=dtype)
    kernels.combine(kernels.grouped_linear(copies, weights, routes.ends), routes)
    pairs = torch.empty(32, 64, 512, dtype=torch.uint8)
    kernels.packed_linear(copies, Packed(pairs, pairs), routes.ends)
    kernels.clamped_gate(ClampedExperts(512, 32, 8, True, slope=1.702, limit=7.0), x)
    kernels.cap(x, 30.0)
    weights = DeltaWeights(floats, floats, floats, floats, 1e-6)
    mixer, states = DeltaNet(16, 48, 128, 128, 4), States(floats, x)
    kernels.delta_rule(mixer, x, weights, Updates(ints, ints), states)
    for kv_heads in (0, 1):
        mixer = replace(*kernels.shape.attentions, head_dim=512, kv_heads=kv_heads, value_norm=True)
        kernels.rotate_and_store(mixer, x, norm, (floats, floats), ints, kernels.new_cache(2)[0])
    multiply(kernels, 8, 49155, 1024, x)
    attend(kernels, 2, 2, True, floats)
    attend(kernels_for(one_layer(1024, 3072, 16, 1, 512)), 2, 2, True)
    for decoding in (True, False):
        attend(kernels_for(one_layer(1024, 3072, 16, 8, 128), OlderKernels), 2, 2, decoding)


{"usual": usual, "unusual": unusual}[sys.argv[4]]()
