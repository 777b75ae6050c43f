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
    Context(ROW, EXACT, "", (-1.06, 0.31, -0.54, -1.57, -2.32)),
    Context(ROW, EXACT, "x", (-1.16, 0.9, -0.43, 0.87, 0.03)),
    Context(ROW, EXACT, "xx", (-3.11, 0.93, 0.29, 1.15, 1.94)),
    Context(ROW, EXACT, "xxx", (-3.09, 0.64, 0.92, 0.48, 2.61)),
    Context(ROW, EXACT, "xxxx", (-3.45, 1.99, 0.17, 0.99, 2.47)),
    Context(ROW, EXACT, "xxxxxx", (-1.26, 0.46, 1.47, -0.08, 2.33)),
    Context(ROW, EXACT, "xxxxxxxxxx", (0.59, 0.51, 1.63, 0.5, 1.02)),
    Context(ROW, EXACT, "xxxxxxxxxxxxxxxx", (0.31, 2.49, 2.58, -1.22, 3.97)),
    Context(ROW, EXACT, "x.", (-3.37, 0.26, -0.17, 1.16, 0.11)),
    Context(ROW, EXACT, "xxxx.", (-1.73, 0.58, -0.1, -0.06, 0.07)),
    Context(ROW, EXACT, "xx.x", (-0.99, 0.63, 0.28, 0.09, 0.96)),
    Context(ROW, EXACT, "xxxxx..", (-2.67, 0.88, -0.17, 0.11, 0.58)),
    Context(ROW, ANY_DIGIT, "xx", (-0.11, 0.08, -0.74, -0.18, -1.92)),
    Context(ROW, ANY_DIGIT, "xxxx", (-3.54, 0.23, 0.38, 2.0, 1.45)),
    Context(ROW, ANY_DIGIT, "xxxxxxx", (-2.74, 2.04, -0.61, 0.2, 3.11)),
    Context(ROW, ANY_DIGIT, "xxxxxxxxxxxx", (-1.63, 2.02, -0.72, 1.23, 1.24)),
    Context(ROW, ANY_RARE, "xxx", (-3.08, 0.38, -0.39, 1.09, -0.34)),
    Context(ROW, ANY_RARE, "xxxxxx", (-2.03, 1.28, -1.01, 0.44, 0.27)),
    Context(RUN, EXACT, "x", (-0.17, 1.01, -0.95, 0.25, -0.05)),
    Context(RUN, EXACT, "xx", (-0.24, 1.66, -1.37, 0.19, -0.2)),
    Context(RUN, EXACT, "xxx", (-1.01, 0.68, -0.61, -0.8, -1.83)),
    Context(RUN, EXACT, "xxxx", (-2.04, 0.7, 0.11, 0.38, 0.75)),
    Context(RUN, EXACT, "xxxxxx", (-1.64, 0.94, 0.56, 0.07, 1.94)),
    Context(RUN, EXACT, "xxxxxxxxxxxx", (0.84, 1.63, 1.17, -0.97, 1.98)),
    Context(RUN, EXACT, "xx.x", (-1.17, 1.83, -1.38, 0.49, -0.39)),
    Context(RUN, EXACT, "x.x", (-1.12, 0.8, -0.81, 0.27, -0.27)),
    Context(RUN, EXACT, "xx.", (-1.67, 1.15, -1.11, 0.23, -0.73)),
    Context(RUN, ANY_DIGIT, "xxx", (-2.87, 3.53, -2.71, 1.63, 0.75)),
    Context(RUN, ANY_DIGIT, "xxxxx", (-1.4, 2.48, -1.95, 1.08, -0.05)),
    Context(RUN, ANY_DIGIT, "xxxxxxxx", (-0.99, 1.79, -0.92, 0.48, 0.94)),
    Context(RUN, ANY_RARE, "xxx", (-2.19, 0.19, -0.38, 0.3, -4.2)),
    Context(RUN, ANY_RARE, "xxxxx", (-1.27, 0.92, -0.95, 0.21, -0.84)),
)
