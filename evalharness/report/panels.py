"""What the page shows of a sample beside its response: choices, turns, calls and verdicts."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from evalharness.core.records import Sample, Summary
from evalharness.core.thinking import after_thinking
from evalharness.core.tool_calls import ToolCall, read_calls
from evalharness.data.choices import LETTERS


class Panel(NamedTuple):
    """sample.js draws each kind."""

    kind: Literal["choice", "reply", "call", "input", "prompt", "verdict", "detail"]
    title: str  # our own words, which a search passes over
    text: str


def panels_of(sample: Sample, summary: Summary) -> list[Panel]:
    """With several turns of the model, the `reply` panels stand in for the response."""
    panels = list(_choices(sample, summary)) if sample.get("log_likelihoods") else []
    turns = json.loads(text) if (text := sample.get("turns")) else []
    own = [turn for turn in turns if turn.get("model") != "judge"]
    has_tools = "tools_as" in summary.get("settings", {}) or summary.get("grader") == "tool_calls"
    if len(own) > 1:
        panels += _conversation(own, has_tools)
    else:
        panels += _calls(sample.get("response") or "", has_tools)
    details = json.loads(text) if (text := sample.get("details")) else {}
    for name, value in details.items():
        by_judge = name.startswith("judge") and isinstance(value, str)
        panels.append(Panel("verdict" if by_judge else "detail", name, _text(value)))
    told = {panel.text.strip() for panel in panels}
    for turn in turns:
        if turn.get("model") == "judge":
            if (reply := _text(turn.get("response"))).strip() not in told:
                panels.append(Panel("verdict", "judge", reply))
            panels.append(Panel("prompt", "What the judge was asked", _text(turn.get("prompt"))))
    return panels


def _conversation(turns: Sequence[Mapping[str, Any]], has_tools: bool) -> Iterator[Panel]:
    """Each prompt repeats the turns before it, so only what it adds is shown."""
    before = ""
    for number, turn in enumerate(turns, start=1):
        prompt, reply = _text(turn.get("prompt")), _text(turn.get("response"))
        if number == 1:
            yield Panel("prompt", "Turn 1: the prompt", prompt)
        else:
            yield Panel("input", f"Turn {number}: sent to the model", _added(before, prompt))
        yield Panel("reply", f"Turn {number}: the model", reply)
        yield from _calls(reply, has_tools)
        before = prompt + reply


def _added(before: str, prompt: str) -> str:
    """A template may rewrite an earlier turn, which is then shown from the line that changed."""
    if prompt.startswith(before.rstrip()):
        return prompt.removeprefix(before.rstrip()).strip()
    same = os.path.commonprefix([before, prompt])  # noqa: RUF071
    return prompt[same.rfind("\n") + 1 :].strip()


def _calls(reply: str, has_tools: bool) -> list[Panel]:
    if not (has_tools or "<tool_call>" in reply):
        return []
    calls = read_calls(after_thinking(reply, thinking_open=False) or "").calls
    return [Panel("call", "Tool call", _call_text(call)) for call in calls]


def _call_text(call: ToolCall) -> str:
    """An argument of several lines, such as a program, is shown as those lines."""
    if not any(isinstance(value, str) and "\n" in value for value in call.arguments.values()):
        return str(call)
    arguments = (f"{name}:\n{_text(value)}" for name, value in call.arguments.items())
    return "\n".join([call.name, *arguments])


def _choices(sample: Sample, summary: Summary) -> Iterator[Panel]:
    """Each choice's log-likelihood, in all and per character, and the metrics that chose it."""
    picks = {name: sample.get(f"answer_{name}") for name in sample["metrics"]}
    letters_scored = "{choices}" in summary.get("settings", {}).get("template", "")
    totals = sample["log_likelihoods"]
    for letter, text, total in zip(LETTERS, sample["choices"], totals, strict=False):
        length = len(letter if letters_scored else text) or 1
        figures = ["–", "–"] if total is None else [f"{total:.3f}", f"{total / length:.3f}"]
        chosen = ", ".join(name for name, pick in picks.items() if pick == letter)
        yield Panel("choice", "\t".join([letter, *figures, chosen]), text)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
