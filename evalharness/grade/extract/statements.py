"""Answers stated in words: "The answer is 5", "#### 5", "A: 5", "So she has 5 left."."""

import re
from collections import deque

from evalharness.grade.vocabulary import QUALIFIERS, SCALES, is_word

STATEMENT = re.compile(
    r"(?:\banswer(?: (?:to|for) (?:the|this|your|our) (?:\w{1,12} )?(?:question|problem))?"
    r"|\b(?:correct|right|best) (?:option|choice)|\bfinal (?:result|value)|\banswers)"
    r"[*_ ]{0,4}(?:(?:\b(?:is|are|(?:should|must|would|will) be)\b|=)[*_ ]{0,3}:?|[:：])"
    r"|^[#*_ ]{0,8}(?:final )?answer[*_ ]{0,4}$"
    r"|(?:最终)?答案(?:[是为][:：]?|[:：])"
    r"|(?P<terse>(?<!#)####(?!#)|^(?-i:A):)",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_STATEMENTS = 16
_LONGEST_STATEMENT = 1000

_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\\begin\{(\w+)\}.+?\\end\{\1\}", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<![ap]\.m)(?<!\bsq)(?<!\.\.)\.(?=[\s*]|$)|(?<=[a-z]{2})!|。")
_SUPPOSITION = re.compile(r"\b(?:if|whether|suppose|unless|otherwise|what)\b[^.\n]*$", re.I)
_COMMENTARY = re.compile(
    r"(?:indeed |also |therefore )?(?:correct|right|consistent|reasonable|valid|verified|confirmed"
    r"|as|in|given|based|derived|obtained|found|expressed|rounded|the same|an? (?:integer|number))\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"[,;]\s+(?!(?:and|or)\b)(?=[a-z]{2,}(?:\s+[\w$\\]|,))|,? and (?=(?:the|this|that|it|we|so)\b)"
    r"|,?\s+(?=(?:because|since|which|as|when|after|from|with|given|using)\s)"
    r"|\s\((?=[A-Za-z]{2,}\s|\d[^()]*=)|\s[—–-]\s(?=[a-z]{3})|—"
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be)\b[^.]*\d",
    re.IGNORECASE,
)
_OR_ELSE = re.compile(
    r"\W*(?:Or|Alternatively|It (?:could|might|may) also be)\b[^.\n]{0,30}\d+\W*$"
)
_CHOICE = re.compile(r"(?:(?i:option|choice) )?(?:\([A-Ja-j]\)|[A-J](?:[.):,]|$))")

_MATHS = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(?!\s)([^$]+?)(?<!\s)\$(?!\d)"
)
_WORD = re.compile(r"(?<![\\A-Za-z{])[A-Za-z]{2,}(?:['’]\w+)?")
_SHORT_WORDS = frozenset(
    "am an as at be by do he if in is it me my no of on or so to up we".split()
)
_COPULA = re.compile(r"\b(?:is|are|was|were|be|equals?(?: to)?)\b:?")
_VALUE = re.compile(r"[\d\\$π√∞½-]")
_CONCLUSION = re.compile(r"[*\s]*(?:therefore|thus|hence|so|in total|altogether)\b[,:]?", re.I)
_UNFINISHED = re.compile(
    r"n't|\?|\b(?:cannot|unable|if|may|might|could|but|need|let|next|first|now|try|check|far)\b",
    re.I,
)


def last_statement(text: str) -> str | None:
    """The value in the last sentence that announces an answer."""
    for marker in reversed(deque(STATEMENT.finditer(text), maxlen=_MOST_STATEMENTS)):
        rest = text[marker.end() : marker.end() + _LONGEST_STATEMENT]
        before = text[max(0, marker.start() - 80) : marker.start()]
        if _SUPPOSITION.search(before) and not before.endswith(("final ", "Final ")):
            continue
        line = _first_line(rest)
        if marker["terse"] and not _is_terse_answer(line, rest):
            continue
        sentence, following = _first_sentence(line)
        value = stated_value(sentence)
        if _OR_ELSE.match(following):
            return f"{value} or {following.strip()}"
        if _COMMENTARY.match(value) or not any(map(str.isalnum, value.replace("∞", "8"))):
            continue
        return value
    return None


