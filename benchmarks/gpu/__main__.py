"""`make gpu-check`: right results and speed on a GPU, with no network.

Each part is a process of its own, so that neither a crash nor a hang ends the others. Each line is
printed and written to the part's file as it comes.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Timer

import torch

from benchmarks.gpu.bench import Bench
from benchmarks.gpu.parts import PARTS, USUAL
from benchmarks.process import ROOT, Failed

PART_SECONDS = 570


def passes(part: str, options: list[str], log: Path) -> bool:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", "benchmarks.gpu", part, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )

    def stop() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = Timer(PART_SECONDS, stop)
    timer.start()
    try:
        with log.open("w", buffering=1) as file:

            def keep(line: str) -> None:
                print(line, end="", flush=True)
                file.write(line)

            keep(f"== {part}\n")
            for line in process.stdout:
                keep(line)
            ending = {0: "ended", -signal.SIGKILL: "WAS STOPPED"}.get(process.wait(), "FAILED")
            keep(f"== {part} {ending} after {time.perf_counter() - started:.0f} s\n")
    finally:
        timer.cancel()
        stop()
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu")
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--toy", action="store_true", help="try it out at toy sizes on the CPU")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)  # of a part's own process
    arguments = parser.parse_args()
    parts = " ".join(arguments.parts).replace(",", " ").lower().split() or list(USUAL)
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"No part {', '.join(sorted(unknown))}. PARTS takes: {', '.join(PARTS)}.")
    if arguments.scratch:
        try:
            PARTS[parts[0]](Bench(arguments.scratch, arguments.toy))
        except Failed as failure:
            sys.exit(str(failure))
        return
    if not (arguments.toy or torch.cuda.is_available()):
        sys.exit(f"gpu-check needs a GPU, and {sys.executable} finds none. Check PYTHON=.")
    out = Path(os.environ.get("OUT") or ROOT / "runs") / "gpu-check"
    out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the part ends too
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--scratch", scratch, *["--toy"] * arguments.toy]
        failed = [part for part in parts if not passes(part, options, out / f"{part}.txt")]
    print(f"The results are in {out}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
