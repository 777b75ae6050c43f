"""The records that a generator takes and gives."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from evalharness.core.sampling import Sampling

# Stored samples are keyed by it. Raise it when a change to the model, kernels or sampler
# is more than one of rounding, which a different batch size also brings.
NUMERICS_VERSION = 1

NOT_A_NUMBER = -1  # the token of a sequence whose logits are not finite

FinishReason = Literal["eos", "stop", "length"]


class StopRule(Protocol):
    def watch(self) -> Callable[[int], bool]:
        """A function that is fed one response's tokens in order, and says when to stop."""


@dataclass(frozen=True)
class Request:
    prompt_ids: Sequence[int]
    max_new_tokens: int  # counts `generated_ids` and the end token
    end_ids: frozenset[int] = frozenset()
    seed: int = 0  # from `noise_seed`
    generated_ids: Sequence[int] = ()  # an earlier, truncated response to continue
    stop: StopRule | None = None
    sampling: Sampling = Sampling()  # noqa: RUF009 (it is frozen)
    expects_turn: bool = False  # a later turn may continue it, so its pages are worth memory


@dataclass(frozen=True)
class Completion:
    index: int  # the id that `submit` gave its request
    token_ids: list[int]  # `generated_ids` included, and the token that ended it
    finish_reason: FinishReason


@dataclass(frozen=True)
class Continuation:
    """Tokens whose likelihood after a context is wanted. Neither part is empty."""

    context_ids: Sequence[int]
    token_ids: Sequence[int]


@dataclass(frozen=True)
class Likelihood:
    index: int  # of its continuation
    log_probability: float


Work = Request | Continuation
Result = Completion | Likelihood


def noise_seed(run_seed: int, prompt_ids: Sequence[int], sample: int) -> int:
    """A 63-bit seed that no batch, order or restart can change."""
    words = np.array([run_seed, sample, *prompt_ids], dtype="<i8")
    return int.from_bytes(hashlib.blake2b(words.tobytes(), digest_size=8).digest(), "little") >> 1
