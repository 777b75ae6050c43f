"""The keys of `python -m evalharness`. docs/configuration.md describes each."""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalharness.config.command import Command
from evalharness.errors import UserError

HELP = """
Evaluate a language model: generate answers to a dataset's problems, grade them, save the run.

  python -m evalharness experiment=demo                  a small model on built-in problems
  python -m evalharness model=reasoning dataset=math500  Qwen3-0.6B on MATH-500 (the default)
  python -m evalharness model.path=ckpts/step-500 dataset.path=mine.csv
  python -m evalharness -m prompt=boxed,plain,direct     -m sweeps, and compares the cells

What to evaluate:
  model.path=      any Hub id or folder; alone, it is greedy with up to 32,768 new tokens
  model.thinking=  true or false          model.chat=     false sends raw text
  model.adapter=   a LoRA adapter         model.backend=  auto, native or transformers
  model.base_url=  an OpenAI-compatible server, with model.api_key_env= naming its key's variable
  dataset.path=    JSONL, JSON, Parquet, CSV or TSV with `problem` and `answer` columns
  dataset.scoring= generate, or likelihood for multiple choice (acc and acc_norm)
  dataset.grader=  math, exact, letter, or your own as file.py:function
  data_dir=        a folder whose <dataset>.jsonl is read instead of the Hub's copy
  prompt.path=     a text file with {problem} in it       prompt.system=  a system prompt
  limit=           the first N problems   samples=  samples a problem   shots=  few-shot examples

How:
  max_new_tokens=  temperature= (0 is greedy)  top_p=  top_k=  seed=
  device=          auto, cpu, cuda, cuda:1 or mps         dtype=  auto, float32, bfloat16, float16
  batch_size=      the most rows at once, or auto         gpu_memory=  compile=
  gpus=            spread over N GPUs, or all             ray_address=  over a Ray cluster
  -m hydra/launcher=submitit_slurm                        send a sweep's cells to Slurm

Where:
  runs=            the root of all results, `runs`        out=    this run's folder
  reuse=false      generate again; otherwise stored samples are reused, so a rerun resumes
"""


@dataclass(frozen=True)
class ModelConfig:
    path: str
    name: str | None = None
    revision: str | None = None
    chat: bool | None = None  # None uses the chat template if there is one
    thinking: bool | None = None  # None leaves it to the template
    end_tokens: list[str] = field(default_factory=list)  # beside the checkpoint's own
    backend: Literal["auto", "native", "transformers", "openai"] = "auto"
    adapter: str | None = None
    trust_remote_code: bool = False
    base_url: str | None = None
    api_key_env: str | None = None  # None sends no key, so none reaches a server unasked
    concurrency: int = 32
    timeout: float | None = None  # seconds for one request; None grows with the cap

    def __post_init__(self) -> None:
        _require(bool(self.path.strip()), "model.path is empty. Give a Hub id or a folder.")
        _require(self.timeout is None or self.timeout > 0, "model.timeout must be above 0 seconds.")
        if self.base_url is None:
            advice = "Set model.base_url=, as in http://localhost:8000/v1."
            _require(self.backend != "openai", f"model.backend=openai needs a server. {advice}")
            _require(not self.api_key_env, f"model.api_key_env is for a server. {advice}")
            return
        from evalharness.generate.backends.server import check_base_url

        check_base_url(self.base_url)  # Here, before a sweep can print or save a password in it.
        _require(
            self.backend in ("auto", "openai"),
            f"model.backend={self.backend} runs on this machine. Leave it or model.base_url out.",
        )
        _require(
            not self.adapter,
            "A server loads its own adapters. Give model.path= the name that it serves one under.",
        )
        _require(
            not self.end_tokens, "A server takes no model.end_tokens. Use prompt.stop= instead."
        )

    @property
    def served(self) -> bool:
        return self.base_url is not None

    @property
    def label(self) -> str:
        if self.name or self.served:
            return self.name or self.path
        return "+".join(_short_name(path) for path in (self.path, self.adapter) if path)


@dataclass(frozen=True)
class DatasetConfig:
    name: str | None = None
    path: str | None = None
    train_path: str | None = None
    hub: str | None = None
    subset: str | None = None
    split: str = "test"
    train_subset: str | None = None
    train_split: str | None = None
    revision: str | None = None
    problem_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    solution_column: str | None = None
    choices_column: str | list[str] | None = None  # a list names one column for each choice
    answer_as: Literal["auto", "letter", "text", "from_0", "from_1"] = "auto"
    shots_by: str | None = None  # examples share the problem's value of this column
    rewrite: Literal["hellaswag", "mmlu_pro"] | None = None
    shuffle_choices: bool = False
    scoring: Literal["generate", "likelihood"] = "generate"
    metric: Literal["acc", "acc_norm"] = "acc"  # which is a likelihood run's accuracy
    likelihood_prompt: str = "qa"
    grader: str | None = None  # None is `letter` for problems with choices, and else `math`
    built_in: bool = False  # the starter problems

    def __post_init__(self) -> None:
        has_source = self.path or self.hub or self.name
        _require(bool(has_source), "The dataset has no source. Set dataset.path= or dataset.hub=.")

    @property
    def label(self) -> str:
        return self.name or (Path(self.path).stem if self.path else str(self.hub).split("/")[-1])


