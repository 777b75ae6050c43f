"""A real race beside the full sweep: SmolLM2-135M and copies with ever more noise, on sums."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from benchmarks.process import seconds_of
from evalharness.checkpoint.locate import locate
from evalharness.results.run_folder import find_runs, read_summary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOISES = (0.0, 0.15, 0.2, 0.3)  # as shares of each matrix's own deviation
TERMS = range(1, 29)
KEYS = ["model.chat=false", "prompt=plain", "max_new_tokens=3", "device=cpu"]
GRADER = "def grade(response, gold):\n    return response.split()[:1] == [gold]\n"


def save_checkpoints(folder: Path) -> None:
    source = locate(MODEL).folder
    weights, _ = load_file(source / "model.safetensors"), torch.manual_seed(0)
    for noise in NOISES:
        copy = folder / f"noise-{noise}"
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.safetensors"))
        noisy = {
            name: one + noise * one.std() * torch.randn_like(one) if "proj" in name else one
            for name, one in weights.items()
        }
        save_file(noisy, copy / "model.safetensors")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        save_checkpoints(scratch / "ckpts")
        rows = [
            {"problem": f"1 + 1 = 2\n{a} + {b} =", "answer": a + b} for a in TERMS for b in TERMS
        ]
        (scratch / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (scratch / "first.py").write_text(GRADER)
        command = [sys.executable, "-m", "evalharness", "-m", f"model.path={scratch}/ckpts/*"]
        command += [
            f"dataset.path={scratch}/sums.jsonl",
            f"dataset.grader={scratch}/first.py:grade",
        ]
        seconds_of([*command, *KEYS, f"runs={scratch}/warm", "limit=2"])  # It may compile kernels.
        for way, race in {"race": "true", "full sweep": "false"}.items():
            runs = scratch / race
            seconds = seconds_of([*command, *KEYS, f"runs={runs}", f"race={race}"])
            summaries = [read_summary(folder) for folder in find_runs(runs)]
            tokens = sum(one["generated_tokens"] for one in summaries)
            loading = sum(one["load_seconds"] for one in summaries)
            print(f"{way}: {seconds:.1f} s, {loading:.1f} of them loading; {tokens:,} new tokens")
            for one in summaries:
                print(f"  {one['model']:<20}{one['accuracy']:>7.1%} on {one['problems']}")


if __name__ == "__main__":
    main()
