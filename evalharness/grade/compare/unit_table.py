"""The units that we know. Two are the same if their size and dimensions are: N m is J, kJ isn't."""

import re
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from evalharness.grade.compare.markup import TEXT_MARK


class Unit(NamedTuple):
    size: Fraction
    dimensions: frozenset[tuple[str, int]]


_PREFIXES = {
    "f": ("femto", -15), "p": ("pico", -12), "n": ("nano", -9), "u": ("micro", -6),
    "m": ("milli", -3), "c": ("centi", -2), "d": ("deci", -1), "h": ("hecto", 2),
    "k": ("kilo", 3), "M": ("mega", 6), "G": ("giga", 9), "T": ("tera", 12),
}  # fmt: skip
# A symbol with its other names, and what it is made of, if anything. These take prefixes.
_METRIC = {
    "m meter metre": "",
    "g gram gm": "",
    "s second sec": "",
    "A ampere amp": "",
    "K kelvin": "",
    "mol mole": "",
    "L liter litre l": "dm^3",
    "M molar": "mol L^-1",
    "Hz hertz": "s^-1",
    "N newton": "kg m s^-2",
    "Nm": "N m",
    "J joule": "N m",
    "W watt": "J s^-1",
    "Pa pascal": "N m^-2",
    "C coulomb": "A s",
    "V volt": "W A^-1",
    "Ω ohm": "V A^-1",
    "S siemens": "A V^-1",
    "F farad": "C V^-1",
    "Wb weber": "V s",
    "T tesla": "Wb m^-2",
    "H henry": "Wb A^-1",
    **dict.fromkeys(["eV electronvolt", "cal calorie", "bar", "pc parsec", "B byte", "bps"], ""),
    **dict.fromkeys(["Bq becquerel", "Ci curie", "Gy", "Sv sievert", "rad radian"], ""),
    "Wh": "W h",
}
_UNPREFIXED = (
    "min minute|h hour hr|day|week|month|yr year|in inch inche|ft foot feet|yd yard|mi mile"
    "|oz ounce|lb pound|ton tonne|cup|pint|quart|gal gallon|acre|ha hectare|Å angstrom|AU au"
    "|ly light|atm atmosphere|torr mmHg|psi|erg|dyn dyne|G gauss|hp|dB|amu|rpm|ppm|cd|lm|lx lux|sr"
    "|°C|°F|° deg degree|dollar usd|cent|euro|yen yuan|rupee|percent"
    "|c"  # The speed of light, as in MeV/c^2.
)
_ABBREVIATED = {
    "cc": "cm^3",
    "KB": "kB",
    "mph": "mi h^-1",
    "kph kmph": "km h^-1",
    "micron": "um",
    "Ns": "N s",
}
# Everyday units in other languages, as patterns. A word that names two, such as 分, is left out.
_TRANSLATED = {
    "km": "千米|公里|キロメートル|킬로미터|км|километр\\w*|kil[oó]m[eè]tr[oie]s?|kilometern",
    "m": "米|メートル|미터|м|метр\\w*|m[eè]tr[oie]s?|metern",
    "cm": "厘米|センチ(?:メートル)?|센티미터|см|сантиметр\\w*|cent[ií]m[eè]tr[oie]s?|zentimetern?",
    "mm": "毫米|ミリメートル|밀리미터|мм|миллиметр\\w*|mill?[ií]m[eè]tr[oie]s?",
    "kg": "千克|公斤|キログラム|킬로그램|кг|килограмм\\w*|kilogram(?:m|mes?|os?)",
    "gram": "克|グラム|그램|г|грамм\\w*|gram(?:m|mes?|[oa]s?)",
    "liter": "公?升|リットル|리터|л|литр\\w*|litr[oi]s?|litern",
    "ml": "毫升|ミリリットル|밀리리터|мл",
    "second": "秒[钟鐘]?|초|секунд\\w*|sekunden?|segundos?|secondes?",
    "minute": "分钟|分鐘|分間|분|мин|минут\\w*|minuten|minut[oi]s?",
    "hour": "小时|小時|時間|시간|ч|час(?:а|ов)?|stunden?|horas?|heures?",
    "day": "天|日間|день|дн(?:я|ей)|tagen?|d[ií]as?|jours?",
    "week": "周|週間|недел\\w+|wochen?|semanas?|semaines?",
    "dollar": "美元|ドル|달러|доллар\\w*|d[oó]lar(?:es)?",
    "cent": "美分|セント|센트|цент(?:а|ов)?|centavos?|centimes?",
}


def in_english_units(text: str) -> str:
    """With `5 km` for `5 千米`, where the word ends its item and so opens no longer unit."""
    return _translated().sub(lambda found: f" {TEXT_MARK}{found.lastgroup}", text)


@cache
def _translated() -> re.Pattern[str]:
    units = "|".join(f"(?P<{name}>{words})" for name, words in _TRANSLATED.items())
    return re.compile(rf'(?<=[\d}}])[ "]*(?:{units})(?= *(?:$|[,;)]))', re.IGNORECASE)


def product(factors: Iterable[tuple[Unit | None, int]]) -> Unit:
    size, dimensions = Fraction(1), Counter[str]()
    for unit, power in factors:
        assert unit
        size *= unit.size**power
        dimensions.update({name: own * power for name, own in unit.dimensions})
    return Unit(size, frozenset(item for item in dimensions.items() if item[1]))


def find_unit(name: str) -> Unit | None:
    """A symbol's case counts, as in mW and MW. A word's does not, nor does its plural."""
    table = _table()
    if name in table or len(name) < 2:
        return table.get(name)
    word = name.lower()
    if len(word) == 2:
        return table[word] if word in ("km", "cm", "kg", "hz") else None
    return table.get(word) or table.get(word.removesuffix("s"))


@cache
def _table() -> dict[str, Unit]:
    table: dict[str, Unit] = {}
    units = dict.fromkeys(_UNPREFIXED.split("|"), "") | _METRIC | _ABBREVIATED
    for names, made_of in units.items():
        symbol, *others = names.split()
        unit = Unit(Fraction(1), frozenset([(symbol, 1)]))
        if made_of:
            parts = (part.partition("^") for part in made_of.split())
            unit = product((table[name], int(power or 1)) for name, _, power in parts)
        table |= dict.fromkeys([symbol, *others], unit)
        for prefix, (word, power) in _PREFIXES.items() if names in _METRIC else ():
            scaled = unit._replace(size=unit.size * Fraction(10) ** power)
            short = [symbol, *(name for name in others if name in ("l", "sec", "ohm"))]
            for name in short:
                table.setdefault(prefix + name, scaled)  # dB is no tenth of a byte.
            table |= {word + name: scaled for name in others}
    return table
