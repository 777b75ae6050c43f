"""Rewritten forms of a value agree and nearby values do not. sympy's printer is the oracle."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.grade import answer_key, grade, grade_batch

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
x, y = sympy.symbols("x y")
small = st.integers(-30, 30)
nonzero = small.filter(bool)


def correct(answer, gold):
    verdict = grade(rf"So $\boxed{{{answer}}}$.", gold)
    assert verdict.outcome in ("correct", "wrong"), verdict
    return verdict.correct


@seeded
@given(st.integers(-(10**12), 10**12), st.integers(1, 10**6), st.integers(1, 9))
def test_rationals(top, bottom, scale):
    gold, sign = rf"\frac{{{top}}}{{{bottom}}}", "-" * (top < 0)
    whole, rest = divmod(abs(top), bottom)

    assert correct(f"{top * scale:,}/{bottom * scale}", gold)
    assert correct(rf"x = {sign}{whole}\dfrac{{{rest}}}{{{bottom}}} \text{{ cm}}", gold)
    assert not correct(f"{top + 1}/{bottom}", gold)
    decimal = f"{top / bottom:.9f}"
    assert correct(decimal, gold) == (Fraction(decimal) == Fraction(top, bottom))


@seeded
@given(nonzero, st.integers(2, 60), small, nonzero)
def test_radicals_and_complex_numbers(a, radicand, b, c):
    value = (a * sympy.sqrt(radicand) + b * sympy.I + sympy.pi) ** 2 / c
    gold = sympy.latex(sympy.expand(value))

    assert correct(sympy.latex(value), gold)
    assert not correct(sympy.latex(value) + " + 10^{-40}", gold)


@seeded
@given(st.lists(st.tuples(nonzero, small, small), min_size=1, max_size=4), nonzero)
def test_polynomials_and_their_equations(factors, scale):
    product = sympy.Mul(*(a * x + b * y + c for a, b, c in factors))
    expanded = sympy.expand(product)
    gold = sympy.latex(expanded)

    assert correct(sympy.latex(product), gold)
    assert correct(str(product), gold)
    assert not correct(sympy.latex(expanded + x), gold)
    assert correct(f"{sympy.latex(scale * (expanded + y))} = {scale}y", f"{gold} = 0")
    assert not correct(f"{gold} = {scale}", f"{gold} = 0")


@seeded
@given(st.lists(small, min_size=2, max_size=6, unique=True), st.randoms(use_true_random=False))
def test_order_matters_in_tuples_alone(values, random):
    shuffled = random.sample(values, len(values))
    gold, answer = (", ".join(map(str, items)) for items in (values, shuffled))

    assert correct(answer, gold)
    assert correct(f"({answer})", f"({gold})") == (shuffled == values)
    assert not correct(answer.rpartition(",")[0], gold)


@seeded
@given(small, st.integers(1, 9), *[st.booleans()] * 4)
def test_inequalities_and_intervals(low, width, left, right, left_written, right_written):
    gold = f"{'(['[left]}{low}, {low + width}{')]'[right]}"
    signs = [("<", r"\le")[closed] for closed in (left_written, right_written)]

    same = correct(f"{low} {signs[0]} t {signs[1]} {low + width}", gold)

    assert same == ((left, right) == (left_written, right_written))


PIECES = (
    r"\boxed{ { } ( ) [ ] \{ \} $ \frac \sqrt \text{ ^ _ ! - + / * = < \le \pm , : | . 0 1 9 999 x "
    r"e i \pi \infty \sin \log \max \cup \in \binom \overline{3} \approx \begin{pmatrix} \\ & "
    r'\end{pmatrix} or and million cm " "answer": <think> </think> #### ** ² √ ٣ answer:'
)
FRAGMENTS = [*PIECES.split(), "\n", " ", "The answer is ", "\nQuestion:", "So "]
soup = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)


@settings(seeded, max_examples=1500)
@given(soup, soup, soup.filter(str.strip))
def test_no_text_is_an_error(before, inside, gold):
    for response in (before + inside, rf"{before}\boxed{{{inside}}}"):
        assert grade(response, gold).outcome != "error"
    hash(answer_key(inside))


def test_threads_get_the_verdicts_of_a_batch():
    responses = [rf"\boxed{{\sqrt{{{n}}} + \pi + 10^{{-{n}}}}}" for n in range(200)]
    golds = [rf"\pi + {n}^{{1/2}} + 0.1^{{{n + n % 2}}}" for n in range(200)]

    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(grade, responses, golds))

    assert verdicts == grade_batch(responses, golds)
    assert [verdict.correct for verdict in verdicts] == [True, False] * 100


def test_a_fault_of_the_grader_is_not_a_wrong_answer(monkeypatch):
    monkeypatch.setattr("evalharness.grade.maths.compare", lambda *_: 1 / 0)

    verdict = grade("A: 1", "2")

    assert (verdict.outcome, verdict.rule) == ("error", "grader_failed:ZeroDivisionError")


def test_golds_as_datasets_store_them():
    golds = [18, 18.0, "9 * 2 = 18\n#### 18", r"It is $\boxed{18}$.", " $18$ "]

    assert all(verdict.correct for verdict in grade_batch(["A: 18"] * 5, golds))
    assert grade("A: 0.00001", 1e-5).correct
    assert grade("A: 1", " ").outcome == grade("A: 1", float("nan")).outcome == "error"
    with pytest.raises(ValueError, match="1 responses but 2 golds"):
        grade_batch(["a"], ["1", "2"])
    with pytest.raises(TypeError, match="list"):
        grade_batch("ab", ["1", "2"])
