"""What to say of a key or a preset that does not exist."""

import difflib
import os
import re
from collections.abc import Collection

from evalharness.core.text import suggest
from evalharness.errors import UserError

# What lm-evaluation-harness, vLLM and transformers call our keys, and what to write instead.
_OTHER_NAMES = {
    "task": "dataset=NAME",
    "tasks": "dataset=NAME, or suite=[a,b] for several",
    "datasets": "dataset=NAME, or suite=[a,b] for several",
    "benchmark": "dataset=NAME",
    "num_fewshot": "shots=N",
    "fewshot": "shots=N",
    "fewshot_as_multiturn": "prompt.shots_as=chat",
    "system_prompt": "prompt.system=TEXT",
    "system_instruction": "prompt.system=TEXT",
    "until": "prompt.stop=[a,b]",
    "apply_chat_template": "model.chat=true",
    "pretrained": "model.path=",
    "checkpoint": "model.path=",
    "model_name": "model.path=",
    "model_args": "model.path= and the other model. keys, one by one",
    "peft": "model.adapter=",
    "lora": "model.adapter=",
    "enable_thinking": "model.thinking=",
    "chat_template_kwargs": "model.template_args=",
    "api_key": "model.api_key_env=NAME, where NAME is the variable that holds the key",
    "num_concurrent": "model.concurrency=",
    "gen_kwargs": "temperature=, top_p= and the rest, one by one",
    "do_sample": "temperature=, which is 0 for greedy decoding",
    "max_tokens": "max_new_tokens=",
    "max_gen_toks": "max_new_tokens=",
    "n": "samples=",
    "repeats": "samples=",
    "gpu_memory_utilization": "gpu_memory=",
    "data_parallel_size": "gpus=",
    "output_path": "out=",
    "output_dir": "out=",
    "log_samples": "out=; every run saves its samples",
}


def shown(text: str) -> str:
    """A mistyped name, in quotes, unless it could be a secret that was pasted in its place."""
    runs = re.findall(r"[A-Za-z0-9]{16,}", text)
    if len(text) > 80 or re.match(r"(sk|hf|sb)[-_]", text) or not all(map(_is_word, runs)):
        return "(not shown)"
    return f"'{text}'"


def _is_word(text: str) -> bool:
    return text.isalpha() and text.islower()


def key_advice(key: str, keys: Collection[str]) -> str:
    section, _, name = key.rpartition(".")
    other = _OTHER_NAMES.get(name, "")
    if other.partition("=")[0] in keys:
        return f"Write {other.replace('model.', 'judge.') if section == 'judge' else other}."
    # A judge has every key that the model has, and is seldom the one meant.
    keys = [one for one in keys if section == "judge" or not one.startswith("judge.")]
    if elsewhere := [one for one in keys if one.rpartition(".")[2] == name]:
        return f"Did you mean {' or '.join(elsewhere)}?"
    if difflib.get_close_matches(key, keys):
        return suggest(key, keys)
    siblings = suggest(key, [one for one in keys if one.rpartition(".")[0] == section] or keys)
    return siblings if len(siblings) < 200 else "--cfg job prints every key."


def unknown_option(group: str, option: str, options: Collection[str]) -> UserError:
    if option in options:
        advice = f"Its file must be named {option}.yaml."
    elif group == "suite":
        advice = f"{suggest(option, options)} Or list benchmarks, as in suite=[gsm8k,math500]."
    elif group == "dataset" and "," in option:
        advice = "Run several as suite=[a,b], or add -m to sweep over them."
    elif "," in option:
        advice = "Add -m to sweep over several."
    elif group == "dataset" and _is_hub_id(option):
        advice = f"{suggest(option.partition('/')[2], options)} A Hub id goes in dataset.hub=."
    elif group == "dataset" and option == "math":  # The nearest name is another benchmark.
        advice = "math500 is not the same. Give it as dataset.hub= or dataset.path=."
    elif group == "model" and option in ("hf", "vllm", "local-completions", "openai"):
        advice = "Name the model in model.path=, and its server, if any, in model.base_url=."
    elif group != "experiment" and ("/" in option or "." in option):
        advice = f"{suggest(option, options)} A path goes in {group}.path=."
    else:
        advice = suggest(option, options)
    name = f"'{option}'" if "/" in option and len(option) < 120 else shown(option)
    return UserError(f"There is no {group} {name}. {advice}")


def _is_hub_id(text: str) -> bool:
    is_file = os.path.exists(text) or re.search(r"\.(jsonl?|[ct]sv|parquet)$", text)  # noqa: PTH110
    return bool(re.fullmatch(r"[\w-]+/[\w.-]+", text)) and not is_file
