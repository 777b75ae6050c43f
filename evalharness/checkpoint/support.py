"""Which back end runs a checkpoint, and the sizes that any family's config.json gives."""

import re
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evalharness.checkpoint.families import read_architecture
from evalharness.checkpoint.families.config import Config, UnsupportedModel
from evalharness.checkpoint.files import read_json
from evalharness.core.text import install_command
from evalharness.errors import UserError, require

INSTALL_TRANSFORMERS = install_command("transformers")
QUANTISATION = "hf_quant_config.json"  # where NVIDIA's Model Optimizer describes its work
_UNREAD_SCALES = (
    "No back end here applies this quantisation's scales. Evaluate the unquantised model, or serve "
    "this one with vLLM or SGLang and set model.base_url=."
)
_SCALES = re.compile(r"(weight_scale\w*|scale_inv|scale_weight|[._]scales|\.SCB|\.absmax)$")

# transformers has always had these families, so their own code is there to differ from it.
_ALWAYS_BUILT_IN = ("llama", "qwen2", "qwen3")
# Heads that predict no next token. transformers would put a random or a stale one in their place.
_OTHER_HEADS = ("Classification", "ForMaskedLM", "ForQuestionAnswering", "ForRewardModel")


def native_gap(folder: Path) -> str | None:
    """The setting, as `name=value`, that our own engine lacks for this checkpoint."""
    _refuse_described_scales(folder)
    try:
        read_architecture(folder)
    except UnsupportedModel as error:
        _refuse_other_kinds(folder)
        return error.setting
    return None


def choose_backend(folder: Path, wanted: str, trust_remote_code: bool) -> str:
    """`native`, `transformers` or `vllm`, for a `model.backend` that may be `auto`."""
    if wanted == "vllm":
        require(find_spec("vllm"), f"model.backend=vllm needs vLLM: {install_command('vllm')}.")
        return wanted
    gap, config = native_gap(folder), read_json(folder / "config.json")
    if wanted == "native" or (wanted == "auto" and not gap):
        read_architecture(folder)
        return "native"
    _require_transformers(folder, gap)
    if (
        config.get("auto_map")
        and config["model_type"] in _ALWAYS_BUILT_IN
        and not trust_remote_code
    ):
        raise untrusted_code(folder)
    return "transformers"


def check_transformers(folder: Path) -> None:
    """Refuse, before its weights are downloaded, a model that transformers has no class for."""
    _require_transformers(folder, native_gap(folder))
    auto_class(folder)


def auto_class(folder: Path) -> str:
    """The name of the class that loads this model as one that writes text."""
    from transformers.models.auto import modeling_auto

    config = read_json(folder / "config.json")
    family, own = config["model_type"], config.get("auto_map") or {}
    for name, families in {
        "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }.items():
        if family in families or name in own:
            return name
    raise UserError(
        f"{folder / 'config.json'} sets model_type={family}, for which transformers "
        f"{metadata.version('transformers')} has no language model. Upgrade transformers, or "
        "serve the model and set model.base_url=."
    )


def refuse_scales(folder: Path, unused: Iterable[str]) -> None:
    """Quantised weights without their scales are just numbers of the wrong size."""
    for name in unused:
        if _SCALES.search(name):
            raise UserError(f"The checkpoint in {folder} holds {name}. {_UNREAD_SCALES}")


def refuse_unmerged(folder: Path, names: Iterable[str]) -> None:
    if any(".lora_" in name for name in names):
        raise UserError(
            f"{folder} holds a model with its LoRA layers unmerged. Save the adapter alone with "
            "peft's `save_pretrained`, and give that folder."
        )


def untrusted_code(folder: Path) -> UserError:
    return UserError(
        f"{folder / 'config.json'} sets auto_map: the model comes with its own Python code. "
        "Read that code, and set model.trust_remote_code=true to run it."
    )


def vllm_version() -> str:
    """Its builds for other hardware go by other names."""
    return metadata.version(metadata.packages_distributions()["vllm"][0])


def context_length(folder: Path) -> int:
    return Config(folder, _text_config(folder)).context


def vocab_size(folder: Path) -> int | None:
    return _text_config(folder).get("vocab_size")


def _require_transformers(folder: Path, gap: str | None) -> None:
    if not find_spec("transformers") or _transformers_version() < (5, 6):
        cause = "model.backend=transformers"
        if gap:
            cause = f"{folder / 'config.json'} sets {gap}, which our engine lacks. It"
        raise UserError(f"{cause} needs transformers 5.6 or later: {INSTALL_TRANSFORMERS}.")


def _refuse_described_scales(folder: Path) -> None:
    described = read_json(folder / QUANTISATION)
    method = (described.get("quantization") or described).get("quant_algo")
    if method and not read_json(folder / "config.json").get("quantization_config"):
        raise UserError(f"{folder / QUANTISATION} sets quant_algo={method}. {_UNREAD_SCALES}")


def _transformers_version() -> tuple[int, ...]:
    return tuple(map(int, metadata.version("transformers").split(".")[:2]))


def _text_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    return config | (config.get("text_config") or {})


def _refuse_other_kinds(folder: Path) -> None:
    config = read_json(folder / "config.json")
    classes = config.get("architectures") or []
    if not config.get("model_type"):
        raise UserError(f"{folder / 'config.json'} lacks 'model_type'. Save the model again.")
    if config.get("is_encoder_decoder") or any(name.endswith(_OTHER_HEADS) for name in classes):
        raise UserError(
            f"{folder / 'config.json'} sets architectures={classes}, which is not a decoder-only "
            "language model. No back end runs it."
        )
