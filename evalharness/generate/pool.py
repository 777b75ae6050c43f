"""Numbered places in a cache: who holds each, and which to reuse next."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Container


class Pool:
    """Numbered from 1. One that nobody holds keeps its contents until it is needed."""

    def __init__(
        self,
        size: int,
        resident: int,  # A CPU's take memory only once written. Past these, it reuses if it can.
        known: Container[int],  # those whose contents can be found again
        forget: Callable[[int], object],  # called before one of those is reused
    ) -> None:
        self.size = size
        self.resident = resident
        self.most_held = 0
        self._known = known
        self._forget = forget
        self._written = 0  # the highest ever taken
        self._empty: list[int] = []
        self._evictable: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._holders: Counter[int] = Counter()

    @property
    def free(self) -> int:
        return self.size - len(self._holders)

    def is_held(self, number: int | None) -> bool:
        return number in self._holders

    def take(self) -> int:
        if self._empty:
            number = self._empty.pop()
        elif self._evictable and self._written >= min(self.size, self.resident):
            number, _ = self._evictable.popitem(last=False)
            self._forget(number)
        else:
            number = self._written = self._written + 1
        assert number <= self.size
        self._holders[number] = 1
        self.most_held = max(self.most_held, len(self._holders))
        return number

    def hold(self, numbers: list[int]) -> list[int]:
        for number in numbers:
            self._holders[number] += 1
            self._evictable.pop(number, None)
        return numbers

    def let_go(self, numbers: list[int], *, spent: bool = False) -> None:
        """The last will be reused first, and any that are `spent` before all others."""
        for number in reversed(numbers):
            self._holders[number] -= 1
            if self._holders[number]:
                continue
            del self._holders[number]
            if number in self._known:
                self._evictable[number] = None
                self._evictable.move_to_end(number, last=not spent)
            else:
                self._empty.append(number)
