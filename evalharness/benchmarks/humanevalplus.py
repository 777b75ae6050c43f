"""HumanEval+: complete a Python function from its signature and docstring.

Chen et al., 2021 (arXiv 2107.03374), with the extra tests of Liu et al., 2023 (arXiv 2305.01210).
Its source and prompts are in conf/dataset/humanevalplus.yaml.
"""

from typing import Any

from evalharness.benchmarks.programs.evalplus import Suite, grade_suite
from evalharness.sandbox import Sandbox

# A test on the Hub doesn't mark where HumanEval's own inputs end. These are their numbers, by
# problem, counted in EvalPlus's release v0.1.10 without the repeats that the Hub's copy drops.
_ORIGINALS = """
    7 4 3 6 3 3 3 4 5 4 5 3 3 4 3 3 5 5 4 5 5 5 3 3 5 8 3 3 3 2 4 12 99 7 1 2 8 3 100 10 9 5 3 9
    12 3 4 5 7 7 100 7 6 105 7 5 12 8 4 5 5 12 5 7 7 5 8 7 8 25 9 9 6 8 9 4 10 9 7 4 8 6 16 5 5
    4 7 6 7 8 6 6 10 5 9 7 10 8 7 5 5 6 8 12 4 5 4 8 8 5 7 7 9 3 12 5 7 7 13 12 11 7 5 4 16 8 13
    8 8 10 10 7 14 12 10 5 11 8 8 4 5 26 11 7 12 6 7 4 7 7 10 7 4 9 6 8 14 11 10 6 3 8 4 4
"""

_MENDS = {
    # HumanEval/32: any root will do. From Python 3.12 on, `sum` rounds otherwise than it did for
    # the makers, and even their solution would miss seven of its roots.
    "find_zero": """
import builtins, functools, operator
builtins.sum = lambda values, start=0: functools.reduce(operator.add, values, start)
def accepts(root, _, coefficients):
    return abs(_poly(coefficients, root)) <= 1e-4
""",
    # HumanEval/15 and /139 work out each expected value afresh, which takes seconds.
    "string_sequence": """
import functools
numbers_below = functools.cache(lambda end: " ".join(map(str, range(end))))
def ref_func(n):
    text = numbers_below(2 ** (n + 2).bit_length())
    return text[: text.index(f" {n + 1} ")]
""",
    "special_factorial": """
import math
products = [1]
def ref_func(n):
    while len(products) <= n:
        products.append(products[-1] * math.factorial(len(products)))
    return products[n]
""",
}


def grade(
    response: str, row: dict[str, Any], options: dict[str, Any], sandbox: Sandbox
) -> dict[str, object]:
    name, stub = row["entry_point"], row["prompt"]
    originals = int(_ORIGINALS.split()[int(row["task_id"].removeprefix("HumanEval/"))])
    gold = stub + row["canonical_solution"]
    suite = Suite(name, row["test"], originals, gold, _MENDS.get(name, ""))
    return grade_suite(sandbox, suite, response, stub, bool(options.get("with_stub")))
