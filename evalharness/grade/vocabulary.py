"""The English words that mean something in an answer."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTIONS = _words(
    "sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan arccot ln log lg exp "
    "abs floor ceil gcd lcm max min"
)
MATHS_NAMES = FUNCTIONS | _words("sqrt cbrt pi alpha beta gamma theta phi lambda omega")

SCALES = {"dozen": 12, "hundred": 100} | {
    name: 1000**power
    for power, name in enumerate(["thousand", "million", "billion", "trillion"], 1)
}
SCALES |= {"lakh": 10**5, "crore": 10**7, "bn": 10**9, "万": 10**4, "亿": 10**8}
_TO_NINETEEN = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {name: value for value, name in enumerate(_TO_NINETEEN.split())} | {
    name: 10 * tens for tens, name in enumerate(_TENS.split(), 2)
}

_ORDINALS = "third fourth fifth sixth seventh eighth ninth tenth"
DENOMINATORS = {"half": 2, "halves": 2, "quarter": 4} | {
    name: value for value, name in enumerate(_ORDINALS.split(), 3)
}

DOUBTS = _words("not never neither nor isn't either or maybe perhaps possibly wrong incorrect")
DOUBTS |= _words("unlikely impossible")
# Words that change or doubt the number beside them, and so are never dropped as a unit.
QUALIFIERS = DOUBTS | _words(
    "no except than least most over under above below between unless negative minus plus squared "
    "cubed factorial root twice half halves third thirds fourths fifths tenths hundredths "
    "elevenths twelfths sixteenths thousandths millionths billionths "
    "millions billions thousands hundreds dozens mod modulo multiple multiples greater "
    "divisible close near nearly almost if"
)
SHORT_WORDS = _words("am an as at be by do he if in is it me my no of on or so to up we")

# Words beside a number that, unlike a unit, must agree if both answers have them.
CONTRASTS = _words(
    "north south east west up down clockwise counterclockwise increase decrease profit loss "
    "january february march april may june july august september october november december"
)

# Units too short to be told from a product of variables by their spelling.
SHORT_UNITS = _words(
    "cm mm km kg mg ml mL ft in yd mi lb lbs oz hr hrs mph kph sq day days kWh USD "
    "pts tsp tbsp mpg rpm wpm WPM KB MB GB TB"
)
ONE_LETTER_UNITS = _words("m g s h L")

_VARIABLES = frozenset("abcdxyzuvw")
_VOWELS = frozenset("aeiou")


def is_word(letters: str) -> bool:
    """Whether a run of letters is English, rather than a function or variables side by side."""
    if letters in MATHS_NAMES or (letters[:-1] in MATHS_NAMES and letters[-1] in "xyt"):
        return False
    if len(letters) > 2 and letters[:-1].isupper() and letters[-1] == "s":  # DVDs
        return True
    lower = letters.lower()
    if len(letters) < 3 or (letters.isupper() and len(letters) < 5):
        return letters in ("or", "OR", "AND")
    return lower in ("day", "way", "buy", "dad", "bad", "cub") or not (
        _VARIABLES.issuperset(lower) or _VOWELS.isdisjoint(lower)
    )
