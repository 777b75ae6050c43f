"""summary.json: the scores, the settings in force, the work done and where it all came from."""

import platform
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any, get_args

from evalharness.grade import GRADER_VERSION, Outcome, equivalent
from evalharness.grade.pool import GradingPool
from evalharness.results.samples import COLUMNS
from evalharness.stats.budget import budget_curve
from evalharness.stats.repeats import repeat_scores
from evalharness.stats.scores import Row, accuracy, breakdowns

if TYPE_CHECKING:
    from evalharness.plan import Plan

_LIBRARIES = ("evalharness", "torch", "triton", "numba", "tokenizers", "sympy", "hydra-core")


@dataclass
class Effort:
    """What this run generated. Reused samples add nothing to it."""

    generated_samples: int = 0
    continued_samples: int = 0  # of those, the ones that went on from a stored, truncated sample
    generated_tokens: int = 0
    generate_seconds: float = 0.0
    load_seconds: float = 0.0
    device_name: str | None = None


def summarise(
    plan: "Plan", samples: Sequence[Row], effort: Effort, pool: GradingPool
) -> dict[str, Any]:
    config = plan.config
    return {
        "model": config.model.label,
        "dataset": config.dataset.label,
        "prompt": config.prompt.label,
        **scores(samples, plan.greedy),
        "total_problems": plan.dataset.total,
        "reused_samples": len(samples) - effort.generated_samples,
        **asdict(effort),
        "settings": settings_in_force(plan),
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "model_path": config.model.path,
        "model_revision": plan.checkpoint.revision,
        "weights_hash": plan.weights_hash,
        "dataset_source": plan.dataset.source,
        "dataset_hash": plan.dataset.hash,
        "grader_version": GRADER_VERSION,
        "backend": plan.conditions["backend"],
        "device": plan.engine.device,
        "versions": _versions(),
        "budget_curve": _budget_curve(plan, samples, pool),
    }


def scores(samples: Sequence[Row], greedy: bool) -> dict[str, Any]:
    """The part of a summary that follows from the verdicts alone."""
    score = accuracy(samples)
    counts = Counter(sample["outcome"] for sample in samples)
    own_columns = dict.fromkeys(name for one in samples for name in one if name not in COLUMNS)
    repeats = repeat_scores(samples, equivalent, greedy=greedy)
    return {
        "accuracy": score.mean,
        "stderr": score.stderr,
        "interval": [score.low, score.high],
        "problems": score.problems,
        "outcomes": {outcome: counts[outcome] for outcome in get_args(Outcome)},
        "cut_off": sum(sample.get("finish_reason") == "length" for sample in samples),
        "complete": not counts["error"],
        "metrics": {name: asdict(value) for name, value in repeats.items()},
        "breakdowns": {
            column: [asdict(group) for group in groups]
            for column, groups in breakdowns(samples, own_columns).items()
        },
    }


def settings_in_force(plan: "Plan") -> dict[str, Any]:
    config, end_ids = plan.config, sorted(plan.tasks[0].request.end_ids)
    return {
        "max_new_tokens": config.max_new_tokens,
        "context": plan.checkpoint.architecture.context,
        **asdict(plan.sampling),
        "seed": config.seed,
        "samples": config.samples,
        "limit": config.limit,
        "shots": config.shots,
        "shots_as": "chat" if plan.layout.shots_as_turns else "plain",
        "template": plan.layout.template,
        "system": plan.layout.system,
        "chat": plan.layout.chat is not None,
        "thinking": plan.layout.thinking,
        "end_tokens": [plan.checkpoint.tokenizer.decode([token]) for token in end_ids],
        "stop": config.prompt.stop,
        **asdict(plan.engine),
        "batch_size": config.batch_size,
    }


def _budget_curve(plan: "Plan", samples: Sequence[Row], pool: GradingPool) -> list[dict[str, Any]]:
    def grade_cut(cut: list[tuple[Row, str]]) -> list[str]:
        verdicts = [
            pool.submit(text, row["gold"], thinking_open=row["thinking_open"], truncated=True)
            for row, text in cut
        ]
        return [verdict.result().outcome for verdict in verdicts]

    token_ids = [sample["response_token_ids"] for sample in samples]
    decode = plan.checkpoint.tokenizer.decode_all
    points = budget_curve(samples, token_ids, plan.config.max_new_tokens, decode, grade_cut)
    return [asdict(point) for point in points]


def _versions() -> dict[str, str]:
    """Read from package metadata, so that a stored run need not import torch."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions
