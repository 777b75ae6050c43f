"""What must be equal for two runs to share a column, and what makes a run one candidate's."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalharness.rank.local.folders import LocalRun
from evalharness.report import terminal


@dataclass(frozen=True)
class Setting:
    shown: str = field(compare=False)
    content: str  # A template or a model is known by this, whatever it was called.


Protocol = dict[str, Setting]

DEFAULT = Setting("default", "")
_NEVER_MIXED = ("problems", "scoring", "grader")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "samples")
# These have a place of their own below. Any other setting is part of the protocol as it stands.
_PLACED = {
    *("template", "system", "stop", "chat", "thinking", "shots", "shots_as", "max_new_tokens"),
    *("spread", "seed", "dtype", *_SAMPLING),
}


def protocol_of(run: LocalRun, by: str) -> Protocol:
    settings = run.settings
    problems = f"all {run.problems:,}" if run.problems == run.total_problems else extent(run)
    protocol = {"problems": Setting(problems, f"{run.dataset_hash} {problems}")}
    if by == "model":
        protocol["template"] = Setting(run.prompt, _template_hash(run))
    else:
        protocol |= {"model": Setting(run.model, run.weights), "format": _format(run)}
    protocol["shots"] = _setting(settings["shots"])
    if settings["shots"] and "shots_as" in settings:
        protocol["shots_as"] = _setting(settings["shots_as"])
    if run.generated:
        protocol["max_new_tokens"] = _setting(settings.get("max_new_tokens"))
        protocol["sampling"] = _setting(_sampling(run))
    else:
        # A chat template changes what a likelihood means, whichever model has it.
        protocol["format"] = _format(run)
    for key in sorted(settings.keys() - _PLACED):
        if settings[key] not in (None, [], {}, "{}"):
            protocol[key] = _setting(settings[key])
    if run.scoring != "generate":
        protocol["scoring"] = _setting(run.scoring)
    return protocol | ({"grader": _setting(run.grader)} if run.generated else {})


def settings_of(run: LocalRun, by: str) -> Protocol:
    """The protocol, and what may differ between candidates but tells one's own runs apart."""
    own = {"format": _format(run), "dtype": _setting(run.settings.get("dtype"))}
    if run.sampled:
        own["seed"] = _setting(run.settings.get("seed"))
    return protocol_of(run, by) | own


def describe(*protocols: Protocol) -> str:
    keys = dict.fromkeys(key for protocol in protocols for key in protocol)
    values = {key: dict.fromkeys(one.get(key, DEFAULT).shown for one in protocols) for key in keys}
    return "; ".join(f"{key}: {' or '.join(shown)}" for key, shown in values.items())


def differences(own: Protocol, wanted: Protocol) -> list[str]:
    mine, theirs = (one.get("scoring", _setting("generate")) for one in (own, wanted))
    if mine != theirs:  # Nothing else about them can be compared.
        return [f"scoring ({mine.shown}; not {theirs.shown})"]
    pairs = {key: (own.get(key, DEFAULT), wanted.get(key, DEFAULT)) for key in wanted | own}
    return [
        f"{key} ({a.shown}, not {b.shown})"
        if a.shown != b.shown
        else f"{key} ({a.shown}, with other content: {a.content[:8]}, not {b.content[:8]})"
        for key, (a, b) in pairs.items()
        if a != b
    ]


def as_the_suite_sets(
    runs_of: dict[str, list[LocalRun]], entry: Mapping[str, Any]
) -> dict[str, list[LocalRun]]:
    """The runs that have a suite's settings. One that no run has was overridden, and is skipped."""
    dataset, model = entry.get("dataset") or {}, entry.get("model")
    wanted = {key: dataset.get(key) for key in ("scoring", "metric")}
    wanted |= {**model, **entry} if isinstance(model, dict) else entry
    for key, value in wanted.items():
        fitting = {
            name: [run for run in runs if _has(run, key, value)] for name, runs in runs_of.items()
        }
        if value is not None and any(fitting.values()):
            runs_of = fitting
    return runs_of


def _has(run: LocalRun, key: str, value: Any) -> bool:
    if key in ("scoring", "metric"):
        return value in run.scoring.split(", ")
    return value == (run.prompt if key == "prompt" else run.settings.get(key))


def column_standards(runs_of: Mapping[str, Sequence[LocalRun]], by: str) -> list[LocalRun]:
    """A run under each protocol that a column takes; none if there are no runs.

    The protocol with most problems wins, so that no smoke test displaces a full run; then the one
    with most candidates, most samples, and the newest. Where all its candidates were also run
    with other settings, that is a sweep, and the column takes those too.
    """
    sharing, example = defaultdict(set), {}
    everything = [(name, run) for name, runs in runs_of.items() for run in runs]
    for name, run in sorted(everything, key=lambda pair: (pair[1].created, pair[1].folder)):
        key = frozenset(protocol_of(run, by).items())
        sharing[key].add(name)
        example[key] = run

    def merit(key: frozenset[tuple[str, Setting]]) -> tuple[int, int, int, str, int, str]:
        run = example[key]
        samples = run.settings["samples"] if run.sampled else 1
        # A run that was graded again keeps its date.
        version = int(run.grader_version) if run.grader_version.isdecimal() else 0
        return run.problems, len(sharing[key]), samples, run.created, version, run.folder

    def fixed(key: frozenset[tuple[str, Setting]]) -> list[Setting | None]:
        return [dict(key).get(name) for name in _NEVER_MIXED]

    best = max(example, key=merit, default=frozenset())
    swept = (key for key in example if sharing[key] >= sharing[best] and fixed(key) == fixed(best))
    return [example[key] for key in swept]


def by_candidate(runs: Sequence[LocalRun], by: str) -> dict[str, dict[str, list[LocalRun]]]:
    """Label, then candidate. Different weights or text under one label are different candidates."""
    found: defaultdict[str, defaultdict[str, list[LocalRun]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for run in runs:
        label, content = (
            (run.model, run.weights) if by == "model" else (run.prompt, _template_hash(run))
        )
        found[label][content].append(run)
    return {
        label: {
            label if len(versions) == 1 else f"{label}@{content[:8]}": own
            for content, own in versions.items()
        }
        for label, versions in sorted(found.items())
    }


def extent(run: LocalRun) -> str:
    return terminal.extent(run.problems, run.total_problems, run.settings.get("spread", False))


def _setting(value: object) -> Setting:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return Setting(text, text)


def _format(run: LocalRun) -> Setting:
    thinking = {None: "", True: ", thinking on", False: ", thinking off"}[run.settings["thinking"]]
    return _setting(("chat" if run.settings["chat"] else "raw text") + thinking)


def _template_hash(run: LocalRun) -> str:
    stop = sorted(run.settings.get("stop", []))
    parts = (run.settings["template"], run.settings["system"], stop)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _sampling(run: LocalRun) -> str:
    if not run.sampled:
        return "greedy"
    return " ".join(f"{key}={run.settings[key]:g}" for key in _SAMPLING if key in run.settings)
