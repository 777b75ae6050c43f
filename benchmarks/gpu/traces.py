"""Tokenise reasoning traces for a machine with no network: `python -m benchmarks.gpu.traces FILE`.

FILE is JSON Lines, with a `prompt` and a `response` in each.
"""

import json
import os
import sys
from pathlib import Path

from benchmarks.gpu.workload import Traces
from benchmarks.process import ROOT


def tokenised_file() -> Path:
    return Path(os.environ.get("TOKENISED_TRACES") or ROOT / ".wheels" / "traces.json")


def tokenised() -> Traces | None:
    return json.loads(tokenised_file().read_text()) if tokenised_file().exists() else None


if __name__ == "__main__":
    from benchmarks.drafts import read_traces

    traces = read_traces(Path(sys.argv[1]))
    tokenised_file().parent.mkdir(exist_ok=True)
    tokenised_file().write_text(json.dumps(traces))
    print(f"{sum(len(response) for _, response in traces):,} tokens in {tokenised_file()}")
