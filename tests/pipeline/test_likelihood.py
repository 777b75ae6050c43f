import base64
import itertools
import json
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from evalharness import evaluate
from evalharness.errors import UserError
from evalharness.generate.engine import Engine
from evalharness.generate.model import Transformer
from evalharness.report.comparison import print_comparison
from evalharness.report.standings import compare_runs
from evalharness.results.store import Partition
from evalharness.tasks.likeliest import likeliest

WORDS = ["ox", "heron", "a blue whale", "émeu", "7", "none of these"]


@pytest.fixture
def keys(keys):
    rows = [
        {
            "question": f"Which is number {n * 7919}?",
            "choices": (WORDS[n % 6 :] + WORDS)[: 3 + n % 2],
            "answer": "ABC"[n % 3],
            "level": n % 2,
        }
        for n in range(18)
    ]
    Path("choose.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    own = ["dataset.path=choose.jsonl", "dataset.choices_column=choices"]
    return [*(key for key in keys if key != "prompt=plain"), *own, "dataset.scoring=likelihood"]


def counts(run):
    return run.summary["generated_samples"], run.summary["reused_samples"]


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_each_choice_has_the_likelihood_that_transformers_gives_it(run, tiny_llama, backend):
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama)
    model = AutoModelForCausalLM.from_pretrained(tiny_llama)
    result = run(f"model.backend={backend}")
    right = {"acc": 0, "acc_norm": 0}
    for number, row in enumerate(result.samples):
        context = f"Question: Which is number {number * 7919}?\nAnswer:"
        assert row["prompt"] == "<s>" + context  # raw text, though the model has a chat template
        start, sums = len(tokenizer(context).input_ids), []
        for choice in row["choices"]:
            ids = tokenizer(f"{context} {choice}", return_tensors="pt").input_ids
            with torch.no_grad():
                table = model(ids).logits[0, start - 1 : -1].log_softmax(-1)
            sums.append(table.gather(1, ids[0, start:, None]).sum().item())
        assert row["log_likelihoods"] == pytest.approx(sums, abs=1e-3)
        lengths = torch.tensor([len(choice) for choice in row["choices"]])
        for name, values in ("acc", torch.tensor(sums)), ("acc_norm", torch.tensor(sums) / lengths):
            assert row[f"answer_{name}"] == "ABCD"[values.argmax()]
            right[name] += "ABCD"[values.argmax()] == row["gold"]
    summary = result.summary
    assert any(row["answer_acc"] != row["answer_acc_norm"] for row in result.samples)
    assert {name: one["mean"] for name, one in summary["metrics"].items()} == {
        name: count / 18 for name, count in right.items()
    }
    assert summary["accuracy"] == right["acc"] / 18
    assert (summary["scoring"], summary["backend"]) == ("likelihood", backend)
    rows = pq.read_table(result.folder / "samples.parquet").to_pylist()
    assert [row | {"metrics": dict(row["metrics"])} for row in rows] == result.samples


def test_only_the_choices_logits_are_computed_and_a_batch_of_them_at_a_time(run, monkeypatch):
    sizes, logits = [], Transformer.logits
    monkeypatch.setattr("evalharness.generate.runner.SCORED_ROWS", 1)
    monkeypatch.setattr(Transformer, "logits", lambda m, x: sizes.append(len(x)) or logits(m, x))
    rows = run("batch_size=4").samples
    assert max(sizes) == 4
    assert sum(sizes) == sum(len(f" {one}".encode()) for row in rows for one in row["choices"])


def test_the_page_shows_each_choices_likelihood(run):
    result = run("limit=1")
    page = (result.folder / "report.html").read_text()
    chunk = re.search(r'id="chunk0">([^<]+)', page)[1]
    _, _, panels = zlib.decompress(base64.b64decode(chunk)).split(b"\xff")[:3]
    row = result.samples[0]
    shown = [(text, title.split("\t")[1]) for _, title, text in json.loads(panels)]
    values = (f"{value:.3f}" for value in row["log_likelihoods"])
    assert shown == list(zip(row["choices"], values, strict=True))
    assert "acc_norm" in page
    assert "Cut off" not in page


