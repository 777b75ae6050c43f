import json
import os
import pty
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.grade import Verdict, grade
from evalharness.grade.pool import _Worker
from evalharness.report.progress import Progress
from evalharness.results.run_folder import read_run


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_each_row_is_what_transformers_generates_and_the_grader_says(run, tiny_llama):
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama)
    model = AutoModelForCausalLM.from_pretrained(tiny_llama)
    ends = tokenizer.convert_tokens_to_ids(["<|im_end|>", *(f"<end{n}>" for n in range(6))])
    summary, samples = run()
    for row in samples:
        ids = tokenizer(row["prompt"], add_special_tokens=False, return_tensors="pt").input_ids
        new = model.generate(ids, max_new_tokens=32, eos_token_id=ends)[0, ids.shape[1] :].tolist()
        ended = new[-1] in ends
        assert row["response_token_ids"] == new
        assert row["response"] == tokenizer.decode(new[:-1] if ended else new)
        assert row["finish_reason"] == ("eos" if ended else "length")
        assert row["outcome"] == grade(row["response"], row["gold"], truncated=not ended).outcome
    outcomes = Counter(row["outcome"] for row in samples)
    assert outcomes.keys() >= {"correct", "truncated"}
    assert Counter(summary["outcomes"]) == outcomes
    assert summary["accuracy"] == outcomes["correct"] / 24
    assert summary["generated_tokens"] == sum(row["response_tokens"] for row in samples)


