"""The KV cache's pages, and the prefix cache over what they contain.

Computed pages form a trie, one page a node. A sequence shares the whole pages that it starts
with, and copies the tokens of a last, partial one. A page that nobody holds stays in the trie
until it is needed, least recently used first. Holders take a whole path and let go of it from
its end, so the page evicted is always a leaf.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from evalharness.generate.pages import PAGE, pages_for
from evalharness.generate.pool import Pool
from evalharness.generate.sequences import Sequence
from evalharness.generate.step import Step

# A chat template may end a prompt with tokens that it leaves out once that turn is history.
TEMPLATE_TAIL = 8
_TOKENS = attrgetter("tokens")


@dataclass(eq=False)
class _Node:
    page: int
    tokens: tuple[int, ...]  # fewer than a page only in a leaf
    prompt_length: int  # of the sequence that computed it
    siblings: list["_Node"]  # itself among them, sorted by tokens
    children: list["_Node"] = field(default_factory=list)


class Match(NamedTuple):
    """The longest cached start of a sequence."""

    pages: list[int]  # the last may match only in part
    length: int  # tokens
    start: int  # where every layer can resume; tokens from there on are computed again, in place

    @property
    def copied(self) -> int:
        """The tokens that it takes from a partial page."""
        return max(0, self.start - self.length // PAGE * PAGE)


class PrefixCache:
    """For layers that keep every token. `windows.py` and `snapshots.py` add those that don't."""

    def __init__(self, pages: int, resident_pages: int) -> None:
        self._roots: list[_Node] = []
        self._nodes: dict[int, _Node] = {}
        self._pages = Pool(pages, resident_pages, self._nodes, self._unlink)
        self._expects_turns = False
        # Of the step being planned: each target cache slot's source, and the sources' pages.
        self._copies: dict[int, int] = {}
        self._sources: list[int] = []

    def expect(self, sequences: list[Sequence]) -> None:
        """These will be admitted in about this order."""

    def match(self, seq: Sequence, *, whole_pages: bool = False) -> Match:
        pages, length = self._cached(seq)
        if whole_pages:
            pages, length = pages[: length // PAGE], length // PAGE * PAGE
        return Match(pages, length, self._resumable(seq, pages, length))

    def claim_later_turn(self, seq: Sequence) -> bool:
        """Whether it extends the whole of a cached prompt. Those pages then count as just used."""
        pages, length = self._cached(seq)
        earlier = self._nodes[pages[-1]].prompt_length if pages else 0
        tail = TEMPLATE_TAIL if length >= PAGE else 0
        if not 0 < earlier < seq.length or length < earlier - tail:
            return False
        self._expects_turns = True
        self._pages.let_go(self._pages.hold(pages))
        return True

    def has_room(self, seq: Sequence, match: Match, spare: int) -> bool:
        """Whether admitting it would leave `spare` pages free."""
        unheld = sum(not self._pages.is_held(page) for page in match.pages)
        return pages_for(seq.length) - match.length // PAGE + unheld + spare <= self._pages.free

    def admit(self, seq: Sequence, match: Match) -> None:
        """Give the sequence its pages, with the match's tokens filled in."""
        self._expects_turns |= seq.request.expects_turn
        whole = match.length // PAGE
        if match.copied:
            self._sources += self._pages.hold(match.pages[whole:])
        seq.pages, seq.cached = self._pages.hold(match.pages[:whole]), match.start
        seq.pages += [self._take(self._pages) for _ in range(pages_for(seq.length) - whole)]
        for offset in range(match.copied):
            source = match.pages[whole] * PAGE + offset
            # A step's copies are made all at once, so none can read another's target.
            self._copies[seq.pages[whole] * PAGE + offset] = self._copies.get(source, source)

    def prefill(self, seq: Sequence, stop: int) -> int:
        """Make room for the step's next chunk, from `seq.cached`. Gives where it must stop."""
        return stop

    def end_step(self) -> dict[int, int]:
        """Each cache slot to fill in this step, and its source, which only now may be reused."""
        copies = self._copies
        self._pages.let_go(self._sources)
        self._copies, self._sources = {}, []
        return copies

    def can_grow(self, tokens: dict[Sequence, int]) -> bool:
        """Whether each running sequence can hold so many tokens."""
        more = (max(0, pages_for(count) - len(seq.pages)) for seq, count in tokens.items())
        return sum(more) <= self._pages.free

    def grow(self, seq: Sequence, tokens: int) -> None:
        while len(seq.pages) * PAGE < tokens:
            seq.pages.append(self._take(self._pages))

    def annotate(self, step: Step) -> None:
        """Add what the device must know beside the pages."""

    def publish(self, seq: Sequence) -> None:
        """Let others share a running sequence's tokens, from the step that computes them."""
        self._insert(seq, past_duplicates=False)

    def release(self, seq: Sequence) -> None:
        """Steps run in order, so pages can be reused while earlier steps still hold them."""
        path = self._pages.hold(self._insert(seq, past_duplicates=True))
        self._pages.let_go(seq.pages)
        self._pages.let_go(path)
        seq.pages = []

    def _resumable(self, seq: Sequence, pages: list[int], length: int) -> int:
        """Where every layer can resume, within a cached start of this length."""
        return length

    def _cached(self, seq: Sequence) -> tuple[list[int], int]:
        """The pages and length of its longest cached start. Tokens that need logits are left."""
        tokens = tuple(seq.tokens()[: seq.first_output]) if self._roots else ()
        pages, length, siblings = [], 0, self._roots
        while length % PAGE == 0:
            node, common = _closest(siblings, tokens[length : length + PAGE])
            if node is None:
                break
            pages.append(node.page)
            length, siblings = length + common, node.children
        return pages, length

    def _take(self, pool: Pool) -> int:
        if self._expects_turns:  # Finished sequences may then keep as much as running ones need.
            pool.resident = max(pool.resident, 2 * pool.most_held)
        return pool.take()

    def _insert(self, seq: Sequence, *, past_duplicates: bool) -> list[int]:
        """The trie's pages for the sequence's cached tokens: its own, unless others had them."""
        known = tuple(seq.tokens()[: min(seq.cached, seq.length)])
        path, siblings = [], self._roots
        for page, start in zip(seq.pages, range(0, len(known), PAGE), strict=False):
            tokens = known[start : start + PAGE]
            node, common = _closest(siblings, tokens)
            if node is None or common < len(tokens):
                self._unlink(page)  # It may be there with fewer tokens.
                node = self._nodes[page] = _Node(
                    page, tokens, len(seq.request.prompt_ids), siblings
                )
                insort(siblings, node, key=_TOKENS)
            elif node.page != page and not past_duplicates:
                break  # It would hold a page but not that page's parent.
            path.append(node.page)
            siblings = node.children
        return path

    def _unlink(self, page: int) -> None:
        if node := self._nodes.pop(page, None):
            assert not node.children
            del node.siblings[bisect_left(node.siblings, node.tokens, key=_TOKENS)]


def _closest(siblings: list[_Node], tokens: tuple[int, ...]) -> tuple[_Node | None, int]:
    """The node that starts with the most of these tokens, and how many. Sorting puts it beside."""
    at = bisect_left(siblings, tokens, key=_TOKENS)
    best, most = None, 0
    for node in reversed(siblings[max(0, at - 1) : at + 1]):
        if node.tokens == tokens:
            return node, len(tokens)
        pairs = enumerate(zip(node.tokens, tokens, strict=False))
        common = next((i for i, (a, b) in pairs if a != b), min(len(node.tokens), len(tokens)))
        if common > most:
            best, most = node, common
    return best, most
