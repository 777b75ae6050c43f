"""Rotary position embeddings: their frequencies, and the ways of stretching them."""

import math
from typing import Any

from evalharness.checkpoint.architecture import Rope
from evalharness.checkpoint.families.config import Config

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
_PART = "partial_rotary_factor"
_ORIGINAL = "original_max_position_embeddings"
_YARN_KEYS = {
    *("type", "rope_type", "rope_theta", _PART, "factor", _ORIGINAL),
    *("mrope_section", "mrope_interleaved"),  # For text, their three positions are equal.
    *("beta_fast", "beta_slow", "truncate", "attention_factor", "mscale", "mscale_all_dim"),
}


def rope_settings(config: Config) -> dict[str, Any]:
    """transformers 4 writes `rope_scaling` beside `rope_theta`; 5 writes `rope_parameters`."""
    written = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_theta": config.values.get("rope_theta", 10_000.0), **written}


def rope_settings_by_type(
    config: Config, sliding_theta: float | None = None
) -> dict[str, dict[str, Any]]:
    """For families that stretch only their full attention, unless the config says otherwise."""
    by_type = config.get("rope_parameters") or {}
    if FULL in by_type or SLIDING in by_type:
        full = {"rope_theta": config.get("rope_theta"), **(by_type.get(FULL) or {})}
        full |= config.get("rope_scaling") or {}
    else:
        full = rope_settings(config)
    sliding = {"rope_theta": sliding_theta or full["rope_theta"], **(by_type.get(SLIDING) or {})}
    return {FULL: full, SLIDING: sliding}


def read_rope(config: Config, settings: dict[str, Any], head_dim: int, partial: bool) -> Rope:
    """`partial` is whether the family can turn just a part of each head."""
    rope = Config(config.folder, settings)
    rope.refuse_unimplemented()
    if FULL in settings or SLIDING in settings:
        raise config.unsupported("rope_parameters")
    kind, theta = rope.get("rope_type") or rope.get("type") or "default", rope.number("rope_theta")
    part = rope.number(_PART, config.number(_PART, 1.0))
    turned = int(head_dim * part)
    if part > 1 or (part < 1 and kind != "proportional" and (not partial or turned % 2)):
        raise config.unsupported(_PART, part)
    if kind == "proportional":  # The whole head's frequencies, of which the slow ones are 0.
        fast = [theta ** (-2 * pair / head_dim) for pair in range(turned // 2)]
        stretched = [frequency / rope.number("factor", 1.0) for frequency in fast]
        return Rope((*stretched, *[0.0] * (head_dim // 2 - len(fast))))
    frequencies = [theta ** (-channel / turned) for channel in range(0, turned, 2)]
    if kind == "default":
        return Rope(tuple(frequencies))
    if kind == "linear":
        return Rope(tuple(frequency / rope.number("factor") for frequency in frequencies))
    if kind == "llama3":
        return Rope(tuple(_llama3(frequency, rope, config) for frequency in frequencies))
    if kind == "yarn":
        return _yarn(frequencies, rope, config)
    raise config.unsupported("rope_scaling.rope_type", kind)


def _stretched(frequency: float, factor: float, kept: float) -> float:
    """Slow channels are stretched by `factor`, fast ones kept, and those between are blended."""
    kept = min(max(kept, 0.0), 1.0)
    return frequency * (kept + (1 - kept) / factor)


def _original_context(rope: Config, config: Config) -> float:
    """As in transformers, one that is stated outside the rope's settings wins."""
    stated = config.number("max_position_embeddings")
    return config.number(_ORIGINAL, rope.number(_ORIGINAL, stated))


def _llama3(frequency: float, rope: Config, config: Config) -> float:
    turns = _original_context(rope, config) * frequency / math.tau
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    kept = (turns - low) / (high - low) if high > low else turns > low
    return _stretched(frequency, rope.number("factor"), kept)


def _yarn(frequencies: list[float], rope: Config, config: Config) -> Rope:
    if name := min(rope.values.keys() - _YARN_KEYS, default=None):
        raise config.unsupported(f"rope_scaling.{name}", rope.get(name))
    original, pairs = _original_context(rope, config), len(frequencies)
    factor = rope.number("factor", config.number("max_position_embeddings") / original)

    def pair_with(turns: float) -> float:
        """The pair of channels that turns this often within the original context."""
        return pairs * math.log(original / (turns * math.tau), rope.number("rope_theta"))

    def growth(rate: float) -> float:
        return 1 + 0.1 * rate * math.log(max(factor, 1))

    first, last = pair_with(rope.number("beta_fast", 32)), pair_with(rope.number("beta_slow", 1))
    if rope.values.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    elif FULL in (config.get("rope_parameters") or {}):  # transformers would ignore it there.
        raise rope.unsupported("truncate")
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    blended = tuple(
        _stretched(frequency, factor, kept=1 - (pair - first) / (last - first or 0.001))
        for pair, frequency in enumerate(frequencies)
    )
    scale = growth(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        scale = growth(rope.number("mscale")) / growth(rope.number("mscale_all_dim"))
    return Rope(blended, rope.number("attention_factor", scale))
