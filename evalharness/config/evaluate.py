"""The keys of `python -m evalharness`. docs/configuration.md describes each."""

import re
from dataclasses import dataclass, field
from typing import Literal

from evalharness.config.dataset import DatasetConfig
from evalharness.config.judge import JUDGE, JudgeConfig
from evalharness.config.model import ModelConfig
from evalharness.config.prompt import PromptConfig
from evalharness.config.sampling import SamplingConfig, check_at_least, check_share
from evalharness.config.trackers import check_trackers
from evalharness.errors import UserError, require

MAX_WORKERS = 256


@dataclass(frozen=True)
class Recorded:
    """What a saved config's run was made from. None is not checked."""

    weights_hash: str | None = None
    dataset_hash: str | None = None
    grader_hash: str | None = None
    grader_version: str | None = None
    files: dict[str, str] = field(default_factory=dict)  # a digest for each of the user's files
    folder: str | None = None  # where the saved config was read


@dataclass(frozen=True)
class _Sections:
    """A base class, so that these fields come first in a saved config."""

    model: ModelConfig
    dataset: DatasetConfig
    prompt: PromptConfig


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What evaluating and grading share. Saved configs may lack some, so defaults stand here."""

    data_dir: str | None = None
    seed: int = 0
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    compile: bool = False
    speculate: bool = True
    kernels: Literal["fast", "plain"] = "fast"
    gpu_memory: float = 0.9
    cache_tokens: int | None = None
    gpus: int | Literal["all"] = 1
    ray_address: str | None = None
    runs: str = "runs"
    out: str | None = None
    reuse: bool = True
    workers: int | Literal["auto"] = "auto"  # grading processes
    sandbox: str = "auto"  # what confines a model's programs
    judge: JudgeConfig | None = None
    recorded: Recorded | None = None

    def check_run(self, grader: str | None) -> None:
        for key, floor in {"batch_size": 1, "cache_tokens": 1, "gpus": 1, "seed": 0}.items():
            check_at_least(key, getattr(self, key), floor)
        check_share("gpu_memory", self.gpu_memory)
        require(
            self.workers == "auto" or 1 <= self.workers <= MAX_WORKERS,
            f"workers must be auto or from 1 to {MAX_WORKERS}, not {self.workers}.",
        )
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UserError(f"device={self.device} is not auto, cpu, cuda, cuda:N or mps.")
        require(bool(self.runs) and self.out != "", "runs= and out= need a folder's name.")
        require(
            self.judge or grader != JUDGE,
            "The grader is a judge. Set judge.path= to a model, with judge.base_url= for a server.",
        )


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(RunConfig, SamplingConfig, _Sections):
    limit: int | None
    samples: int
    shots: int
    race: bool = False
    dry_run: bool = False
    log: list[str] = field(default_factory=list)  # trackers

    @property
    def asks_judge(self) -> bool:
        by_task = self.dataset.task and self.judge and not self.judge.only_grades
        return self.dataset.grader == JUDGE or bool(by_task)

    def __post_init__(self) -> None:
        self.check_sampling()
        for key, floor in {"limit": 1, "samples": 1, "shots": 0}.items():
            check_at_least(key, getattr(self, key), floor)
        self.check_run(self.dataset.grader)
        check_trackers(self.log)
        if self.model.served:
            require(
                (self.gpus, self.ray_address) == (1, None),
                "A server has its own devices. Leave out gpus= and ray_address=.",
            )
