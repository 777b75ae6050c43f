"""Agreement and speed beside lm-evaluation-harness: `python -m benchmarks.lm_eval [CASE[:N] ...]`.

`arc` and `gsm8k`, the default, run both harnesses in float32 as whole processes, on N problems.
`tune-arc` and `tune-gsm8k` time the peer's batch sizes. `published` is the 360M model on GSM8K.
"""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.process import ROOT, Timing, time_command, time_ours

PEER = ROOT / ".peers" / "lm-eval" / "bin" / "python"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIVE_SHOT = ["dataset=gsm8k", "prompt=qa", "shots=5", "max_new_tokens=256", "temperature=0"]
PUBLISHED = 0.0743  # SmolLM2-360M-Instruct's model card


@dataclass(frozen=True)
class Case:
    problems: int
    target: int
    ours: list[str]
    task_file: str
    files: dict[str, str]
    changes: dict
    chat: bool
    batch_size: int  # the peer's fastest, as `tune-` found it
    tried: list[int]
    tuning_problems: int


CASES = {
    "arc": Case(
        problems=1172,
        target=3,
        ours=["dataset=arc_challenge"],
        task_file="arc/arc_easy.yaml",  # The Challenge task is this one on other data.
        files={"test": "arc_challenge.jsonl"},
        changes={"training_split": None, "validation_split": None},
        chat=False,
        batch_size=8,
        tried=[8, 16, 32, 64],
        tuning_problems=32,
    ),
    "gsm8k": Case(
        problems=100,
        target=5,
        ours=FIVE_SHOT,
        task_file="gsm8k/gsm8k.yaml",
        files={"test": "gsm8k.jsonl", "train": "gsm8k.train.jsonl"},
        changes={"fewshot_config": {"sampler": "first_n"}},
        chat=True,  # As raw text, this model ends half of its responses at once.
        batch_size=4,
        tried=[4, 8],
        tuning_problems=8,
    ),
}


def run_ours(case: Case, limit: int, data: Path, out: Path) -> Timing:
    keys = [f"model.path={SMALL}", "device=cpu", "dtype=float32", f"data_dir={data}"]
    return time_ours([*keys, *case.ours, f"limit={limit}"], out)