def conclusion(text: str) -> str | None:
    """The value in a response that is only an answer, or whose last sentence draws a conclusion."""
    text = text.strip()
    if len(text) <= _LONGEST_STATEMENT and "\n" not in _joined_displays(text):
        alone = _unadorned(text)
        if re.search(r"\w", alone) and not _SENTENCE_END.search(alone) and not _is_prose(alone):
            return _unwrapped(alone)
    ending = _joined_displays(text[-_LONGEST_STATEMENT:])
    line = re.sub(r"(:|\bis)\s*\n\s*", r"\1 ", ending).rpartition("\n")[2]
    sentence = _SENTENCE_END.split(line.rstrip(".* "))[-1]
    opener = _CONCLUSION.match(sentence)
    if not opener or _UNFINISHED.search(sentence):
        return None
    value = stated_value(sentence[opener.end() :])
    return value if _VALUE.search(value) and not _is_prose(value) else None


def stated_value(sentence: str) -> str:
    """The value that a sentence gives, or the sentence itself if it gives none or several."""
    sentence = _unadorned(sentence)
    if _CHOICE.match(sentence):
        return sentence
    aside = _ASIDE.search(_masked(sentence))
    if aside and _VALUE.search(sentence[: aside.start()]) or aside and aside.start() < 12:
        if _SECOND_THOUGHT.search(sentence, aside.start()):
            return sentence
        sentence = _unadorned(sentence[: aside.start()])
    masked = _masked(sentence)
    words = _words(masked)
    if not words or any(word[0].lower() in QUALIFIERS for word in words):
        return _unwrapped(sentence)
    if _VALUE.search(masked, 0, words[0].start()) and not _COPULA.search(masked):
        return _unwrapped(sentence)  # A value and its unit, or a list.
    pieces = _between(sentence, words)
    values = [piece for piece in pieces if _VALUE.search(piece) and re.search(r"[\w∞]", piece)]
    if len(values) == 1:
        return _unwrapped(_unadorned(values[0].strip(" ,:")))
    for copula in deque(_COPULA.finditer(masked), maxlen=1):
        complement = _unadorned(sentence[copula.end() :])
        if complement and not _is_prose(complement) and len(_COPULA.findall(masked)) == 1:
            return _unwrapped(complement)
    return sentence


def _first_line(text: str) -> str:
    return _joined_displays(text.lstrip("*_: \t\r\n")).partition("\n")[0].strip()


def _first_sentence(line: str) -> tuple[str, str]:
    end = _SENTENCE_END.search(_masked(line))
    return (line[: end.start()], line[end.end() :]) if end else (line, "")


def _is_terse_answer(line: str, rest: str) -> bool:
    """Whether "####" or "A:" gives an answer, rather than opening a heading, a reply or options."""
    numbered_heading = re.match(r"\d+[.):]\**\s+\S", line)
    options = re.search(r"^B:", rest, re.MULTILINE)
    if numbered_heading or options or _is_prose(line):
        return False
    return not re.match(r"[A-Za-z]{2}", line) or rest.strip() == line


def _joined_displays(text: str) -> str:
    return _DISPLAY.sub(lambda match: " ".join(match[0].split()), text)


def _masked(text: str) -> str:
    """`text` with delimited maths blanked out, so that nothing in it is taken for prose."""
    return _MATHS.sub(lambda match: "0" * len(match[0]), text)


def _words(text: str) -> list[re.Match[str]]:
    return [
        word
        for word in _WORD.finditer(text)
        if (is_word(word[0]) or word[0].lower() in _SHORT_WORDS) and word[0].lower() not in SCALES
    ]


def _between(text: str, words: list[re.Match[str]]) -> list[str]:
    starts = [0, *(word.end() for word in words)]
    ends = [*(word.start() for word in words), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _is_prose(text: str) -> bool:
    """Whether `text` is a sentence, rather than values with a unit or a word or two."""
    masked = _masked(text)
    words = [word for word in _words(masked) if word[0] not in ("and", "or")]
    opens_with_word = bool(words) and not _VALUE.search(masked, 0, words[0].start())
    return len(words) > 3 or (opens_with_word and (len(words) > 2 or bool(_VALUE.search(masked))))


def _unadorned(text: str) -> str:
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(-])|`|[✅✔✓☑🎉👉\ufe0f]", "", text)
    return re.sub(r"^[-•>] +(?=\D)|(?<!\.[mM.])\.$", "", text.strip("*_ \t\n")).strip("*_ ")


def _unwrapped(text: str) -> str:
    whole = _MATHS.fullmatch(text)
    inner = whole[whole.lastindex or 0] if whole else text
    return text if re.search(r"\\[])]|\$\$", inner) else inner.strip()
