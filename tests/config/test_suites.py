"""Suites, and the settings that a dataset's preset carries."""

import pytest

from evalharness.cli import rank
from evalharness.cli.evaluate import COMMAND
from evalharness.errors import UserError

FILES = {
    "dataset/quiz.yaml": "path: quiz.csv\nprompt: qa\nshots: 3\nmax_new_tokens: 64\n",
    "dataset/riddles.yaml": "path: r.csv\nprompt: {template: 'Solve {problem}', stop: [END]}\n",
    "experiment/short.yaml": "defaults:\n  - override /prompt: direct\nmax_new_tokens: 8\n",
    "experiment/nightly.yaml": "defaults:\n  - override /suite: mine\nseed: 5\n",
    "suite/mine.yaml": (
        "gsm8k: {shots: 4, prompt: qa, limit: 10}\n"
        "math500: {samples: 2, prompt: {template: 'Do {problem}', name: do}}\n"
        "arc_easy:\n"
        "homework: {dataset.path: h.csv, max_new_tokens: 16}\n"
    ),
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def settings(config):
    return config.prompt.label, config.shots, config.max_new_tokens


def suite(folder, *overrides):
    cells = COMMAND.cells(["model=smollm2", *overrides], folder, sweep=False)
    assert all(
        cell.in_suite and cell.varied == {"dataset": cell.config.dataset.label} for cell in cells
    )
    return {cell.varied["dataset"]: cell.config for cell in cells}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["model=smollm2"], ("qa", 3, 64)),
        (["experiment=short"], ("direct", 3, 8)),
        (["prompt=boxed", "shots=0"], ("boxed", 0, 64)),
        (["prompt.path=my.txt"], ("my", 3, 64)),
        (["prompt.name=renamed"], ("renamed", 3, 64)),
        (["dataset.scoring=likelihood", "dataset.likelihood_prompt=plain"], ("plain", 3, 64)),
    ],
)
def test_a_datasets_settings_beat_the_model_preset_alone(folder, overrides, expected):
    assert settings(COMMAND.compose(["dataset=quiz", *overrides], folder)) == expected


def test_a_dataset_may_spell_out_its_prompt(folder):
    prompt = COMMAND.compose(["dataset=riddles"], folder).prompt
    assert (prompt.label, prompt.template, prompt.stop) == ("riddles", "Solve {problem}", ["END"])
    prompt = COMMAND.compose(["dataset=riddles", "prompt=plain"], folder).prompt
    assert (prompt.label, prompt.template, prompt.stop) == ("plain", "{problem}", [])


def test_only_a_prompt_that_the_user_chose_wraps_messages(folder):
    def wraps(*overrides):
        return COMMAND.compose(overrides, folder).prompt.wrap_messages

    assert not any([wraps(), wraps("dataset=quiz"), wraps("prompt.system=Hush")])
    assert all([wraps("prompt=boxed"), wraps("prompt.path=p.txt"), wraps("experiment=short")])


def test_each_benchmark_of_a_suite_has_its_own_settings(folder):
    configs = suite(folder, "suite=mine")
    assert {name: settings(config) for name, config in configs.items()} == {
        "gsm8k": ("qa", 4, 1024),
        "math500": ("do", 0, 1024),
        "arc_easy": ("qa", 0, 1024),
        "homework": ("boxed", 0, 16),
    }
    assert [config.limit for config in configs.values()] == [10, None, None, None]
    assert (configs["math500"].samples, configs["homework"].dataset.hub) == (2, None)


def test_a_typed_key_applies_to_every_benchmark(folder):
    configs = suite(folder, "suite=mine", "shots=1", "prompt=plain", "max_new_tokens=9")
    assert {settings(config) for config in configs.values()} == {("plain", 1, 9)}
    assert {config.prompt.template for config in configs.values()} == {"{problem}"}


def test_a_listed_benchmark_is_its_dataset_alone(folder):
    for name, config in suite(folder, "suite=[quiz,arc_easy]").items():
        assert config == COMMAND.compose(["model=smollm2", f"dataset={name}"], folder)


def test_an_experiments_suite_gives_way_to_a_typed_dataset(folder):
    assert {config.seed for config in suite(folder, "experiment=nightly").values()} == {5}
    assert COMMAND.compose(["experiment=nightly", "dataset=quiz"], folder).dataset.label == "quiz"


def test_a_sweep_multiplies_a_suite():
    cells = COMMAND.cells(["suite=[gsm8k,math500]", "seed=0,1"])
    assert [cell.varied for cell in cells] == [
        {"seed": seed, "dataset": name} for seed in "01" for name in ("gsm8k", "math500")
    ]


def test_rank_takes_the_same_suites(folder):
    for name in ("mine", "math"):
        ranked = rank.COMMAND.compose([f"suite={name}"], folder).suite
        assert list(ranked) == list(suite(folder, f"suite={name}"))


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("gsm8k: {shot: 4}", "seed=0", "gsm8k, in the suite: .* Did you mean shots"),
        ("gsm8k: {out: here}", "seed=0", "can't have its own out"),
        ("gsm8k: 4", "seed=0", "A suite is a list"),
        ("- gsm8k", "dataset=math500", "Leave out suite= or dataset="),
    ],
)
def test_a_mistake_in_a_suite_is_named(folder, text, override, message):
    (folder / "suite/bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        suite(folder, "suite=bad", override)
