"""Everything about a run that is known before its weights load, and so every early error."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalharness.checkpoint.architecture import weight_files
from evalharness.checkpoint.locate import Checkpoint
from evalharness.checkpoint.responses import StopStrings, opens_thinking
from evalharness.config.evaluate import EvaluateConfig
from evalharness.data.datasets import Dataset, load_dataset
from evalharness.data.problems import Problem
from evalharness.data.prompts import Layout, Prompt, choose_layout, make_prompts, read_template
from evalharness.errors import UserError
from evalharness.generate.hardware import choose_device, choose_dtype
from evalharness.generate.requests import NUMERICS_VERSION, Request, Sampling, noise_seed
from evalharness.generate.settings import EngineSettings
from evalharness.results.fingerprint import Stamp, fingerprint, stamp
from evalharness.results.store import store_root
from evalharness.workbench import Workbench

MAX_ROWS = 5_000_000


@dataclass(frozen=True, slots=True)
class Task:
    """One sample of one problem: a row of the results."""

    problem: Problem
    sample: int
    prompt: Prompt
    ending: StopStrings
    request: Request


@dataclass(frozen=True)
class Plan:
    config: EvaluateConfig
    dataset: Dataset
    checkpoint: Checkpoint
    layout: Layout
    engine: EngineSettings
    sampling: Sampling
    tasks: list[Task]
    stamps: list[Stamp]  # of the model's files, from before they were hashed
    weights_hash: str
    tokenizer_hash: str

    @property
    def greedy(self) -> bool:
        return self.sampling.temperature == 0 or self.sampling.top_k == 1

    @property
    def conditions(self) -> dict[str, Any]:
        """All that decides a sample's tokens, but for its prompt and its seed."""
        return {
            "weights": self.weights_hash,
            "tokenizer": self.tokenizer_hash,
            "end_ids": sorted(self.tasks[0].request.end_ids),
            "stop": sorted(set(self.config.prompt.stop)),
            "sampling": dataclasses.asdict(self.sampling),
            "backend": "native",
            "kernels": self.engine.kernels,
            "numerics": NUMERICS_VERSION,
            "device": self.engine.device.partition(":")[0],
            "dtype": self.engine.dtype,
        }


def make_plan(config: EvaluateConfig, workbench: Workbench) -> Plan:
    template = read_template(config.prompt)
    engine = _engine_settings(config)
    dataset = load_dataset(config.dataset, config.data_dir, config.limit, config.shots)
    if (rows := len(dataset.problems) * config.samples) > MAX_ROWS:
        raise UserError(
            f"A run holds {MAX_ROWS:,} samples, not {rows:,}. Lower samples= or limit=."
        )
    checkpoint = workbench.checkpoint(config.model)
    layout = choose_layout(template, config.prompt, config.model, checkpoint.tokenizer)
    sampling = Sampling(config.temperature, config.top_k, config.top_p)
    tasks = _tasks(config, dataset, checkpoint, layout)
    files = [checkpoint.folder / "config.json", *weight_files(checkpoint.folder)]
    remembered = store_root(config.runs) / "hashes"
    return Plan(
        config,
        dataset,
        checkpoint,
        layout,
        engine,
        sampling if config.temperature else Sampling(),
        tasks,
        stamps=[stamp(file) for file in files],
        weights_hash=fingerprint(files, remembered),
        tokenizer_hash=fingerprint([checkpoint.tokenizer.file], remembered),
    )


def repeatable_config(plan: Plan) -> EvaluateConfig:
    """The config with nothing left to the machine, the working folder or a template's file."""
    config, replace = plan.config, dataclasses.replace

    def absolute(path: str | None) -> Any:
        return path and str(Path(path).expanduser().absolute())

    revision = plan.checkpoint.revision
    path = config.model.path if revision else absolute(config.model.path)
    dataset = replace(
        config.dataset,
        path=absolute(config.dataset.path),
        train_path=absolute(config.dataset.train_path),
        revision=plan.dataset.source.partition(f"{config.dataset.hub}@")[2] or None,
    )
    return replace(
        config,
        model=replace(config.model, path=path, revision=revision),
        dataset=dataset,
        prompt=replace(
            config.prompt, name=config.prompt.label, path=None, template=plan.layout.template
        ),
        data_dir=absolute(config.data_dir),
        device=plan.engine.device,
        dtype=plan.engine.dtype,
        runs=absolute(config.runs),
        out=None,
    )


def _engine_settings(config: EvaluateConfig) -> EngineSettings:
    device = choose_device(config.device)
    return EngineSettings(
        device=device,
        dtype=choose_dtype(config.dtype, device),
        batch_size=None if config.batch_size == "auto" else config.batch_size,
        compile=config.compile,
        kernels=config.kernels,
        gpu_memory=config.gpu_memory,
        cache_tokens=config.cache_tokens,
    )


def _tasks(
    config: EvaluateConfig, dataset: Dataset, checkpoint: Checkpoint, layout: Layout
) -> list[Task]:
    tokenizer, context = checkpoint.tokenizer, checkpoint.architecture.context
    prompts = make_prompts(dataset.problems, dataset.examples, layout, tokenizer, context)
    if max(max(prompt.token_ids) for prompt in prompts) >= checkpoint.architecture.vocab:
        raise UserError(f"The tokenizer in {checkpoint.folder} has tokens that its model lacks.")
    end_ids = tokenizer.end_ids(layout.chat is not None, config.model.end_tokens)
    endings = [StopStrings(tokenizer, config.prompt.stop, is_open) for is_open in (False, True)]
    tasks = []
    for problem, prompt in zip(dataset.problems, prompts, strict=True):
        ids, ending = prompt.token_ids, endings[opens_thinking(prompt.text)]
        cap = min(config.max_new_tokens, context - len(ids))
        for sample in range(config.samples):
            # Greedy decoding draws no noise, so all its seeds and samples share one response.
            seed = noise_seed(config.seed, ids, sample) if config.temperature else 0
            request = Request(ids, cap, end_ids, seed, stop=ending if ending.stops else None)
            tasks.append(Task(problem, sample, prompt, ending, request))
    return tasks
