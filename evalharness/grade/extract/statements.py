"""Answers stated in words: "The answer is 5", "#### 5", "A: 5", "So she has 5 left"."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from evalharness.grade.extract.sentences import (
    CHOICE,
    EMOJI,
    VALUE,
    is_prose,
    split_sentences,
    stated_value,
    unadorned,
    unwrapped,
)
from evalharness.grade.vocabulary import SCALES

_LINK = (
    r"[*_ ]{0,4}(?:(?:\b(?:is|are|'s|equals|comes (?:out )?to|(?:should|must|would|will) be)\b|=)"
    r"[*_ ]{0,3}:?|[:：→]|(?<= )[-–—] )(?: ?\})?"
)
_STATEMENT = re.compile(
    r"(?=[acrbf#答])(?:"  # Lets the search skip most positions at once.
    r"(?:\banswers?(?: (?:to|for) (?:the|this|your|our) (?:\w{1,12} )?(?:question|problem))?"
    r"(?:, (?:then|therefore),| \([^()\n]{1,20}\)(?=[*:]))?"
    rf"|\b(?:correct|right|best) (?:option|choice)|\bfinal (?:result|value)){_LINK}"
    r"|(?P<heading>\banswer[*_ ]{0,4}$)"
    r"|^ans[:.]|答案(?:[是为][:：]?|[:：])"
    r"|(?P<terse>(?<!#)####(?!#)|^(?-i:A):))",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_STATEMENTS = 16
_LONGEST_STATEMENT = 1000

_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\\begin\{(\w+)\}.+?\\end\{\1\}", re.DOTALL)
_HEADING = re.compile(r"(?:^|\n)[^\w\n]*(?:final )?\Z", re.IGNORECASE)
_DISOWNED = re.compile(
    r"(?:\b(?:whether|suppose|assume|doubt|(?:check|see|verify|sure) if)"
    r"|(?:n't|not) (?:think|believe))"
    r"\b[^.,;\n]*\Z"
    r"|\b(?:wrong|incorrect|tempting|naive|possible|original|previous|student's) \Z",
    re.IGNORECASE,
)
# These count only if no plainer statement does.
_ASIDE = re.compile(
    r"\b(?:if|unless|otherwise)\b[^.\n]*(?<!final )\Z|\b(?:this|note that the) \Z", re.IGNORECASE
)
_REMARK = re.compile(
    r"(?:positive|negative|even|odd|helpful|(?:un)?clear|(?:less|greater) than .*)"
)
_CHECKING = re.compile(r"\b(?:check|verify|confirm)\w* (?:the|our|my|this) \Z", re.IGNORECASE)
_WITHDRAWN = re.compile(
    r"\s*+\S++[^\d]{0,30}?\b(?:(?<!think )(?:that|this|which)(?:'s| is| was) "
    r"(?:wrong|incorrect|not (?:right(?!-)|correct))|(?:can't|cannot) be (?:right|correct)"
    r"|which fails|I made (?:a mistake|an error)|(?:actually|wait),? no\b[,.]"
    r"|no,? wait|correction:|edit:)",
    re.IGNORECASE,
)
# "Answer: B. That is not right for A" explains the others, so only a plain retraction counts.
_LETTER_WITHDRAWN = re.compile(r"\W*[A-Z]\W+(?i:(?:actually|wait),? no\b|no,? wait)")
_ITEM = re.compile(r"(?:[-•*]|\d\.) +(?=\D)|(?=\$?[a-z](?:_\w)? ?=)")
_FAREWELL = re.compile(
    r"\s(?:(?:I )?[Hh]ope (?:this|that)|(?:Please l|L)et me know|\$\\(?:black)?square\$)\D*\Z"
)
_COMMENTARY = re.compile(
    r"(?:indeed |also |therefore )?(?:correct|right(?! \w)|consistent|reasonable|valid|verified"
    r"|confirmed|unique|exact|plausible|as|in|given|based|derived|obtained|found|expressed|rounded"
    r"|the same|on page|an? (?:integer|number))\b",
    re.IGNORECASE,
)
_OR_ELSE = re.compile(
    r"\W*(?:Or|Alternatively|It (?:could|might|may) also be)\b(?! rather)[^.=\n]{0,30}\d+\W*$"
)
_CONCLUSION = re.compile(
    r"[*\s]*(?:(?:therefore|thus|hence|so|in (?:total|conclusion|summary)|altogether)\b[,:]?"
    r"|(?=the (?:result|solutions?) (?:is|are)\b|.* is the (?:final )?answer\b))",
    re.IGNORECASE,
)
_BOLD_VALUE = re.compile(r"[a-z,] \*\*[-\\$(]*\d[^*]*\*\*(?!:)")
_NUMERAL = re.compile(r"-?\d+(?:[,./]\d+)*")
_RESULT = re.compile(rf"= ?\\?\$?({_NUMERAL.pattern})[^\d=]{{0,60}}\Z")
_SUM = re.compile(
    rf"[\d)%a-z] ?(?:[-–+*/x×÷]|\\times|\\cdot|\\div) ?[(\\$]*\d[^=]*= ?[*\\$]*"
    rf"((?>{_NUMERAL.pattern})(?: (?:{'|'.join(SCALES)})\b|\\?%)?)"
    r"(?![!a-zπ√²³]| ?(?:[-+*/^]|\\(?!text|[])])))(?!.*\b(?:not|half|only|or)\b)[^\d=]*\Z"
)
_UNFINISHED = re.compile(
    r"n't|\?|\b(?:cannot|unable|if|(?-i:may)|might|could (?:be|also)|but|let|try|(?<!the )check"
    r"|next(?! (?:day|week|month|year))|so far,? (?:we|I)|no solution|we (?:need|must)|question"
    r"|assume|suppose|reject|fails|contradiction|too (?:large|small)|exceeds|bounded"
    r"|unknown|unclear|to (?:begin|start)|first,)(?!\w)",
    re.IGNORECASE,
)


def last_statement(text: str) -> str | None:
    """The value in the last sentence that announces an answer."""
    aside = None
    for rest, terse, is_aside in _markers(text):
        value = _announced(rest, terse)
        if not value:
            continue
        is_heading = terse and value.isalpha() and len(value) > 1
        if not (is_aside or is_heading or _REMARK.fullmatch(value)):
            return None if _WITHDRAWN.match(rest) else value
        if not _WITHDRAWN.match(rest):
            aside = aside or value
    return aside


def announcements(text: str) -> list[str]:
    """What follows each "the answer is" or its like, from the last; asides come after."""
    markers = sorted(_markers(text), key=lambda marker: marker[2])
    stated = (rest for rest, terse, _ in markers if not terse or _is_alone(rest))
    return list(takewhile(lambda rest: not _LETTER_WITHDRAWN.match(rest), stated))


def _is_alone(rest: str) -> bool:
    """Whether "####" or "A:" is followed by a letter alone, rather than a heading or a reply."""
    return len(rest.partition("\n")[0].strip()) <= len("(B).")


def _markers(text: str) -> Iterator[tuple[str, bool, bool]]:
    """From the last: the text after a marker, whether that is terse, and whether an aside."""
    for marker in reversed(deque(_STATEMENT.finditer(text), maxlen=_MOST_STATEMENTS)):
        before = text[max(0, marker.start() - 80) : marker.start()]
        if _DISOWNED.search(before) or (marker["heading"] and not _HEADING.search(before)):
            continue
        if marker[0].endswith(":") and _CHECKING.search(before):
            continue
        rest = text[marker.end() : marker.end() + _LONGEST_STATEMENT]
        yield rest, bool(marker["terse"]), bool(_ASIDE.search(before))


def conclusion(text: str) -> str | None:
    """The value in a response that is only an answer, or whose last sentence draws a conclusion."""
    text = text.strip()
    ending = _joined_displays(_FAREWELL.sub("", text[-_LONGEST_STATEMENT:]).rstrip())
    ending = EMOJI.sub("", ending).rstrip().replace(".**", "**.")
    if len(text) <= _LONGEST_STATEMENT and "\n" not in ending:
        alone = unadorned(ending)
        is_value = len(split_sentences(alone)) == 1 and not is_prose(alone)
        if CHOICE.match(alone) or (is_value and re.search(r"\w", alone)):
            return unwrapped(alone)
    line = re.sub(r"(:|\bis)\s*\n\s*", r"\1 ", ending).rpartition("\n")[2]
    sentence = split_sentences(line.rstrip(". "))[-1]
    if _UNFINISHED.search(sentence) or not line.endswith(tuple(".!])$*")):
        return None
    opener = _CONCLUSION.match(sentence)
    value = stated_value(sentence[opener.end() :] if opener else sentence)
    if (worked := _SUM.search(sentence)) and not re.search(r"\d.* (?:and|or) .*\d", sentence):
        value = worked[1]
    # Bold marks a result, and so does being all that the response says.
    is_marked = opener or worked or _BOLD_VALUE.search(sentence) or _says_only(text, sentence)
    if is_marked and VALUE.search(value) and not is_prose(value):
        return value
    return _repeated_result(ending.rpartition(sentence)[0], sentence) if sentence else None


def _says_only(text: str, sentence: str) -> bool:
    return len(text) <= len(sentence) + 1 and bool(re.match(r"The (?!answer).* is ", sentence))


def _repeated_result(working: str, sentence: str) -> str | None:
    """The last sum's result, if the sentence after it says it again: "= 40. He drove 40 miles."."""
    result = _RESULT.search(working)
    numerals = list(_NUMERAL.finditer(sentence))
    repeats = [
        n for n in numerals if result and n[0].replace(",", "") == result[1].replace(",", "")
    ]
    if len(repeats) != 1 or (len(numerals) > 1 and re.search(r"\b(?:and|or)\b|=", sentence)):
        return None
    # With the other numbers out of the way, the usual reading applies.
    alone = _NUMERAL.sub(lambda n: n[0] if n.start() == repeats[0].start() else "some", sentence)
    value = stated_value(alone)
    return value if repeats[0][0] in value and not is_prose(value) else None


