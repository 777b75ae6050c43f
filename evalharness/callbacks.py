"""Evaluating during training, for the transformers and TRL trainers."""

import functools
import inspect
import logging
import math
import re
import traceback
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from evalharness import evaluate
from evalharness.cli.call import configured
from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.text import install_command, suggest
from evalharness.errors import UserError, require
from evalharness.grade.graders import BUILT_IN
from evalharness.results.run_folder import RATES, Run
from evalharness.tasks.likeliest import METRICS
from evalharness.tasks.perplexity import PERPLEXITIES

try:
    from torch import distributed
    from transformers import DefaultFlowCallback, Trainer, TrainerCallback
except ImportError:
    raise UserError(f"The callback needs a trainer: {install_command('transformers')}.") from None

log = logging.getLogger(__name__)


class EvalCallback(TrainerCallback):
    """Evaluates the model whenever the trainer does, with the settings of `evaluate`.

        Trainer(..., callbacks=[EvalCallback("dataset=gsm8k", limit=200)])

    `every` evaluates each so many steps too. With neither that nor an `eval_strategy`, it goes by
    the saves. Metrics are named as in `eval_gsm8k_accuracy`, and runs land in `output_dir/evals`.
    """

    def __init__(
        self,
        *overrides: Any,
        every: int | None = None,
        config_dir: str | Path | None = None,
        quiet: bool = True,
        **keys: Any,
    ) -> None:
        require(every is None or (type(every) is int and every > 0), "every= is a number of steps.")
        self._given, self._config_dir, self._quiet = (*overrides, keys), config_dir, quiet
        self._every = every
        self._trainer: Any = None
        self._training = False
        self._latest: tuple[int, dict[str, float]] | None = None  # a step, and its metrics
        self._best: str | None = None  # `metric_for_best_model`, if it is one of ours
        self._datasets: list[str] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._attach()
        self._training, self._latest = True, None
        self._best = _on_first_process(self._check)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._every:
            due = state.global_step % self._every == 0
        elif args.eval_strategy == "no":
            due = control.should_save
        else:
            return
        if not (due or control.should_training_stop) or self._has(state.global_step):
            return
        if self._best:  # The trainer picks its best only from evaluations of its own.
            control.should_evaluate = True
        elif not control.should_evaluate:
            self._metrics(state.global_step)

    on_epoch_end = on_step_end

    def on_evaluate(self, args: Any, state: Any, control: Any, **keys: Any) -> None:
        self._attach()
        step = state.global_step
        if not self._training and args.load_best_model_at_end and state.best_model_checkpoint:
            step = state.best_global_step
        metrics, ours = keys["metrics"], _callbacks_of(self._trainer)
        metrics.update(self._metrics(step))
        best = next((one._best for one in ours if one._best), None)
        if best and self is ours[-1] and best not in metrics:  # The trainer would raise.
            log.error("Step %d has no %s, only: %s", step, best, ", ".join(metrics) or "nothing")
            metrics[best] = math.nan  # It is never the best.

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training = False

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._attach()

    def _attach(self) -> None:
        """A callback is not given its trainer, which alone can log. It is among our callers."""
        frames = traceback.walk_stack(inspect.currentframe())
        callers = (frame.f_locals.get("self") for frame, _ in frames)
        trainer = next((one for one in callers if isinstance(one, Trainer)), self._trainer)
        if trainer is self._trainer:
            return
        self._trainer, handler = trainer, trainer.callback_handler
        # Ahead of those that read the metrics, such as early stopping.
        first = (DefaultFlowCallback, EvalCallback)
        handler.callbacks = sorted(handler.callbacks, key=lambda one: not isinstance(one, first))
        if not _has_data(trainer):
            trainer.evaluate = functools.partial(_evaluate, trainer, trainer.evaluate)  # type: ignore[method-assign]

    def _has(self, step: int) -> bool:
        return self._training and self._latest is not None and self._latest[0] == step

    def _metrics(self, step: int) -> dict[str, float]:
        """Once a step, however many datasets the trainer evaluates."""
        if self._latest and self._has(step):
            return self._latest[1]
        try:
            metrics = _on_first_process(lambda: self._measure(step))
        except Exception as error:
            if not self._training:
                raise
            cause = f"{type(error).__name__}: {error}"
            log.error("The evaluation at step %d failed, and training goes on. %s", step, cause)
            metrics = {}
        else:
            control = self._trainer.control
            loss_is_due = control.should_log
            Trainer.log(self._trainer, dict(metrics))  # TRL's own would empty its running means.
            control.should_log = loss_is_due
        self._latest = step, metrics
        return metrics

    def _measure(self, step: int) -> dict[str, float]:
        done = evaluate(*self._settings(step), config_dir=self._config_dir, quiet=self._quiet)
        metrics: dict[str, float] = {}
        for run in [done] if isinstance(done, Run) else done.values():
            if not run.summary["complete"]:
                log.warning("Some samples have errors, which count as wrong: see %s", run.folder)
            prefix = f"eval_{run.summary['dataset']}_"
            metrics |= {prefix + name: value for name, value in run.metrics.items()}
        return metrics

    def _settings(self, step: int) -> list[Any]:
        trainer, folder = self._trainer, Path(self._trainer.args.output_dir).resolve()
        defaults = {
            "tokenizer": trainer.processing_class,
            "runs": folder / "evals",
            "model.training_run": folder,
        }
        return [defaults, *self._given, {"model": trainer.model, "step": step}]

    def _check(self) -> str | None:
        """All that can be known before the first step. Gives the metric that must be ours."""
        settings = self._settings(self._trainer.state.global_step)
        with configured(settings, self._config_dir) as cells:
            configs = [cell.config for cell in cells]
            require(not configs[0].out, "Each step needs a folder of its own. Use runs=, not out=.")
            require(not configs[0].dry_run, "The callback makes its own dry run. Leave it out.")
            self._datasets = [config.dataset.label for config in configs]
            names = [name for one in _callbacks_of(self._trainer) for name in one._datasets]
            for name in self._datasets:
                require(
                    names.count(name) == 1,
                    f"Two evaluations are named {name}, and one's metrics would replace the "
                    "other's. Give one 'dataset.name=NAME'.",
                )
            Path(configs[0].runs).expanduser().mkdir(parents=True, exist_ok=True)
        evaluate(*settings, config_dir=self._config_dir, dry_run=True, quiet=True)
        return _our_best_metric(self._trainer, configs)


