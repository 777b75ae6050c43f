import json
import subprocess
import sys
from pathlib import Path

import datasets
import peft
import pytest
import transformers
import trl

from evalharness.callbacks import EvalCallback
from evalharness.errors import UserError
from evalharness.results.run_folder import find_runs, read_summary

ROWS = [{"input_ids": [n, 7, n + 1, 9], "labels": [n, 7, n + 1, 9]} for n in range(8)]
ARGUMENTS = {
    "output_dir": "out",
    "max_steps": 4,
    "per_device_train_batch_size": 2,
    "learning_rate": 0.02,
    "logging_steps": 1,
    "save_steps": 2,
    "use_cpu": True,
    "report_to": [],
    "disable_tqdm": True,
}
BEST = {"metric_for_best_model": "rows_accuracy", "load_best_model_at_end": True}
BEST |= {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}


@pytest.fixture
def trainer(load, tokenizer):
    def make(*callbacks, eval_dataset=None, **arguments):
        return transformers.Trainer(
            load(attention_dropout=0.2),
            transformers.TrainingArguments(**ARGUMENTS | arguments),
            train_dataset=ROWS,
            eval_dataset=eval_dataset,
            processing_class=tokenizer,
            callbacks=list(callbacks),
        )

    return make


def logged(trainer, name):
    return {row["step"]: row[name] for row in trainer.state.log_history if name in row}


def saved_runs():
    summaries = map(read_summary, find_runs(Path("out")))
    return sorted((one["step"], one["accuracy"], one["training_run"]) for one in summaries)


def scoring(*scores):
    """A grader that gives each evaluation of one row the next of these."""
    remaining = iter(scores)
    return {"grader": lambda response, gold: next(remaining), "limit": 1}


def test_it_logs_and_saves_each_step_and_leaves_the_losses_alone(trainer, small):
    plain = trainer(eval_dataset=ROWS)
    plain.train()
    watched = trainer(eval_dataset=ROWS, report_to=["tensorboard"])
    watched.add_callback(EvalCallback(small, every=3, temperature=1))

    watched.train()

    assert logged(watched, "loss") == logged(plain, "loss")
    scores = logged(watched, "eval_rows_accuracy")
    assert saved_runs() == [(step, scores[step], str(Path.cwd() / "out")) for step in (3, 4)]
    (events,) = Path("out").rglob("events.out.*")
    assert b"eval/rows_accuracy" in events.read_bytes()


@pytest.mark.parametrize("eval_dataset", [{}, {"a": ROWS, "b": ROWS}])
def test_its_metric_picks_the_best_model_and_stops_early(trainer, small, eval_dataset):
    stopper = transformers.EarlyStoppingCallback(1 + 3 * bool(eval_dataset))
    callback = EvalCallback(small, scoring(0.2, 0.9, 0.1, *[0.3] * bool(eval_dataset), 1))
    made = trainer(stopper, callback, eval_dataset=eval_dataset, **BEST)

    made.train()

    assert made.state.best_model_checkpoint == "out/checkpoint-2"
    assert made.state.global_step == 3 + bool(eval_dataset)
    if not eval_dataset:
        assert made.evaluate()["eval_rows_accuracy"] == 1
        assert (2, 1, str(Path.cwd() / "out")) in saved_runs()  # The best model is loaded now.


def test_sft_with_an_adapter_and_no_eval_dataset(load, tokenizer, small):
    made = trl.SFTTrainer(
        load(),
        trl.SFTConfig(**ARGUMENTS | BEST | {"eval_on_start": True, "max_steps": 2}, bf16=False),
        train_dataset=datasets.Dataset.from_list([{"text": f"{n} is odd"} for n in range(8)]),
        eval_dataset={},
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(),
        callbacks=[EvalCallback(small, scoring(0.1, 0.8, 0.3))],
    )

    made.train()

    assert logged(made, "eval_rows_accuracy") == {0: 0.1, 1: 0.8, 2: 0.3}
    assert {read_summary(run)["backend"] for run in find_runs(Path("out"))} == {"native"}
    assert made.state.best_model_checkpoint == "out/checkpoint-1"


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({"limt": 3}, {}, "Did you mean limit"),
        ({"dataset": [{"problem": "x" * 600, "answer": 1}]}, {}, "context"),
        ({"out": "one"}, {}, "Use runs="),
        ({"grader": "exact"}, {"metric_for_best_model": "rows_acuracy"}, "mean rows_accuracy"),
        ({}, {"metric_for_best_model": "accuracy"}, "No evaluation gives"),
        ({"samples": 2, "temperature": 1}, {"metric_for_best_model": "rows_pass@4"}, "samples="),
    ],
)
def test_a_mistake_stops_training_before_its_first_step(trainer, small, keys, arguments, message):
    made = trainer(EvalCallback(small, keys), **arguments)

    with pytest.raises(UserError, match=message):
        made.train()

    assert made.state.global_step == 0


def test_two_callbacks_may_not_give_one_name(trainer, small):
    with pytest.raises(UserError, match="Two evaluations are named rows"):
        trainer(EvalCallback(small), EvalCallback(small, temperature=1)).train()


def test_a_step_that_lacks_the_metric_is_never_the_best(trainer, small, caplog):
    scores = scoring({"score": 1, "style": 0.5}, {"score": 1})
    callbacks = EvalCallback(small), EvalCallback(small, scores, "dataset.name=rows_hard")
    best = BEST | {"metric_for_best_model": "rows_hard_style", "max_steps": 2}
    made = trainer(*callbacks, eval_dataset={}, **best)

    made.train()

    assert (made.state.global_step, made.state.best_model_checkpoint) == (2, "out/checkpoint-1")
    assert (caplog.text.count("has no"), caplog.text.count("Step 2 has no")) == (1, 1)


TWO_PROCESSES = """
import json, sys
import transformers
from evalharness import callbacks

def evaluate(*settings, real=callbacks.evaluate, **keys):
    if settings[-1]["step"] == 2:
        raise RuntimeError("out of memory")
    return real(*settings, **keys)

callbacks.evaluate = evaluate
folder, rows, arguments, keys = json.loads(sys.argv[1])
trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(folder),
    transformers.TrainingArguments(**arguments, ddp_backend="gloo"),
    train_dataset=rows,
    eval_dataset={},
    processing_class=transformers.AutoTokenizer.from_pretrained(folder, pad_token="<end0>"),
    callbacks=[callbacks.EvalCallback(keys, grader=lambda *_: trainer.state.global_step / 4)],
)
trainer.train()
trainer.state.save_to_json(f"state-{trainer.args.process_index}.json")
"""


def test_two_processes_share_one_evaluation_and_outlive_a_failed_one(
    tiny_llama, small, monkeypatch
):
    Path("train.py").write_text(TWO_PROCESSES)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    job = [str(tiny_llama), ROWS, ARGUMENTS | BEST | {"max_steps": 3}, small | {"grader": None}]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

    done = subprocess.run(
        [*command, "train.py", json.dumps(job)], capture_output=True, text=True, timeout=300
    )

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("step 2 failed") == 2
    assert [one[:2] for one in saved_runs()] == [(1, 0.25), (3, 0.75)]
    for rank in "01":
        state = transformers.TrainerState.load_from_json(f"state-{rank}.json")
        assert (state.best_metric, state.best_model_checkpoint) == (0.75, "out/checkpoint-3")
