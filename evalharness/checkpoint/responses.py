"""Where a response ends, and its text. Stop strings count only outside thinking."""

import functools
import re
from collections.abc import Callable, Sequence

from evalharness.checkpoint.tokenizer import Tokenizer

_OPEN, _CLOSE = "<think>", "</think>"
_CLOSED = re.compile(re.escape(_CLOSE) + r"\s*")


def opens_thinking(prompt: str) -> bool:
    """Whether the response starts inside a thinking block. A mention of the tag is not one."""
    return prompt.rstrip().endswith(_OPEN)


def thinking_block(reasoning: str, closed: bool) -> str:
    return f"{_OPEN}\n{reasoning.strip()}" + (f"\n{_CLOSE}\n\n" if closed else "")


def with_opening_tag(response: str) -> str:
    """For a response whose thinking was opened by a prompt that we can't see."""
    thoughts, closed, _ = response.partition(_CLOSE)
    return f"{_OPEN}\n{response}" if closed and _OPEN not in thoughts else response


def find_stop(text: str, stops: Sequence[str], thinking_open: bool) -> tuple[int | None, bool]:
    """Where the first stop string outside thinking starts, and whether thinking is open."""
    next_mark = re.compile("|".join(map(re.escape, [_OPEN, *stops])))
    position, thinking = 0, thinking_open
    while found := (_CLOSED if thinking else next_mark).search(text, position):
        if not thinking and found[0] != _OPEN:
            return found.start(), False
        position, thinking = found.end(), not thinking
    return None, thinking


class StopStrings:
    """A `StopRule` for responses that start inside thinking, or for those that don't."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], thinking_open: bool) -> None:
        self.stops = tuple(stops)
        self.thinking_open = thinking_open
        self._tokenizer = tokenizer
        self._decode = tokenizer.decode
        # Every token holds at least a byte, so this many tokens span any of the marks.
        self._window = max(len(mark.encode()) for mark in [_CLOSE, *stops]) + 2
        self._last_characters = {mark[-1] for mark in [_CLOSE, *stops]} | {"\ufffd"}
        self._may_end_mark = functools.cache(self._holds_last_character)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return StopStrings, (self._tokenizer, self.stops, self.thinking_open)

    def text(self, token_ids: Sequence[int], finish_reason: str) -> str:
        """The response, less the end token or the stop string that ended it."""
        text = self._decode(token_ids[:-1] if finish_reason == "eos" else token_ids)
        return text[: self._scan(text)[0]] if finish_reason == "stop" else text

    def watch(self) -> Callable[[int], bool]:
        """This runs for every token, so it decodes only around those that could end a mark."""
        seen: list[int] = []
        thinking = self.thinking_open

        def should_stop(token: int) -> bool:
            nonlocal thinking
            seen.append(token)
            if not self._may_end_mark(token):
                return False
            tail = self._decode(seen[-self._window :])
            if not any(mark in tail for mark in ([_CLOSE] if thinking else self.stops)):
                return False
            stop, thinking = self._scan(self._decode(seen))
            return stop is not None

        return should_stop

    def _holds_last_character(self, token: int) -> bool:
        # Twice, because some decoders drop the space that begins a text.
        return not self._last_characters.isdisjoint(self._decode([token, token]))

    def _scan(self, text: str) -> tuple[int | None, bool]:
        return find_stop(text, self.stops, self.thinking_open)
