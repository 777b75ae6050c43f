"""How tokens are drawn: the fields of a config, a request and a stored sample's key."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    """As in vLLM. Temperature 0 is greedy, and each other default changes nothing."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
