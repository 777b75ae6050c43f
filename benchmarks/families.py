"""A family's smallest published shape with random weights, beside transformers, in bfloat16.

`python -m benchmarks.families`. Gemma 4's takes 10 GB of memory and of temporary disk.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.peers import transformers_static
from evalharness.generate.backends.choice import make_engine, run_to_end
from evalharness.generate.hardware import choose_device
from evalharness.generate.requests import Request
from evalharness.generate.settings import EngineSettings

PAD = 0
SHAPES = {
    "gemma-3-270m": {
        "model_type": "gemma3_text",
        "vocab_size": 262_144,
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_hidden_layers": 18,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
    },
    "gemma-4-e2b": {
        "model_type": "gemma4_text",
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 35,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
        "num_key_value_heads": 1,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
}
PROBLEMS = {"gemma-3-270m": 64, "gemma-4-e2b": 16, "qwen3.5-0.8b": 16}


def save_random(shape, folder):
    """A short run of random numbers, repeated, since drawing billions takes minutes."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        config = AutoConfig.for_model(**SHAPES[shape])
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    run = (0.02 * torch.randn(2**24 - 3)).bfloat16()
    model.to_empty(device="cpu").tie_weights()
    for name, tensor in model.state_dict().items():
        for part in tensor.view(-1).split(len(run)):
            start = int(torch.randint(len(run) - len(part) + 1, ()))
            part.copy_(run[start : start + len(part)])
        if "norm" in name or "scalar" in name:
            tensor += 1
    model.save_pretrained(folder, max_shard_size="2GB")


def ours(folder, prompts, tokens, device):
    # A random model repeats itself, which would flatter drafts.
    engine = make_engine(folder, EngineSettings(device, "bfloat16", speculate=False))
    run_to_end(engine, [Request([1, 2], 2)])  # A first run compiles the kernels.
    requests = [Request(prompt, tokens) for prompt in prompts]
    return timed(lambda: [len(each.token_ids) for each in run_to_end(engine, requests)])


def transformers(folder, prompts, tokens, device):
    return timed(transformers_static(str(folder), prompts, tokens, PAD, device, len(prompts)))


def timed(generate):
    started = time.perf_counter()
    tokens = sum(generate())
    return tokens, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compare(shape, problems, new_tokens):
    random = np.random.default_rng(0)
    # As long as GSM8K's questions are in a chat template.
    lengths = random.integers(60, 160, problems or PROBLEMS[shape])
    prompts = [random.integers(100, 10_000, length).tolist() for length in lengths]
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with processes, tempfile.TemporaryDirectory() as name:
        folder, rates = Path(name), []
        processes.submit(save_random, shape, folder).result()
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        print(f"{shape}: {size / 1e9:.2f} GB of weights, {len(prompts)} problems")
        for side in (ours, transformers):
            job = processes.submit(side, folder, prompts, new_tokens, choose_device("auto"))
            tokens, seconds, peak = job.result()
            rates.append(tokens / seconds)
            memory = f"{peak * 1024 / 1e9:.2f} GB at most"
            print(f"{side.__name__}: {tokens:,} tokens in {seconds:.1f} s, {memory}")
    print(f"ours is {rates[0] / rates[1]:.1f}x as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--problems", type=int)
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()
    for name in options.shapes:
        compare(name, options.problems, options.tokens)
