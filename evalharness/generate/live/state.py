"""Leaving a training run as it was: torch's and numpy's settings, and the model's modules."""

import contextlib
import copy
import ctypes
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn


@contextlib.contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Within it torch has its own defaults, whatever the caller's, and no draw counts."""
    devices = {parameter.device for parameter in model.parameters()}
    cards = [device.index for device in devices if device.type == "cuda"]
    with contextlib.ExitStack() as last_first:
        last_first.callback(_return_freed_memory)
        last_first.callback(np.random.set_state, np.random.get_state())
        last_first.callback(torch.set_num_threads, torch.get_num_threads())
        last_first.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            last_first.enter_context(torch.device("cpu"))
        if cards:  # An engine makes its card the current one.
            last_first.callback(torch.cuda.set_device, torch.cuda.current_device())
        last_first.enter_context(torch.random.fork_rng(cards, device_type="cuda"))
        last_first.enter_context(torch.inference_mode(False))
        last_first.enter_context(torch.no_grad())
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                last_first.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def for_inference(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has all its attributes back, such as a rope's table or a hook."""
    attributes = [vars(module) for module in model.modules()]
    inner = [one for each in attributes for one in each.values() if isinstance(one, dict)]
    before = [(one, copy.copy(one)) for one in (*attributes, *inner)]
    try:
        for module in model.modules():
            # A linear layer has no dropout, and in eval mode bitsandbytes repacks its weight.
            module.training &= isinstance(module, nn.Linear)
        if str(getattr(model.forward, "__module__", "")).startswith(
            "accelerate."
        ):  # It adds autocast.
            model.forward = vars(model).get("_original_forward", model.forward)
        yield
    finally:
        for one, items in before:
            one.clear()
            one.update(items)


def _return_freed_memory() -> None:
    """glibc would keep most of the weights' copy."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
