"""What is printed as runs start: their settings and first prompts, each said once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.report import terminal
from evalharness.run.plan import Plan

_PROMPT_SHOWN = 1600  # characters
_PROMPTS_SHOWN = 4
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")

Setting = tuple[str, str]  # a heading and a text, as in ("sampling", "top_k=20")


class Announcer:
    """`labels` name the runs of a sweep, by their folders."""

    def __init__(
        self, quiet: bool, labels: Mapping[Path, str] | None = None, all_prompts: bool = False
    ) -> None:
        self.quiet = quiet
        self.labels = labels or {}
        self._all_prompts = all_prompts
        self._said: dict[Path, set[Setting]] = {}  # by the overview
        self._started: set[Path] = set()
        self._notes: set[str] = set()
        self._prompts: set[str] = set()

    def say(self, line: str, style: str | None = None, indent: int = 2) -> None:
        if not self.quiet:
            terminal.say_folded(line, indent, style)

    def overview(
        self, settings: Mapping[Path, Sequence[Setting]], varied: Mapping[Path, Mapping[str, str]]
    ) -> None:
        """What all the runs share, and then what each value of a swept key brings with it."""
        if not settings:
            return
        shared = _shared(settings.values())
        self._show(shared)
        self._said = {folder: set(shared) for folder in settings}
        alike = defaultdict(list)
        for folder, own in settings.items():
            for key, value in varied[folder].items():
                alike[key, value].append(folder)
                self._said[folder] |= {one for one in own if _is_named_by(one, key, value, own)}
        for (key, value), folders in alike.items():
            common = _shared(settings[folder] for folder in folders)
            if new := [one for one in common if one not in self._said[folders[0]]]:
                self.say(f"{key}={value}: {_in_a_line(new).removeprefix(f'{key} ')}")
                for folder in folders:
                    self._said[folder].update(new)

    def __call__(self, folder: Path, plan: Plan) -> None:
        """As a run starts."""
        if len(self.labels) > 1 and folder not in self._started:
            number = len(self._started) + 1
            self.say(f"Run {number} of {len(self.labels)}: {self.labels[folder]}", "bold")
        self.details(folder, plan)

    def details(self, folder: Path, plan: Plan) -> None:
        """Whatever has not been said of this run or of another."""
        if self.quiet or folder in self._started:
            return
        self._started.add(folder)
        if folder not in self._said:
            self._show(settings_of(plan))
        elif own := [one for one in settings_of(plan) if one not in self._said[folder]]:
            self.say(f"  {self.labels[folder]}: {_in_a_line(own)}", indent=4)
        notes = plan.notes
        if "{{problem}}" in plan.settings["template"]:  # Jinja's spelling
            notes.append("{{problem}} puts the problem in braces. For none, write {problem}.")
        for note in notes:
            self._note(note)
        if plan.model.first_prompt and plan.config.dataset.scoring != "perplexity":
            self._show_prompt(*plan.model.first_prompt, self.labels.get(folder))

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.add(note)
            self.say(note)

    def _show(self, settings: Sequence[Setting]) -> None:
        for heading, text in _by_heading(settings).items():
            self.say(f"{heading:<9}{text}", indent=9)

    def _show_prompt(self, text: str, ids: Sequence[int], label: str | None) -> None:
        if not text or text in self._prompts:
            return
        if len(self._prompts) == _PROMPTS_SHOWN and not self._all_prompts:
            self._note("There are more prompts, which dry_run=true shows.")
            return
        self._prompts.add(text)
        if len(text) > _PROMPT_SHOWN and not self._all_prompts:
            text = f"{text[: _PROMPT_SHOWN // 2]}\n[...]\n{text[-_PROMPT_SHOWN // 2 :]}"
        whose = f" of {label}" if len(self.labels) > 1 else ""
        tokens = f", {len(ids):,} tokens, starting {list(ids[:6])}" if ids else ""
        self.say(f"First prompt{whose}{tokens}:")
        terminal.say("  | " + text.replace("\n", "\n  | "), stderr=True, style="dim")


def label_of(cell: Cell[EvaluateConfig]) -> str:
    varied = " ".join(f"{key}={value}" for key, value in cell.varied.items())
    return varied or cell.config.model.label


def settings_of(plan: Plan) -> list[Setting]:
    config, settings, dataset = plan.config, plan.settings, plan.dataset

    def listed(*keys: str) -> list[str]:
        shown = (key for key in keys if settings.get(key) not in (None, []))
        return [f"{key}={_value(settings[key])}" for key in shown]

    commit = plan.model.source.revision
    extent = terminal.extent(len(dataset.problems), dataset.total, dataset.spread)
    lines: dict[str, Sequence[str | None]] = {
        "model": [
            f"{config.model.label}@{commit[:12]}" if commit else config.model.label,
            *listed("chat", "thinking", "template_args", "end_tokens"),
        ],
        "dataset": [config.dataset.label, extent, config.dataset.scope],
        "prompt": [plan.prompt_label, *listed("shots", "stop")],
    }
    if config.dataset.scoring != "generate":
        lines["scoring"] = [config.dataset.scoring, *listed("metric", "window")]
    else:
        draw = ["greedy"] if plan.greedy else listed(*_SAMPLING)
        lines["sampling"] = [*listed("max_new_tokens", "samples"), *draw, *listed(*_PENALTIES)]
        lines["grader"] = [config.dataset.grader or plan.grading.grader.name, *listed("tolerance")]
    lines["task"] = [config.dataset.task]
    lines["sandbox"] = [plan.grading.sandbox]
    lines["judge"] = [config.judge.label if config.judge else None]
    engine = listed("backend", "device", "dtype", "batch_size", "compile")
    if config.gpus != 1 or config.ray_address or config.model.served:
        engine += listed("gpus", "ray_address", "base_url", "concurrency")
    lines["engine"] = engine
    return [(heading, text) for heading, texts in lines.items() for text in texts if text]


def _shared(runs: Iterable[Sequence[Setting]]) -> list[Setting]:
    first, *others = runs
    return [one for one in first if all(one in other for other in others)]


def _is_named_by(setting: Setting, key: str, value: str, among: Sequence[Setting]) -> bool:
    """Whether a label that holds `key=value` already says it."""
    heading, text = setting
    if key in (heading, f"{heading}.path", f"{heading}.adapter"):  # A name comes first.
        return setting == next(one for one in among if one[0] == heading)
    return text == value or text.startswith(f"{key.rpartition('.')[2]}=")


def _by_heading(settings: Iterable[Setting]) -> dict[str, str]:
    lines: dict[str, str] = defaultdict(str)
    for heading, text in settings:
        lines[heading] += text + (" " if "=" in text or heading == "sampling" else "  ")
    return {heading: line.rstrip() for heading, line in lines.items()}


def _in_a_line(settings: Iterable[Setting]) -> str:
    return "; ".join(f"{heading} {text}" for heading, text in _by_heading(settings).items())


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(repr, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