def test_the_folder_holds_the_same_rows_twice_in_the_inputs_order(run):
    result = run("samples=2", "temperature=1", "limit=10")
    lines = (result.folder / "samples.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    rows = pq.read_table(result.folder / "samples.parquet").to_pylist()
    rows = [row | {"metrics": dict(row["metrics"])} for row in rows]
    assert rows == result.samples
    for row in rows:
        del row["response_token_ids"]
    assert rows == list(map(json.loads, lines))
    assert [(row["id"], row["sample"], row["level"]) for row in result.samples] == [
        (str(n), sample, n % 3) for n in range(10) for sample in range(2)
    ]
    assert json.loads((result.folder / "summary.json").read_bytes()) == result.summary
    assert {"avg@2", "pass@2", "maj@2"} <= result.summary["metrics"].keys()
    assert sorted(path.name for path in result.folder.iterdir()) == [
        "config.yaml",
        "inputs",
        "report.html",
        "samples.jsonl",
        "samples.parquet",
        "summary.json",
    ]


def test_a_datasets_column_never_overwrites_ours(run):
    Path("quiz.jsonl").write_text('{"problem": "p", "answer": "1", "correct": "?", "Response": 1}')
    (row,) = run().samples
    assert (row["dataset_correct"], row["dataset_Response"]) == ("?", 1)
    assert isinstance(row["correct"], bool)


def test_the_budget_curve_equals_runs_at_each_cap(run):
    curve = run("temperature=1", "prompt.stop=[e,7]").summary["budget_curve"]
    assert [point["max_new_tokens"] for point in curve] == [8, 16, 32]
    for point in curve:
        cap = f"max_new_tokens={point['max_new_tokens']}"
        fresh = run("temperature=1", "prompt.stop=[e,7]", cap, "reuse=false").summary
        assert point["accuracy"]["mean"] == fresh["accuracy"]
        assert point["truncated"] == fresh["outcomes"]["truncated"] / 24


def test_thinking_that_the_prompt_opened_hides_its_answers(run):
    summary, rows = run("model.thinking=true")
    assert summary["settings"]["thinking"] is True
    assert "vllm_args" not in summary["settings"]  # Released runs have none, and must be alike.
    unclosed = [row for row in rows if "</think>" not in row["response"]]
    assert any("boxed" in row["response"] for row in unclosed)
    assert not any(row["correct"] for row in unclosed)


def test_the_cap_is_limited_to_the_context_and_says_so(keys, capsys):
    Path("quiz.jsonl").write_text(json.dumps({"problem": "x" * 509, "answer": "1"}))
    (row,) = evaluate(keys, "model.chat=false").samples
    assert (row["prompt_tokens"], row["response_tokens"]) == (510, 2)
    assert "limits some responses to 2." in capsys.readouterr().err


def test_a_checkpoints_own_cap_and_sampling_are_ignored(run, save_checkpoint):
    path = save_checkpoint(Path("capped")) / "generation_config.json"
    own = {"max_new_tokens": 3, "max_length": 5, "do_sample": True, "repetition_penalty": 9.0}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    for backend in ("native", "transformers"):
        capped = run("model.path=capped", f"model.backend={backend}", "limit=6", "reuse=false")
        assert capped.samples == run("limit=6").samples


def test_a_high_cap_does_not_shrink_the_automatic_batch(run, monkeypatch):
    """The cache holds two rows at their longest, but many at their real length."""
    steps = []
    monkeypatch.setattr(Progress, "add_tokens", lambda _, count: steps.append(count))
    run("max_new_tokens=32768", "cache_tokens=1024", "temperature=1")
    assert next(filter(None, steps)) >= 6


def test_more_samples_neither_shrink_the_score_nor_repeat_each_other(run):
    one, four = run("temperature=1"), run("temperature=1", "samples=4")
    assert four.samples[::4] == one.samples
    assert len({(row["id"], row["response"]) for row in four.samples}) > 80
    right = sum(row["correct"] for row in four.samples)
    assert right and four.summary["accuracy"] == pytest.approx(right / 96)


def test_raw_examples_bring_a_stop_string_that_the_saved_config_keeps(run):
    Path("shots.jsonl").write_text('{"problem": "One?", "answer": "1"}')
    keys = ["model.chat=false", "shots=1", "dataset.train_path=shots.jsonl", "limit=2"]
    result = run(*keys, "prompt=boxed")
    assert result.summary["settings"]["stop"]
    shutil.copy(result.folder / "config.yaml", "evaluate.yaml")
    assert evaluate(config_dir=".", quiet=True).summary["generated_samples"] == 0


def test_bad_input_loads_no_weights_and_leaves_no_folder(run, loads):
    Path("quiz.jsonl").write_text('{"problem": "p"}')
    with pytest.raises(UserError, match="no 'answer' column"):
        run()
    assert loads == []
    assert list(Path("runs").iterdir()) == []


def test_the_saved_config_runs_again_from_another_folder(run, tmp_path, monkeypatch):
    Path("my.txt").write_text("${x} {problem} \\boxed{}")
    first = run("prompt.path=my.txt", "temperature=0.7", "seed=5", "out=first")
    Path("my.txt").unlink()
    monkeypatch.chdir("runs")
    again = ["-cd", tmp_path / "first", "-cn", "config", "reuse=false", "out=again"]
    done = python("-m", "evalharness", *again)
    assert done.returncode == 0, done.stderr
    assert read_run(Path("again")).samples == first.samples


def test_the_command_prints_its_settings_and_scores_as_plain_text(keys):
    done = python("-m", "evalharness", *keys, "limit=5", "model.name=[red]a\x1b[2J")
    assert "max_new_tokens=32" in done.stderr
    assert "<|im_start|>assistant" in done.stderr
    assert "starting [256, 257," in done.stderr
    assert "5/5 samples" in done.stderr
    for expected in ("[red]a", "first 5 of 24", "accuracy", "±", "cut off", "no_answer"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_terminal_gets_a_bar():
    script = (
        "import time; from evalharness.report.progress import Progress\n"
        "with Progress(1) as bar: bar.expect([100]); bar.add_tokens(50); time.sleep(1)"
    )
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", script], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    drawn = os.read(ours, 65536).decode()
    assert "━" in drawn
    assert "tokens/s" in drawn
    assert "left" in drawn


def test_a_graders_error_makes_the_run_incomplete(run, monkeypatch):
    monkeypatch.setattr(_Worker, "grade", lambda _, jobs: [Verdict("error", None, "x")] * len(jobs))
    summary = run().summary
    assert (summary["complete"], summary["outcomes"]["error"], summary["problems"]) == (
        False,
        24,
        24,
    )


def test_evaluate_leaves_the_callers_random_state_alone(keys):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = state()
    evaluate(keys, temperature=1.0, limit=3, quiet=True)
    assert state() == before


def test_even_the_first_evaluate_of_a_process_leaves_the_random_state_alone(keys):
    Path("first.py").write_text(
        "import random\n"
        "from evalharness import evaluate\n"
        "before = random.getstate()\n"
        f"evaluate({keys}, limit=1, quiet=True)\n"
        "print(random.getstate() == before)\n"
    )
    done = python("first.py")
    assert done.stdout == "True\n", done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_named_before_the_data_is_read():
    with pytest.raises(UserError, match="device=cuda, but"):
        evaluate("dataset.path=absent.jsonl", device="cuda", quiet=True)


def test_top_k_of_one_is_greedy_and_shares_its_samples(keys):
    evaluate(keys, temperature=0, limit=3, quiet=True)
    run = evaluate(keys, temperature=0.7, top_k=1, limit=3, samples=2, quiet=True)
    assert run.summary["generated_samples"] == 0


def test_evaluate_works_inside_a_hydra_app_with_no_main_guard(keys):
    Path("app.py").write_text(
        "import hydra\n"
        "from evalharness import evaluate\n"
        "print('script ran')\n"
        "@hydra.main(version_base='1.3')\n"
        "def app(_):\n"
        f"    print(evaluate({keys}, limit=2, quiet=True).summary['problems'])\n"
        "    print(hydra.compose(overrides=['+a=1']))\n"
        "app()\n"
    )
    done = python("app.py")
    assert done.stdout.splitlines() == ["script ran", "2", "{'a': 1}"], done.stderr


def test_a_reader_that_has_gone_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "evalharness.report", "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