def _announced(rest: str, terse: bool) -> str | None:
    line, *below = _joined_displays(rest.lstrip("*_:` \t\n")).split("\n")
    if _ITEM.match(line) and not terse and rest.lstrip("*_: ").startswith("\n"):
        items = [_ITEM.sub("", item, count=1) for item in takewhile(_ITEM.match, [line, *below])]
        line = items[0] if any(map(is_prose, items)) else ", ".join(map(unadorned, items))
    line = line.strip()
    if "\\[" not in line:  # The marker may have been inside the display.
        line = line.removesuffix("\\]")
    if terse and not _is_terse_answer(line, rest):
        return None
    sentence, *following = split_sentences(line)
    value = stated_value(sentence)
    if following and _OR_ELSE.match(following[0]):
        return f"{value} or {following[0].strip()}"
    is_empty = not re.search(r"[^\W_]|∞", value)
    return None if is_empty or _COMMENTARY.match(value) else value


def _is_terse_answer(line: str, rest: str) -> bool:
    """Whether "####" or "A:" gives an answer, rather than opening a heading, a reply or options."""
    numbered_heading = re.match(r"\d+[.):]\**\s+\S", line)
    options = re.search(r"^B:", rest, re.MULTILINE)
    if numbered_heading or options or is_prose(line):
        return False
    return not re.match(r"[A-Za-z]{2}", line) or rest.strip() == line


def _joined_displays(text: str) -> str:
    return _DISPLAY.sub(lambda match: " ".join(match[0].split()), text)
