"""Small random checkpoints, and transformers as their oracle."""

import copy
import functools
import os
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
import transformers

from evalharness.generate.backends.choice import run_to_end
from evalharness.generate.engine import Engine
from evalharness.generate.requests import Request, Sampling
from evalharness.generate.settings import EngineSettings
from tests.pins import need_pinned

DEVICE = os.environ.get("EVALHARNESS_DEVICE", "cpu")  # `make gpu-check` sets it
VOCAB = 515  # no multiple of any block

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "qwen3": {"head_dim": 128, "num_attention_heads": 4, "tie_word_embeddings": True},
    "qwen2": {"hidden_size": 448, "num_attention_heads": 7, "num_key_value_heads": 1},
    "llama": {"head_dim": 64, "rope_parameters": LLAMA3_ROPE, "attention_bias": True},
}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
SLIDING_THEN_FULL = {"sliding_window": 70, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = {
    "head_dim": 64,
    "global_head_dim": 128,
    "sliding_window": 70,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
}
QWEN3_5 = {
    "num_hidden_layers": 2,
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Each with whatever sets it apart. Their heads are 96 wide, unless they say otherwise.
OTHER_FAMILIES = {
    family: {"num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": None} | settings
    for family, settings in {
        "gemma3_text": SLIDING_THEN_FULL
        | {"head_dim": 256 if DEVICE == "cpu" else 128, "query_pre_attn_scalar": 100},
        "gemma4_text": GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 64,
            "vocab_size_per_layer_input": VOCAB,
            "enable_moe_block": True,
            "moe_intermediate_size": 64,
            "num_experts": 5,
            "top_k_experts": 2,
        },
        "gemma4_unified_text": GEMMA4
        | SLIDING_THEN_FULL
        | {
            "head_dim": 96,
            "num_key_value_heads": 2,
            "global_head_dim": 512 if DEVICE == "cpu" else 128,
        }
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        "gpt_oss": {
            "sliding_window": 20,
            "intermediate_size": 64,
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "swiglu_limit": 1.0,
        },
        "granite": GRANITE,
        "granitemoe": GRANITE | {"intermediate_size": 64, "tie_word_embeddings": True},
        "ministral": SLIDING_THEN_FULL | {"head_dim": 64},
        "mistral": {"sliding_window": 20},
        "mixtral": {"sliding_window": 70, "intermediate_size": 64, "num_local_experts": 5},
        "olmo2": {"attention_bias": True},
        "olmo3": SLIDING_THEN_FULL | {"rope_scaling": YARN},
        "qwen3_5_text": QWEN3_5
        | {"num_hidden_layers": 3, "layer_types": None, "full_attention_interval": 2},
        "qwen3_5_moe_text": QWEN3_5
        | {
            "attention_bias": True,
            "linear_num_value_heads": 2,
            "linear_value_head_dim": 128,
            "moe_intermediate_size": 64,
            "shared_expert_intermediate_size": 128,
            "num_experts": 5,
            "num_experts_per_tok": 2,
        },
        "qwen3_moe": {
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "moe_intermediate_size": 64,
            "num_experts": 10,
            "num_experts_per_tok": 3,
        },
        "smollm3": {"no_rope_layer_interval": 2},
    }.items()
}


# What makes transformers 5.6 no oracle for them.
OLDER_ORACLES = {
    "gemma4_unified_text": "older ones lack this family",
    "gpt_oss": "older ones ignore swiglu_limit",
    "olmo3": "older ones scale the rope of layers with a window too",
}


class Checkpoints(dict):
    """A small random checkpoint of each family, saved when it is first asked for."""

    def __init__(self, new_folder):
        self._new_folder = new_folder

    def __missing__(self, family):
        return self.setdefault(family, save_random_checkpoint(family, self._new_folder(family)))


def save_random_checkpoint(family, folder, **changes):
    if family in OLDER_ORACLES:
        need_pinned("transformers", OLDER_ORACLES[family])
    settings = {
        "vocab_size": VOCAB,
        "hidden_size": 192,
        "intermediate_size": 320,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
    }
    settings |= copy.deepcopy((FAMILIES | OTHER_FAMILIES)[family] | changes)
    config = transformers.AutoConfig.for_model(family, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # The usual initialisation has unit norms, zero biases and flat attention, which hide faults.
    scalars = [pair for pair in model.named_buffers() if "layer_scalar" in pair[0]]
    for name, tensor in (*model.named_parameters(), *scalars):
        scales = any(word in name for word in ("norm", "scal", "sinks"))
        torch.nn.init.normal_(tensor, *((1.0, 0.2) if scales else (0.0, 0.08)))
        if name.endswith(("A_log", "dt_bias", "conv1d.weight")):  # A state should fade slowly.
            torch.nn.init.normal_(tensor, *((0.0, 0.5) if "conv" in name else (-2.0, 1.0)))
    model.save_pretrained(folder, max_shard_size="1MB" if family == "llama" else "1GB")
    return folder


@functools.cache
def reference(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(DEVICE)


@functools.cache
def greedy_reference(folder, prompt, tokens):
    ids = torch.tensor([prompt], device=DEVICE)
    whole = reference(folder).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=tokens,
        do_sample=False,
        eos_token_id=None,
    )
    return whole[0, len(prompt) :].tolist()


@torch.no_grad()
def reference_logits(folder, prompt, response, dtype=torch.float32):
    ids = torch.tensor([[*prompt, *response[:-1]]], device=DEVICE)
    return reference(folder, dtype)(ids).logits[0, len(prompt) - 1 :].cpu()


def random_prompts(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [tuple(rng.integers(VOCAB, size=length).tolist()) for length in lengths]


def penalized_requests():
    """Negative penalties make a response repeat itself, so that drafts are kept."""
    samplings = [
        Sampling(),
        Sampling(presence_penalty=1.5),
        Sampling(frequency_penalty=-0.25, presence_penalty=0.5),
        Sampling(repetition_penalty=0.6, frequency_penalty=0.1),
        Sampling(0.7, 20, 0.8, min_p=0.05, presence_penalty=1.5, repetition_penalty=1.2),
    ]
    [prompt] = random_prompts([70], seed=2)
    return [Request(prompt, 70, seed=1, sampling=sampling) for sampling in samplings]


def engine_for(folder, **settings):
    return closing(Engine(folder, EngineSettings(device=DEVICE, **settings)))


def generate(folder, requests, sampling=None, logits=None, **settings):
    """Each request's tokens, in order. `logits`, a list, gets each request's too."""
    seen = defaultdict(list)
    if sampling:
        requests = [replace(request, sampling=sampling) for request in requests]
    with engine_for(folder, **settings) as engine:
        if logits is not None:
            engine.on_logits = lambda index, step: seen[index].append(step)
        completions = run_to_end(engine, requests)
        # On a card, kernels that fail their check would pass every test as plain torch.
        assert "Please report" not in (getattr(engine, "slow_path", None) or "")
    if logits is not None:
        logits += [torch.stack(seen[index]) for index in range(len(requests))]
    return [completion.token_ids for completion in completions]
