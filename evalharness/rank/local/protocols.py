"""What must be equal for two runs to share a column, and what makes a run one candidate's."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalharness.rank.local.folders import LocalRun

# Key, the value as it is shown, and whatever else tells two such values apart.
Protocol = tuple[tuple[str, str, str], ...]


def protocol_of(run: LocalRun, by: str) -> Protocol:
    settings = run.settings
    problems = f"all {run.problems:,}" if run.problems == run.total_problems else extent(run)
    varied = (
        [("template", run.prompt, _template_hash(run))]
        if by == "model"
        else [("model", run.model, run.weights), ("format", chat_format(run), "")]
    )
    asked = (
        ("problems", problems, run.dataset_hash),
        *varied,
        ("shots", str(settings["shots"]), ""),
    )
    if run.scoring != "generate":
        # A chat template changes what a choice's likelihood means, whichever model has it.
        own_format = [("format", chat_format(run), "")] if by == "model" else []
        return (*asked, *own_format, ("scoring", run.scoring, ""))
    return (
        *asked,
        ("max_new_tokens", str(settings["max_new_tokens"]), ""),
        ("sampling", _sampling(run), ""),
        ("grader", run.grader, ""),
    )


def identity(protocol: Protocol) -> tuple[str, ...]:
    """A template or a model is known by its content, whatever it was called."""
    return tuple(
        content if key in ("template", "model") else f"{shown} {content}"
        for key, shown, content in protocol
    )


def describe(protocol: Protocol) -> str:
    return "; ".join(f"{key}: {shown}" for key, shown, _ in protocol)


def differences(own: Protocol, wanted: Protocol) -> list[str]:
    scorings = [{key: shown for key, shown, _ in one}.get("scoring") for one in (own, wanted)]
    if scorings[0] != scorings[1]:  # Nothing else about them can be compared.
        mine, theirs = (scoring or "generate" for scoring in scorings)
        return [f"scoring ({mine}; not {theirs})"]
    pairs = zip(own, wanted, identity(own), identity(wanted), strict=True)
    return [
        f"{key} ({shown}, not {other})"
        if shown != other
        else f"{key} ({shown}, with other content: {content[:8]}, not {other_content[:8]})"
        for (key, shown, content), (_, other, other_content), mine, theirs in pairs
        if mine != theirs
    ]


def most_shared(runs_of: Mapping[str, Sequence[LocalRun]], by: str) -> LocalRun:
    """A run under the protocol with most candidates; then most problems, samples, the newest."""
    sharing, example = defaultdict(set), {}
    everything = [(name, run) for name, runs in runs_of.items() for run in runs]
    for name, run in sorted(everything, key=lambda pair: (pair[1].created, pair[1].folder)):
        key = identity(protocol_of(run, by))
        sharing[key].add(name)
        example[key] = run

    def merit(key: tuple[str, ...]) -> tuple[int, int, int, str, int, str]:
        run = example[key]
        samples = 1 if _is_greedy(run) else run.settings["samples"]
        # A run that was graded again keeps its date.
        version = run.grader.rpartition(" ")[2]
        recency = run.created, int(version) if version.isdecimal() else 0
        return len(sharing[key]), run.problems, samples, *recency, run.folder

    return example[max(example, key=merit)]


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
    return f"first {run.problems:,} of {run.total_problems:,}"


def chat_format(run: LocalRun) -> str:
    thinking = {None: "", True: ", thinking on", False: ", thinking off"}[run.settings["thinking"]]
    return ("chat" if run.settings["chat"] else "raw text") + thinking


def _template_hash(run: LocalRun) -> str:
    stop = sorted(run.settings.get("stop", []))
    parts = (run.settings["template"], run.settings["system"], stop)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _is_greedy(run: LocalRun) -> bool:
    return not run.settings.get("temperature") or run.settings["top_k"] == 1


def _sampling(run: LocalRun) -> str:
    keys = ("temperature", "top_p", "top_k", "samples")
    return "greedy" if _is_greedy(run) else " ".join(f"{k}={run.settings[k]:g}" for k in keys)
