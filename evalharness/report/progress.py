"""A progress bar on a terminal, and plain lines anywhere else.

The generating thread only adds to counters. A thread of our own reads them and draws.
"""

import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType

from evalharness.grade import Verdict
from evalharness.report import terminal

_BAR_SECONDS = 0.5
_LINE_SECONDS = 10.0


class Progress:
    def __init__(self, samples: int, quiet: bool = False) -> None:
        self.interrupted = False
        self._samples = samples
        self._console = Console(quiet=True) if quiet else terminal.console(stderr=True)
        self._graded, self._scored, self._score = 0, 0, 0.0
        self._started = 0.0  # when an engine was first given work
        self._tokens = self._finished_tokens = self._finished = self._requests = 0
        self._allowed = 0  # the new tokens that unfinished requests' caps allow
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Self:
        if not self._console.quiet:
            terminal.with_bar.append(self._console)
            self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._over.set()
        if not self._console.quiet:
            self._thread.join()
            terminal.with_bar.remove(self._console)
        if self._started:
            self._console.print(self._line(), soft_wrap=True)
        if (error_type or self.interrupted) and self._finished:
            advice = "The same command resumes from them, unless it sets reuse=false."
            self._console.print(f"Finished samples are stored. {advice}", soft_wrap=True)

    def expect(self, allowances: Sequence[int]) -> None:
        """Requests have been made that may each take up to this many new tokens."""
        self._requests += len(allowances)
        self._allowed += sum(allowances)
        self._started = self._started or time.perf_counter()

    def add_tokens(self, count: int) -> None:
        self._tokens += count

    def finished(self, allowance: int, new_tokens: int) -> None:
        self._finished += 1
        self._finished_tokens += new_tokens
        self._allowed -= allowance

    def count(self, verdict: Verdict, samples: int) -> None:
        self._graded += samples
        if verdict.outcome not in ("measured", "error"):
            self._scored += samples
            self._score += samples * verdict.score

    def _line(self) -> str:
        parts = [f"{min(self._graded, self._samples):,}/{self._samples:,} samples"]
        speed = self._tokens / (time.perf_counter() - self._started)
        if self._started:
            parts.append(f"{speed:,.0f} tokens/s")
        if self._scored:
            parts.append(f"{self._score / self._scored:.1%} right")
        if speed and (left := self._tokens_left()):
            parts.append(f"{timedelta(seconds=round(left / speed))} left")
        return ", ".join(parts)

    def _tokens_left(self) -> float:
        """Rows go on ending at the rate seen so far, and none passes its cap."""
        most = max(0, self._allowed - (self._tokens - self._finished_tokens))
        if not self._finished:
            return most
        return min(most, (self._requests - self._finished) * self._tokens / self._finished)

    def _draw(self) -> None:
        if not self._console.is_interactive:
            while not self._over.wait(_LINE_SECONDS):
                self._console.print(self._line(), soft_wrap=True)
            return
        if self._over.wait(_BAR_SECONDS):
            return
        from rich.live import Live

        with Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as live:
            while not self._over.is_set():
                live.update(self._bar(), refresh=True)
                self._over.wait(_BAR_SECONDS)

    def _bar(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        row = Table.grid(padding=(0, 1))
        done, left = self._tokens, self._tokens_left()
        if not left:  # Only grading is.
            done, left = self._graded, self._samples - self._graded
        row.add_row(ProgressBar(done + left, done, 20), self._line())
        return row
