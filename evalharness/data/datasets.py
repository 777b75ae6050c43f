"""Find a dataset's problems and its few-shot examples."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalharness.config.evaluate import DatasetConfig
from evalharness.data.hub_files import hub_files
from evalharness.data.problems import Problem, column_names, to_problems
from evalharness.data.rows import SUFFIXES, BadRow, Row, read_rows
from evalharness.data.starter import starter_rows
from evalharness.errors import UserError


@dataclass(frozen=True)
class Dataset:
    problems: list[Problem]  # the first `limit`
    examples: list[Problem]
    total: int
    hash: str  # of every problem and answer, whatever the limit
    source: str  # a file, "built in", or a Hub id and commit joined by "@"


def load_dataset(
    config: DatasetConfig, data_dir: str | None, limit: int | None = None, shots: int = 0
) -> Dataset:
    problems, source = _read(config, data_dir, train=False)
    examples = _examples(config, data_dir, shots, problems) if shots else []
    content = json.dumps([[problem.text, problem.gold] for problem in problems])
    digest = hashlib.sha256(content.encode()).hexdigest()[:16]
    return Dataset(problems[:limit], examples, len(problems), digest, source)


def _examples(
    config: DatasetConfig, data_dir: str | None, shots: int, problems: list[Problem]
) -> list[Problem]:
    """The first that are not among the problems, whose answers they would give away."""
    candidates, source = _read(config, data_dir, train=True)
    asked = {problem.text for problem in problems}
    examples = [example for example in candidates if example.text not in asked]
    if len(examples) < shots:
        raise UserError(
            f"shots={shots}, but {source} has {len(examples)} examples that are not also problems."
        )
    return examples[:shots]


def _read(config: DatasetConfig, data_dir: str | None, train: bool) -> tuple[list[Problem], str]:
    path = config.train_path if train else config.path
    split = config.train_split if train else config.split
    if path:
        files = [Path(path).expanduser()]
    elif config.built_in and not config.path:
        return to_problems(starter_rows(train), config, "starter"), "built in"
    elif data_dir and not config.path:
        files = [_local_copy(Path(data_dir).expanduser(), config.label + ".train" * train)]
    elif config.hub and split and not config.path:
        files, source = hub_files(config, split)
        return to_problems(_rows(files, config), config, source), source
    elif train:
        raise UserError(f"{config.label} has no examples for shots=. Set dataset.train_path=.")
    else:
        raise UserError(f"{config.label} has no source. Set dataset.path= or dataset.hub=.")
    return to_problems(_rows(files, config), config, str(files[0])), str(files[0].absolute())


def _local_copy(folder: Path, stem: str) -> Path:
    for suffix in SUFFIXES:
        if (folder / (stem + suffix)).is_file():
            return folder / (stem + suffix)
    if not folder.is_dir():
        raise UserError(f"data_dir={folder} is not a folder.")
    raise UserError(f"{folder} has no {stem}.jsonl. Add it, or leave out data_dir=.")


def _rows(files: list[Path], config: DatasetConfig) -> Iterator[Row | BadRow]:
    names = column_names(config)
    for file in files:
        yield from read_rows(file, names["problem"] + names["answer"])
