"""All that is known about a run before any work is done, and so every error that can be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalharness.config.dataset import DatasetConfig
from evalharness.config.evaluate import EvaluateConfig
from evalharness.config.model import ModelConfig
from evalharness.config.saved import Facts, SavedConfig, saved_config
from evalharness.core.functions import anchored, file_hash
from evalharness.core.thinking import mentions_thinking
from evalharness.data.datasets import Dataset
from evalharness.data.layout import Layout
from evalharness.data.problems import Problem
from evalharness.data.templates import PROBLEM
from evalharness.errors import UserError, require
from evalharness.generate.requests import Sampling
from evalharness.grade import GRADER_VERSION
from evalharness.grade.graders import Grader
from evalharness.run.grading import Grading, make_grading, named_grader
from evalharness.run.identity import NOISE_KEYS
from evalharness.run.models.choice import make_model
from evalharness.run.models.local import LocalModel
from evalharness.run.models.model import Decoding, Model, template_settings
from evalharness.run.resources import Resources
from evalharness.run.tool_mode import tool_mode
from evalharness.tasks.dialogue import Dialogue, answer, bound, takes_sandbox
from evalharness.tasks.likeliest import METRICS, LikeliestChoice
from evalharness.tasks.perplexity import HEADLINE, PERPLEXITIES, Perplexity, prefix_token
from evalharness.tasks.task import Episode, Task

MAX_ROWS = 5_000_000
_ENGINE_KEYS = ("device", "dtype", "kernels", "speculate")
LIKELIHOOD = Grader("likelihood")  # where no text is graded
_NO_PROMPT = Layout(PROBLEM, None, None, None, shots_as_turns=False, wraps=False)


@dataclass(frozen=True)
class Plan:
    config: EvaluateConfig
    dataset: Dataset
    samples: int  # of each problem
    task: Task
    model: Model
    grading: Grading
    settings: dict[str, Any]  # those in force
    saved: SavedConfig

    @property
    def greedy(self) -> bool:
        return self.model.decoding.greedy

    @property
    def copies(self) -> int:
        """Greedy samples of a problem are all alike, so one is played and graded."""
        return self.samples if self.greedy else 1

    @property
    def rows(self) -> int:
        return len(self.dataset.problems) * self.samples

    def episodes(self, problems: Sequence[Problem]) -> Iterator[tuple[Problem, int, Episode]]:
        samples = self.samples // self.copies
        for number, episode in enumerate(self.task.episodes(problems, samples)):
            yield problems[number // samples], number % samples, episode

    @property
    def prompt_label(self) -> str:
        return self.config.prompt.label if self.model.layout.wraps else "none"

    @property
    def headline(self) -> str:
        """A choice's metric is its score. Any other is among the samples' metrics."""
        dataset = self.config.dataset
        if dataset.metric not in METRICS:
            return dataset.metric
        return HEADLINE if dataset.scoring == "perplexity" else "accuracy"

    @property
    def notes(self) -> list[str]:
        """For the user to read before the work starts."""
        responses = self.rows // self.copies
        notes = [*self.model.notes, *self.grading.notes(responses), *self.saved.notes]
        if repeats := len(self.dataset.repeats):
            notes.append(f"{repeats:,} rows repeat a problem. Each problem counts once.")
        if self.config.dataset.scoring == "perplexity" and self.config.shots:
            notes.append("Documents are read as they are, with no shots.")
        if self.config.samples > self.samples:
            notes.append("Likelihoods have one sample a problem.")
        elif self.greedy and self.samples > 1:
            notes.append("A problem's samples are copies: set temperature= to vary them.")
        return notes


def make_plan(config: EvaluateConfig, resources: Resources) -> Plan:
    if not config.model.served:
        resources.hardware(config)  # An absent GPU is named before anything is downloaded.
    function = resources.episode(config.dataset.task) if config.dataset.task else None
    named = named_grader(config, resources)
    check_scoring(config, named)
    dataset = resources.dataset(config, needs_gold=not (named.takes_row if named else function))
    generates = config.dataset.scoring == "generate"
    samples = 1 if not generates else config.samples if config.samples > 1 else dataset.copies
    if (rows := len(dataset.problems) * samples) > MAX_ROWS:
        raise UserError(
            f"A run holds {MAX_ROWS:,} samples, not {rows:,}. Lower samples= or limit=."
        )

    runs_programs = function is not None and takes_sandbox(function)
    grading = make_grading(config, dataset.problems, named, resources, runs_programs)
    model = _model(config, dataset, resources)
    mode = tool_mode(function, config, model.layout, resources)
    task: Task
    if generates:
        episode = bound(function, grading.options, **mode) if function else answer
        task = Dialogue(episode, model.layout, dataset.examples, grading.judging)
    else:
        assert isinstance(model, LocalModel)
        task, grading = _likelihood_task(config.dataset, dataset, model), Grading(LIKELIHOOD)

    settings = _settings(config, dataset, samples, model) | grading.settings | mode
    if isinstance(task, Perplexity):
        settings |= {"shots": 0, "window": task.window}
        del settings["metric"]
    saved = saved_config(config, _facts(dataset, grading.grader, model))
    return Plan(config, dataset, samples, task, model, grading, settings, saved)


def by_engine(configs: Mapping[Path, EvaluateConfig]) -> list[list[Path]]:
    """A model's runs together, and within them an engine's; otherwise in the order given."""
    groups: dict[object, dict[object, list[Path]]] = {}
    for folder, config in configs.items():
        model = config.model
        keys = [getattr(config, key) for key in (*_ENGINE_KEYS, *NOISE_KEYS)]
        local = model.backend, model.trust_remote_code, model.tensor_parallel, repr(model.vllm_args)
        engine = (repr(model) if model.served else local, repr(config.judge), *keys)
        groups.setdefault(model.location, {}).setdefault(engine, []).append(folder)
    return [folders for engines in groups.values() for folders in engines.values()]


def _model(config: EvaluateConfig, dataset: Dataset, resources: Resources) -> Model:
    decoding = Decoding(config.max_new_tokens, Sampling(**config.sampling), config.seed)
    prompted = config.dataset.scoring != "perplexity"
    asked, by_likelihood = dataset if prompted else None, config.dataset.scoring == "likelihood"
    model = make_model(
        config.model, decoding, config, resources, config.prompt, asked, by_likelihood
    )
    if not prompted:
        model.layout = _NO_PROMPT
    elif config.dataset.published_cap and not _may_think(config.model, model):
        model.decoding = replace(decoding, max_new_tokens=config.dataset.published_cap)
    return model


def _likelihood_task(config: DatasetConfig, dataset: Dataset, model: LocalModel) -> Task:
    tokenizer, context = model.checkpoint.tokenizer, model.checkpoint.context
    if config.scoring == "likelihood":
        return LikeliestChoice(config.metric, model.layout, dataset.examples, tokenizer, context)
    window = config.window or context
    require(window <= context, f"dataset.window= can be at most the model's context, {context:,}.")
    return Perplexity(tokenizer, prefix_token(tokenizer), window)


def _may_think(config: ModelConfig, model: Model) -> bool:
    """A server's template is hidden from us, so its model may."""
    if config.thinking is not None:
        return config.thinking
    chat = model.layout.chat
    return mentions_thinking(chat.source) if chat else model.layout.is_chat


