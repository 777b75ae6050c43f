"""Find a dataset's problems and its few-shot examples."""

import hashlib
import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalharness.config.dataset import DatasetConfig
from evalharness.core.objects import held, in_memory
from evalharness.data import unread
from evalharness.data.cells import as_text
from evalharness.data.columns import Table, cell
from evalharness.data.documents import TEXT_NAMES, original_text, read_documents
from evalharness.data.hooks import loaded, rewritten
from evalharness.data.hub_files import hub_files
from evalharness.data.problems import Problem
from evalharness.data.reader import Columns, header_names, read_problems, typed_problem_columns
from evalharness.data.rows import BadRow, Row, read_files, suffixes
from evalharness.data.starter import starter_rows
from evalharness.errors import UserError

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_COUNTER = re.compile(r"(.*_)?(id|uid|uuid|idx|index|sample|repeat|seed)", re.IGNORECASE)


@dataclass(frozen=True)
class Dataset:
    problems: list[Problem]  # `limit` of them, with no repeats
    examples: list[Problem]
    total: int
    hash: str  # of every problem and answer, whatever the limit
    source: str  # a file, "built in", or a Hub id and commit joined by "@"
    spread: bool = False  # whether `limit` took rows from all over the file, and not the first
    copies: int = 1  # how often the file usually holds a problem
    # A dropped row's id, and its first copy's.
    repeats: dict[str, str] = field(default_factory=dict)
    # The placeholders that name columns, and the column that each is filled from.
    placeholders: dict[str, str] = field(default_factory=dict)


def load_dataset(
    config: DatasetConfig,
    data_dir: str | None,
    limit: int | None = None,
    shots: int = 0,
    needs_gold: bool = True,
    placeholders: frozenset[str] = frozenset(),
) -> Dataset:
    """`placeholders` are the prompt's, which say what else of a row the model sees."""
    table, source = _read(config, data_dir, train=False)
    if config.scoring == "perplexity":
        documents = read_documents(table, config)
        texts = [[one.text, original_text(one)] for one in documents]
        return _limited(documents, texts, source, config, limit)
    rows, columns = read_problems(table, config, needs_gold)
    filled = _filled_from(table, columns, placeholders)
    shown = [name for name in filled.values() if name not in ("problem", "choices")]
    unread.check_gold_hidden(columns, rows, shown)
    passages = []
    if not config.task:  # An episode makes its own prompts from the row.
        unread.check_no_media(table, columns, config)
        unread.check_no_choices(table, columns, rows, config, shown)
        if not (config.rewrite or config.loader or config.grader == "code"):
            by_name_only = bool(rows[0].messages) or not needs_gold
            passages = unread.passage_columns(table, columns, rows, config, by_name_only)
            unread.check_shown(table, passages, columns, shown)
    unread.check_spelling(table, placeholders)

    first: dict[bytes, Problem] = {}
    firsts, contents = [], []
    for one in rows:
        # A grader that sees the row may go by any column, and without a gold it must.
        unsaved = [_digest(one.row.get(name)).hex() for name in columns.unsaved]
        others = [] if needs_gold else [_digest(_without_counters(one.columns)).hex()]
        firsts.append(first.setdefault(_digest([_content(one, shown), unsaved, others]), one))
        contents.append(_content(one, passages) + unsaved + (others if one.gold is None else []))
    firsts = rows if config.keep_repeats else firsts
    problems = rows if config.keep_repeats else list(first.values())
    return replace(
        _limited(problems, contents, source, config, limit),
        examples=_examples(config, data_dir, shots, problems, shown, needs_gold) if shots else [],
        copies=statistics.median_low(Counter(one.id for one in firsts).values()),
        repeats={row.id: one.id for row, one in zip(rows, firsts, strict=True) if row is not one},
        placeholders=filled,
    )


def _limited(
    problems: list[Problem], contents: Any, source: str, config: DatasetConfig, limit: int | None
) -> Dataset:
    spread = config.limit_takes == "spread" and limit is not None and limit < len(problems)
    asked = _spread(problems, limit) if spread else problems[:limit]
    return Dataset(asked, [], len(problems), _digest(contents).hex()[:16], source, spread)


def _filled_from(table: Table, columns: Columns, placeholders: frozenset[str]) -> dict[str, str]:
    """The problem's column is shown as {problem} is, and a list of choices as {choices} is."""
    filled = {name: name for name in sorted(placeholders) if table.has(name)}
    for own, names in (("problem", columns.problem), ("choices", columns.choices)):
        if len(names) == 1 and names[0] in filled:
            filled[names[0]] = own
    return filled


