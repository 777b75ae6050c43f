"""What the other back ends cost: `python -m benchmarks.backends`."""

import time
from contextlib import closing

import numpy as np

from benchmarks.stub import stub_server
from evalharness.checkpoint.locate import locate
from evalharness.config.model import ModelConfig
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.requests import Continuation, Request
from evalharness.generate.server.engine import ServerEngine
from evalharness.generate.server.requests import TextRequest
from evalharness.generate.settings import EngineSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def show(label, action):
    started = time.perf_counter()
    action()
    print(f"{label:<58}{time.perf_counter() - started:7.2f} s")


def local_engines(folder):
    rng = np.random.default_rng(0)

    def tokens(low, high):
        return rng.integers(1000, 40_000, rng.integers(low, high)).tolist()

    requests = [Request(tokens(20, 80), int(rng.integers(8, 64))) for _ in range(32)]
    contexts = [tokens(20, 80) for _ in range(32)]
    choices = [Continuation(context, tokens(2, 8)) for context in contexts for _ in range(4)]
    for backend in ("native", "transformers"):
        with closing(make_engine(folder, EngineSettings(backend=backend))) as engine:
            run_to_end(engine, [Request([1], 2)])
            show(f"{backend}: 32 responses", lambda: run_to_end(engine, requests))
            show(f"{backend}: 32 questions of 4 choices", lambda: run_to_end(engine, choices))


def client():
    with stub_server(lambda _: "4") as url:
        server = ServerEngine(ModelConfig("stub", base_url=url))

        def ask(count):
            server.submit([TextRequest([{"role": "user", "content": "2+2?"}], 8)] * count)
            while count:
                replies = server.step()
                assert all(reply.text == "4" for reply in replies)
                count -= len(replies)

        show("openai: the first request, with the client's import", lambda: ask(1))
        for count in (200, 2000):
            show(f"openai: {count} requests to a stub that answers at once", lambda n=count: ask(n))
        server.close()


if __name__ == "__main__":
    checkpoint = locate(MODEL, None)
    local_engines(checkpoint.folder)
    client()
