"""The families that our own engine runs. Each is a function from a config to an architecture."""

from collections.abc import Callable
from pathlib import Path

from evalharness.checkpoint.architecture import Architecture
from evalharness.checkpoint.families import (
    gemma,
    gemma4,
    gpt_oss,
    granite,
    llama,
    mistral,
    olmo,
    quantisation,
    qwen,
    smollm,
)
from evalharness.checkpoint.families.config import Config
from evalharness.checkpoint.families.parts import text_side
from evalharness.checkpoint.files import read_json

# By `model_type`: the class in transformers that it equals, and its function.
FAMILIES: dict[str, tuple[str, Callable[[Config], Architecture]]] = {
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        text_side(gemma.gemma3_text, "gemma3_text", tied=True),
    ),
    "gemma3_text": ("Gemma3ForCausalLM", gemma.gemma3_text),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        text_side(gemma4.gemma4_text, "gemma4_text", tied=True),
    ),
    "gemma4_text": ("Gemma4ForCausalLM", gemma4.gemma4_text),
    "gemma4_unified": (
        "Gemma4UnifiedForConditionalGeneration",
        text_side(gemma4.gemma4_unified_text, "gemma4_unified_text", tied=True),
    ),
    "gemma4_unified_text": ("Gemma4UnifiedForCausalLM", gemma4.gemma4_unified_text),
    "gpt_oss": ("GptOssForCausalLM", gpt_oss.gpt_oss),
    "granite": ("GraniteForCausalLM", granite.granite),
    "granitemoe": ("GraniteMoeForCausalLM", granite.granite_moe),
    "llama": ("LlamaForCausalLM", llama.llama),
    "ministral": ("MinistralForCausalLM", mistral.mistral),
    "mistral": ("MistralForCausalLM", mistral.mistral),
    "mixtral": ("MixtralForCausalLM", mistral.mixtral),
    "olmo2": ("Olmo2ForCausalLM", olmo.olmo2),
    "olmo3": ("Olmo3ForCausalLM", olmo.olmo3),
    "qwen2": ("Qwen2ForCausalLM", qwen.qwen2),
    "qwen3": ("Qwen3ForCausalLM", qwen.qwen3),
    "qwen3_5": (
        "Qwen3_5ForConditionalGeneration",
        text_side(qwen.qwen3_5_text, "qwen3_5_text", tied=False),
    ),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        text_side(qwen.qwen3_5_moe_text, "qwen3_5_moe_text", tied=False),
    ),
    "qwen3_5_moe_text": ("Qwen3_5MoeForCausalLM", qwen.qwen3_5_moe_text),
    "qwen3_5_text": ("Qwen3_5ForCausalLM", qwen.qwen3_5_text),
    "qwen3_moe": ("Qwen3MoeForCausalLM", qwen.qwen3_moe),
    "smollm3": ("SmolLM3ForCausalLM", smollm.smollm3),
}


def read_architecture(folder: Path) -> Architecture:
    return architecture_of(Config(folder, read_json(folder / "config.json")))


def architecture_of(config: Config) -> Architecture:
    if config.get("model_type") not in FAMILIES:
        raise config.unsupported("model_type")
    model_class, family = FAMILIES[config.get("model_type")]
    # FSDP saves the class under a prefixed name.
    if any(not name.endswith(model_class) for name in config.get("architectures") or []):
        raise config.unsupported("architectures")
    config.without(quantisation.KEY).refuse_unimplemented()
    return quantisation.with_quantisation(family(config), config)
