"""The models that an experiment's trackers name."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from evalharness.rank.experiment.documents import Line, Text, read_documents
from evalharness.rank.names import bare, stems

TRACKERS = (
    *("*tracker*.md", "DESIGN.md", "grid.md", "notes.md", "*_log.md", "*-log.md"),
    *("*upload*.md", "*upload*.log", "*upload*.txt"),
)

_NAME = r"\w(?:[\w.+-]*\w)?"
_WHOLE = r"(?![\w.+-]*[\w*{<$…]|[-_.]\.\.)"  # not the start of a pattern such as arm-* or arm-{a,b}
_HUB_MODEL = re.compile(
    r"(?:huggingface\.co|hf\.co)/"
    r"(?!(?:datasets|spaces|papers|docs|blog|collections|api|settings|organizations)/)"
    rf"({_NAME}/{_NAME}){_WHOLE}"
)
_KNOWN_OWNER = re.compile(rf"(?<![\w/.-])((?:laion|DCAgent[\w-]*)/{_NAME}){_WHOLE}", re.IGNORECASE)
_RUN_NAME = re.compile(rf"(?=\S*[-_\d]){_NAME}(?:/{_NAME})?")
_FILE_OR_NUMBER = re.compile(r".*\.(md|py|sh|ya?ml|jsonl?|txt|log|csv|sbatch)|[\d.:_-]+(e-?\d+)?")
_PLACEHOLDER = re.compile(r"\W*|tb[ad]|todo|n/?a|none|pending|mean|average|total", re.IGNORECASE)
_NOT_A_CANDIDATE = re.compile(
    r"\b(data(sets?)?|traces?|teachers?|judge|tokenizer|(base|init)[ _-](model|checkpoint))\b"
    r"|^base$",
    re.IGNORECASE,
)
_LIST_OF_MODELS = re.compile(r"\b(models?|runs?|arms?|checkpoints?|candidates?)\b", re.IGNORECASE)
# Headings of the column that names the model, the likeliest first.
_MODEL_HEADINGS = [
    re.compile(
        rf"((hf|hub|hugging ?face|output|trained) )?({words})s?( (name|id|stub|repo|link)s?)*"
    )
    for words in ("model|stub", "repo|hf|hub", "run", "arm|variant", "checkpoint|ckpt", "name")
]


@dataclass(frozen=True)
class Mention:
    name: str
    file: str
    certain: bool = True  # otherwise it counts only if a model has that very name


def read_mentions(folder: Path) -> list[Mention]:
    mentions = []
    for document in read_documents(folder, TRACKERS):
        for table in document.tables:
            mentions += [Mention(name, document.name, sure) for name, sure in _in_table(table)]
        for line in document.lines:
            mentions += [Mention(name, document.name, sure) for name, sure in _in_line(line)]
    return mentions


def choose_stubs(mentions: Iterable[Mention], known: Iterable[str]) -> list[Mention]:
    """One mention for each model, in the spelling that says most."""
    spellings = {text for name in known for text in (bare(name), _without_upload_suffix(name))}
    found = [one for one in mentions if one.certain or one.name.casefold() in spellings]
    chosen: dict[str, Mention] = {}
    for mention in found:
        earlier = chosen.get(bare(mention.name))
        if earlier is None or ("/" in mention.name and "/" not in earlier.name):
            chosen[bare(mention.name)] = mention
    # A run and its upload as <run>-<step>-<size> are one candidate; two uploads of it are two.
    uploads: dict[str, list[str]] = {}
    for name, mention in chosen.items():
        uploads.setdefault(_without_upload_suffix(mention.name), []).append(name)
    for run, names in uploads.items():
        if run in names and len(names) == 2:
            del chosen[next(name for name in names if name != run)]
        elif run in names and len(names) > 2 and "/" not in chosen[run].name:
            del chosen[run]
    return list(chosen.values())


def model_columns(heading: list[Text]) -> list[int]:
    """The columns that may name the model, the likeliest first."""
    titles = [re.sub(r"\(.*\)", "", cell.plain).casefold().replace("_", " ") for cell in heading]
    return [
        index
        for pattern in _MODEL_HEADINGS
        for index, title in enumerate(titles)
        if any(pattern.fullmatch(part.strip()) for part in title.split("/"))
    ]


def names_in_cell(cell: Text) -> list[str]:
    """The names in a cell that is known to name a model."""
    if names := _full_names(cell) or cell.code[:1]:
        return list(names)
    text = re.sub(r"\s+\([^()]*\)", "", cell.plain)
    text = re.sub(r"^[^\w\[(]+|[^\w\])%]+$", "", text)  # ticks, stars and footnote marks
    return [] if _PLACEHOLDER.fullmatch(text) else [text]


def _in_table(table: list[list[Text]]) -> Iterator[tuple[str, bool]]:
    heading, *rows = table
    columns = model_columns(heading)
    others = [
        index
        for index, cell in enumerate(heading)
        if not _NOT_A_CANDIDATE.search(cell.plain)
        and not (columns and re.match(r"note|comment", cell.plain.casefold()))
    ]
    may_be_settings = not columns or heading[0].plain.casefold() == "name"
    for row in rows:
        if may_be_settings and _is_label_of_other(row[0].plain):
            continue  # a row of a table of settings, such as | Base model | ... |
        in_full = (_full_names(row[index]) for index in [*columns, *others])
        if names := next(filter(None, in_full), None):
            yield from ((name, True) for name in names)
            continue
        short = [(name, heading[i].plain) for i in columns for name in names_in_cell(row[i])]
        sure = [(name, True) for name, title in short if _is_plainly_a_model(name, title)]
        yield from sure[:1] or [(name, False) for name, _ in short]


def _is_plainly_a_model(name: str, title: str) -> bool:
    """Under "Run" a cell may be a row number, and under "Name" a hyperparameter."""
    if re.search(r"model|stub|\w[ _]name", title.casefold()):
        return True
    return _is_run_name(name) and title.casefold() != "name"


def _is_label_of_other(label: str) -> bool:
    is_label = len(label.split()) <= 3 and not _RUN_NAME.fullmatch(label)
    return is_label and bool(_NOT_A_CANDIDATE.search(label))


def _in_line(line: Line) -> Iterator[tuple[str, bool]]:
    label, colon, _ = line.text.plain.partition(": ")
    if (colon and _is_label_of_other(label)) or (
        line.starts_item and _is_label_of_other(line.under)
    ):
        return
    if names := _full_names(line.text):
        yield from ((name, True) for name in names)
        return
    if line.starts_item:
        first = re.sub(r"^(\[[ xX]\]|\W)*", "", line.text.plain).split(" ")[0].rstrip(":,;.")
        if _is_run_name(first):
            yield first, bool(_LIST_OF_MODELS.search(line.under))
    yield from ((code, False) for code in line.text.code if "/" not in code)


def _is_run_name(word: str) -> bool:
    return bool(_RUN_NAME.fullmatch(word)) and not _FILE_OR_NUMBER.fullmatch(word)


def _full_names(text: Text) -> list[str]:
    linked = [name for url in text.links for name in _HUB_MODEL.findall(url)]
    datasets = " ".join(url for url in text.links if "/datasets/" in url)
    written = _HUB_MODEL.findall(text.plain) + _KNOWN_OWNER.findall(text.plain)
    return linked + [name for name in written if name not in datasets]


def _without_upload_suffix(name: str) -> str:
    return next((stem for stem, added in stems(bare(name)) if len(added) == 2), bare(name))
