"""What a tracker is sent."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Point(NamedTuple):
    step: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Curve:
    source: str  # a training run, or a model that belongs to none
    points: list[Point]  # in step order

    @property
    def name(self) -> str:
        return "/".join(Path(self.source).parts[-2:]).lstrip("/")

    @property
    def id(self) -> str:
        """By which a later command finds the curve, to add to it."""
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]
