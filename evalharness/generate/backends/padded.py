"""One left-padded batch through a transformers model."""

import inspect
import math
from collections import abc
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np
import torch
import transformers
from greenlet import greenlet
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from evalharness.errors import UserError
from evalharness.generate.parity import TOLERANCE, logit_error
from evalharness.generate.sampling import sample
from evalharness.generate.sequences import Sequence

MOST_LOGITS = {"cpu": 2**26, "mps": 2**26, "cuda": 2**29}  # at a time, while scoring


class PaddedModel:
    def __init__(self, model: Any, context: int) -> None:
        self._model = model
        self._context = context
        self._accepted = set(inspect.signature(model.forward).parameters)
        self._cache_name = "cache" if "cache" in self._accepted else "past_key_values"
        # LongRoPE changes the frequencies of a whole batch once any of it is longer than this.
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        is_long_rope = rope.get("rope_type") == "longrope"
        self.short_length = rope["original_max_position_embeddings"] if is_long_rope else context
        self.vocab = len(model.get_input_embeddings().weight)
        self._refuse_looking_ahead()
        self.ignores_padding, self.shares_contexts = self._probe()

    def decode(self, sequences: list[Sequence]) -> abc.Generator[int, None, None]:
        """Give each live sequence a token, and yield their number, while the batch has room.

        transformers' loop knows each family's cache, but can't be stepped. It runs in a greenlet,
        which hands us each step's logits and pauses until we have chosen the tokens.
        """
        ids, mask = self._pad([seq.tokens() for seq in sequences], "left")
        width = ids.shape[1]
        widest = (
            min(self.short_length + 1, self._context)
            if width <= self.short_length
            else self._context
        )
        steps = min(widest - width, max(seq.limit - seq.length for seq in sequences))

        def force_ours(so_far: Tensor, logits: Tensor) -> Tensor:
            tokens = loop.parent.switch(logits)
            return torch.full_like(logits, -math.inf).scatter_(1, tokens.clamp(min=0)[:, None], 0)

        def generate(_: object) -> None:
            with self._one_product_in_head():
                self._model.generate(
                    ids,
                    attention_mask=mask,
                    max_new_tokens=steps,
                    do_sample=False,
                    use_cache=True,
                    logits_processor=transformers.LogitsProcessorList([force_ours]),
                )

        loop: Any = greenlet(generate)
        tokens = None
        try:
            for _ in range(steps):
                with torch.no_grad():  # Restores the caller's mode, which the paused loop can't.
                    tokens = sample(loop.switch(tokens), sequences)
                pairs = zip(sequences, tokens.tolist(), strict=True)
                live = [(seq, token) for seq, token in pairs if not seq.finish_reason]
                for seq, token in live:
                    seq.append(token)
                yield len(live)
        finally:
            with torch.no_grad():
                loop.throw()

    @torch.no_grad()
    def log_probabilities(self, sequences: list[Sequence]) -> list[list[float]]:
        """Of each sequence's targets. Sequences that feed the model the same tokens share them."""
        cuts = [seq.first_output for seq in sequences]
        resumable = self.shares_contexts and sequences[0].length <= self.short_length
        if not (resumable and min(cuts)) or all(len(seq.targets) == 1 for seq in sequences):
            cuts = [0] * len(sequences)
        parts = [
            (tuple(seq.tokens()[:cut]), tuple(seq.tokens()[cut:]))
            for seq, cut in zip(sequences, cuts, strict=True)
        ]
        places = {part: place for place, part in enumerate(dict.fromkeys(parts))}
        firsts = [seq.first_output - cut for seq, cut in zip(sequences, cuts, strict=True)]
        results: list[list[float]] = [[] for _ in sequences]
        for start, logits in self._tail_logits(list(places), min(firsts), resumable):
            for seq, first, part, scores in zip(sequences, firsts, parts, results, strict=True):
                own = logits[places[part], max(0, first - start) :]
                if due := seq.targets[len(scores) : len(scores) + len(own)]:
                    targets = torch.tensor(due, device=own.device)[:, None]
                    table = own[: len(due)].float().log_softmax(-1)
                    scores += table.gather(1, targets)[:, 0].tolist()
        return results

    def _tail_logits(
        self,
        parts: abc.Sequence[tuple[abc.Sequence[int], abc.Sequence[int]]],
        skipped: int,
        resumable: bool,
    ) -> abc.Iterator[tuple[int, Tensor]]:
        """The tails' logits from `skipped` on, piece by piece: a position, and [parts, any, vocab].

        Heads, if any, are padded on the left and tails on the right, so that none has a gap.
        """
        ids, mask = self._pad([tail for _, tail in parts], "right")
        width, most = ids.shape[1], MOST_LOGITS[ids.device.type]
        piece = max(1, most // (len(parts) * self.vocab)) if resumable else width
        if not parts[0][0] and (kept := width - skipped) <= piece:
            yield skipped, self._forward(ids, mask, kept, use_cache=False).logits[:, -kept:]
            return
        # Without a config it keeps whole layers, even where attention slides.
        cache = DynamicCache()
        cached, head_mask = {"use_cache": True, self._cache_name: cache}, mask[:, :0]
        if parts[0][0]:
            heads = {head: place for place, head in enumerate(dict.fromkeys(h for h, _ in parts))}
            head_ids, head_mask = self._pad(list(heads), "left")
            self._forward(head_ids, head_mask, 1, **cached)
            owners = torch.tensor([heads[head] for head, _ in parts], device=ids.device)
            cache.reorder_cache(cast(Any, owners))
            head_mask = head_mask[owners]
        fed = 0
        for start in range(skipped, width, piece):
            end = min(start + piece, width)
            seen = torch.cat([head_mask, mask[:, :end]], dim=1)
            output = self._forward(ids[:, fed:end], seen, end - start, **cached)
            yield start, output.logits[:, start - end :]
            fed = end

    def _forward(self, ids: Tensor, mask: Tensor, kept: int, **arguments: Any) -> Any:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": kept}
        arguments |= {name: value for name, value in optional.items() if name in self._accepted}
        with self._one_product_in_head():
            return self._model(input_ids=ids, attention_mask=mask, **arguments)

    def _one_product_in_head(self) -> AbstractContextManager[object]:
        """For a slice of the states and a frozen weight, torch copies that weight for each row."""
        head = self._model.get_output_embeddings()
        if head is None:
            return nullcontext()
        return head.register_forward_pre_hook(
            lambda _, inputs: tuple(states.contiguous() for states in inputs)
        )

    def _pad(self, token_ids: abc.Sequence[abc.Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
        tensors = [torch.tensor(tokens) for tokens in token_ids]
        ids = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
        ids = ids.to(self._model.device)
        return ids.clamp(min=0), (ids >= 0).long()

    def _probe_tokens(self) -> list[int]:
        return np.random.default_rng(0).integers(self.vocab, size=min(12, self._context)).tolist()

    @torch.no_grad()
    def _refuse_looking_ahead(self) -> None:
        """A model that sees later tokens would find every choice likely."""
        tokens = self._probe_tokens()
        ids, mask = self._pad([tokens, tokens[:1] * len(tokens)], "left")
        first = self._forward(ids, mask, len(tokens), use_cache=False).logits[:, 0]
        if logit_error(first[0], first[1]) > TOLERANCE[self._model.dtype]:
            raise UserError(
                f"{type(self._model).__name__} attends to later tokens here, so it is not a "
                "decoder-only language model. No back end runs it."
            )

    @torch.no_grad()
    def _probe(self) -> tuple[bool, bool]:
        """Some families see padding through the mask, and some keep more than keys and values."""
        tokens = self._probe_tokens()
        ids, mask = self._pad([tokens[:3], tokens], "left")
        padded = self._forward(ids, mask, 1, use_cache=True)
        alone = self._forward(ids[:1, -3:], mask[:1, -3:], 1, use_cache=False)
        error = logit_error(padded.logits[0, -1], alone.logits[0, -1])
        ignores_padding = error < TOLERANCE[self._model.dtype]
        cache = getattr(padded, self._cache_name, None)
        is_plain = type(cache) is DynamicCache and all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
        )
        return ignores_padding, ignores_padding and is_plain
