"""Checkpoints of real shapes with random weights, made without a network.

In a dense Qwen3 a countdown can be wired into the first MLPs: after token n the model says n - 1,
and 0 is its end token. A prompt's last token thus fixes the response's length, which no engine
can know in advance, and every engine stops by its usual test for the end token.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from evalharness.checkpoint.families import read_architecture
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.reader import Reader
from evalharness.generate.weights import read_weights

COUNTDOWN = 33_792  # tokens below this count down
ANSWER = r"\boxed{1}"  # token 1, so every response that counts down to its end is right

QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1_000_000,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
    "eos_token_id": 0,
    "torch_dtype": "bfloat16",
}
CONFIGS = {
    "Qwen3-0.6B": QWEN3,
    "Qwen3-8B": QWEN3
    | {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
    | {"num_attention_heads": 32, "tie_word_embeddings": False},
    # All 48 layers would take minutes to write.
    "8 layers of Qwen3-30B-A3B": QWEN3
    | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
    | {"hidden_size": 2048, "num_hidden_layers": 8, "tie_word_embeddings": False}
    | {"num_attention_heads": 32, "num_key_value_heads": 4, "moe_intermediate_size": 768}
    | {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
    "Qwen3.5-0.8B": QWEN3
    | {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text"}
    | {"vocab_size": 248_320, "intermediate_size": 3584, "num_hidden_layers": 24}
    | {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256}
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 16},
}
TOY = (
    {"vocab_size": 1280, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    | {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2}
    | {"linear_num_key_heads": 1, "linear_num_value_heads": 1, "full_attention_interval": 2}
)


class _Inventor(Reader):
    """Makes up each tensor that the engine asks for, and keeps it in `made`."""

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(Path(), {}, kernels, None)
        self.made: dict[str, Tensor] = {}
        self._generator = torch.Generator(kernels.device).manual_seed(0)

    def borrow(self, name: str, *shape: int, **_: object) -> Tensor:
        values = torch.randn(shape, generator=self._generator, device=self.kernels.device)
        if name.endswith("norm.weight"):
            values = 0.1 * values + 1 - self.shape.norm_offset
        else:
            values *= 0.64 / shape[-1] ** 0.5
        self.made[name] = values.bfloat16()
        return self.made[name]

    stacked = borrow


def write_checkpoint(folder: Path, config: dict, counts_down: bool, device: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    inventor = _Inventor(Kernels(read_architecture(folder), torch.device(device), torch.bfloat16))
    read_weights(inventor)
    if counts_down:
        _wire_countdown(inventor.made, config)
    weights = {name: tensor.cpu() for name, tensor in inventor.made.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    words = ["<end>", ANSWER, *(f"t{token}" for token in range(2, config["vocab_size"]))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))


def _wire_countdown(weights: dict[str, Tensor], config: dict) -> None:
    hidden, width = config["hidden_size"], config["intermediate_size"]
    # Large embeddings keep the token legible beside what the random layers add.
    embedding = weights["model.embed_tokens.weight"]
    embedding *= 8 / embedding.std()
    weights["model.norm.weight"] *= 4 / hidden
    if "lm_head.weight" in weights:
        weights["lm_head.weight"] = embedding.clone()
    for index in range(config["num_hidden_layers"]):
        # One unit a token: it fires on that token's embedding and writes the one before, larger.
        start, mlp = min(1 + index * width, COUNTDOWN), f"model.layers.{index}.mlp"
        tokens = torch.arange(start, min(start + width, COUNTDOWN), device=embedding.device)
        for name in ("gate_proj", "up_proj"):
            weights[f"{mlp}.{name}.weight"][: len(tokens)] = embedding[tokens] / (8 * hidden)
        weights[f"{mlp}.down_proj.weight"][:, : len(tokens)] = 8 * embedding[tokens - 1].T