def run_peer(case: Case, limit: int, batch_sizes: list[int], data: Path, out: Path) -> Timing:
    files = {split: str(data / name) for split, name in case.files.items()}
    source = {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
    job = {
        "model": snapshot_download(SMALL, allow_patterns=["*.json", "model.safetensors"]),
        "task_file": case.task_file,
        "changes": source | case.changes,
        "chat": case.chat,
        "limit": limit,
        "batch_sizes": batch_sizes,
    }
    job_file = out.with_suffix(".job")
    job_file.write_text(json.dumps(job))
    command = [str(PEER), "-m", "benchmarks.lm_eval_peer", str(job_file), str(out)]
    return time_command(
        command, out, {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": f"{out.parent}/cache"}
    )


def agreement(run: Path, peer_result: Path) -> tuple[dict[str, int], list[str]]:
    """How many problems agree in each respect, and further lines to print."""
    with (run / "samples.jsonl").open(encoding="utf-8") as lines:
        ours = [json.loads(line) for line in lines]
    pairs = list(zip(ours, json.loads(peer_result.read_text())["samples"], strict=True))
    same = {"prompts": sum(one["prompt"] == peer["prompt"] for one, peer in pairs)}
    if "log_likelihoods" not in ours[0]:
        same["responses"] = sum(one["response"] == peer["responses"][0] for one, peer in pairs)
        return same, []

    notes, gaps = [], []
    for metric in ("acc", "acc_norm"):
        same[f"{metric} choices"] = 0
        for one, peer in pairs:
            theirs = [value for value, _ in peer["responses"]]
            gaps += [abs(a - b) for a, b in zip(one["log_likelihoods"], theirs, strict=True)]
            if metric == "acc_norm":
                theirs = [v / len(text) for v, text in zip(theirs, one["choices"], strict=True)]
            letter = chr(ord("A") + theirs.index(max(theirs)))
            same[f"{metric} choices"] += letter == one[f"answer_{metric}"]
        right = sum(one[f"answer_{metric}"] == one["gold"] for one in ours)
        notes.append(f"{metric}: {right} right, the peer {sum(p[metric] for _, p in pairs):.0f}")
    return same, [*notes, f"largest gap in a log-likelihood: {max(gaps):.1e}"]


def compare(name: str, limit: int, data: Path, scratch: Path) -> bool:
    case, run, result = CASES[name], scratch / "ours", scratch / "peer.json"
    # Untimed: they leave kernels and bytecode compiled, and the files in memory.
    run_ours(case, 1, data, scratch / "warm")
    run_peer(case, 1, [1], data, result)
    ours = run_ours(case, limit, data, run)
    peer = run_peer(case, limit, [case.batch_size], data, result)
    print(f"\n{SMALL}, float32, {name}, {limit:,} problems")
    for label, timing in (("evalharness", ours), (f"lm-eval, batch {case.batch_size}", peer)):
        print(f"{label:20}{timing.seconds:8.1f} s{timing.peak_bytes / 1e9:7.2f} GB")
    print(f"{peer.seconds / ours.seconds:.2f}x as a whole process; the target is {case.target}x")
    same, notes = agreement(run, result)
    print(*(f"same {what}: {n:,} of {limit:,}" for what, n in same.items()), *notes, sep="\n")
    return set(same.values()) == {limit}


def tune(name: str, limit: int, data: Path, scratch: Path) -> None:
    run_peer(CASES[name], limit, CASES[name].tried, data, scratch / "peer.json")
    print(f"\nlm-eval, {name}, {limit} problems, without start-up")
    for size, seconds in json.loads((scratch / "peer.json").read_text())["seconds"].items():
        print(f"batch {size:>3}{seconds:8.1f} s")


def published(limit: int, data: Path, scratch: Path) -> None:
    keys = ["model=smollm2_360m", *FIVE_SHOT, "dtype=bfloat16", f"data_dir={data}"]
    timing = time_ours([*keys, f"limit={limit}"], scratch / "ours")
    summary = json.loads((scratch / "ours" / "summary.json").read_text())
    accuracy, stderr = summary["accuracy"], summary["stderr"]
    print(f"\nSmolLM2-360M-Instruct, five-shot GSM8K, {limit:,} problems, {timing.seconds:.0f} s")
    print(f"{accuracy:.2%} ± {stderr:.2%}; published {PUBLISHED:.2%}; {summary['outcomes']}")


def main(arguments: list[str]) -> None:
    sizes = {name: case.problems for name, case in CASES.items()} | {"published": 1319}
    sizes |= {f"tune-{name}": case.tuning_problems for name, case in CASES.items()}
    asked = [argument.partition(":") for argument in arguments or CASES]
    if unknown := {name for name, _, _ in asked} - set(sizes):
        sys.exit(f"No case {', '.join(sorted(unknown))}. The cases are: {', '.join(sizes)}.")
    if not (shared := os.environ.get("EVALHARNESS_SHARED")):
        print("Skipped: set EVALHARNESS_SHARED to a folder whose datasets/ holds ARC and GSM8K.")
        return
    if not PEER.exists():
        sys.exit("lm-evaluation-harness is not installed: run `make peers`.")
    data, agreed = Path(shared).resolve() / "datasets", True
    for name, _, count in asked:
        with tempfile.TemporaryDirectory() as scratch:
            where = int(count or sizes[name]), data, Path(scratch)
            if name == "published":
                published(*where)
            elif name in CASES:
                agreed &= compare(name, *where)
            else:
                tune(name.removeprefix("tune-"), *where)
    if not agreed:
        sys.exit("The two harnesses disagree.")


if __name__ == "__main__":
    main(sys.argv[1:])
