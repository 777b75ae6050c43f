"""Which model rows each stub takes, keeping different models apart."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evalharness.rank.names import (
    assign,
    bare,
    has_whole_words,
    is_exact,
    listed,
    plainly_differ,
    same_model_pairs,
)
from evalharness.rank.registry.tables import Record

T = TypeVar("T")
ModelRows = list[Record]  # the rows that are plainly one model


@dataclass(frozen=True)
class Pool:
    rows: list[Record]
    flags: tuple[str, ...] = ()


def match_models(stubs: Sequence[str], rows: list[Record]) -> dict[str, list[ModelRows]]:
    """For each stub, the rows that it matches and those linked to them, grouped into models."""
    by_id = {row["id"]: row for row in rows}
    by_name, links = defaultdict(list), defaultdict(set)
    for row in rows:
        by_name[row["name"]].append(row["id"])
        if row["duplicate_of"] in by_id:
            links[row["id"]].add(row["duplicate_of"])
            links[row["duplicate_of"]].add(row["id"])
    matched = {}
    for stub, names in assign(stubs, by_name).items():
        linked = _components([one for name in names for one in by_name[name]], links)
        matched[stub] = _group([by_id[one] for group in linked for one in group], links)
    return matched


def pool(stub: str, models: list[ModelRows], scored: Mapping[str, set[str]]) -> Pool:
    """The rows whose jobs count for `stub`, given the benchmarks that each row is scored on."""
    exact = [model for model in models if any(is_exact(row["name"], stub) for row in model)]
    benchmarks = [set().union(*(scored.get(row["id"], ()) for row in model)) for model in models]
    rivals = [model for model, on in zip(models, benchmarks, strict=True) if on or model in exact]
    overlap = sum(map(len, benchmarks)) > len(set().union(*benchmarks))
    by_chance = exact and not all(
        any(has_whole_words(row["name"], stub) for row in model) for model in rivals
    )
    pairs = itertools.combinations(rivals, 2)
    if not (overlap or by_chance or any(_differ(*pair) for pair in pairs)):
        # A model that has no score adds nothing, but is not this candidate if its name says so.
        kin = [one for one in models if one in rivals or not any(_differ(one, r) for r in rivals)]
        pooled = f"Pools names that may be different models: {_names(rivals)}."
        return Pool([row for model in kin for row in model], (pooled,) if len(rivals) > 1 else ())
    if len(exact) == 1:
        others = _names([model for model in rivals if model not in exact])
        return Pool(exact[0], (f"Takes the model that it names exactly, and not {others}.",))
    return Pool([], (f"Matches different models. Choose from: {_names(rivals)}.",))


def _group(rows: list[Record], links: Mapping[str, set[str]]) -> list[ModelRows]:
    # A bare name is a node too, which joins the rows that share it. No id is a tuple.
    edges: defaultdict[object, set[object]] = defaultdict(set)
    pairs: list[tuple[object, object]] = [(row["id"], (bare(row["name"]),)) for row in rows]
    pairs += [(row["id"], other) for row in rows for other in links.get(row["id"], ())]
    pairs += [((a,), (b,)) for a, b in same_model_pairs(row["name"] for row in rows)]
    for one, other in pairs:
        edges[one].add(other)
        edges[other].add(one)
    rows = sorted(rows, key=lambda row: (row["name"], row["id"]))
    groups = _components([row["id"] for row in rows], edges)
    number = {node: index for index, group in enumerate(groups) for node in group}
    models: list[ModelRows] = [[] for _ in groups]
    for row in rows:
        models[number[row["id"]]].append(row)
    return models


def _components(starts: list[T], edges: Mapping[T, set[T]]) -> list[list[T]]:
    seen: set[T] = set()
    groups = []
    for start in starts:
        if start not in seen:
            seen.add(start)
            group = [start]
            for node in group:
                fresh = edges.get(node, set()) - seen
                seen |= fresh
                group += fresh
            groups.append(group)
    return groups


def _differ(one: ModelRows, other: ModelRows) -> bool:
    return any(plainly_differ(a["name"], b["name"]) for a, b in itertools.product(one, other))


def _names(models: list[ModelRows]) -> str:
    return listed(row["name"] for model in models for row in model)
