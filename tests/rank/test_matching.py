import random

import pytest

from evalharness.errors import UserError
from evalharness.rank.names import MAX_CANDIDATES, assign, contains, distinct
from tests.rank.builder import LITE, SWE, TB2


@pytest.mark.parametrize(
    ("stub", "own", "other"),
    [
        ("a_b", "laion/a_b", "laion/axb"),
        ("50%", "laion/top-50%", "laion/top-50-sft"),
        ("a*b", "laion/a*b", "laion/a-long-b"),
        ("mix[ab]", "laion/mix[ab]", "laion/mixa"),
        ("0.10", "laion/lr-0.10", "laion/lr-0.1"),
        ("0.1", "laion/lr-0.1", "laion/lr-0.10"),
        ("ARM", "laion/Arm", "laion/leg"),
        ("run-1", "laion/run-1-45-8B", "laion/run-10"),
        ("qwen2", "laion/qwen2-sft", "laion/qwen2.5-sft"),
        ("5k", "laion/data-5k", "laion/data-15k"),
        ("5k", "laion/data-5k", "laion/data-2.5k"),
        ("arm", "laion/arm", "laion/arm-v2"),
        ("arm", "laion/arm", "laion/warmup"),
    ],
)
def test_a_stub_takes_its_own_model_only(registry, rank, stub, own, other):
    registry.model(own, 0.2)
    registry.model(other, 0.4)

    result = rank(stub)

    assert result.rows[stub]["matched"] == [own]
    assert result.accuracy(stub, SWE) == 0.2


def test_rows_of_one_model_are_pooled_without_a_flag(registry, rank):
    registry.job("laion/arm", SWE, 0.2)
    registry.job("DCAgent/ARM", SWE, 0.3)
    registry.job("laion/arm-45-8B", LITE, 0.1)
    registry.job("laion/renamed", TB2, 0.05)
    registry.link("models", "laion/renamed", "laion/arm")
    registry.link("models", "laion/arm", "laion/renamed")

    result = rank("arm")

    assert [result.accuracy("arm", name) for name in (SWE, LITE, TB2)] == [0.25, 0.1, 0.05]
    assert len(result.rows["arm"]["matched"]) == 4
    assert result.flags("arm") == ""


@pytest.mark.parametrize("other", ["laion/arm-90-8B", "laion/arm-45-32B"])
@pytest.mark.parametrize("scores", [(0.4,), (None, None, 0.4)])
def test_two_steps_or_sizes_are_two_models(registry, rank, other, scores):
    registry.model("laion/arm-45-8B", 0.2, 0.2, None)
    registry.model(other, *scores)

    result = rank("arm")

    assert result.incomplete["arm"]["scores"] == {}
    assert "laion/arm-45-8B" in result.flags("arm") and other in result.flags("arm")


def test_a_plain_name_does_not_join_two_steps(registry, rank):
    for name, accuracy in [("laion/arm", 0.1), ("laion/arm-45-8B", 0.2), ("laion/arm-90-8B", 0.4)]:
        registry.model(name, accuracy)

    assert rank("arm").accuracy("arm", SWE) == 0.1


@pytest.mark.parametrize("own", [(0.2, 0.2, None), (None,)])
@pytest.mark.parametrize("other", ["laion/arm-v2", "laion/arm2", "laion/warmup"])
def test_another_model_never_fills_a_gap(registry, rank, own, other):
    registry.row("models", "laion/arm")
    registry.model("laion/arm", *own)
    registry.job(other, TB2, 0.4)

    assert TB2 in rank("arm").incomplete["arm"]["missing"]


def test_other_matches_on_separate_benchmarks_are_pooled_with_a_flag(registry, rank):
    registry.model("laion/arm-sft", 0.2, 0.2, None)
    registry.job("laion/arm-sft-reupload", TB2, 0.1)

    result = rank("arm")

    assert result.order == ["arm"]
    assert "laion/arm-sft-reupload" in result.flags("arm")


@pytest.mark.parametrize("short", ["arm", "laion/arm"])
def test_a_name_belongs_to_the_longest_stub(registry, rank, short):
    registry.model("laion/arm-45-8B", 0.2)
    registry.model("laion/arm-v2-45-8B", 0.4)

    result = rank(short, "arm-v2")

    assert (result.accuracy(short, SWE), result.accuracy("arm-v2", SWE)) == (0.2, 0.4)


def test_a_stub_that_matches_nothing_gets_near_names(registry, rank):
    registry.model("laion/nemotron-mix", 0.2)

    result = rank("nemotorn-mix")

    assert "Near names: laion/nemotron-mix" in result.flags("nemotorn-mix")
    assert result.incomplete["nemotorn-mix"]["missing"] == [SWE, LITE, TB2]


def test_a_repeated_stub_counts_once_and_a_shared_model_is_flagged(registry, rank):
    registry.model("laion/abc-xyz", 0.2)

    assert rank("abc", "ABC").order == ["abc"]
    assert "Shares a model with xyz" in rank("abc", "xyz").flags("abc")


def test_an_empty_stub_is_refused(rank):
    with pytest.raises(UserError, match="empty"):
        rank("a", " ")


def test_a_pasted_link_gets_its_model_as_a_near_name(registry, rank):
    registry.model("laion/arm", 0.2)
    link = "https://huggingface.co/laion/arm"

    assert rank(link).flags(link) == "No model matches. Near names: laion/arm."


def test_stubs_take_what_trying_every_pair_would():
    draw = random.Random(0)
    names = {"".join(draw.choices("abß1-", k=draw.randint(1, 12))) for _ in range(300)}
    stubs = distinct("".join(draw.choices("aBß1-", k=draw.randint(1, 6))) for _ in range(300))

    taken = assign(stubs, names)

    for name in names:
        sizes = {s: (len(s.casefold()), len(s)) for s in stubs if contains(name, s)}
        longest = {stub for stub in sizes if sizes[stub] == max(sizes.values())}
        assert {stub for stub in stubs if name in taken[stub]} == longest


def test_too_many_stubs_are_refused():
    with pytest.raises(UserError, match="up to 10,000 candidates"):
        distinct(map(str, range(MAX_CANDIDATES + 1)))
