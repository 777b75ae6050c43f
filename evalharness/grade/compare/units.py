"""A unit may be left out of an answer or its gold, but not changed: 5 cm is 5, and is not 5 m."""

import re
from fractions import Fraction

_SPELLINGS = (
    "mm millimeter millimetre|cm centimeter centimetre|m meter metre|km kilometer kilometre kph"
    "|in inch inche|ft foot feet|yd yard|mi mile mph"
    "|mg milligram|g gram|kg kilogram|oz ounce|lb pound|ton tonne"
    "|ml milliliter millilitre|l liter litre|cup|pint|quart|gal gallon"
    "|s sec second|min minute|h hr hour|day|week|month|yr year"
    "|$ dollar usd|¢ cent|€ euro|% percent|° circ deg degree|rad radian"
)
_UNITS = {name: unit for unit in _SPELLINGS.split("|") for name in unit.split()}
_DRESSING = re.compile(r"\\(?:text[a-z]*|mbox|mathrm)|\\[,;:! ]|[{~]")
_UNIT = re.compile(
    r"(?:\\(\$)|(€)|^(\$)(?!.*\$)) *-?\d"
    r"|(?:[\d}]|\\pi)[ $}]*+(?:(?:square|sq\.?|cubic) ++)?"
    r"(?![A-Za-z](?: [A-Za-z]\b| ?(?:\\cdot|\\times|\*)))"  # The letters of 4 m g are variables.
    r"(?:\\?(%)|([¢€°])|\^ *\\(circ)|(?<= )([A-Za-z]++)(?<! in(?= [a-z]))|([A-Za-z]{2,}+))"
)
_MODULUS = re.compile(r"\\pmod *(\d+)")  # Like a unit, it may be left out but not changed.
_PERCENTAGE = re.compile(
    r"(?<![\d.])(\d*\.?\d+)(?: |\\[,;! ])*(?:\\?%|percent\b|\\text\{ ?(?:percent|\\%)\})"
)
_MEASURE = r"(\d[\d,]*(?:\.\d+)? +[a-z]+)"
_RESTATED = re.compile(rf" *{_MEASURE}[ }}]*(?:,? or|\((?:or)?) *{_MEASURE}[ )}}]*")


def units_differ(answer: str, gold: str) -> bool:
    wanted = _units(gold)
    given = _units(answer) if wanted else wanted
    return not (wanted <= given or given <= wanted)


def as_share(answer: str, gold: str) -> str | None:
    """An answer with 25/100 for its "25%", if the gold has no unit and so may be such a share."""
    share, count = _PERCENTAGE.subn(r"\\frac{\1}{100}", answer)
    return share if count and not _units(gold) else None


def restatements(answer: str) -> tuple[str, ...]:
    """Both halves of "180 minutes, or 3 hours", which is no hedge."""
    found = _RESTATED.fullmatch(_DRESSING.sub(" ", answer))
    if not (found and units_differ(*found.groups())):
        return ()
    low, high = sorted(Fraction(text.split()[0].replace(",", "")) for text in found.groups())
    return found.groups() if 0 < low < high and high % low == 0 else ()


def _units(text: str) -> set[str]:
    text = _DRESSING.sub(" ", text)
    names = ("".join(found).lower() for found in _UNIT.findall(text))
    units = (_UNITS.get(name) or _UNITS.get(name.removesuffix("s")) for name in names)
    return {*filter(None, units), *_MODULUS.findall(text)}
