"""Reading safetensors straight to the device, with projections that share an input fused."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from evalharness.checkpoint.architecture import Architecture, weight_files
from evalharness.errors import UserError
from evalharness.generate.kernels.plain import Kernels, Linear


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Linear
    qk_norm: Tensor | None  # [2, head_dim]
    output: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


@dataclass(frozen=True)
class Weights:
    embedding: Tensor
    layers: list[Layer]
    final_norm: Tensor
    head: Linear


def load_weights(folder: Path, shape: Architecture, kernels: Kernels) -> Weights:
    with ExitStack() as files:
        reader = _Reader(folder, files, kernels)
        embedding = reader.take("model.embed_tokens.weight", shape.vocab, shape.hidden)
        head = embedding
        if not shape.tied or "lm_head.weight" in reader.unread:
            head = reader.take("lm_head.weight", shape.vocab, shape.hidden)
            if shape.tied and torch.equal(head, embedding):
                head = embedding
        weights = Weights(
            embedding=embedding,
            layers=[_layer(reader, f"model.layers.{i}", shape) for i in range(shape.layers)],
            final_norm=reader.take("model.norm.weight", shape.hidden),
            head=kernels.prepare(head, None),
        )
        if unused := [name for name in reader.unread if not name.endswith("rotary_emb.inv_freq")]:
            raise reader.mismatch(f"holds {unused[0]}, which the model has no place for")
    return weights


class _Reader:
    def __init__(self, folder: Path, files: ExitStack, kernels: Kernels) -> None:
        self._folder = folder
        self._kernels = kernels
        self.unread: dict[str, Any] = {}
        for path in weight_files(folder):
            try:
                file = files.enter_context(safe_open(path, framework="pt"))
            except (SafetensorError, OSError) as error:
                raise UserError(f"Cannot read {path}: {error}. Copy or save it again.") from None
            self.unread |= dict.fromkeys(file.keys(), file)

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.unread:
            raise self.mismatch(f"lacks {name}")
        tensor = self.unread.pop(name).get_tensor(name)
        if tensor.shape != shape:
            raise self.mismatch(f"has {name} as {list(tensor.shape)}, not {list(shape)}")
        # A copy, since the file is mapped and a trainer may overwrite it.
        return tensor.to(self._kernels.device, self._kernels.dtype, copy=True)

    def linear(self, outputs: dict[str, int], inputs: int, biased: bool = False) -> Linear:
        weight = torch.cat([self.take(f"{name}.weight", n, inputs) for name, n in outputs.items()])
        biases = [self.take(f"{name}.bias", n) for name, n in outputs.items() if biased]
        return self._kernels.prepare(weight, torch.cat(biases) if biased else None)

    def mismatch(self, fault: str) -> UserError:
        return UserError(
            f"The checkpoint in {self._folder} {fault}. Its weights and config.json disagree: "
            "save it again with `save_pretrained`."
        )


def _layer(reader: _Reader, prefix: str, shape: Architecture) -> Layer:
    attention, mlp = f"{prefix}.self_attn", f"{prefix}.mlp"
    queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    qkv = {f"{attention}.q_proj": queries, f"{attention}.k_proj": keys, f"{attention}.v_proj": keys}
    gate_up = dict.fromkeys([f"{mlp}.gate_proj", f"{mlp}.up_proj"], shape.intermediate)
    qk_norm = None
    if shape.qk_norm:
        names = [f"{attention}.q_norm.weight", f"{attention}.k_norm.weight"]
        qk_norm = torch.stack([reader.take(name, shape.head_dim) for name in names])
    return Layer(
        attention_norm=reader.take(f"{prefix}.input_layernorm.weight", shape.hidden),
        qkv=reader.linear(qkv, shape.hidden, shape.qkv_bias),
        qk_norm=qk_norm,
        output=reader.linear({f"{attention}.o_proj": shape.hidden}, queries, shape.output_bias),
        mlp_norm=reader.take(f"{prefix}.post_attention_layernorm.weight", shape.hidden),
        gate_up=reader.linear(gate_up, shape.hidden),
        down=reader.linear({f"{mlp}.down_proj": shape.hidden}, shape.intermediate),
    )
