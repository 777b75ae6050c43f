"""A checkpoint, tokenizer and problems of a stated shape, made without a network.

The weights are random, apart from a countdown wired into the first MLPs: after token n the model
says n - 1, and 0 is its end token. A prompt's last token thus fixes the response's length, which
no engine can know in advance, and every engine stops by its usual test for the end token.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

VOCAB = 151_936
COUNTDOWN = 33_792  # tokens below this count down
PROMPT_TOKENS = 100
ANSWER = r"\boxed{1}"  # token 1, so every response that ends is right

QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": VOCAB,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1_000_000,
    "max_position_embeddings": 40_960,
    "eos_token_id": 0,
    "torch_dtype": "bfloat16",
}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {
    "0.6B": dict(zip(SIZES, (1024, 3072, 28, 16), strict=True), tie_word_embeddings=True),
    "8B": dict(zip(SIZES, (4096, 12288, 36, 32), strict=True), tie_word_embeddings=False),
}


@dataclass(frozen=True)
class Workload:
    problems: int = 500
    mean_tokens: int = 1365
    cap: int = 2048
    spread: float = 0.6  # of the lengths' logarithm; a quarter of the rows then reach the cap
    shape: str = "0.6B"
    batch_size: int = 128
    sampling: tuple[str, ...] = ("temperature=0",)

    def __str__(self) -> str:
        return (
            f"{self.shape}, {self.problems} problems, mean {self.mean_tokens}, cap {self.cap}, "
            f"batch {self.batch_size}, {' '.join(self.sampling)}"
        )

    def lengths(self) -> list[int]:
        """Shuffled log-normal quantiles, scaled until their mean under the cap is the one asked."""
        ranks = (np.random.default_rng(0).permutation(self.problems) + 0.5) / self.problems
        lengths = np.exp([self.spread * NormalDist().inv_cdf(rank) for rank in ranks])
        for _ in range(100):
            lengths *= self.mean_tokens / lengths.clip(max=self.cap).mean()
        return lengths.round().clip(2, self.cap + 2).astype(int).tolist()

    def prompts(self) -> list[list[int]]:
        size = self.problems, PROMPT_TOKENS - 1
        filler = np.random.default_rng(1).integers(COUNTDOWN, VOCAB, size).tolist()
        return [[*ids, length] for ids, length in zip(filler, self.lengths(), strict=True)]

    def write_problems(self, path: Path) -> None:
        texts = (" ".join(f"t{token}" for token in prompt) for prompt in self.prompts())
        path.write_text("".join(json.dumps({"problem": t, "answer": "1"}) + "\n" for t in texts))


def write_checkpoint(folder: Path, sizes: dict[str, int], device: str) -> None:
    config = QWEN3 | sizes
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: tensor.cpu() for name, tensor in _weights(config, device).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    words = ["<end>", ANSWER, *(f"t{token}" for token in range(2, VOCAB))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))


def _weights(config: dict, device: str) -> dict[str, torch.Tensor]:
    hidden, intermediate, layers, heads = (config[size] for size in SIZES)
    generator = torch.Generator(device).manual_seed(0)

    def random(*size: int, std: float = 0.64 / math.sqrt(hidden), mean: float = 0.0):
        return (torch.randn(size, generator=generator, device=device) * std + mean).bfloat16()

    # Large embeddings keep the token legible beside what the random layers add.
    embedding = random(VOCAB, hidden, std=8.0)
    weights = {
        "model.embed_tokens.weight": embedding,
        "model.norm.weight": random(hidden, std=0.1, mean=1.0) * 4 / hidden,
    }
    if not config["tie_word_embeddings"]:
        weights["lm_head.weight"] = embedding.clone()
    for index in range(layers):
        layer = {
            "input_layernorm": random(hidden, std=0.1, mean=1.0),
            "post_attention_layernorm": random(hidden, std=0.1, mean=1.0),
            "self_attn.q_norm": random(128, std=0.1, mean=1.0),
            "self_attn.k_norm": random(128, std=0.1, mean=1.0),
            "self_attn.q_proj": random(heads * 128, hidden),
            "self_attn.k_proj": random(8 * 128, hidden),
            "self_attn.v_proj": random(8 * 128, hidden),
            "self_attn.o_proj": random(hidden, heads * 128),
            "mlp.gate_proj": random(intermediate, hidden),
            "mlp.up_proj": random(intermediate, hidden),
            "mlp.down_proj": random(hidden, intermediate),
        }
        # One unit a token: it fires on that token's embedding and writes the one before, larger.
        start = min(1 + index * intermediate, COUNTDOWN)
        tokens = torch.arange(start, min(start + intermediate, COUNTDOWN), device=device)
        for name in ("mlp.gate_proj", "mlp.up_proj"):
            layer[name][: len(tokens)] = embedding[tokens] / (8 * hidden)
        layer["mlp.down_proj"][:, : len(tokens)] = 8 * embedding[tokens - 1].T
        weights |= {f"model.layers.{index}.{name}.weight": value for name, value in layer.items()}
    return weights
