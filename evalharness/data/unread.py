"""Columns that belong to the problem and would not be shown, and golds that would be."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from evalharness.config.dataset import DatasetConfig
from evalharness.data.cells import as_text, is_blank, parsed, trimmed
from evalharness.data.choices import LETTERS, mostly_letters, split_labelled
from evalharness.data.columns import ANSWER_NAMES, GOLD_NAMES, Table, cell
from evalharness.data.messages import as_chat, split_reply
from evalharness.data.problems import Problem
from evalharness.data.reader import REPLY_NAMES, Columns
from evalharness.data.rows import find_column
from evalharness.errors import UserError

# These are matched against each word of a column's name.
_PASSAGE = re.compile(
    r"(body|bodie|passage|context|ctx|article|paragraph|story|storie|document|premise|background"
    r"|table|scenario|narrative|excerpt|dialogue|transcript|stimulus|vignette|input|snippet)s?"
)
_NOT_ASKED = re.compile(
    r"(solution|answer|explanation|rationale|reasoning|cot|thought|thinking|step|proof|working|hint"
    r"|response|completion|generation|output|prediction|chosen|rejected|reference|gold|target|label"
    r"|equation|formula|program|test|rubric|feedback|comment|note|remark|source|url|link|title|name"
    r"|id|author|license|citation|topic|subject|category|type|tag|domain|system|meta|metadata"
    r"|original|orig|raw|revision|translation|translated|en|english|alias|aliase|token|analysis|derivation"
    r"|sol|work|worked|reason|origin|provenance|annotation|attribution|exam|competition|contest"
    r"|chapter|skill|standard|objective|difficulty|file|path)s?"
)
# These count only as the whole name.
_PLAIN_NAMES = (
    "text",
    "content",
    "reading",
    "setup",
    "situation",
    "source_text",
    "source_document",
)
_COMMON_STEMS = {"what", "this", "that", "with", "from", "have", "many", "whic", "ther"}
_CITES_A_PASSAGE = re.compile(r"\babove\b|\b(the|this) (passage|text|story|article|table)\b", re.I)
_WRONG_CHOICE = re.compile(r"(distractor|incorrect|wrong)s?")
_MEDIA = re.compile(r"(image|img|picture|figure|diagram|audio|video)s?")
_NUMBERED = re.compile(r"(.*?)[ _-]?([A-Za-z]|\d)")
_OFFERS_CHOICES = re.compile(r"(?<![A-Za-z])(B(?![A-Za-z])|b ?[).:])")
_ROWS_READ = 200  # spread over the file: enough to tell what a column holds


def passage_columns(
    table: Table,
    columns: Columns,
    problems: Sequence[Problem],
    config: DatasetConfig,
    by_name_only: bool,
) -> list[str]:
    """Other columns that the questions seem to be about.

    Only names count beside a chat, which is a whole prompt, or where prose may be for the grader.
    """
    found = []
    for name in _unused(table, columns, config):
        sample = _sample([one for one in problems if not is_blank(one.row.get(name))])
        pairs = [(one, trimmed(one.row[name])) for one in sample if one.row[name]]
        new = [(one, text) for one, text in pairs if not _contains(one.statement, text)]
        if 2 * len(new) <= len(pairs):
            continue
        words = _words(name)
        is_other = any(map(_NOT_ASKED.fullmatch, words))
        # A prompt that another tool made holds the problem, and adds the same to each.
        holds_problem = all(_contains(text, one.text) for one, text in new)
        if name.lower() in _PLAIN_NAMES or any(
            map(_PASSAGE.fullmatch, words[-1:] if is_other else words)
        ):
            rests = {text.replace(one.text, "") for one, text in new}
            is_prompt = holds_problem and len(rests) == 1
            is_passage = not is_prompt and any(_length(text) >= 3 for _, text in new)
        else:
            comes_first = columns.problem[0] in table.names[table.names.index(name) :]
            may_be = not (by_name_only or is_other or holds_problem)
            is_passage = may_be and _reads_as_passage(name, new, comes_first)
        if is_passage:
            found.append(name)
    return found


def _reads_as_passage(name: str, pairs: list[tuple[Problem, str]], comes_first: bool) -> bool:
    """Prose that differs from row to row, and stands where a passage does or does its work."""
    texts = [text for one, text in pairs if isinstance(one.row[name], str) and _length(text) >= 5]
    if 2 * len(texts) <= len(pairs) or (len(texts) > 1 and len(set(texts)) == 1):
        return False
    golds = defaultdict(set)
    for one, _ in pairs:
        golds[one.statement].add(one.gold)
    tells_apart = len(golds) < len(set(texts)) and any(len(each) > 1 for each in golds.values())
    has_the_numbers = sum(
        _has_digit(one.gold or "") and _has_digit(text) and not _has_digit(one.statement)
        for one, text in pairs
    )
    is_cited = sum(bool(_CITES_A_PASSAGE.search(one.text)) for one, _ in pairs)
    # A question that is too short to share a word, as "Who?" is, can't stand alone.
    leads_to_it = comes_first and sum(
        bool(_stems(text) & _stems(one.text)) or _length(one.text) <= 2 for one, text in pairs
    )
    return tells_apart or 2 * max(has_the_numbers, is_cited, leads_to_it) > len(pairs)


def _stems(text: str) -> set[str]:
    """The starts of its longer words, or pairs of characters in scripts that have no spaces."""
    words = re.findall(r"\b[^\W\d]{4}", text.lower())
    return {*words, *re.findall(r"(?=([\u2e80-\uffff]{2}))", text)} - _COMMON_STEMS


def check_spelling(table: Table, placeholders: Collection[str]) -> None:
    """A mistyped column would be sent as its name in braces."""
    # Beside a column of golds, {Answer} is a form to fill in.
    names = {name.lower(): name for name in table.free_names}
    for typed in sorted(placeholders):
        if len(typed) <= 3 or not typed.isidentifier() or table.has(typed):
            continue
        if near := difflib.get_close_matches(typed.lower(), names, n=1, cutoff=0.85):
            raise UserError(
                f"The prompt has {{{typed}}}, and {table.source} has no such column. Write "
                f"{{{names[near[0]]}}}, or {{ {typed} }} if the braces are meant as text."
            )


def check_shown(
    table: Table, passages: list[str], columns: Columns, shown: Collection[str]
) -> None:
    if hidden := [name for name in passages if name not in {one.split(".")[0] for one in shown}]:
        raise UserError(
            f"The column '{hidden[0]}' of {table.source} looks like part of the problem, and the "
            f"model would not see it. Join it with dataset.problem_column="
            f"[{','.join(hidden + columns.problem)}], put {{{hidden[0]}}} in a prompt.template, "
            f"or leave it out with dataset.ignore_columns=[{','.join(hidden)}]."
        )


def check_no_media(table: Table, columns: Columns, config: DatasetConfig) -> None:
    for name in _unused(table, columns, config):
        words = _words(name)
        if words and _MEDIA.fullmatch(words[-1]) and any(map(_is_media, table.cells(name))):
            raise UserError(
                f"The column '{name}' of {table.source} looks like part of the problem, but only "
                f"text is sent. To ask without it, set dataset.ignore_columns=[{name}]."
            )


def _is_media(value: Any) -> bool:
    value = value[0] if isinstance(value, list) and value else value
    if isinstance(value, str):
        return re.search(r"\.(png|jpe?g|gif|webp|wav|mp[34])$|^data:", value.lower()) is not None
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def check_no_choices(
    table: Table,
    columns: Columns,
    problems: Sequence[Problem],
    config: DatasetConfig,
    shown: Collection[str],
) -> None:
    """Stops where the golds name choices that the model would never see."""
    if columns.choices or config.choices_column:
        return
    sample = _sample(problems)
    golds = [one.gold or "" for one in sample]
    by_letter = mostly_letters(golds)
    offering = sum(bool(_OFFERS_CHOICES.search(one.statement)) for one in sample)
    if by_letter and 2 * offering > len(sample):
        return
    names = [name for name in _unused(table, columns, config) if name not in shown]
    groups = [[name] for name in names] + _numbered(names)
    found = next((group for group in groups if _are_choices(group, sample, by_letter)), None)
    if wrong := [name for name in names if any(map(_WRONG_CHOICE.fullmatch, _words(name)))]:
        found = found or [str(columns.answer), *wrong]
    are_letters = by_letter and len(set(golds)) > 1 and set(golds) <= set("ABCDEabcde")
    if not found and are_letters and config.grader != "exact":
        texts = [name for name in names if not any(map(_NOT_ASKED.fullmatch, _words(name)))]
        found = texts if len(texts) > LETTERS.index(max(golds).upper()) else None
    if found:
        value = found[0] if len(found) == 1 else f"[{','.join(found)}]"
        shuffle = " dataset.shuffle_choices=true" if columns.answer in found else ""
        raise UserError(
            f"{table.source} seems to have choices that the model would not see. Show them with "
            f"dataset.choices_column={value}{shuffle}, or ask without them with "
            "dataset.choices_column=none."
        )


def _numbered(names: list[str]) -> list[list[str]]:
    """Columns named alike but for a last letter or digit that counts up, as `opa` and `opb` are."""
    stems: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := _NUMBERED.fullmatch(name):
            stems[found[1]][found[2].upper()] = name
    return [
        [marks[mark] for mark in sorted(marks)]
        for marks in stems.values()
        if len(marks) > 1
        and any(
            order.startswith("".join(sorted(marks)))
            for order in (LETTERS, "0123456789", "123456789")
        )
    ]


def _are_choices(group: list[str], sample: Sequence[Problem], by_letter: bool) -> bool:
    """Whether nearly every gold is a letter, a place or a text among these columns' values."""
    # A list of other spellings holds the gold too.
    is_named_so = len(group) > 1 or not any(map(_NOT_ASKED.fullmatch, _words(group[0])))
    fits = 0
    for one in sample:
        values = [one.row.get(name) for name in group]
        texts = [trimmed(value) for value in (_items(values[0]) if len(group) == 1 else values)]
        are_words = any(not text.replace(".", "").lstrip("-").isdigit() for text in texts)
        is_place = are_words and one.gold in [str(place) for place in range(len(texts) + 1)]
        is_text = texts.count(one.gold or "") == 1 and (are_words or len(texts) > 2)
        is_listed = all(text in one.statement for text in texts)
        if len(texts) > 1 and not is_listed:
            fits += by_letter if not is_named_so else by_letter or is_place or is_text
    return fits >= 0.9 * len(sample)