def _evaluate(
    trainer: Any, theirs: Callable[..., Any], eval_dataset: Any = None, *others: Any, **keys: Any
) -> Any:
    """In place of `Trainer.evaluate`, which without a dataset calls no callback."""
    if eval_dataset is not None or _has_data(trainer):
        return theirs(eval_dataset, *others, **keys)
    metrics: dict[str, float] = {}
    trainer.callback_handler.on_evaluate(trainer.args, trainer.state, trainer.control, metrics)
    return metrics


def _callbacks_of(trainer: Any) -> list[EvalCallback]:
    return [one for one in trainer.callback_handler.callbacks if isinstance(one, EvalCallback)]


def _has_data(trainer: Any) -> bool:
    return trainer.eval_dataset not in (None, {})


def _our_best_metric(trainer: Any, configs: Sequence[EvaluateConfig]) -> str | None:
    """The trainer would find a wrong name only at its first evaluation."""
    typed = trainer.args.metric_for_best_model
    wanted = (typed or "").removeprefix("eval_")
    if not typed or (_has_data(trainer) and wanted.endswith("loss")):
        return None
    names = []
    for config in configs:
        prefix, known = f"{config.dataset.label}_", _known_metrics(config)
        names += [prefix + name for name in known or ["accuracy"]]
        name = wanted.removeprefix(prefix)
        repeats = re.fullmatch(r"(?:pass|avg|maj)@(\d+)", name)
        if name != wanted and (not known or name in known or repeats):
            require(
                not repeats or (not config.greedy and config.samples >= int(repeats[1])),
                f"{name} needs at least that many samples=, and a temperature= above 0.",
            )
            is_loss = (
                config.dataset.scoring == "perplexity" or name in config.dataset.lower_is_better
            )
            require(
                not (is_loss and trainer.args.greater_is_better),
                f"A lower {name} is better. Set greater_is_better=False.",
            )
            return f"eval_{wanted}"
    looks_ours = wanted.startswith(tuple(config.dataset.label for config in configs))
    looks_ours |= wanted == "accuracy"
    may_be_theirs = _has_data(trainer) and (trainer.compute_metrics or not looks_ours)
    require(
        may_be_theirs or len(_callbacks_of(trainer)) > 1,
        f"No evaluation gives metric_for_best_model='{typed}'. {suggest(wanted, names)}",
    )
    return None


def _known_metrics(config: EvaluateConfig) -> list[str]:
    """Empty where a function names its own."""
    dataset = config.dataset
    if dataset.scoring == "perplexity":
        return [*PERPLEXITIES, *PERPLEXITIES.values()]
    if dataset.scoring == "likelihood":
        return ["accuracy", *METRICS]
    return (
        []
        if dataset.task or dataset.grader not in (None, *BUILT_IN)
        else ["accuracy", *RATES, "response_tokens"]
    )


def _on_first_process(work: Callable[[], Any]) -> Any:
    """Every process gets its result, or raises."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return work()
    group = _patient_group(distributed.group.WORLD)
    outcome: list[Any] = [None, None]
    try:
        if not distributed.get_rank():
            outcome[0] = work()
    except BaseException as error:
        outcome[1] = f"{type(error).__name__}: {error}"
        raise
    finally:
        distributed.broadcast_object_list(outcome, src=0, group=group)
    require(outcome[1] is None, f"In the first process: {outcome[1]}")
    return outcome[0]


@functools.cache
def _patient_group(world: object) -> Any:
    """The trainer's own group would end the job after half an hour of waiting."""
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))
