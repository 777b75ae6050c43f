"""Per-layer embeddings: each layer gates a small embedding of the token with its own state."""

import torch
from torch import Tensor

from evalharness.generate.kernels.plain import Kernels, Norm
from evalharness.generate.reader import Reader

MEAN = 0.5**0.5  # of two parts, keeping their scale


class LayerEmbeddings:
    """For all layers at once: a table's row, plus a projection of the usual embedding."""

    def __init__(self, reader: Reader) -> None:
        shape = reader.shape
        self._width, all_layers = shape.layer_embedding, len(shape.layers) * shape.layer_embedding
        self._table = reader.take("model.embed_tokens_per_layer.weight", shape.vocab, all_layers)
        self._projection = reader.linear(
            reader.borrow("model.per_layer_model_projection.weight", all_layers, shape.hidden)
        )
        # The projection is divided by the root of `hidden`, which under a norm only scales epsilon.
        weight, eps = reader.norm("model.per_layer_projection_norm", self._width)
        self._norm = Norm(weight * MEAN, eps * shape.hidden)

    def apply(self, kernels: Kernels, token_ids: Tensor, embedded: Tensor) -> Tensor:
        """[tokens, layers, width]"""
        projected = kernels.linear(embedded, self._projection).view(-1, self._width)
        kernels.normalize(projected, self._norm)
        rows = self._table.index_select(0, token_ids).view_as(projected)
        summed = projected.add(rows, alpha=self._width**0.5 * MEAN)
        return summed.view(len(token_ids), -1, self._width)


class EmbeddingGate:
    """One layer's update from its embedding, after its MLP's."""

    def __init__(self, reader: Reader, layer: str) -> None:
        hidden, width = reader.shape.hidden, reader.shape.layer_embedding
        self._gate = reader.linear(
            reader.borrow(f"{layer}.per_layer_input_gate.weight", width, hidden)
        )
        self._down = reader.linear(
            reader.borrow(f"{layer}.per_layer_projection.weight", hidden, width)
        )
        self._norm = reader.norm(f"{layer}.post_per_layer_input_norm", hidden)

    def apply(self, kernels: Kernels, x: Tensor, embedding: Tensor) -> Tensor:
        gated = kernels.gate(torch.cat([kernels.linear(x, self._gate), embedding], dim=1))
        update = kernels.linear(gated, self._down)
        kernels.normalize(update, self._norm)
        return update
