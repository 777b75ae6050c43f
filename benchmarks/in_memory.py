"""A model in memory, beside lm-evaluation-harness: `python -m benchmarks.in_memory [PROBLEMS]`.

Each harness is timed from a loaded float32 transformers model to its scores, on five-shot GSM8K.
0 problems leaves that out. Start-up is a whole later call for one token, from config to folder.
"""

import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import peft
import psutil
from transformers import (
    AutoModelForCausalLM,
    PreTrainedTokenizerFast,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)

from benchmarks.lm_eval import CASES, SMALL, agreement, run_peer
from evalharness import evaluate
from evalharness.callbacks import EvalCallback

TARGET = 4


def start_up(label: str, **keys: object) -> None:
    timings, resident = [], []
    for step in range(4):
        wall, cpu = time.perf_counter(), time.process_time()
        evaluate("dataset=starter", limit=1, max_new_tokens=1, step=step, **keys)
        timings.append((time.perf_counter() - wall, time.process_time() - cpu))
        resident.append(psutil.Process().memory_info().rss)
    wall, cpu = map(statistics.median, zip(*timings[1:], strict=True))
    print(
        f"{label:12}first call {timings[0][0]:5.2f} s, later {wall:.2f} s ({cpu:.2f} s of CPU); "
        f"three more calls add {(resident[-1] - resident[0]) / 1e6:.0f} MB"
    )


def compare(problems: int, scratch: Path, **keys: object) -> None:
    case, data = CASES["gsm8k"], Path(os.environ["EVALHARNESS_SHARED"]).resolve() / "datasets"
    settings = [*case.ours, "dtype=float32", f"data_dir={data}"]
    started = time.perf_counter()
    run = evaluate(settings, limit=problems, **keys)
    ours = time.perf_counter() - started
    peer = run_peer(case, problems, [case.batch_size], data, scratch / "peer.json").generate_seconds
    same, _ = agreement(run.folder, scratch / "peer.json")
    print(f"{problems} problems: evalharness {ours:.1f} s, lm-eval {peer:.1f} s")
    print(f"{peer / ours:.1f}x; the target is {TARGET}x. The same: {same}")


def in_a_trainer(model: object, tokenizer: object, scratch: Path) -> None:
    """The callback, beside the call that it makes."""
    job = {"limit": 16, "max_new_tokens": 32, "reuse": False}
    rows = [{"input_ids": [1, 2], "labels": [1, 2]}]
    settings = TrainingArguments(scratch / "trainer", report_to=[], disable_tqdm=True, use_cpu=True)
    trainer = Trainer(model, settings, eval_dataset=rows, processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)

    def seconds(action: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(action, number=1, repeat=3))

    bare = seconds(trainer.evaluate)
    trainer.add_callback(EvalCallback("dataset=starter", **job))
    added = seconds(trainer.evaluate) - bare
    job |= {"model": model, "tokenizer": tokenizer, "runs": scratch, "quiet": True}
    called = seconds(lambda: evaluate("dataset=starter", **job))
    print(f"16 problems of 32 tokens: the callback adds {added:.2f} s; evaluate() {called:.2f} s")


def main(problems: int = 12) -> None:
    model = AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMALL)  # as the peer's
    with tempfile.TemporaryDirectory() as scratch:
        keys = {"tokenizer": tokenizer, "runs": scratch, "quiet": True}
        start_up("default", model=model, **keys)
        start_up("float32", model=model, dtype="float32", **keys)
        in_a_trainer(model, tokenizer, Path(scratch))
        if problems:
            compare(problems, Path(scratch), model=model, **keys)
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
        start_up("with LoRA", model=adapted, **keys)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
