"""Running a workload through the command line, and printing its time beside its floor."""

import json
import sys
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow.parquet
import torch

from benchmarks.gpu import floor, traces
from benchmarks.gpu.checkpoints import CONFIGS, TOY, write_checkpoint
from benchmarks.gpu.workload import PROMPT_TOKENS, Traces, Workload, write_problems
from benchmarks.process import Failed, Timing, time_command
from evalharness.checkpoint.families import read_architecture

# What decides the responses: the weights' countdown, the weights without one, or forced tokens.
Source = Literal["countdown", "random weights", "real traces", "random tokens"]


class Run(NamedTuple):
    timing: Timing
    responses: list[list[int]]


class Bench:
    """All parts share `scratch`. Its caches start empty, so the first run is a new user's first."""

    def __init__(self, scratch: Path, toy: bool) -> None:
        self.toy, self.device = toy, "cpu" if toy else "cuda:0"
        self.traces = traces.tokenised()
        self._scratch = scratch
        names = ("XDG_CACHE_HOME", "TRITON_CACHE_DIR")
        self.caches = {name: str(scratch / "cache" / name) for name in names}

    @cached_property
    def bandwidth(self) -> float:
        bandwidth = floor.measure_bandwidth(self.device)
        name = "Toy sizes on the CPU" if self.toy else torch.cuda.get_device_name()
        print(f"{name}: {bandwidth / 1e12:.2f} TB/s, torch {torch.__version__}. Random weights.")
        return bandwidth

    def checkpoint(self, shape: str, counts_down: bool = True) -> Path:
        counts_down &= CONFIGS[shape]["model_type"] == "qwen3"
        folder = self._scratch / f"shape-{list(CONFIGS).index(shape)}-{counts_down}"
        if not (folder / "tokenizer.json").exists():
            config = CONFIGS[shape] | (TOY if self.toy else {})
            write_checkpoint(folder, config, counts_down, self.device)
        return folder

    def sized(self, work: Workload) -> Workload:
        return work.toy() if self.toy else work

    def texts(self, work: Workload, real: bool = False) -> Traces:
        vocab = (TOY if self.toy else CONFIGS[work.shape])["vocab_size"]
        return work.texts(vocab, self.traces if real else None)

    def with_drafts(self, work: Workload) -> Run | None:
        if self.traces:
            return self.run(work, "real traces")
        print(f"Acceptance of drafts was not measured: {traces.tokenised_file()} is missing.")
        return None

    def run(self, work: Workload, source: Source, *keys: str, older=False, width=0) -> Run:
        """A drafter would learn the countdown, so that runs without drafts."""
        keys += ("speculate=false",) if source == "countdown" else ()
        self._use_first(work, [key for key in keys if key == "compile=true"], older)
        return self._run(self.sized(work), source, list(keys), older, width)

    def _use_first(self, work: Workload, keys: list[str], older: bool) -> None:
        """Compile and check the kernels, so that no later time includes that."""
        used = self._scratch / f"used {work.shape} {keys} {older}"
        if not used.exists():
            first = replace(work, problems=8, mean_tokens=20, cap=32)
            self._run(self.sized(first), "random tokens", keys, older, 0, "First use: ")
            used.touch()

    def _run(
        self, work: Workload, source: Source, keys: list[str], older: bool, width: int, note=""
    ) -> Run:
        bandwidth, model = self.bandwidth, self.checkpoint(work.shape, source != "random weights")
        torch.cuda.empty_cache()
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        texts = self.texts(work, source == "real traces")
        forced = source in ("real traces", "random tokens")
        write_problems(texts, folder / "problems.jsonl")
        program = ["evalharness"]
        if forced or older or self.toy:
            job = {"texts": texts if forced else None, "older": older, "toy": self.toy}
            job["width"] = width
            (folder / "job.json").write_text(json.dumps(job))
            program = ["benchmarks.gpu.altered", str(folder / "job.json")]
        command = [
            *(sys.executable, "-m", *program, f"model.path={model}", "dataset=file"),
            *(f"dataset.path={folder / 'problems.jsonl'}", "prompt=plain", f"device={self.device}"),
            *(f"batch_size={work.batch_size}", f"max_new_tokens={work.cap}", *work.sampling, *keys),
            *(f"runs={folder / 'runs'}", f"out={folder / 'run'}"),
            *(("kernels=plain", "dtype=float32") if self.toy else ()),
        ]
        summary = folder / "run" / "summary.json"
        timing = time_command(command, summary, self.caches)

        samples = pyarrow.parquet.read_table(folder / "run" / "samples.parquet")
        responses = samples["response_token_ids"].to_pylist()
        shape, lengths = read_architecture(model), list(map(len, responses))
        read = floor.bytes_read(shape, work.shared + PROMPT_TOKENS, lengths, work.batch_size)
        least, spent = read / bandwidth, timing.generate_seconds
        way = ["older kernels"] * older + [f"forced to {source}" if forced else source, *keys]
        way += [f"trees of {width}"] if width else []
        print(
            f"{note}{work}; {', '.join(way)}\n  {timing.tokens:,} tokens, "
            f"generation {spent:.1f} s, ordinary floor {least:.1f} s ({spent / least:.2f}x), "
            f"start-up and results {timing.seconds - spent:.1f} s"
        )
        if forced:
            steps = json.loads((folder / "counts.json").read_text())["row steps"]
            kept = (timing.tokens - work.problems) / steps
            print(f"  {kept:.2f} tokens a row and step, counting the steps run ahead past its end")
        if slow_path := json.loads(summary.read_text()).get("slow_path"):
            print(f"  NOT THE FAST PATH: {slow_path}")
        if source != "random weights":
            _check(responses, texts, forced, work.cap)
        return Run(timing, responses)


def _check(responses: list[list[int]], texts: Traces, forced: bool, cap: int) -> None:
    for tokens, (prompt, response) in zip(responses, texts, strict=True):
        expected = response if forced else range(prompt[-1] - 1, 0, -1)[:cap]
        if list(filter(None, tokens)) != list(filter(None, expected)):
            raise Failed(f"The response of {prompt[-1]} tokens is not the one that it should be.")
