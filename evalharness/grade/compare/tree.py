"""The parsed form of an answer."""

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Node(NamedTuple):
    """`text` is a leaf's spelling, a function's name, a pair of brackets, or a relation's signs."""

    kind: str
    parts: tuple["Node", ...] = ()
    text: str = ""

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.parts)

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `change` applied to each node, leaves first."""
        return change(self._replace(parts=tuple(part.rewritten(change) for part in self.parts)))

    def variables(self) -> set[str]:
        return {node.text for node in self.walk() if node.kind == "variable"}


def number(value: int | str) -> Node:
    return Node("number", text=str(value))


def negated(node: Node) -> Node:
    return Node("negative", (node,))


def difference(left: Node, right: Node) -> Node:
    return Node("sum", (left, negated(right)))


def quotient(top: Node, bottom: Node) -> Node:
    return Node("product", (top, Node("reciprocal", (bottom,))))
