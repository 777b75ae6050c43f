"""The open engine's own costs: `python -m benchmarks.engine FOLDER`, on a native checkpoint."""

import sys
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from evalharness.core.collector import collect_rarely
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.hardware import choose_device, choose_dtype
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.settings import EngineSettings

INSTRUCT = Sampling(0.7, 20, 0.8)


def measure(folder: Path, name: str, submits: Iterable[list[Request]], turns: int = 1) -> None:
    device = choose_device("auto")
    settings = EngineSettings(device, choose_dtype("auto", device))
    with closing(make_engine(folder, settings)) as engine:
        run_to_end(engine, [Request([1], 2, sampling=replace(INSTRUCT, presence_penalty=1.0))])
        started, before = time.perf_counter(), engine.tokens
        owed = {
            index: (request, turns)
            for requests in submits
            for index, request in zip(engine.submit(requests), requests, strict=True)
        }
        while owed:
            for result in engine.step():
                request, left = owed.pop(result.index)
                if left > 1:
                    prompt = [*request.prompt_ids, *result.token_ids, *range(100, 140)]
                    request = replace(request, prompt_ids=prompt)
                    owed[engine.submit([request])[0]] = request, left - 1
        print(f"{name}: {time.perf_counter() - started:.1f} s, {engine.tokens - before:,} tokens")


def main(folder: Path) -> None:
    collect_rarely()
    prompts = np.random.default_rng(0).integers(100, 10_000, (64, 100)).tolist()
    sampled = [Request(prompt, 64, seed=i, sampling=INSTRUCT) for i, prompt in enumerate(prompts)]
    penalty = replace(INSTRUCT, presence_penalty=1.5)
    measure(folder, "one submit", [sampled])
    measure(folder, "four submits", [sampled[start::4] for start in range(4)])
    measure(folder, "presence_penalty=1.5", [[replace(r, sampling=penalty) for r in sampled]])
    measure(folder, "two turns", [sampled], turns=2)
    shots = np.random.default_rng(1).integers(100, 10_000, 1024).tolist()
    after_shots = [replace(r, prompt_ids=[*shots, *r.prompt_ids]) for r in sampled]
    measure(folder, "after 1,024 shared tokens", [after_shots])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
