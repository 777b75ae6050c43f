"""The rule that drafts tokens, on every device: counts of what followed similar contexts.

A context is some of the last tokens. It hashes to a bucket of a fixed table, which holds the
tokens that followed it, the latest first, each with its count. Another context just takes the
bucket over. Each entry votes for its token, and a token's chance is its votes over one plus all
votes. A tree grows by the likeliest token that it lacks.
"""

from typing import NamedTuple

SPAN = 16  # tokens that a context may look back over
BUCKET = 8  # words: the context's tag and total, then tokens and their counts
COUNT_BITS, ID_BITS = 12, 19  # of a word
MOST_COUNT = 2**COUNT_BITS - 1  # A bucket is halved when its total gets there.
LEARNED_AT_ONCE = 64  # tokens for each row and step, so that a long prompt stalls no step

# How a context blurs tokens, so that it recognises a formula with other numbers or words.
EXACT, ANY_DIGIT, ANY_RARE = range(3)
ZERO, NINE = 15, 24  # in most byte-level vocabularies; in others it merely helps less
FIRST_RARE = 1000  # A vocabulary starts with its commonest tokens.

RUN, ROW = range(2)  # whose text a context counts


class Context(NamedTuple):
    scope: int
    blur: int
    pattern: str  # "x" for each token that must match, up to the last one
    # The logarithm of an entry's vote is linear in: 1, the logarithms of its count and of the
    # total, whether it is the latest, and whether it is the only one.
    weights: tuple[float, float, float, float, float]


# `python -m benchmarks.drafts_fit` fits the weights.
CONTEXTS = (
    Context(ROW, EXACT, "", (-1.0, 0.2, -0.5, -1.3, -2.6)),
    Context(ROW, EXACT, "x", (-1.1, 0.8, -0.5, 1.0, -0.1)),
    Context(ROW, EXACT, "xx", (-2.7, 1.0, 0.0, 1.1, 1.7)),
    Context(ROW, EXACT, "xxx", (-2.3, 0.9, 0.4, 0.5, 2.1)),
    Context(ROW, EXACT, "xxxx", (-2.7, 0.7, 1.2, 0.5, 2.4)),
    Context(ROW, EXACT, "xxxxxx", (-0.9, 0.7, 1.0, -0.4, 2.2)),
    Context(ROW, EXACT, "xxxxxxxxxx", (0.7, 0.7, 1.8, 0.3, 1.5)),
    Context(ROW, EXACT, "xxxxxxxxxxxxxxxx", (0.4, 2.0, 1.9, 1.0, 2.0)),
    Context(ROW, EXACT, "x.", (-3.3, 0.1, -0.1, 1.3, 0.1)),
    Context(ROW, EXACT, "xxxx.", (-2.4, 0.9, 0.1, 0.3, 0.9)),
    Context(ROW, EXACT, "xx.x", (-0.8, 0.8, -0.2, 0.0, 0.9)),
    Context(ROW, EXACT, "xxxxx..", (-1.9, 0.9, -0.8, -0.4, 0.2)),
    Context(ROW, ANY_DIGIT, "xx", (0.2, -0.1, -0.7, -0.1, -2.5)),
    Context(ROW, ANY_DIGIT, "xxxx", (-2.1, 0.1, 0.1, 1.9, 0.2)),
    Context(ROW, ANY_DIGIT, "xxxxxxx", (-2.1, 1.6, -0.2, 0.0, 2.8)),
    Context(ROW, ANY_DIGIT, "xxxxxxxxxxxx", (-1.3, 1.9, -0.5, 0.6, 2.2)),
    Context(ROW, ANY_RARE, "xxx", (-2.7, 0.4, -0.4, 0.7, 0.3)),
    Context(ROW, ANY_RARE, "xxxxxx", (-1.9, 1.2, -1.0, -0.4, 0.8)),
    Context(RUN, EXACT, "x", (-0.1, 1.0, -0.9, 0.3, 0.0)),
    Context(RUN, EXACT, "xx", (-0.1, 1.7, -1.5, 0.3, -0.4)),
    Context(RUN, EXACT, "xxx", (-1.1, 0.6, -0.5, -1.4, -0.4)),
    Context(RUN, EXACT, "xxxx", (-1.7, 0.7, 0.0, 0.0, 0.9)),
    Context(RUN, EXACT, "xxxxxx", (-1.2, 0.7, 0.6, 0.1, 1.8)),
    Context(RUN, EXACT, "xxxxxxxxxxxx", (1.7, 0.4, 2.3, 0.0, 0.5)),
    Context(RUN, EXACT, "xx.x", (-1.8, 2.1, -1.5, 0.8, 0.0)),
    Context(RUN, EXACT, "x.x", (-1.1, 0.7, -0.7, 0.4, -0.2)),
    Context(RUN, EXACT, "xx.", (-1.5, 1.1, -1.1, 0.3, -0.8)),
    Context(RUN, ANY_DIGIT, "xxx", (-2.0, 2.9, -2.3, 1.5, 0.2)),
    Context(RUN, ANY_DIGIT, "xxxxx", (-0.8, 1.8, -1.5, 0.7, -0.1)),
    Context(RUN, ANY_DIGIT, "xxxxxxxx", (-0.7, 1.6, -0.9, 0.3, 0.7)),
    Context(RUN, ANY_RARE, "xxx", (-2.0, 0.2, -0.4, 0.2, -3.4)),
    Context(RUN, ANY_RARE, "xxxxx", (-1.0, 1.0, -1.0, 0.0, -0.7)),
)
