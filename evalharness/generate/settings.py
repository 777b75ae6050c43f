"""Where and how an engine runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineSettings:
    device: str = "cpu"  # as `hardware.choose_device` gives it
    dtype: str = "float32"  # as `hardware.choose_dtype` gives it
    batch_size: int | None = None  # None fits it to the device
    compile: bool = False
    speculate: bool = True  # It never changes a token.
    kernels: str = "fast"  # or "plain": torch alone
    gpu_memory: float = 0.9
    cache_tokens: int | None = None  # a limit on the KV cache, below what memory allows
    backend: str = "native"  # or "transformers", or "vllm"
    adapter: str | None = None  # a LoRA adapter's folder
    trust_remote_code: bool = False
    tensor_parallel: int = 1  # cards that vLLM splits the model over
    vllm_args: str = "{}"  # as JSON
