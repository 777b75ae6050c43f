"""Strip an answer of everything that only changes how it looks."""

import re
import unicodedata

TEXT_MARK = '"'  # Put before each word that was set as text, and so is not a run of variables.

_SYMBOLS = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("×·⋅∙∗", "*"),
    **dict.fromkeys("÷⁄∕", "/"),
    **dict.fromkeys('€£¥₹¢∴"“”`\u200b\ufeff', ""),
    **dict.fromkeys("º˚", "°"),
    **{"、": ",", "。": ".", "’": "'", "⟨": "(", "⟩": ")", "∣": "|", "~": " "},
}
_COMMANDS = {
    "∉": "notin", "∜": "sqrt[4]",
    "π": "pi", "√": "sqrt", "∛": "cbrt", "∞": "infty", "±": "pm", "∓": "mp", "≤": "le", "⩽": "le",
    "≥": "ge", "⩾": "ge", "≠": "ne", "≈": "approx", "∪": "cup", "∩": "cap", "∈": "in",
    "∖": "setminus", "∅": "emptyset", "ℝ": "reals", "⌊": "lfloor", "⌋": "rfloor", "⌈": "lceil",
    "⌉": "rceil", "∠": "angle", "α": "alpha", "β": "beta", "γ": "gamma", "θ": "theta",
    "λ": "lambda", "μ": "mu", "φ": "phi", "ω": "omega", "…": "dots", "或": "lor",
}  # fmt: skip
_UNICODE = str.maketrans(_SYMBOLS | {sign: rf"\{name} " for sign, name in _COMMANDS.items()})

_SYNONYMS = {
    "": "left right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr displaystyle textstyle "
    "rm bf it mathbf boldsymbol bm mathit vec boxed fbox underline angle triangle euro pounds "
    "small large Large LARGE huge Huge checkmark therefore",
    "i": "imath",
    " ": "quad qquad enspace thinspace space",
    "*": "cdot times ast",
    "/": "div",
    "<": "lt",
    ">": "gt",
    "(": "langle",
    ")": "rangle",
    "|": "vert lvert rvert mid",
    ":": "colon",
    "°": "degree textdegree",
    r"\{": "lbrace",
    r"\}": "rbrace",
    r"\frac": "dfrac tfrac cfrac nicefrac sfrac",
    r"\binom": "dbinom tbinom",
    r"\le": "leq leqslant",
    r"\ge": "geq geqslant",
    r"\ne": "neq",
    r"\lor": "vee",
    r"\setminus": "backslash smallsetminus",
    r"\emptyset": "varnothing",
    r"\dots": "ldots cdots",
    r"\phi": "varphi",
    r"\overline": "bar",
}
_CANONICAL = {name: meaning for meaning, names in _SYNONYMS.items() for name in names.split()}
_COMMAND = re.compile(r"\\([A-Za-z]+)")
_TEXT = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|mbox|math(?:rm|sf|tt)|operatorname|emph)\s*\{([^{}]*)\}"
)
_FONT = re.compile(r"\\(?:mathbf|boldsymbol|bm|mathit|vec|boxed|fbox|underline)\s*\{([^{}]*)\}")

_ROWS_ARE_ITEMS = "\1"
_MONEY = r"((?:\\\$|\$(?!.*\$))[\d.]+)"  # $2M is money, and $2M$ is maths.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\(?:\[\d\w*\])?", r" \\cr "),
        (r"(?<=\d)(?:,\\!\s*|\{,\}\s*|\\[, ]| )(?=\d{3}(?![\d/]))", "\0"),
        (r"\\(?:left|right)\.|\\(?:(?:text)?color|[hv]?phantom|hspace)\{[^{}]*\}", ""),
        (_MONEY + r" ?(?:K\b|\\text\{ ?K\})", r"\1 thousand"),
        (_MONEY + r" ?(?:M\b|\\text\{ ?M\})", r"\1 million"),
        (_MONEY + r" ?(?:B\b|\\text\{ ?B\})", r"\1 billion"),
        (r"(?:\bUS)?\\?\$|\\[!()[\]]|\bRs\.?(?= ?[\d}])", ""),
        (r"\\?%|\\[,;: \n]", " "),
        (r"\\&", ","),
        (r"\\\|", "|"),
        (r"(?<=[\d}]) ?\\q?quad ?(?=[a-z](?:_\d)? ?=)", ", "),
        (r"\{([:.])\}(?=\d)", r"\1"),
        (r"\\(?:begin|end)\{(?:cases|aligned|align\*?|gathered)\}", _ROWS_ARE_ITEMS),
        (r"\\mathbb\s*\{?R\}?|\\R\b", r"\\reals "),
        (r"\\mathbb\s*\{?Z\}?", "Z"),
        (r"\^\s*(?:\\circ|\{\s*(?:\\circ|o)\s*\})|\\circ\b", "°"),
        (r"^\s*\*\*(.+)\*\*\s*$", r"\1"),
        (r"\*\*", "^"),
        (r"\.\.\.", r"\\dots "),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\+/-", r"\\pm "),
        (r"\\not\s*=| != ", r"\\ne "),
        (r"^\^\{(\d)\}\\sqrt ", r"\\sqrt[\1]"),
    ]
]


def strip_markup(answer: str) -> str:
    """`answer` in ASCII LaTeX, with one spelling for each command and no fonts or delimiters."""
    text = answer if answer.isascii() else _spelt_out(answer)
    text = text.translate(_UNICODE)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("⁄", "/")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if _ROWS_ARE_ITEMS in text:
        rows = text.replace(_ROWS_ARE_ITEMS, "").replace("&", "").split(r"\cr")
        text = ", ".join(filter(None, (row.strip(", ") for row in rows)))
    text = _join_digit_groups(text)
    for _ in range(3 if "\\" in text else 0):  # Fonts nest, though never deeply.
        text = _TEXT.sub(_marked_words, _FONT.sub(r" \1 ", text))
    text = _COMMAND.sub(_canonical_command, text)
    return " ".join(text.split()).rstrip(".,; ")


def _spelt_out(text: str) -> str:
    """Write raised, lowered and fraction characters in LaTeX, before NFKC flattens them."""

    def flat(match: re.Match[str]) -> str:
        return unicodedata.normalize("NFKC", match[0])

    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿˣ]+", lambda match: f"^{{{flat(match)}}}", text)
    text = re.sub("[₀-₉ₙ]+", lambda match: f"_{{{flat(match)}}}", text)
    return re.sub("[¼-¾⅐-⅞]", lambda match: r"\frac{" + flat(match).replace("⁄", "}{") + "}", text)


def _join_digit_groups(text: str) -> str:
    """Remove the separators marked above, where they split a numeral into thousands."""
    grouped = r"(?<![\d^_\0])(?<!frac)\d{1,3}(?:\0\d{3})+"
    return re.sub(grouped, lambda match: match[0].replace("\0", ""), text).replace("\0", " ")


def _marked_words(match: re.Match[str]) -> str:
    return " " + re.sub(r'(?<![\\A-Za-z"])(?=[A-Za-z])', TEXT_MARK, match[1]) + " "


def _canonical_command(match: re.Match[str]) -> str:
    meaning = _CANONICAL.get(match[1])
    return match[0] if meaning is None else meaning or " "