def check_scoring(config: EvaluateConfig, grader: Grader | None) -> None:
    dataset = config.dataset
    if config.model.served and dataset.scoring != "generate":
        has_choices = dataset.scoring == "likelihood"
        other = "use dataset.scoring=generate" if has_choices else "leave it out"
        raise UserError(
            f"A server gives no likelihoods, which dataset.scoring={dataset.scoring} needs. Run "
            f"the checkpoint here, without model.base_url=, or {other}."
        )
    if dataset.scoring != "generate":
        advice = "Leave it out, or use dataset.scoring=generate."
        require(
            dataset.grader in (None, "letter"),
            f"dataset.grader={dataset.grader} reads text, and likelihoods give none. {advice}",
        )
        require(not dataset.task, f"dataset.task generates, and likelihoods don't. {advice}")
    if dataset.metric in METRICS or dataset.task or (grader and not grader.built_in):
        return
    require(
        dataset.scoring == "perplexity",
        f"dataset.metric={dataset.metric} is not acc or acc_norm. Any other must be one that your "
        "own grader or task returns.",
    )
    require(
        dataset.metric in PERPLEXITIES,
        f"dataset.metric= must be one of {', '.join(PERPLEXITIES)}. Perplexities follow from them.",
    )


def _settings(
    config: EvaluateConfig, dataset: Dataset, samples: int, model: Model
) -> dict[str, Any]:
    layout, task = model.layout, config.dataset.task
    asked: dict[str, Any] = {
        "scoring": config.dataset.scoring,
        "limit": config.limit,
        "shots": config.shots,
        "shots_as": "chat" if layout.shots_as_turns else "plain",
        "template": layout.template,
        "system": layout.system,
        "chat": layout.is_chat,
        "thinking": layout.thinking,
    }
    # These are left out unless they are in use, so that runs of any release can be alike.
    optional = template_settings(config.model) | {
        "spread": dataset.spread,
        "task": task and _task_label(task),
        "choice_mark": layout.choice_mark != "." and layout.choice_mark,
    }
    asked |= {name: value for name, value in optional.items() if value}
    if config.dataset.scoring != "generate":
        engine = {name: value for name, value in model.settings.items() if name != "end_tokens"}
        return asked | {"metric": config.dataset.metric} | engine
    drawn = {"seed": config.seed, "samples": samples, "stop": list(layout.stop)}
    cap = {"max_new_tokens": model.decoding.max_new_tokens}
    return cap | model.decoding.in_force | drawn | asked | model.settings


def _task_label(name: str) -> str:
    """The same on every machine, until the user's file changes."""
    if name.isidentifier():
        return name
    return "@".join(filter(None, [anchored(name).rpartition("/")[2], file_hash(anchored(name))]))


def _facts(dataset: Dataset, grader: Grader, model: Model) -> Facts:
    source = model.source
    return Facts(
        backend=source.backend,
        model_path=source.path,
        model_revision=source.revision,
        **source.other_commits,
        step=source.step,
        training_run=source.training_run,
        device=source.device,
        dtype=source.dtype,
        weights_hash=source.weights_hash,
        dataset_source=dataset.source,
        dataset_hash=dataset.hash,
        template=model.layout.template,
        grader_hash=file_hash(grader.name),
        grader_version=GRADER_VERSION,
    )
