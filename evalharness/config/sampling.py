"""The keys that say how tokens are drawn, for the model and for a judge."""

from dataclasses import dataclass, fields
from typing import Any

from evalharness.core.sampling import Sampling
from evalharness.errors import require


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Sampling):
    max_new_tokens: int = 32768

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields of `Sampling`. Settings that draw alike are spelt alike, and share samples."""
        typed = {field.name: getattr(self, field.name) for field in fields(Sampling)}
        if self.greedy:
            return typed | {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        return typed | {"top_k": max(self.top_k, 0)}

    def check_sampling(self, prefix: str = "") -> None:
        for key, floor in {"max_new_tokens": 1, "temperature": 0, "top_k": -1}.items():
            check_at_least(prefix + key, getattr(self, key), floor)
        check_share(f"{prefix}top_p", self.top_p)
        ranges = {"min_p": (0, 1), "presence_penalty": (-2, 2), "frequency_penalty": (-2, 2)}
        for key, (low, high) in ranges.items():
            value = getattr(self, key)
            require(low <= value <= high, f"{prefix}{key}={value} must be from {low} to {high}.")
        require(
            self.repetition_penalty > 0,
            f"{prefix}repetition_penalty={self.repetition_penalty} must be above 0. 1 is none.",
        )


def check_at_least(key: str, value: object, floor: int) -> None:
    """Words such as `auto`, and None, pass."""
    if isinstance(value, int | float):
        require(value >= floor, f"{key}={value} is too low. It must be {floor} or more.")
        require(value < 2**63, f"{key}={value} is too high. It must be under 2^63.")


def check_share(key: str, value: float) -> None:
    require(0 < value <= 1, f"{key}={value} must be a share, above 0 and at most 1.")
