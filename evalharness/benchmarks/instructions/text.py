"""The ways in which the rules divide a response. Each library is imported when first used."""

import functools
import importlib.util
import io
import re
import string
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from itertools import chain, islice
from typing import Any

from evalharness.core.text import install_command
from evalharness.errors import UserError, require

TRIMMED = string.punctuation + " "
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# langdetect reads 10,000 characters, but first searches the whole text for addresses, slowly.
_DETECTED_CHARACTERS = 50_000


def require_libraries(*names: str) -> None:
    for name in names:
        require(
            importlib.util.find_spec(name),
            f"Checking instructions needs {name}: {install_command('instructions')}.",
        )


def fetch_nltk_data(*paths: str) -> None:
    """Downloads those that NLTK doesn't find, each named by its path in a data folder."""
    missing = [path.split("/")[1] for path in paths if not _has_nltk_data(path)]
    for name in missing:
        if not nltk().download(name, quiet=True, print_error_to=io.StringIO()):
            raise UserError(
                f"NLTK's {name} is missing, and downloading it failed. On a machine with a "
                f"network, run `python -m nltk.downloader -d FOLDER {' '.join(missing)}`. "
                "Then copy that folder here, and set NLTK_DATA to it."
            )


def _has_nltk_data(path: str) -> bool:
    try:
        nltk().data.find(path)
    except LookupError:
        return False
    return True


@functools.cache
def nltk() -> Any:
    # Where they are installed, NLTK spends most of a second importing these, for other uses.
    hidden = [name for name in ("scipy", "sklearn") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import nltk.redos
    finally:
        for name in hidden:
            del sys.modules[name]
    nltk.redos.DEFAULT_TIMEOUT = None  # It is wall-clock time. The pool limits CPU time instead.
    return nltk


def words(text: str) -> list[str]:
    """Runs of word characters, among which NLTK's engine counts combining marks."""
    return list(_word_tokenizer().tokenize(text))


def sentences(text: str) -> Iterator[str]:
    """As `nltk.sent_tokenize`, but lazy: most rules are settled early in a long response."""
    return (text[start:end] for start, end in _punkt().span_tokenize(text))


def tokens(text: str) -> Iterator[str]:
    """As `nltk.word_tokenize`, but lazy."""
    return chain.from_iterable(map(_sentence_tokens, sentences(text)))


def bare(text: str) -> str:
    return text.translate(_NO_PUNCTUATION)


def bare_words(text: str) -> list[str]:
    return bare(text).lower().split()


def has_word(text: str, word: str) -> bool:
    """In any case, and not within a longer word."""
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE))


def is_in_language(text: str, language: str) -> bool:
    """True also where there is nothing to tell a language by, as in the reference."""
    import langdetect

    langdetect.DetectorFactory.seed = 0
    try:
        return bool(langdetect.detect(text[:_DETECTED_CHARACTERS]) == language)
    except langdetect.LangDetectException:
        return True


@functools.cache
def languages() -> list[str]:
    return [profile.name for profile in files("langdetect").joinpath("profiles").iterdir()]


def at_least(count: int, items: Iterable[object]) -> bool:
    """Reads no more items than it must."""
    return sum(1 for _ in islice(items, count)) == count


def nth(items: Iterable[str], position: int) -> str:
    """Counting from 1. Empty if there are too few."""
    return next((item for number, item in enumerate(items, 1) if number == position), "")


def forget() -> None:
    """The caches serve one response, whose eight readings share nearly all their sentences."""
    _sentence_tokens.cache_clear()
    _cached_break.cache_clear()


@functools.cache
def _word_tokenizer() -> Any:
    return nltk().RegexpTokenizer(r"\w+")


@functools.cache
def _punkt() -> Any:
    punkt = nltk().tokenize.PunktTokenizer()
    punkt.text_contains_sentbreak = functools.partial(_cached_break, punkt.text_contains_sentbreak)
    return punkt


@functools.cache
def _cached_break(decide: Callable[[str], bool], context: str) -> bool:
    return decide(context)


@functools.cache
def _sentence_tokens(sentence: str) -> list[str]:
    return list(nltk().word_tokenize(sentence, preserve_line=True))