@dataclass(frozen=True)
class PromptConfig:
    name: str | None = None
    path: str | None = None
    template: str | None = None
    system: str | None = None
    stop: list[str] = field(default_factory=list)
    shots_as: Literal["auto", "plain", "chat"] = "auto"

    def __post_init__(self) -> None:
        has_text = bool(self.path) or self.template is not None
        _require(has_text, "The prompt has no text. Set prompt.path= or prompt.template=.")
        _require(all(self.stop), "prompt.stop holds an empty string, which would stop at once.")

    @property
    def label(self) -> str:
        return self.name or (Path(self.path).stem if self.path else "custom")


@dataclass(frozen=True)
class EvaluateConfig:
    model: ModelConfig
    dataset: DatasetConfig
    prompt: PromptConfig
    data_dir: str | None
    limit: int | None
    samples: int
    shots: int
    max_new_tokens: int
    temperature: float
    top_p: float
    top_k: int
    seed: int
    device: str
    dtype: Literal["auto", "float32", "bfloat16", "float16"]
    batch_size: int | Literal["auto"]
    compile: bool
    kernels: Literal["fast", "plain"]
    gpu_memory: float
    cache_tokens: int | None
    gpus: int | Literal["all"]
    ray_address: str | None
    runs: str
    out: str | None
    reuse: bool

    def __post_init__(self) -> None:
        floors = dict.fromkeys(["limit", "samples", "max_new_tokens", "batch_size"], 1)
        floors |= {
            "cache_tokens": 1,
            "gpus": 1,
            "shots": 0,
            "temperature": 0,
            "top_k": 0,
            "seed": 0,
        }
        for key, floor in floors.items():
            value = getattr(self, key)
            if isinstance(value, int | float):
                _require(value >= floor, f"{key}={value} is too low. It must be {floor} or more.")
                _require(value < 2**63, f"{key}={value} is too high. It must be under 2^63.")
        for key in ("top_p", "gpu_memory"):
            value = getattr(self, key)
            _require(0 < value <= 1, f"{key}={value} must be a share, above 0 and at most 1.")
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UserError(f"device={self.device} is not auto, cpu, cuda, cuda:N or mps.")
        _require(bool(self.runs) and self.out != "", "runs= and out= need a folder's name.")
        if self.model.served:
            _require(
                self.dataset.scoring == "generate",
                "A server gives no likelihoods of choices. Use dataset.scoring=generate.",
            )
            _require(
                (self.gpus, self.ray_address) == (1, None),
                "A server has its own devices. Leave out gpus= and ray_address=.",
            )

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1


def checkpoints_matching(pattern: str) -> list[str]:
    """The folders that a glob names, in step order: checkpoint-200 before checkpoint-1000."""
    expanded = Path(pattern).expanduser()
    if not re.search(r"[*?\[]", pattern) or expanded.exists():
        return [pattern]
    folders = [path for path in glob.glob(str(expanded)) if Path(path).is_dir()]  # noqa: PTH207
    _require(bool(folders), f"No folder matches {pattern}.")
    return sorted(folders, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def _suited_prompt(config: EvaluateConfig) -> dict[str, str]:
    """The default prompt asks for a boxed answer, which is no way to put a multiple choice."""
    dataset = config.dataset
    if config.prompt.label != "boxed":
        return {}
    if dataset.scoring == "likelihood":
        return {"prompt": dataset.likelihood_prompt}
    return {} if dataset.choices_column in (None, "none") else {"prompt": "letter"}


def _short_name(path: str) -> str:
    """A Hub id, or a folder's last two parts."""
    folder = Path(path).expanduser()
    if not folder.exists():
        return path
    folder = folder.resolve() if ".." in folder.parts else folder.absolute()
    return "/".join(folder.parts[1:][-2:])


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


COMMAND = Command(
    "evaluate",
    EvaluateConfig,
    HELP,
    implies={
        "model.path": "checkpoint",
        "dataset.path": "file",
        "dataset.hub": "hub",
        "prompt.path": "file",
        "prompt.template": "custom",
    },
    named_by_option=frozenset({"dataset", "prompt"}),
    suits=_suited_prompt,
    expands={"model.path": checkpoints_matching, "model.adapter": checkpoints_matching},
)
