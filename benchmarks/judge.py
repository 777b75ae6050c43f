"""Judging a file of responses on a server: `python -m benchmarks.judge [ROWS ...]`.

The server answers at once. The peer is the script that a team would write: it sends as many
requests, with the `openai` client, and stores nothing.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.made_up import cost, python, sentences
from benchmarks.stub import stub_server

_PEER = """
import asyncio, json, sys, openai
async def main():
    client, room = openai.AsyncOpenAI(base_url=sys.argv[2], api_key="none"), asyncio.Semaphore(32)
    async def judge(row):
        messages = [{"role": "user", "content": "Is it right? " + json.dumps(row)}]
        async with room:
            reply = await client.chat.completions.create(model="stub", messages=messages)
        return reply.choices[0].message.content.endswith("Verdict: correct")
    assert all(await asyncio.gather(*(judge(json.loads(line)) for line in open(sys.argv[1]))))
asyncio.run(main())
"""


def compare(rows: int, url: str, scratch: Path) -> None:
    draw, text, path = random.Random(0), sentences(), scratch / "responses.jsonl"
    with path.open("w") as file:
        for number in range(rows):
            row = {"problem": f"{number}. {draw.choice(text)}", "answer": draw.choice(text)}
            print(json.dumps(row | {"response": "".join(draw.choices(text, k=20))}), file=file)
    keys = [f"input={path}", "grader=judge", "judge.path=stub", f"judge.base_url={url}"]
    command = python("-m", "evalharness.grade", *keys, f"runs={scratch}")
    ours, peer = cost(command), cost(python("-c", _PEER, path, url))
    summaries = [json.loads(one.read_bytes()) for one in scratch.glob("*/summary.json")]
    assert {summary["accuracy"] for summary in summaries} == {1}
    ratio = peer.seconds / ours.seconds
    print(f"{rows:>7,} rows: evalharness {ours}; a plain script {peer}; {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    with stub_server(lambda _: "It matches the gold.\nVerdict: correct") as url:
        for rows in map(int, sys.argv[1:] or [10, 1000, 10_000]):
            with tempfile.TemporaryDirectory() as scratch:
                compare(rows, url, Path(scratch))
