"""Short names for runs, made from what sets each apart from the others."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import starmap

from evalharness.generate.settings import EngineSettings
from evalharness.results.run_folder import Run

_LONG_START = 16
_NAMES = ("model", "dataset", "prompt")
_KEY = re.compile(r"[\w.+/]+=")
_NAMING_KEY = re.compile(r"^(model|dataset|prompt)(\.path|\.name)?=(?=.)")
# What a summary without these keys means.
_WHEN_ABSENT = {"scoring": "generate", "grader": "math", "gpus": 1}
_WHEN_ABSENT |= {key: getattr(EngineSettings, key) for key in ("tensor_parallel", "vllm_args")}


def distinct_labels(runs: Sequence[Run]) -> list[str]:
    """The model, prompt and settings that differ; then the folder, for runs that still clash."""
    facts = [{**_WHEN_ABSENT, **run.summary.get("settings", {}), **run.summary} for run in runs]
    settings = dict.fromkeys(key for run in runs for key in run.summary.get("settings", {}))
    parts: list[list[str]] = [[] for _ in runs]
    seen: list[tuple[str, ...]] = [() for _ in runs]
    keys = [*_NAMES, "training_run", "step", "scoring", "grader", *settings]
    for key in [*keys, "model_revision", "grader_version"]:
        values = [fact.get(key) for fact in facts]
        finer = [(*known, str(value)) for known, value in zip(seen, values, strict=True)]
        # A name is shown if it varies; a setting, only if it tells more runs apart.
        if len(set(map(str, values))) > 1 and (key in _NAMES or len(set(finer)) > len(set(seen))):
            seen = finer
            for part, value in zip(parts, values, strict=True):
                if value is not None:
                    part.append(str(value) if key in _NAMES else f"{key}={value}")
    labels = [
        " · ".join(part) or str(run.summary.get("model") or run.folder.resolve().name)
        for part, run in zip(parts, runs, strict=True)
    ]
    uses = Counter(labels)
    for name in (lambda run: run.folder.resolve().name, lambda run: run.folder):
        named = [f"{label} ({name(run)})" for label, run in zip(labels, runs, strict=True)]
        chosen = [new if uses[old] > 1 else old for old, new in zip(labels, named, strict=True)]
        if len(set(chosen)) == len(chosen):
            break
    return chosen


def parts_of(label: str) -> list[str]:
    """Of "small · boxed", or of a sweep's "model=small prompt=boxed"."""
    return re.split(rf" · | (?={_KEY.pattern})" if _KEY.match(label) else " · ", label)


def short_labels(labels: Sequence[str]) -> list[str]:
    """Only what differs: "model.path=ckpts/a prompt=boxed shots=2" may become "a · shots=2".

    Labels that differ stay different.
    """
    if len(set(labels)) < 2:
        return [_NAMING_KEY.sub("", label) for label in labels]
    split = [parts_of(label) for label in labels]
    shared = set(split[0]).intersection(*split)
    split = [[part for part in parts if part not in shared] or parts for parts in split]
    # The paths in one place of the labels, under one key, lose the folders that they share.
    alike = defaultdict(list)
    for parts in split:
        for place, part in enumerate(parts):
            key, value = _key_and_value(part)
            alike[place, key].append(value)
    folders = {slot: _shared_folders(values) for slot, values in alike.items()}

    def short(place: int, part: str) -> str:
        key, value = _key_and_value(part)
        return _NAMING_KEY.sub("", key + value.removeprefix(folders[place, key]))

    names = [" · ".join(starmap(short, enumerate(parts))) for parts in split]
    return names if len(set(names)) == len(set(labels)) else list(labels)


def _key_and_value(part: str) -> tuple[str, str]:
    key = found[0] if (found := re.match(r"[\w.+]+=", part)) else ""
    return key, part.removeprefix(key)


def _shared_folders(paths: list[str]) -> str:
    start = os.path.commonprefix([path.rstrip("/") for path in paths])  # noqa: RUF071
    folders = start[: start.rfind("/") + 1] if len(set(paths)) > 1 else ""
    # "seed/1" says more than "1".
    if all(path.removeprefix(folders).isdecimal() for path in paths):
        return folders[: folders.rfind("/", 0, -1) + 1]
    return folders


def shortened(labels: Sequence[str]) -> list[str]:
    """For narrow places, where only a label's start shows: less a long start that all share."""
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(list(labels)))  # noqa: RUF071
    if len(labels) == 1 or len(shared) < _LONG_START:
        return list(labels)
    return [f"…{label.removeprefix(shared)}" for label in labels]
