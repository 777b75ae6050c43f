import json

import pytest

from evalharness.checkpoint.training import place_in_training
from evalharness.config.model import ModelConfig


def place(path, **keys):
    return place_in_training(ModelConfig(str(path), **keys))


@pytest.mark.parametrize(
    ("folder", "step", "run"),
    [
        ("sft/checkpoint-500", 500, "sft"),
        ("sft/step_500", 500, "sft"),
        ("sft/step-0", 0, "sft"),
        ("sft/iter_0000500", 500, "sft"),
        ("grpo/global_step_500/actor/huggingface", 500, "grpo"),
        ("grpo/global_step500", 500, "grpo"),
        ("all/lr1e-5_step500", 500, "all/lr1e-5"),
        ("sft/checkpoint-500-merged", 500, "sft"),
        ("models/twostep3", None, None),
        ("models/llama-step-50K", None, None),
        ("models/qwen3-0.6b", None, None),
    ],
)
def test_a_folders_name_gives_its_step_and_training_run(tmp_path, folder, step, run):
    (tmp_path / folder).mkdir(parents=True)

    assert place(tmp_path / folder) == (step, run and str(tmp_path / run))


def test_the_trainers_state_puts_a_final_model_on_its_checkpoints_curve(tmp_path):
    sft = tmp_path / "sft"
    for folder, step in {sft: 730, sft / "best": 400, sft / "checkpoint-500": 500}.items():
        folder.mkdir()
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))

    assert [place(sft), place(sft / "best")] == [(730, str(sft)), (400, str(sft))]

    (sft / "checkpoint-500/trainer_state.json").write_text("{")
    assert place(sft / "checkpoint-500") == (500, str(sft))


def test_a_hub_revision_gives_the_step_and_its_stage_a_run_of_its_own():
    assert place("org/pythia", revision="step1000") == (1000, "org/pythia")
    assert place("org/olmo", revision="stage1-step1000-tokens5B") == (1000, "org/olmo@stage1")
    assert place("org/olmo", revision="main") == (None, None)


def test_the_adapter_counts_and_not_its_base_and_what_is_typed_wins(tmp_path):
    base, adapter, other = tmp_path / "sft/step_9", tmp_path / "dpo/step_2", tmp_path / "lora"
    for folder in (base, adapter, other):
        folder.mkdir(parents=True)

    assert place(base, adapter=str(adapter)) == (2, str(adapter.parent))
    assert place(base, adapter=str(other)) == (None, None)
    assert place(base, step=0, training_run="mine") == (0, "mine")
    assert place("org/model", step=7) == (7, "org/model")
