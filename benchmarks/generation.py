"""The main job on the CPU, beside its peers: `python -m benchmarks.generation [CASE ...]`.

Every engine gets the same prompts, greedy, in bfloat16, and is timed as a whole process.
"""

import ctypes.util
import json
import os
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks.process import ROOT, Timing, time_ours, time_peer

VLLM = ROOT / ".peers" / "vllm"
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
CASES = {  # model, dataset, problems, new tokens
    "headline": (SMALL, "math500", 128, 256),
    "gsm8k": (SMALL, "gsm8k", 128, 256),
    "360m": (LARGER, "math500", 64, 256),
    "long": (SMALL, "math500", 64, 1024),
}


def compare(case: str, scratch: Path) -> None:
    model, dataset, problems, cap = CASES[case]
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "model.safetensors"]))
    overrides = [f"model.path={model}", f"dataset={dataset}", "device=cpu", "dtype=bfloat16"]
    if shared := os.environ.get("EVALHARNESS_SHARED"):
        overrides.append(f"data_dir={Path(shared).resolve() / 'datasets'}")
    # Untimed: it leaves the kernels compiled and the files in memory.
    time_ours([*overrides, "limit=1", "max_new_tokens=2"], scratch / f"{case}-warm")
    ours = time_ours([*overrides, f"limit={problems}", f"max_new_tokens={cap}"], scratch / case)
    print(f"\n{model}, {dataset}, {problems} problems, {cap} new tokens")
    print(f"{'':14}{'tokens':>8}{'whole process':>20}{'generation':>20}{'peak memory':>14}")
    _print_row("evalharness", ours, ours)

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with (scratch / case / "samples.jsonl").open(encoding="utf-8") as samples:
        texts = [json.loads(line)["prompt"] for line in samples]
    job = {
        "model": str(folder),
        "prompts": [tokenizer.encode(text, add_special_tokens=False).ids for text in texts],
        "cap": cap,
        "end_id": json.loads((folder / "config.json").read_text())["eos_token_id"],
        "device": "cpu",
    }
    if VLLM.exists():
        best = job | {"batch_size": problems, "eager": True}
        _print_row("vLLM", time_peer("vllm", best, str(VLLM / "bin/python"), _vllm_env()), ours)
    else:
        print("vLLM is not installed: run `make peers`.")
    if case == "headline":
        _print_row("transformers", time_peer("transformers_static", job | {"batch_size": 32}), ours)


def _vllm_env() -> dict[str, str]:
    """What vLLM's guide for CPUs recommends."""
    preloaded = [ctypes.util.find_library("tcmalloc_minimal"), *VLLM.glob("lib/libiomp5.so")]
    if not preloaded[0]:
        sys.exit("vLLM needs tcmalloc to run at its best: install libtcmalloc-minimal4.")
    return {
        "LD_PRELOAD": ":".join(map(str, preloaded)),
        "VLLM_CPU_KVCACHE_SPACE": "4",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, sorted(os.sched_getaffinity(0)))),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
    }


def _print_row(name: str, timing: Timing, ours: Timing) -> None:
    whole = f"{timing.seconds:.1f} s ({timing.seconds / ours.seconds:.2f}x)"
    ratio = timing.generate_seconds / ours.generate_seconds
    generation = f"{timing.generate_seconds:.1f} s ({ratio:.2f}x)"
    memory = f"{timing.peak_bytes / 1e9:.2f} GB"
    print(f"{name:14}{timing.tokens:8,}{whole:>20}{generation:>20}{memory:>14}", flush=True)


if __name__ == "__main__":
    cases = sys.argv[1:] or ["headline"]
    if unknown := set(cases) - set(CASES):
        sys.exit(f"No case {', '.join(sorted(unknown))}. The cases are: {', '.join(CASES)}.")
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            compare(case, Path(scratch))
