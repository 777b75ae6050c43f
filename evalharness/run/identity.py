"""When one command is another try at an earlier one."""

import dataclasses

from evalharness.config.evaluate import RunConfig

# These change nothing but rounding.
NOISE_KEYS = ("batch_size", "compile", "cache_tokens", "gpu_memory", "gpus", "ray_address")
# The keys that our errors advise changing before a run is tried again.
_RETRY_KEYS = (*NOISE_KEYS, "reuse", "workers", "device", "dtype", "kernels", "max_new_tokens")
_RETRY_MODEL_KEYS = ("concurrency", "timeout", "api_key_env", "revision", "max_new_tokens")


def identity(config: RunConfig) -> str:
    """What a command must repeat, to take over the folder or the replies of an unfinished one."""
    values = dataclasses.asdict(config)
    for key in (*_RETRY_KEYS, "out", "log", "recorded", "speculate", "race", "dry_run"):
        values.pop(key, None)
    for model in filter(None, (values.get("model"), values["judge"])):
        for key in _RETRY_MODEL_KEYS:
            model.pop(key, None)
    return repr(values)
