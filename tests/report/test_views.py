"""The page as a colleague uses it."""

import csv
import json
import shutil

import pytest

from evalharness.rank.settings import RankConfig, RegistrySettings
from evalharness.rank.stage import make_ranking
from evalharness.report.page import write_comparison_page, write_run_page
from evalharness.report.standings import compare_runs
from tests.report.runs import scored_run
from tests.report.test_pages import MARKUP, listed, saved_run


def shows(page, text, section="samples"):
    page.wait_for_function(
        "([id, text]) => document.querySelector(`#${id} output`)?.value.startsWith(text)",
        arg=[section, text],
    )


def test_the_address_holds_the_view(page, tmp_path):
    page.goto(write_run_page(saved_run(tmp_path / "a", [1, 0] * 50)).as_uri())
    shows(page, "1–20 of 100")
    page.select_option("[name=outcome]", "wrong")
    page.click("#samples [data-step='1']")
    shows(page, "21–40 of 50")
    page.click("#samples .row:nth-child(2) summary")
    page.wait_for_selector(".response msup")
    page.click("nav a[href='#settings']")
    page.uncheck("[name=typeset]")

    page.reload()
    assert page.text_content(".row[open] .response") == "So $x^2$ is it. Reply 43."
    page.evaluate("history.go(-3)")
    shows(page, "1–20 of 50")
    page.evaluate("history.back()")
    shows(page, "1–20 of 100")


def test_switching_the_typesetting_keeps_the_place(page, tmp_path):
    response = "".join(f"Line {n}: $$\\frac{{{n}}}{{\\frac12}}$$\n" for n in range(150))
    run = saved_run(tmp_path / "a", [1], response=response)
    page.goto(write_run_page(run).as_uri() + "#open=0")
    line = page.locator(".response .formula").nth(90)
    line.evaluate("node => node.scrollIntoView()")
    before = line.bounding_box()["y"]

    page.uncheck("[name=typeset]")

    assert page.locator(".response math").count() == 0
    assert line.bounding_box()["y"] == pytest.approx(before, abs=40)


def lossy_pair(tmp_path):
    runs = [saved_run(tmp_path / "a", [1] * 6 + [0], "new")]
    runs.append(saved_run(tmp_path / "b", [0] * 5 + [1, 1], "old", response='=1+1,"\n'))
    outcomes = ["truncated", "truncated", "no_answer", "error"]
    for sample, outcome in zip(runs[1].samples, outcomes, strict=False):
        sample["outcome"] = outcome
    return write_comparison_page(tmp_path, compare_runs(runs)).as_uri()


def test_differences_are_counted_by_cause_and_each_count_is_a_filter(page, tmp_path):
    page.goto(lossy_pair(tmp_path))
    shows(page, "6 problems", "differences")
    counts = page.locator("#causes td").all_inner_texts()
    assert counts == ["new", "0", "0", "1", "0", "1", "old", "2", "1", "1", "1", "5"]
    page.click("#causes a[href*=cut_off]")
    page.reload()
    shows(page, "2 problems", "differences")


def test_the_differences_shown_are_exported(page, tmp_path):
    page.goto(lossy_pair(tmp_path) + "#cause=no_answer")
    shows(page, "1 problem", "differences")
    files = {}
    for kind in ("csv", "jsonl"):
        with page.expect_download() as download:
            page.click(f"[data-export={kind}]")
        files[kind] = download.value.path()

    record = json.loads(files["jsonl"].read_text())
    assert (record["id"], record["right_response"]) == ("p2", '=1+1,"\n Reply 2.')
    with files["csv"].open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["cause"], row["right_response"]) == ("no_answer", f"'{record['right_response']}")


def test_every_figure_of_a_sweep_leads_to_its_samples_on_a_phone(page, tmp_path):
    runs = [
        scored_run(
            tmp_path / f"{name}{step}",
            [n < step for n in range(size)],
            **{"model": f"m-{step}", "dataset": name, "step": step, "training_run": "m"},
        )
        for step in (2, 4)
        for name, size in [("sums", 6), ("words", 8)]
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(write_comparison_page(tmp_path, compare_runs(runs)).as_uri())
    listed(page)
    for link, samples in [
        ("#grid td:nth-child(4) a", 14),
        ("#grid td:nth-child(3) a", 8),
        (".steps >> nth=1 >> circle", 6),
        ("#breakdowns .heat a", 3),
        ("#outcomes td.number a", 2),
    ]:
        page.locator(link).first.click()
        shows(page, f"{samples} samples")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def episode_page(tmp_path):
    call = '<tool_call>\n{"name": "python", "arguments": {"code": "a = 1\\nf(a)"}}\n</tool_call>'
    last = f"```python\nx = '$y^2$'\n```\nSo $y^2$. {MARKUP}"
    turns = [
        {"model": "model", "prompt": "Ask.", "response": call},
        {"model": "model", "prompt": f"Ask.{call}<|im_start|>tool\n1", "response": last},
        {"model": "judge", "prompt": "Is it right?", "response": "Yes.\nVerdict: correct"},
    ]
    more = {"turns": json.dumps(turns), "details": json.dumps({"judge": turns[-1]["response"]})}
    run = scored_run(tmp_path / "a", [1], more=more | {"response": last})
    return write_run_page(run).as_uri()


def test_turns_calls_code_and_a_verdict_are_each_shown_once(page, tmp_path):
    page.goto(episode_page(tmp_path) + "#open=0")

    assert page.text_content(".call") == "python\ncode:\na = 1\nf(a)"
    assert page.text_content(".input") == "<|im_start|>tool\n1"
    assert page.locator(".verdict b").all_text_contents() == ["Verdict: correct"]
    assert [page.locator(one).count() for one in (".response", "math", ".code math")] == [2, 1, 0]
    assert page.locator("img").count() == 0


def test_a_ranking_of_our_own_runs_holds_their_samples(page, tmp_path):
    for name, scores in {"a": [1, 1, 0], "b": [0, 0, 1]}.items():
        scored_run(tmp_path / "runs" / name, scores, more={"response": f"Said by {name}."})
    source = RegistrySettings("runs", str(tmp_path / "runs"))
    make_ranking(RankConfig([], None, source, out=str(tmp_path / "out")), ())
    shutil.rmtree(tmp_path / "runs")

    source = RegistrySettings("snapshot", str(tmp_path / "out"))
    make_ranking(RankConfig([], None, source, out=str(tmp_path / "again")), ())
    first, again = (tmp_path / name / "report.html" for name in ("out", "again"))
    assert first.read_bytes() == again.read_bytes()

    page.goto(again.as_uri())
    shows(page, "6 samples")
    page.click("#ranked tr:nth-child(3) td a")
    shows(page, "3 samples")
    page.click("#samples .row summary")
    assert page.inner_text(".response") == "Said by b."