def _items(value: Any) -> list[Any]:
    value = parsed(value)
    if isinstance(value, dict):
        lists = [item for item in value.values() if isinstance(item, list)]
        return lists[0] if lists else list(value.values()) if "A" in map(str.upper, value) else []
    return value if isinstance(value, list) else split_labelled(trimmed(value))


def check_gold_hidden(
    columns: Columns, problems: Sequence[Problem], shown: Collection[str]
) -> None:
    sample = _sample(problems)
    secrets = [f"{name}." for name in (columns.answer, columns.solution) if name]
    for name in sorted(shown):
        overlaps = any(f"{name}.".startswith(one) or one.startswith(f"{name}.") for one in secrets)
        holding = sum(_holds_gold(name.split(".")[-1], cell(one.row, name), one) for one in sample)
        if overlaps or 2 * holding > len(sample):
            raise UserError(
                f"{{{name}}} in the prompt would show the model the answer. Remove it, or write "
                "it without braces. If the column is no gold, change dataset.answer_column=."
            )


def _holds_gold(name: str, value: Any, problem: Problem) -> bool:
    """Whether this is, or has inside it, a copy of the gold or a solution that gives it."""
    value = parsed(value)
    if isinstance(value, dict) and (turn := as_chat(value)):
        return _holds_gold("answer", split_reply(turn)[1], problem)
    if isinstance(value, dict):
        return any(_holds_gold(key, item, problem) for key, item in value.items())
    if isinstance(value, list):
        return any(_holds_gold(name, item, problem) for item in value)
    if is_blank(value) or problem.gold is None:
        return False
    if find_column([name], REPLY_NAMES):
        return True
    gives_gold = re.search(rf"(?<!\w){re.escape(problem.gold)}(?!\w)", as_text(value))
    return bool(gives_gold and find_column([name], ANSWER_NAMES + GOLD_NAMES))


def _unused(table: Table, columns: Columns, config: DatasetConfig) -> list[str]:
    used = {columns.solution, columns.group, columns.tools, *columns.choices, *columns.unsaved}
    return [
        name
        for name in table.free_names
        if name not in used and not find_column(config.ignore_columns, [name])
    ]


def _sample(problems: Sequence[Problem]) -> Sequence[Problem]:
    return problems[:: len(problems) // _ROWS_READ or 1]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _contains(whole: str, part: str) -> bool:
    return "".join(part.split()).lower() in "".join(whole.split()).lower()


def _length(text: str) -> int:
    """In words, taking two characters as one in scripts that have no spaces."""
    return len(text.split()) + sum(char >= "\u2e80" for char in text[:100]) // 2


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None
