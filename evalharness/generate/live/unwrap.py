"""The language model inside what a trainer holds, and the states in which it can't be evaluated."""

import sys
from typing import Any

from torch import nn

from evalharness.checkpoint.files import WRAPPERS
from evalharness.errors import UserError, require

_SAVE_IT = "Save a checkpoint, and evaluate that with model.path=FOLDER."
# These act in the peft model's own forward pass, or add virtual tokens there.
_OUTSIDE_THE_LAYERS = ("XLORA", "POLY")


def language_model(given: Any) -> Any:
    """Without DDP's, torch.compile's, TRL's and peft's wrappers. Its adapters' layers stay."""
    transformers = sys.modules.get("transformers")
    model = given
    while isinstance(model, nn.Module):
        _refuse_outer_adapters(model)
        if transformers and isinstance(model, transformers.PreTrainedModel):
            _require_decoder(model)
            _require_whole(model)
            _require_settled_adapters(model)
            return model
        inner = [*WRAPPERS]
        if type(model).__module__.startswith("peft."):
            inner += ["base_model", "model"]
        model = next((model._modules[name] for name in inner if name in model._modules), None)
    raise UserError(
        f"model= takes a transformers or peft model, or a preset's name, not a "
        f"{type(given).__name__}. Give a checkpoint as model.path=FOLDER."
    )


def _require_decoder(model: Any) -> None:
    require(
        model.can_generate() and not model.config.is_encoder_decoder,
        f"{type(model).__name__} is not a decoder-only language model with its head. Give one "
        "from AutoModelForCausalLM.",
    )


def _require_whole(model: Any) -> None:
    for name, parameter in model.named_parameters():
        is_flat = "_flat_param" in name or (name.endswith("proj.weight") and parameter.ndim == 1)
        is_empty = hasattr(parameter, "ds_id") and not parameter.numel()
        require(
            not (is_flat or is_empty or hasattr(parameter, "placements")),
            f"This process holds only a shard of {name}, as under FSDP, ZeRO-3 or tensor "
            f"parallelism, and a model in memory must be whole. {_SAVE_IT}",
        )
        require(
            not parameter.is_meta or hasattr(model, "hf_device_map"),
            f"{name} is on the meta device, so it has no values. Load the weights first.",
        )


def _require_settled_adapters(model: Any) -> None:
    """peft's next forward pass would unmerge them, and so change the weights."""
    for module in model.modules():
        require(
            not (vars(module).get("merged_adapters") and module.disable_adapters),
            "The adapters are disabled, but still merged. Call model.unmerge_adapter() first.",
        )


def _refuse_outer_adapters(model: Any) -> None:
    for config in getattr(model, "peft_config", {}).values():
        kind = config.peft_type.value
        kind = "aLoRA" if getattr(config, "alora_invocation_tokens", None) else kind
        require(
            not (config.is_prompt_learning or kind in ("aLoRA", *_OUTSIDE_THE_LAYERS)),
            f"No back end here runs {kind} adapters. Serve the model, and set model.base_url=.",
        )