def _content(problem: Problem, columns: list[str]) -> list[Any]:
    """What is asked and what is right. Runs are compared by its hash, so its form must last."""
    tools = [problem.tools] if problem.tools else []
    others = [as_text(cell(problem.row, name)) for name in columns]
    return [problem.statement, problem.golds or problem.gold, *tools, *others]


def _without_counters(value: Any) -> Any:
    """Copies of a row are often numbered."""
    if not isinstance(value, dict):
        return value
    return {
        key: _without_counters(one) for key, one in value.items() if not _COUNTER.fullmatch(key)
    }


def _digest(content: Any) -> bytes:
    return hashlib.sha256(json.dumps(content, default=str).encode()).digest()


def _spread(problems: list[Problem], limit: int | None) -> list[Problem]:
    """Evenly spaced, so each part of a sorted file has its share. A higher limit only adds."""
    order = sorted(range(len(problems)), key=lambda index: index * _GOLDEN_RATIO % 1)
    return [problems[index] for index in sorted(order[:limit])]


def _examples(
    config: DatasetConfig,
    data_dir: str | None,
    shots: int,
    problems: list[Problem],
    shown: list[str],
    needs_gold: bool,
) -> list[Problem]:
    """Each group's first that are not among the problems, whose answers they would give away."""
    table, source = _read(config, data_dir, train=True)
    candidates, _ = read_problems(table, config, needs_gold)
    if bool(candidates[0].choices) != bool(problems[0].choices):
        raise UserError(f"The examples in {source} must have choices if the problems do, or none.")
    for key in ("solution_column", "shots_by"):
        if name := getattr(config, key):
            table.require(key, [name])
    if missing := [name for name in shown if not table.has(name)]:
        raise UserError(f"The prompt has {{{missing[0]}}}, and {source} has no such column.")
    asked = set() if config.keep_repeats else {problem.text for problem in problems}
    groups: dict[str, list[Problem]] = {problem.group: [] for problem in problems}
    for example in candidates:
        if example.solution and example.text not in asked and example.group in groups:
            groups[example.group].append(example)
    for group, examples in groups.items():
        if len(examples) < shots:
            whose = f" with {config.shots_by} '{group}'" if config.shots_by else ""
            raise UserError(
                f"shots={shots}, but {source} has {len(examples)} examples{whose} "
                "that are not also problems, and that have an answer. Add some, or lower shots=."
            )
    return [example for examples in groups.values() for example in examples[:shots]]


def _read(config: DatasetConfig, data_dir: str | None, train: bool) -> tuple[Table, str]:
    """The rows, and where they came from."""
    path = config.train_path if train else config.path
    split = config.train_split if train else config.split
    as_documents = config.scoring == "perplexity"
    expected = (
        (typed_problem_columns(config) or TEXT_NAMES) if as_documents else header_names(config)
    )
    if path and in_memory(path):
        given = held(path, "dataset.train_path" if train else "dataset.path")
        numbered = [Row(f"row {n}", dict(values)) for n, values in enumerate(given, 1)]
        return _table([*numbered], config, path), path
    if path:
        file = Path(path).expanduser()
    elif config.loader and not train:
        rows, source = loaded(config, data_dir)
        return _table(rows, config, source), source
    elif config.built_in and not (config.path or config.hub):
        return _table(list(starter_rows(train)), config, "starter"), "built in"
    elif data_dir and not config.path:
        file = _local_copy(Path(data_dir).expanduser(), config.label, train, suffixes(as_documents))
    elif config.hub and split and not config.path:
        subset = (config.train_subset if train else None) or config.subset
        files, source = hub_files(replace(config, subset=subset), split)
        return _table(read_files(files, expected, source, as_documents), config, source), source
    elif train:
        raise UserError(f"{config.label} has no examples. Set dataset.train_path=, or shots=0.")
    else:
        raise UserError(f"{config.label} has no source. Set dataset.path= or dataset.hub=.")
    rows = read_files([file], expected, str(file), as_documents)
    return _table(rows, config, str(file)), str(file.absolute())


def _table(rows: list[Row | BadRow], config: DatasetConfig, name: str) -> Table:
    rows = rewritten(rows, config) if config.rewrite else rows
    if config.grader == "code":  # It finds each row's tests, or stops.
        rows = rewritten(rows, replace(config, rewrite="code"))
    return Table(rows, name, "dataset.")


def _local_copy(folder: Path, name: str, train: bool, known: Sequence[str]) -> Path:
    stem = f"{name}.train" if train else name
    for suffix in known:
        if (folder / (stem + suffix)).is_file():
            return folder / (stem + suffix)
    if not folder.is_dir():
        raise UserError(f"data_dir={folder} is not a folder.")
    other = "name the examples with dataset.train_path=, set shots=0, " if train else ""
    raise UserError(f"{folder} has no {stem}.jsonl. Add it, {other}or leave out data_dir=.")
