"""The one decoder behind every family. Only its kernels differ by device."""

from dataclasses import replace

import torch
from torch import Tensor

from evalharness.checkpoint.architecture import Attention
from evalharness.generate.kernels.plain import Cache, Kernels, LayerCache, Norm
from evalharness.generate.kernels.plain_delta import States
from evalharness.generate.step import Batch
from evalharness.generate.trees import path_moves
from evalharness.generate.twins import Twins
from evalharness.generate.updates import accepted_updates
from evalharness.generate.weights import MIXERS, LoadedLayer, Weights


class Transformer:
    def __init__(self, weights: Weights, kernels: Kernels) -> None:
        self.weights = weights
        self.kernels = kernels
        mixers = [layer.mixer for layer in kernels.shape.layers]
        kinds = list(dict.fromkeys(mixers))  # Layers with equal mixers share a step's plan.
        self._planners = [MIXERS[type(mixer)].planner(mixer, kernels) for mixer in kinds]
        self._kind_of_layer = list(map(kinds.index, mixers))
        # The layer whose cache each one uses. Those that share one come last.
        self._cache_of_layer = [
            mixer.shares if isinstance(mixer, Attention) and mixer.shares is not None else index
            for index, mixer in enumerate(mixers)
        ]
        self._first_sharing = len(set(self._cache_of_layer))

    def states(
        self, token_ids: Tensor, batch: Batch[Tensor], cache: Cache, twins: Twins | None = None
    ) -> Tensor:
        """[outputs, hidden], having added the batch to the cache."""
        kernels, weights = self.kernels, self.weights
        residual = kernels.embed(weights.embedding, token_ids)
        if kernels.shape.embedding_scale != 1:
            residual *= kernels.shape.embedding_scale
        # [tokens, layers, width], with no width where the layers have no embeddings of their own
        embeddings = residual.new_empty(len(residual), len(weights.layers), 0)
        if weights.layer_embeddings:
            embeddings = weights.layer_embeddings.apply(kernels, token_ids, residual)
        # Each update is added along with the next norm, in one pass.
        update, plans = torch.zeros_like(residual), {}
        for index, layer in enumerate(weights.layers):
            if index == self._first_sharing and not batch.decoding:
                batch, kept = _ends_of_rows(batch)
                update, residual, embeddings = update[kept], residual[kept], embeddings[kept]
            kind = self._kind_of_layer[index]
            if kind not in plans:
                windowed = kernels.shape.layers[index].mixer.cache.window
                own_batch = twins.batch(batch) if twins and windowed else batch
                plans[kind] = self._planners[kind](own_batch)
            x, residual = self._add(update, residual, layer.before_mixer)
            x = layer.mixer.mix(kernels, x, plans[kind], cache[self._cache_of_layer[index]])
            if layer is weights.layers[-1] and not batch.decoding:
                kept = batch.outputs  # The cache is complete, so the other tokens are done.
                x, residual, embeddings = x[kept], residual[kept], embeddings[kept]
                if not len(x):
                    return residual
            update, residual = self._after_mixing(layer, x, residual)
            if layer.embedding_gate:
                x, residual = self._add(update, residual, None)
                update = layer.embedding_gate.apply(kernels, x, embeddings[:, index])
            if layer.scale != 1:
                update *= layer.scale
                residual *= layer.scale
        return kernels.add_norm(update, residual, weights.final_norm)[0]

    def accept(
        self, batch: Batch[Tensor], last: Tensor, cache: Cache, twins: Twins | None = None
    ) -> None:
        """Keep each row's drafts up to its `last` accepted node."""
        if self.kernels.shape.recurrent:
            updates = accepted_updates(batch, last)
            for layer, kept in zip(self.weights.layers, cache, strict=True):
                if isinstance(kept, States):
                    layer.mixer.accept(self.kernels, updates, kept)
        sources, targets = path_moves(batch, last)
        # A graph can't ask whether any key is out of its place.
        if self.kernels.graphs or not torch.equal(sources, targets):
            self._move(batch.cache_slots[sources], batch.cache_slots[targets], cache, twins)

    def logits(self, states: Tensor, only_highest: bool = False) -> Tensor:
        shape = self.kernels.shape
        if shape.logit_scale != 1:
            states = states * shape.logit_scale
        if only_highest and not shape.logit_cap:  # A cap can round a lower logit up to a tie.
            return self.kernels.highest_of_linear(states, self.weights.head)
        logits = self.kernels.linear(states, self.weights.head)
        return self.kernels.cap(logits, shape.logit_cap) if shape.logit_cap else logits

    def _move(self, sources: Tensor, targets: Tensor, cache: Cache, twins: Twins | None) -> None:
        """Keys and values between cache slots, in every layer that has its own."""
        move = move_in_window = self.kernels.moving(sources, targets)
        if twins:
            move_in_window = self.kernels.moving(twins.slots(sources), twins.slots(targets))
        for layer, kept in zip(self.kernels.shape.layers, cache, strict=True):
            if isinstance(kept, LayerCache) and layer.mixer.cache.heads:
                (move_in_window if layer.mixer.cache.window else move)(kept)

    def _after_mixing(
        self, layer: LoadedLayer, x: Tensor, residual: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The MLP's update, and the sum with the mixer's."""
        update = self.kernels.linear(x, layer.mixer.output)
        if layer.after_mixer:
            self.kernels.normalize(update, layer.after_mixer)
        x, residual = self._add(update, residual, layer.before_mlp)
        update = layer.mlp.apply(self.kernels, x)
        if layer.after_mlp:
            self.kernels.normalize(update, layer.after_mlp)
        return update, residual

    def _add(self, update: Tensor, residual: Tensor, norm: Norm | None) -> tuple[Tensor, Tensor]:
        """The next input, and the sum."""
        if norm:
            return self.kernels.add_norm(update, residual, norm)
        residual.add_(update, alpha=self.kernels.shape.residual_scale)
        return residual, residual


def _ends_of_rows(batch: Batch[Tensor]) -> tuple[Batch[Tensor], Tensor]:
    """Layers that add nothing to the cache need only the outputs, which end their rows.

    A row without any keeps its last token. Also gives the tokens that are kept.
    """
    kept = torch.cat([batch.outputs, batch.token_starts[1:] - 1]).unique()
    cut = replace(
        batch,
        token_ids=batch.token_ids[kept],
        positions=batch.positions[kept],
        cache_slots=batch.cache_slots[kept],
        token_starts=torch.searchsorted(kept, batch.token_starts),
        outputs=torch.searchsorted(kept, batch.outputs),
    )
    return cut, kept
