"""The tensors in a checkpoint's files, each read when it is asked for."""

import pickle
import zipfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from evalharness.checkpoint.files import unwrapped
from evalharness.errors import UserError

Saved = dict[str, Callable[[], Tensor]]


def open_tensors(paths: Sequence[Path], files: ExitStack) -> Saved:
    """By name, less what training wrapped the model in. They are mapped until `files` closes."""
    saved: Saved = {}
    for path in paths:
        try:
            if path.suffix == ".safetensors":
                file = files.enter_context(safe_open(path, framework="pt"))
                names, read = file.keys(), file.get_tensor
            else:
                tensors = _unpickle(path)
                names, read = tensors.keys(), tensors.get
        except (SafetensorError, OSError, RuntimeError) as error:
            raise UserError(f"Cannot read {path}: {error}. Copy or save it again.") from None
        saved |= {unwrapped(name): partial(read, name) for name in names}
    return saved


def _unpickle(path: Path) -> dict[str, Tensor]:
    zipped = zipfile.is_zipfile(path)  # Only torch's present format can be mapped.
    try:
        loaded = torch.load(path, map_location="cpu", mmap=zipped, weights_only=True)
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        if not (zipped and isinstance(error, pickle.UnpicklingError)):
            cause = getattr(error, "strerror", None) or "it is cut short, or is not torch's"
            raise UserError(f"Cannot read {path}: {cause}. Copy or save it again.") from None
        raise UserError(
            f"{path} is a pickle of more than tensors, and loading it could run code. "
            "Save the weights as safetensors."
        ) from None
    if not isinstance(loaded, dict) or not all(map(torch.is_tensor, loaded.values())):
        raise UserError(f"{path} is not a model's state dict. Save it with `save_pretrained`.")
    return loaded
