"""The main job on the CPU, beside its peers: `python -m benchmarks.generation [CASE ...]`.

Every engine gets the same prompts and settings, and is timed as a whole process.
"""

import ctypes.util
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks.process import ROOT, Timing, data_keys, time_ours, time_peer
from evalharness.cli.evaluate import COMMAND
from evalharness.data.datasets import load_dataset

VLLM = ROOT / ".peers" / "vllm"
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE, OLMO = "ibm-granite/granite-3.1-1b-a400m-instruct", "allenai/OLMo-2-0425-1B-Instruct"


@dataclass(frozen=True)
class Case:
    problems: int
    cap: int
    dataset: str = "math500"
    model: str = SMALL
    dtype: str = "bfloat16"
    samples: int = 1
    sampling: dict[str, float] = field(default_factory=lambda: {"temperature": 0})
    shuffled_words: int = 0  # if any, each problem is this many of the dataset's, drawn at random
    beside_fallback: bool = False  # whether our transformers back end is timed too
    busy: bool = False  # whether another program keeps a core busy, as a trainer would


CASES = {
    "headline": Case(128, 256),
    "gsm8k": Case(128, 256, "gsm8k"),
    "360m": Case(64, 256, model=LARGER),
    "long": Case(64, 1024),
    "one": Case(1, 256, "aime24"),
    "samples": Case(8, 256, "aime25", samples=16, sampling={"temperature": 0.7, "top_p": 0.95}),
    "float32": Case(64, 256, "gsm8k", dtype="float32"),
    "prompts": Case(12, 32, "gsm8k", shuffled_words=2950),
    "500": Case(500, 16, "gsm8k", shuffled_words=20),
    "5000": Case(5000, 16, "gsm8k", shuffled_words=20),
    "busy": Case(32, 128, busy=True),
    "granite": Case(64, 128, "gsm8k", model=GRANITE, beside_fallback=True),
    "olmo": Case(64, 128, "gsm8k", model=OLMO, beside_fallback=True),
}


def compare(name: str, scratch: Path) -> None:
    case = CASES[name]
    folder = Path(snapshot_download(case.model, allow_patterns=["*.json", "model.safetensors"]))
    keys = [f"model.path={case.model}", "device=cpu", f"dtype={case.dtype}", *_data(case, scratch)]
    keys += [f"samples={case.samples}", *(f"{k}={v}" for k, v in case.sampling.items())]
    # Untimed: it leaves the kernels compiled and the files in memory.
    time_ours([*keys, "limit=1", "max_new_tokens=2"], scratch / "warm")
    keys += [f"limit={case.problems}", f"max_new_tokens={case.cap}"]
    ours = time_ours(keys, scratch / "run")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with (scratch / "run" / "samples.jsonl").open(encoding="utf-8") as samples:
        texts = [json.loads(line)["prompt"] for line in samples]
    prompts = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    print(f"\n{name}: {case}\nprompts of {sum(map(len, prompts)) / len(prompts):,.0f} tokens")
    print(f"{'':14}{'tokens':>8}{'whole process':>20}{'generation':>20}{'peak memory':>14}")
    _print_row("evalharness", ours, ours)

    end_id = json.loads((folder / "config.json").read_text())["eos_token_id"]
    job = {"model": str(folder), "prompts": prompts, "cap": case.cap, "end_id": end_id}
    job["device"] = "cpu"
    if VLLM.exists():
        best = job | {"batch_size": min(len(prompts), 128), "eager": True}
        best |= {"dtype": case.dtype, "sampling": case.sampling}
        _print_row("vLLM", time_peer("vllm", best, str(VLLM / "bin/python"), _vllm_env()), ours)
    else:
        print("vLLM is not installed: run `make peers`.")
    if case.beside_fallback:
        fallback = time_ours([*keys, "model.backend=transformers"], scratch / "fallback")
        _print_row("our fallback", fallback, ours)
    if name == "headline":
        _print_row("transformers", time_peer("transformers_static", job | {"batch_size": 32}), ours)


def _data(case: Case, scratch: Path) -> list[str]:
    keys = [f"dataset={case.dataset}", *data_keys()]
    if not case.shuffled_words:
        return keys
    # No public set has this many problems or such long ones. Drawn words share no prefix either.
    config = COMMAND.compose(keys)
    problems = load_dataset(config.dataset, config.data_dir).problems
    words = [word for problem in problems for word in problem.text.split()]
    draw, path = random.Random(0), scratch / "problems.jsonl"
    texts = (" ".join(draw.choices(words, k=case.shuffled_words)) for _ in range(case.problems))
    path.write_text("".join(json.dumps({"problem": t, "answer": "1"}) + "\n" for t in texts))
    return [f"dataset.path={path}"]


@contextmanager
def _busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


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
    cases = sys.argv[1:] or list(CASES)
    if unknown := set(cases) - set(CASES):
        sys.exit(f"No case {', '.join(sorted(unknown))}. The cases are: {', '.join(CASES)}.")
    for case in cases:
        beside = _busy_core() if CASES[case].busy else nullcontext()
        with beside, tempfile.TemporaryDirectory() as scratch:
            compare(case, Path(scratch))