def test_the_first_choice_wins_a_tie_and_length_is_in_characters():
    assert likeliest([-2.0, -2.0, -3.0], ["ab", "cd", "e"]) == {"acc": 0, "acc_norm": 0}
    assert likeliest([-3.0, -3.5], ["éé", "abc"]) == {"acc": 0, "acc_norm": 1}


def test_likelihoods_are_reused_whatever_the_sampling_or_metric(run, loads):
    assert counts(run("limit=5")) == (5, 0)
    first = run()
    assert counts(first) == (13, 5)
    again = run("temperature=1", "samples=4", "max_new_tokens=1", "seed=3")
    assert again.samples == first.samples
    normed = run("dataset.metric=acc_norm")
    assert normed.summary["accuracy"] == first.summary["metrics"]["acc_norm"]["mean"]
    assert [row["answer"] for row in normed.samples] == [
        row["answer_acc_norm"] for row in first.samples
    ]
    repeated = subprocess.run(
        [
            sys.executable,
            "-m",
            "evalharness",
            f"--config-dir={first.folder}",
            "--config-name=config",
        ],
        capture_output=True,
        text=True,
    )
    assert "Reused all 18" in repeated.stdout
    assert re.search(r"acc_norm +\d", repeated.stdout)
    assert len(loads) == 2
    for change in ("reuse=false", "dtype=bfloat16", "model.chat=true", "prompt.system=x"):
        assert counts(run("limit=2", change)) == (2, 0), change


def test_an_interrupted_run_computes_only_the_choices_that_it_lacks(run, monkeypatch):
    whole, submit, save, asked = run("runs=elsewhere"), Engine.submit, Partition.save, []
    saves = itertools.count()

    def interrupted_once(*arguments):
        if next(saves) == 10:
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(Partition, "save", interrupted_once)
    monkeypatch.setattr(Engine, "submit", lambda *a: asked.append(len(a[1])) or submit(*a))
    with pytest.raises(KeyboardInterrupt):
        run()
    resumed = run()
    assert asked == [63, 53]
    for row, expected in zip(resumed.samples, whole.samples, strict=True):
        assert row["log_likelihoods"] == pytest.approx(expected["log_likelihoods"], abs=1e-4)
        assert row["answer"] == expected["answer"]


def test_ways_of_scoring_are_never_paired_or_ranked_in_one_column(run, save_checkpoint, capsys):
    other = f"model.path={save_checkpoint(Path('other'), seed=1)}"
    written = run("dataset.scoring=generate", "max_new_tokens=4", "model.name=writer")
    assert written.summary["grader"] == "letter"
    runs = [run(), run(other, "temperature=1"), run("dataset.metric=acc_norm"), written]
    standings = compare_runs(runs)
    assert [(one.number, other.number) for one, other, _ in standings.pairs] == [(1, 2)]
    print_comparison(standings)
    headings = re.findall(r"Run +(\w+) +95% CI", capsys.readouterr().out)
    assert headings == ["acc", "acc_norm", "Accuracy"]

    command = [sys.executable, "-m", "evalharness.rank", "registry=runs", "out=ranked"]
    subprocess.run(command, check=True, capture_output=True)
    table = Path("ranked/id_eval_ranking.md")
    assert "choose (likelihood, acc)" in table.read_text()
    assert "cut off" not in table.read_text()
    assert "scoring (generate; not likelihood, acc)" in table.read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.path=quiz.jsonl", "dataset.choices_column=null"], "needs choices"),
        (["dataset.grader=exact"], "reads text"),
        (["model.chat=true", "model.thinking=true"], "starts to think"),
    ],
)
def test_what_has_no_likelihood_is_refused_before_weights_load(keys, loads, overrides, message):
    with pytest.raises(UserError, match=message):
        evaluate(keys, overrides)
    assert not loads
