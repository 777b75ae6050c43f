"""The parts of `make gpu-check`, most important first."""

import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from benchmarks.gpu import kernels
from benchmarks.gpu.bench import Bench, Run
from benchmarks.gpu.workload import Workload
from benchmarks.process import ROOT, Failed, time_peer
from evalharness.checkpoint.families import read_architecture

FULL = Workload()
SHORT = Workload(problems=256, mean_tokens=340, cap=512)
REASONING = Workload(128, 5000, 32768, 0.9, sampling=("temperature=0.6", "top_k=20", "top_p=0.95"))
# DeltaNet takes a prompt's tokens one by one, so a lone prompt leaves most of a card idle.
LONE_PROMPT = Workload(1, 2, 2, shape="Qwen3.5-0.8B", shared=8192)
# Each group compiles its own kernels, so they run side by side.
TESTS = {
    "kernels' bits": ["test_cuda_bits.py"],
    "the engine's bits": ["test_same_bits.py"],
    "drafts": ["test_drafts.py"],
    "DeltaNet": ["test_hybrid.py"],
    "families' kernels": ["test_family_kernels.py"],
    "kernels in bfloat16": ["test_kernels.py", "-k", "bfloat16"],
    "kernels in float16": ["test_kernels.py", "-k", "not bfloat16"],
    "greedy tokens": ["test_engine.py", "-k", "greedy_tokens and not llama"],
    "Llama, padding": ["test_engine.py", "-k", "llama or padded"],
    "long rows, pre-emption": ["test_engine.py", "-k", "long_rows"],
    "joining, later turns, penalties": ["test_open_engine.py"],
    "other families": ["test_families.py", "-k", "eviction or likelihoods or bfloat16"],
    "compile": ["test_engine.py", "-k", "compile"],
    "the engine's other tests": [
        *("test_engine.py", "-k", "not (greedy_tokens or padded or long_rows or compile)")
    ],
}


def full(bench: Bench) -> None:
    bench.with_drafts(FULL)
    plain = bench.run(FULL, "countdown")
    _compare("Equal bits take", plain, "on older kernels", bench.run(FULL, "countdown", older=True))
    _compare("Useless drafts take", bench.run(FULL, "random tokens"), "without drafts", plain)
    bench.with_drafts(FULL)  # The first time may have compiled the narrower trees' kernels.


def bits(bench: Bench) -> None:
    """Random weights give nearly equal logits, so one changed bit soon changes a token."""
    work = replace(SHORT, problems=48, cap=300, mean_tokens=200, shared=300)
    first = bench.run(work, "random weights", "speculate=false").responses
    others = bench.run(replace(work, batch_size=13), "random weights", "cache_tokens=3000", width=8)
    equal = sum(map(operator.eq, first, others.responses))
    print(f"{equal} of {len(first)} responses are equal with drafts, in a small batch and cache")
    if equal < len(first):
        raise Failed("Results depend on the batch.")


def single_kernels(bench: Bench) -> None:
    shape = read_architecture(bench.checkpoint(FULL.shape))
    kernels.products(shape, bench.device, bench.bandwidth)
    kernels.attention(shape, bench.device, bench.bandwidth)


def reasoning(bench: Bench) -> None:
    bench.with_drafts(REASONING)
    bench.run(REASONING, "countdown")


def peers(bench: Bench) -> None:
    """The peers count down. Without drafts, their time does not depend on which tokens come."""
    ours = {"with drafts": bench.with_drafts(SHORT), "without": bench.run(SHORT, "countdown")}
    work = bench.sized(SHORT)
    job = {
        "model": str(bench.checkpoint(work.shape)),
        "prompts": [prompt for prompt, _ in bench.texts(work)],
        "cap": work.cap,
        "end_id": 0,
        "device": bench.device,
        "batch_size": work.batch_size,
    }
    if not find_spec("vllm"):
        print("vLLM is not installed")
    each = [("vllm", {"eager": False}), ("vllm", {"eager": True})] if find_spec("vllm") else []
    for name, options in [*each, ("transformers_static", {}), ("transformers_continuous", {})]:
        try:
            theirs = time_peer(name, job | options)
        except Failed as failure:
            print(f"{name} does not run here: {failure}")
            continue
        generating, whole = theirs.generate_seconds, theirs.seconds
        print(
            f"{name} {options or ''}: {theirs.tokens:,} tokens in {generating:.1f} s of {whole:.1f}"
        )
        for way, run in ours.items():
            if run:
                print(
                    f"  {whole / run.timing.seconds:.2f}x our whole process {way}; "
                    f"{generating / run.timing.generate_seconds:.2f}x our generation"
                )


def shared(bench: Bench) -> None:
    work = replace(SHORT, problems=512, shared=1024)
    new, older = bench.run(work, "countdown"), bench.run(work, "countdown", older=True)
    _compare("Reading the prefix once takes", new, "on older kernels", older)


def other_shape(shape: str, bench: Bench) -> None:
    work = replace(SHORT, shape=shape)
    bench.run(work, "random tokens", "speculate=false")
    bench.with_drafts(work)


def parity(bench: Bench) -> None:
    """Each kernel against its plain twin, and the engine against transformers."""
    with ThreadPoolExecutor(1 if bench.toy else len(TESTS)) as pool:
        results = list(pool.map(partial(_pytest, bench), TESTS))
    if failures := [result.stdout[-3000:] for result in results if result.returncode]:
        raise Failed("\n".join(failures))


def batches(bench: Bench) -> None:
    for batch_size, problems in ((8, 64), (32, 128), (512, 500)):
        work = replace(FULL, batch_size=batch_size, problems=problems)
        bench.with_drafts(work)
        bench.run(work, "countdown")


def widths(bench: Bench) -> None:
    """To fit `draft_budget.GPU_COSTS`."""
    for batch_size, problems in ((128, 256), (8, 16)):
        for width in (1, 2, 4, 8):
            work = replace(FULL, batch_size=batch_size, problems=problems)
            bench.run(work, "real traces" if bench.traces else "random tokens", width=width)


def large(bench: Bench) -> None:
    work = replace(FULL, shape="Qwen3-8B", problems=256)
    bench.with_drafts(work)
    bench.run(work, "countdown")


def _compare(subject: str, run: Run, baseline: str, other: Run) -> None:
    ratio = run.timing.generate_seconds / other.timing.generate_seconds
    print(f"{subject} {ratio:.3f}x the time {baseline}")


def _pytest(bench: Bench, group: str) -> subprocess.CompletedProcess[str]:
    file, *selection = TESTS[group]
    options = ["-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    options += ["--collect-only"] * bench.toy
    env = {
        "EVALHARNESS_DEVICE": bench.device,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "2",
    }
    command = [sys.executable, "-m", "pytest", f"tests/generate/{file}", *selection, *options]
    result = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(f"{group}: {result.stdout.strip().splitlines()[-1]}")
    return result


USUAL = {
    "full": full,
    "bits": bits,
    "kernels": single_kernels,
    "reasoning": reasoning,
    "peers": peers,
    "shared": shared,
    "experts": partial(other_shape, "8 layers of Qwen3-30B-A3B"),
    "hybrid": partial(other_shape, "Qwen3.5-0.8B"),
    "parity": parity,
}
PARTS = USUAL | {
    "batches": batches,
    "widths": widths,
    "prompt": lambda bench: bench.run(LONE_PROMPT, "random tokens", "speculate=false"),
    "8b": large,
    "compile": lambda bench: bench.run(FULL, "countdown", "compile=true"),
}
