"""Loading a checkpoint with transformers, refusing what would leave weights at random."""

import pickle
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.pytorch_utils import Conv1D

from evalharness.checkpoint.adapter import CONFIG as ADAPTER_CONFIG
from evalharness.checkpoint.adapter import Adapter, read_adapter
from evalharness.checkpoint.files import WRAPPERS, read_json, weight_files
from evalharness.checkpoint.support import (
    auto_class,
    refuse_scales,
    refuse_unmerged,
    untrusted_code,
)
from evalharness.errors import UserError
from evalharness.generate import memory
from evalharness.generate.lora import Lora
from evalharness.generate.saved import open_tensors
from evalharness.generate.settings import EngineSettings

_LOADING_ERRORS = (
    *(ValueError, OSError, ImportError, RuntimeError, KeyError),
    *(SafetensorError, pickle.UnpicklingError),
)
_OWN_PART = re.compile(r"(\.experts\..*)?\.\w+$")  # of a tensor's name, after its module's


def load_model(folder: Path, settings: EngineSettings) -> Any:
    config = read_json(folder / "config.json")
    if (folder / ADAPTER_CONFIG).exists():
        raise UserError(f"Move the adapter out of {folder}: transformers would load it unasked.")
    is_built_in = config["model_type"] in transformers.CONFIG_MAPPING
    if config.get("auto_map") and not is_built_in and not settings.trust_remote_code:
        raise untrusted_code(folder)
    transformers.logging.disable_progress_bar()
    loader: Any = getattr(transformers, auto_class(folder))
    try:
        model, report = loader.from_pretrained(
            folder,
            dtype=getattr(torch, settings.dtype),
            device_map=settings.device if config.get("quantization_config") else None,
            trust_remote_code=settings.trust_remote_code,
            key_mapping={rf"(?<!\w){wrapper}\.": "" for wrapper in WRAPPERS},
            ignore_mismatched_sizes=True,  # They are refused below, by name.
            output_loading_info=True,
        )
        _check_weights(folder, model, report)
        if not config.get("quantization_config"):
            model.to(settings.device)
        _leave_the_files(model)
    except _LOADING_ERRORS as error:
        with ExitStack() as files:  # This names a damaged file, which transformers does not.
            open_tensors(weight_files(folder), files)
        cause = str(error).strip().partition("\n")[0][:400]
        if memory.ran_out(error) and settings.device.startswith("cuda"):
            needed = sum(file.stat().st_size for file in weight_files(folder))
            each = torch.cuda.mem_get_info(settings.device)[1]
            cause = f"out of memory. {memory.more_cards(needed, each)}"
        raise UserError(f"transformers can't load {folder} on {settings.device}: {cause}") from None
    if settings.adapter:
        _merge(model, read_adapter(Path(settings.adapter)))
    # The checkpoint's own would add its penalties, and stop at its end tokens.
    model.generation_config = transformers.GenerationConfig()
    return model.eval().requires_grad_(False)


def _leave_the_files(model: Any) -> None:
    """Tensors that needed no conversion are views of files, which a trainer may overwrite."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu and type(tensor.data) is torch.Tensor:  # not a quantiser's own kind
            tensor.data = tensor.data.clone()


def _check_weights(folder: Path, model: Any, report: dict[str, Any]) -> None:
    """Extra parts, such as a vision tower, are left out. Extra layers mean the wrong config."""
    # transformers only warns of a method that it lacks, or of scales under other names.
    modules, unused = dict(model.named_modules()), sorted(report["unexpected_keys"])
    refuse_scales(folder, (one for one in unused if _OWN_PART.sub("", one) in modules))
    refuse_unmerged(folder, unused)
    kinds = {re.sub(r"\d+", "", name) for name, _ in model.named_parameters()}
    faults = [f"lacks {name}" for name in sorted(report["missing_keys"])]
    faults += [f"has {name} in another shape" for name, *_ in sorted(report["mismatched_keys"])]
    # A multi-token predictor is saved as one more layer, which plain decoding does not use.
    if not getattr(model.config, "num_nextn_predict_layers", 0):
        extra = (name for name in report["unexpected_keys"] if re.sub(r"\d+", "", name) in kinds)
        faults += [f"holds {name}, which the model has no place for" for name in sorted(extra)]
    if faults:
        raise UserError(
            f"The checkpoint in {folder} {faults[0]}. Its weights and config.json disagree: "
            "save it again with `save_pretrained`."
        )


@torch.no_grad()
def _merge(model: Any, adapter: Adapter) -> None:
    rows = len(model.get_input_embeddings().weight)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    embedding = model.get_input_embeddings().weight
    embedding_name = next(name for name, one in parameters.items() if one is embedding)
    tied = {name: embedding_name for name, one in parameters.items() if one is embedding}
    vocab = adapter.vocab(rows)
    with ExitStack() as files:
        lora = Lora(adapter, files)
        for name in list(parameters):
            path, _, kind = name.rpartition(".")
            module, base = model.get_submodule(path), parameters.pop(name)
            if base.ndim == 3 and kind != "weight":
                siblings = [one for one, _ in module.named_parameters(recurse=False)]
                transposed = getattr(module, "is_transposed", False)
                merged = lora.merged_experts(name, base, siblings, transposed)
            else:
                merged = lora.merged(name, base, isinstance(module, Conv1D), tied.get(name))
            shape = list(base.shape)
            if module in (model.get_input_embeddings(), model.get_output_embeddings()):
                shape[0] += vocab - rows
            if list(merged.shape) != shape:
                raise UserError(
                    f"With {adapter.weights}, {name} is {list(merged.shape)}, not {shape}. "
                    "Check that model.path is the adapter's base."
                )
            if merged is not base:  # A new parameter, so that one tied to it keeps its value.
                setattr(module, kind, torch.nn.Parameter(merged.contiguous()))
        lora.check_all_merged()
    model.config.get_text_config().vocab_size += vocab - rows
