import pytest

from evalharness.report.labels import short_labels


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        (
            [
                "model.path=ckpts/sft/step-1 shots=2 seed=0",
                "model.path=ckpts/sft/step-10 shots=4 seed=0",
            ],
            ["step-1 · shots=2", "step-10 · shots=4"],
        ),
        (["/x/sft/last · boxed", "/x/dpo/last · boxed"], ["sft/last", "dpo/last"]),
        (["model.path=runs/a/", "model.path=runs/a/b/"], ["a/", "a/b/"]),
        (["dataset=gsm8k", "dataset=gsm8k"], ["gsm8k", "gsm8k"]),
        (["org/small", "org/small · seed=1"], ["org/small", "seed=1"]),
        (["model=a", "prompt=a"], ["model=a", "prompt=a"]),
    ],
)
def test_a_short_label_is_what_differs(labels, short):
    assert short_labels(labels) == short
