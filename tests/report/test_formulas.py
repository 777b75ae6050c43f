import pytest

from evalharness.report import formulas
from evalharness.report.formulas import Typesetter


def table(texts, answers=(), typesetter=None):
    typesetter = typesetter or Typesetter()
    typesetter.read(texts)
    return typesetter.table(answers)


@pytest.mark.parametrize("opener", ["{", r"\sqrt{", r"\left(", "x^{", r"\not", r"\def\a{\a}\a"])
def test_a_runaway_formula_is_left_as_written(opener):
    assert table([f"$${opener * (1990 // len(opener))}$$ $y$"]).keys() >= {"$y$"}


def test_bare_answers_are_typeset_and_plain_ones_are_not():
    answers = [r"\frac{1}{2}", "12", r"$\pi$ or so"]
    assert list(table(answers, answers)) == [r"$\pi$", r"\frac{1}{2}"]


def test_past_its_budget_it_says_what_it_skipped(monkeypatch):
    monkeypatch.setattr(formulas, "MAX_CHARACTERS", 5)
    typesetter = Typesetter()
    assert list(table(["$x$", "no maths"], (), typesetter)) == ["$x$"] and not typesetter.skipped
    assert not table(["$y$"], (), typesetter) and typesetter.skipped
