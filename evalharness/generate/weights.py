"""A model's weights, layer by layer."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from evalharness.checkpoint.adapter import Adapter
from evalharness.checkpoint.architecture import (
    Attention,
    ClampedExperts,
    DeltaNet,
    DenseAndExperts,
    Experts,
    Layer,
    Mlp,
)
from evalharness.checkpoint.files import VALUE_HEADS, weight_files
from evalharness.checkpoint.support import refuse_scales, refuse_unmerged
from evalharness.errors import UserError
from evalharness.generate.fp8 import with_scales_applied
from evalharness.generate.kernels.plain import Kernels, Linear, Norm
from evalharness.generate.layers.attention import AttentionMixer
from evalharness.generate.layers.delta import DeltaMixer
from evalharness.generate.layers.embedding import EmbeddingGate, LayerEmbeddings
from evalharness.generate.layers.mlp import (
    ClampedExpertsMlp,
    DenseAndExpertsMlp,
    DenseMlp,
    ExpertsMlp,
)
from evalharness.generate.lora import Lora
from evalharness.generate.reader import Reader
from evalharness.generate.saved import Saved, open_tensors

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"

# What computes each part of an architecture.
MIXERS: dict[type, Any] = {Attention: AttentionMixer, DeltaNet: DeltaMixer}
MLPS: dict[type, Callable[[Reader, str, Any], "LoadedMlp"]] = {
    Mlp: DenseMlp,
    Experts: ExpertsMlp,
    DenseAndExperts: DenseAndExpertsMlp,
    ClampedExperts: ClampedExpertsMlp,
}


class LoadedMlp(Protocol):
    def apply(self, kernels: Kernels, x: Tensor) -> Tensor: ...


class LoadedLayer(NamedTuple):
    mixer: Any  # one of `MIXERS`, each with its own plan and cache
    mlp: LoadedMlp
    embedding_gate: EmbeddingGate | None
    scale: float
    before_mixer: Norm | None
    after_mixer: Norm | None
    before_mlp: Norm | None
    after_mlp: Norm | None


@dataclass(frozen=True)
class Weights:
    embedding: Tensor  # in a layout that `Kernels.embed` reads
    layer_embeddings: LayerEmbeddings | None
    layers: list[LoadedLayer]
    final_norm: Norm
    head: Linear


def load_weights(
    folder: Path, kernels: Kernels, adapter: Adapter | None = None, saved: Saved | None = None
) -> Weights:
    """From the folder's files, or from tensors in memory, which the model shares where it can."""
    shape, mapped = kernels.shape, saved is None
    with ExitStack() as files:
        lora = Lora(adapter, files) if adapter else None
        saved = open_tensors(weight_files(folder), files) if saved is None else dict(saved)
        refuse_unmerged(folder, saved)
        if shape.fp8:
            saved = with_scales_applied(saved, shape.fp8, kernels, folder)
        if not shape.packed:
            refuse_scales(folder, saved)
        for pattern, replacement in shape.renames:
            saved = {re.sub(pattern, replacement, name): read for name, read in saved.items()}
        reader = Reader(folder, saved, kernels, lora, mapped)
        weights = read_weights(reader)
        for name in filter(None, reader.unread):
            if not (name.endswith("rotary_emb.inv_freq") or name.startswith(VALUE_HEADS)):
                raise reader.mismatch(f"holds {name}, which the model has no place for")
        if mapped and _ends_in_zeros(weights, shape.norm_offset):
            raise UserError(
                f"The weights in {folder} end in zeros, as an interrupted copy or download does. "
                "Copy or download them again."
            )
        if lora:
            lora.check_all_merged()
    return weights


def read_weights(reader: Reader) -> Weights:
    """The largest come first, so that each is held twice only while little else is."""
    shape = reader.shape
    layer_embeddings = LayerEmbeddings(reader) if shape.layer_embedding else None
    embedding, head = _embedding_and_head(reader)
    layers = [_layer(reader, f"model.layers.{i}", each) for i, each in enumerate(shape.layers)]
    final_norm = reader.norm("model.norm", shape.hidden)
    return Weights(embedding, layer_embeddings, layers, final_norm, head)


def _embedding_and_head(reader: Reader) -> tuple[Tensor, Linear]:
    shape = reader.shape
    if shape.tied:
        reader.tie(_EMBEDDING, _HEAD)
    weight = embedding = reader.borrow(_EMBEDDING, shape.vocab, shape.hidden)
    if _HEAD in reader.unread or not shape.tied:
        tied_to = _EMBEDDING if shape.tied else None
        weight = reader.borrow(_HEAD, shape.vocab, shape.hidden, tied_to=tied_to)
    head = reader.linear(weight)
    tied = weight is embedding or (shape.tied and torch.equal(weight, embedding))
    shared = reader.kernels.as_embedding(head) if tied else None
    return reader.keep(embedding) if shared is None else shared, head


def _layer(reader: Reader, name: str, shape: Layer) -> LoadedLayer:
    norms = [
        reader.norm(f"{name}.{norm}", reader.shape.hidden) if norm else None
        for norm in (*shape.mixer_norms, *shape.mlp_norms)
    ]
    return LoadedLayer(
        MIXERS[type(shape.mixer)](reader, name, shape.mixer),
        MLPS[type(shape.mlp)](reader, name, shape.mlp),
        EmbeddingGate(reader, name) if reader.shape.layer_embedding else None,
        float(reader.borrow(f"{name}.layer_scalar", 1)) if shape.scaled else 1.0,
        *norms,
    )


def _ends_in_zeros(weights: Weights, offset: float) -> bool:
    """The final norm is the last tensor in its file. Norms with an offset all start as zeros."""
    first = weights.layers[0].before_mixer
    untrained = offset and first and (first.weight == offset).all()
    return bool((weights.final_norm.weight == offset).all()) and not untrained
