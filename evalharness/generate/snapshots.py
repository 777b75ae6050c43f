"""Snapshots of recurrent states, which are the only places at which such layers can resume.

A running sequence's state has the number of its slot, and snapshots have the numbers after those.
One is taken where a waiting sequence will branch off, and where a later turn would.
"""

from collections import abc
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from evalharness.generate.pages import Ints
from evalharness.generate.pool import Pool
from evalharness.generate.prefix import TEMPLATE_TAIL, Match, PrefixCache
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import Step
from evalharness.generate.updates import NONE, SOURCE, TARGET, TOKEN, ZEROS

FEWEST_SNAPSHOTS = 4
LEAST_SAVING = 8  # tokens; writing a snapshot and reading it costs as much as two or three
TOKEN_BYTES = 4  # of a snapshot's key


class SnapshotCache(PrefixCache):
    def __init__(self, pages: int, resident_pages: int, slots: int, snapshots: int) -> None:
        super().__init__(pages, resident_pages)
        self._slots = slots
        self._tokens: dict[int, bytes] = {}  # that each snapshot follows
        self._snapshots = Pool(snapshots, FEWEST_SNAPSHOTS, self._tokens, self._tokens.pop)
        self._for_turn: dict[int, bool] = {}  # whether each was taken for a later turn
        # For each waiting sequence, the positions at which later ones branch off it.
        self._branches: WeakKeyDictionary[Sequence, list[int]] = WeakKeyDictionary()
        # Of the sequence being prefilled: where to take snapshots, and the one that it starts from.
        self._planned: list[int] = []
        self._source: int | None = None
        # Of the step being planned.
        self._updates: list[Ints] = []  # each chunk's
        self._run_starts: list[int] = []
        self._taken_at: dict[int, int] = {}  # the update that stores each new snapshot
        self._used: list[tuple[int, bool]] = []  # the snapshots held, and whether each is spent

    def expect(self, sequences: list[Sequence]) -> None:
        """Find where later ones branch off each: at the least that any neighbours between share."""
        branches: list[int] = []
        backwards = ((seq, np.array(seq.tokens())) for seq in reversed(sequences))
        for (later, theirs), (seq, own) in pairwise(backwards):
            most = min(len(own), later.first_output)
            shared = int(np.append(own[:most] != theirs[:most], True).argmax())
            self._branches[seq] = branches = [*(at for at in branches if at < shared), shared]

    def has_room(self, seq: Sequence, match: Match, spare: int) -> bool:
        """One that would find no place for its snapshot waits for the next step."""
        branches = self._branches.get(seq)
        needs_one = branches and branches[-1] >= match.start + LEAST_SAVING
        return (not needs_one or self._snapshots.free > 1) and super().has_room(seq, match, spare)

    def admit(self, seq: Sequence, match: Match) -> None:
        super().admit(seq, match)
        self._source = source = self._latest(seq, match.start)
        wanted = {*self._branches.pop(seq, []), self._turn(seq)}
        later_turn = source is not None and self._for_turn[source]
        if not later_turn:  # What two sequences have shared, a third may.
            wanted.add(match.length)
        self._planned, previous = [], match.start
        for at in sorted(wanted):
            if at >= previous + LEAST_SAVING:
                self._planned.append(previous := at)
        if source:
            self._snapshots.hold([source])
            # A conversation needs only its latest snapshot.
            self._used.append((source, later_turn and bool(self._planned)))

    def prefill(self, seq: Sequence, stop: int) -> int:
        assert seq.slot is not None
        start, source, self._source = seq.cached, self._source, None
        updates = self._add_updates(stop - start, source)
        if source:
            updates[0, SOURCE] = self._slots + source
        else:
            updates[0, SOURCE] = seq.slot if start else ZEROS
        if stop + 1 < seq.limit or stop < seq.length:  # Else no token will follow.
            updates[-1, TARGET] = seq.slot
        while self._planned and self._planned[0] <= stop:
            at = min(self._planned.pop(0), stop - 1)  # The last token's state goes to the slot.
            if at > start and self._snapshots.free:
                update, snapshot = updates[at - start - 1], self._snapshot(seq, at)
                update[TARGET], self._taken_at[snapshot] = self._slots + snapshot, update[TOKEN]
        return stop

    def annotate(self, step: Step) -> None:
        if self._updates:
            updates = np.concatenate(self._updates)
            step.batch.updates = updates.ravel()
            step.batch.update_starts = np.array([*self._run_starts, len(updates)], np.int64)
            for snapshot, spent in self._used:
                self._snapshots.let_go([snapshot], spent=spent)
            self._updates, self._run_starts, self._taken_at, self._used = [], [], {}, []

    def release(self, seq: Sequence) -> None:
        """With drafts, the last token before a cap may be fed twice, which spoils its keys."""
        seq.cached = min(seq.cached, seq.limit - 2)
        super().release(seq)

    def _add_updates(self, count: int, source: int | None) -> Ints:
        """For a chunk's tokens, with no sources or targets yet."""
        first = self._updates[-1][-1, TOKEN] + 1 if self._updates else 0
        if source in self._taken_at:  # It must wait for that snapshot, so it joins that one's run.
            while self._run_starts[-1] > self._taken_at[source]:
                self._run_starts.pop()
        else:
            self._run_starts.append(first)
        updates = np.full((count, 3), NONE, np.int64)
        updates[:, TOKEN] = np.arange(first, first + count)
        self._updates.append(updates)
        return updates

    def _resumable(self, seq: Sequence, pages: list[int], length: int) -> int:
        snapshot = self._latest(seq, length)
        return len(self._tokens[snapshot]) // TOKEN_BYTES if snapshot else 0

    def _latest(self, seq: Sequence, length: int) -> int | None:
        """The snapshot that follows the most of its first `length` tokens."""
        tokens = _key(seq.tokens()[:length])
        usable = (number for number, key in self._tokens.items() if tokens.startswith(key))
        return max(usable, key=lambda number: len(self._tokens[number]), default=None)

    def _turn(self, seq: Sequence) -> int:
        """Where a later turn would resume, or 0 if none is expected.

        It is not the response's end: templates rewrite that, and the device may have run past it.
        """
        awaits = self._expects_turns and not seq.targets
        return len(seq.request.prompt_ids) - TEMPLATE_TAIL if awaits else 0

    def _snapshot(self, seq: Sequence, at: int) -> int:
        if self._expects_turns:
            self._snapshots.resident = self._snapshots.size
        number = self._snapshots.take()
        self._tokens[number] = _key(seq.tokens()[:at])
        self._for_turn[number] = at == self._turn(seq)
        self._used.append((number, False))
        return number


def _key(tokens: abc.Sequence[int]) -> bytes:
    return np.array(tokens, np.int32).tobytes()
