"""Episodes of several turns, beside their floors: `python -m benchmarks.episodes`."""

import json
import tempfile
from pathlib import Path

from benchmarks.made_up import cost, python
from benchmarks.process import data_keys, time_ours
from benchmarks.stub import stub_server
from evalharness.tasks import Generate, Grade

TURNS, TOKENS = 3, 64
PROGRAM = "print(sum(range(1000)))"
_FLOOR = f"""
import multiprocessing.dummy, subprocess, sys
programs = [[sys.executable, "-I", "-c", "{PROGRAM}"]] * int(sys.argv[1])
multiprocessing.dummy.Pool().map(subprocess.check_output, programs)
"""


def reconsider(problem):
    messages = list(problem.messages)
    for _ in range(TURNS):
        response = yield Generate(messages)
        messages += [response.message, {"role": "user", "content": "Check your work, and go on."}]
    return (yield Grade(response))


def on_our_engine(problems: int, scratch: Path) -> None:
    """Beside one turn with the same budget, which has no later prompts to read."""
    keys = ["model=smollm2", "dataset=gsm8k", "temperature=0", "device=cpu", f"limit={problems}"]
    ways = {
        f"{TURNS} turns": [f"dataset.task={__file__}:reconsider", f"max_new_tokens={TOKENS}"],
        "one turn": [f"max_new_tokens={TURNS * TOKENS}"],
    }
    for number, (way, own) in enumerate(ways.items()):
        timing = time_ours([*keys, *data_keys(), *own], scratch / str(number))
        facts = f"{timing.tokens:,} tokens in {timing.seconds:.1f} s"
        print(f"{problems:>5} problems, {way}: {facts}, {timing.peak_bytes / 1e9:.1f} GB")


def _use_python_once(messages: list[dict]) -> str:
    has_run = "499500" in messages[-1]["content"]
    return r"\boxed{499500}" if has_run else f"```python\n{PROGRAM}\n```"


def with_python(problems: int, scratch: Path) -> None:
    """Beside starting an unconfined Python for each program."""
    path = scratch / "problems.jsonl"
    rows = [{"problem": f"{n}. Add up 0 to 999.", "answer": "499500"} for n in range(problems)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = [f"dataset.path={path}", "dataset.task=python", "dataset.options.tools_as=prompt"]
    with stub_server(_use_python_once) as url:
        keys += ["model.path=stub", f"model.base_url={url}", f"runs={scratch}", "reuse=false"]
        ours = cost(python("-m", "evalharness", *keys))
    summaries = [json.loads(one.read_bytes()) for one in scratch.glob("*/summary.json")]
    assert {summary["accuracy"] for summary in summaries} == {1}
    floor = cost(python("-c", _FLOOR, problems))
    print(f"{problems:>5} problems, a program each: {ours}; starting Python as often {floor}")


if __name__ == "__main__":
    for measure, sizes in [(on_our_engine, (12, 120)), (with_python, (100, 1000))]:
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                measure(size, Path(scratch))
