import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from evalharness.cli.report import COMMAND, report
from evalharness.errors import UserError
from evalharness.rank.settings import RankConfig, RegistrySettings
from evalharness.rank.stage import make_ranking
from evalharness.report import packing
from evalharness.report.page import write_comparison_page, write_run_page
from evalharness.report.standings import compare_runs
from evalharness.results.run_folder import write_run
from tests.rank.builder import SWE, Registry
from tests.report.runs import scored_run

MARKUP = '</script><img src="x" onerror="document.title=1"><b>[red]{{ 7 * 7 }}</b>'


def saved_run(folder, verdicts, model="small", data="sums", response="So $x^2$ is it."):
    rows = [
        {"id": f"p{i}", "sample": 0, "problem": f"Problem {i}", "problem_hash": f"{data}{i}"}
        | {"response": f"{response} Reply {i}.", "gold": "1", "answer": "1" if ok else "2"}
        | {"correct": bool(ok), "outcome": "correct" if ok else "wrong", "response_tokens": i}
        | {"score": float(ok), "metrics": {}}
        | {"subject": ["algebra", "geometry"][i % 2]}
        for i, ok in enumerate(verdicts)
    ]
    folder.mkdir(parents=True)
    return write_run(folder, "", {"model": model, "dataset": data, "total_problems": 200}, rows)


def command(*overrides, cwd):
    line = [sys.executable, "-m", "evalharness.report", *overrides]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True)


def listed(page, section="samples"):
    page.wait_for_selector(f"#{section} .rows[aria-busy=false]", state="attached")
    return page.inner_text(f"#{section} output")


def test_filters_search_and_paging(page, tmp_path):
    page.goto(write_run_page(saved_run(tmp_path / "a", [1, 1, 0] * 50)).as_uri())
    assert page.inner_text("#accuracy") == "66.7% ± 3.9"
    assert "first 150 of 200" in page.inner_text("#scores")
    assert listed(page) == "1–20 of 150 samples"
    page.click("#samples [data-step='1']")
    assert listed(page) == "21–40 of 150 samples"
    page.select_option("[name=outcome]", "wrong")
    page.select_option("[data-facet]", "geometry")
    assert listed(page) == "1–20 of 25 samples"
    page.fill("[name=search]", "REPLY 149.")
    assert listed(page) == "1 sample"
    page.click("#samples .row summary")
    assert page.inner_text("#samples .response mark") == "Reply 149."


def test_text_stays_text_and_only_formulas_are_typeset(page, tmp_path):
    response = MARKUP + r" costs $5 or $6. $\bad{$"
    response += r" $\href{https://a.invalid}{b}$ $\text{<img src=x>}$ \(\frac12\)"
    page.goto(write_run_page(saved_run(tmp_path / "a", [1], MARKUP, response=response)).as_uri())
    page.click("#samples .row summary")
    page.wait_for_selector("#samples .response mfrac")
    assert page.inner_text("h1") == MARKUP
    assert page.inner_text(".response").startswith(MARKUP + r" costs $5 or $6. $\bad{$")
    assert page.locator("img, .response [href]").count() == 0
    page.uncheck("[name=typeset]")
    assert page.text_content(".response") == f"{response} Reply 0."


@pytest.mark.parametrize(
    ("response", "formulas"),
    [
        (r"for $n = 2,$ 3, $\dots,$ 7. Find $ p(8) $.", ["n = 2,", r"\dots,", " p(8) "]),
        (r"$20-$6 = $<<20-6=14>>14, or $ 5 and $ 6, so \boxed{14}", [r"\boxed{14}"]),
    ],
)
def test_prices_are_told_from_formulas(page, tmp_path, response, formulas):
    page.goto(write_run_page(saved_run(tmp_path / "a", [1], response=response)).as_uri())
    page.click("#samples .row summary")
    page.wait_for_selector(".response math")
    assert page.locator(".response annotation").all_text_contents() == formulas


def test_two_runs_show_their_differences_side_by_side(page, tmp_path):
    runs = [
        saved_run(tmp_path / "a", [1, 1, 1, 0], "new", response="Left"),
        saved_run(tmp_path / "b", [1, 0, 0, 1], "old", response="Right"),
    ]
    compared = compare_runs(runs, failures={"third": "no weights"})
    page.goto(write_comparison_page(tmp_path, compared).as_uri())
    assert listed(page, "differences").startswith("3 problems. Of 4 shared, left is better on 2")
    page.wait_for_selector(".sides")
    assert page.locator(".sides .response").all_inner_texts() == ["Left Reply 1.", "Right Reply 1."]
    assert "no weights" in page.inner_text("#failures")


def test_light_and_dark(page, tmp_path):
    page.goto(write_run_page(saved_run(tmp_path / "a", [1])).as_uri())
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_a_page_past_its_limit_keeps_the_ends_and_says_so(page, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_CHARACTERS", 200)
    page.goto(write_run_page(saved_run(tmp_path / "a", [1], response="z" * 991)).as_uri())
    page.click("#samples .row summary")
    assert page.inner_text(".response").endswith(f"800 characters left out]\n{'z' * 91} Reply 0.")
    assert "too large for one page" in page.inner_text("#samples")


def test_a_ranking_shows_flags_stubs_dropped_runs_and_only_web_links(page, tmp_path):
    registry = Registry()
    registry.model(MARKUP, 0.18, hf_traces_link="javascript:void(0)")
    registry.model("lab/two", 0.17, hf_traces_link="https://a.invalid/t")
    registry.job("lab/two", SWE, 0.9, job_status="Started")
    registry.model("three", 0.2, None, 0.2)
    source = RegistrySettings("snapshot", str(registry.save(tmp_path / "export")))
    make_ranking(RankConfig([MARKUP, "two", "three"], None, source, out=str(tmp_path / "out")), ())

    page.goto((tmp_path / "out/report.html").as_uri())

    assert all(text in page.inner_text("#ranked") for text in (MARKUP, "18.00", "−1.00", "1–2"))
    assert page.locator("ol li").all_inner_texts() == ["No run."]
    links = page.get_by_role("link", name="trace").evaluate_all("all => all.map(a => a.href)")
    assert set(links) == {"https://a.invalid/t"}
    assert "lab/two" in page.inner_text("#stubs") and "90.00" in page.inner_text("#dropped")


def test_the_command_pairs_what_it_can(tmp_path):
    saved_run(tmp_path / "José/lr=1", [1] * 30, "[red]good")
    saved_run(tmp_path / "José/lr=2", [0] * 20 + [1] * 10, "bad")
    saved_run(tmp_path / "other", [1] * 30, "bad", data="words")
    done = command("inputs=[José,oth*,José/lr=1]", "out=out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("[red]good", "−66.7", "not paired"))
    (pair,) = json.loads((tmp_path / "out/comparison.json").read_text())["pairs"]
    assert (pair["wins"], pair["losses"], pair["tied"]) == (20, 0, False)


@pytest.mark.parametrize(("inputs", "cause"), [("[gone]", "no folder"), ("[.]", "no finished run")])
def test_the_command_names_bad_inputs(tmp_path, inputs, cause):
    done = command(f"inputs={inputs}", cwd=tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def report_on(*folders, out):
    report(COMMAND.compose([f"inputs=[{','.join(map(str, folders))}]", f"out={out}"]))
    return json.loads((out / "comparison.json").read_bytes())


def test_the_command_shows_each_row_its_own_response(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\ufeffÿ\x00 é 数 🙂"
    saved_run(tmp_path / "a:1/a", [1] * 300, "one")
    saved_run(tmp_path / "a:1/b", [0] * 70, "two", response=text)
    report_on("a:1", out=tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    listed(page)
    page.fill("[name=search]", "🙂 Reply 69")
    assert listed(page) == "1 sample"
    page.click("#samples .row summary")
    assert page.text_content("#samples .response") == f"{text} Reply 69."
    assert "p69 · two" in page.inner_text("#samples .row summary")


def test_the_share_cut_off_is_beside_every_accuracy(page, tmp_path, capsys):
    rows = saved_run(tmp_path / "whole", [1] * 10, "whole").samples
    cut = {"finish_reason": "length", "correct": False, "score": 0.0, "outcome": "truncated"}
    rows = [rows[0] | {"finish_reason": "length"}, *(row | cut for row in rows[1:4]), *rows[4:]]
    (tmp_path / "cut").mkdir()
    write_run(tmp_path / "cut", "", {"model": "cut", "dataset": "sums"}, rows)

    found = report_on(tmp_path, out=tmp_path / "out")

    assert (found["runs"][0]["accuracy"]["mean"], found["runs"][0]["cut_off"]) == (0.7, 0.4)
    page.goto((tmp_path / "out/report.html").as_uri())
    for text in (capsys.readouterr().out, page.inner_text(".scores")):
        assert re.search(r"70\.0% ± 15\.3\s+34\.8–93\.3\s+40\.0%", text)


def test_a_sweeps_failed_cells_are_not_left_out(tmp_path):
    for name in "ab":
        saved_run(tmp_path / name, [1], name)
    cells = [{"folder": name, "error": "no weights" if name == "c" else None} for name in "abc"]
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "cells": cells}))

    assert report_on(tmp_path, out=tmp_path / "all")["failed"] == {"c": "no weights"}
    assert report_on(tmp_path / "a", out=tmp_path / "one")["failed"] == {}


@pytest.mark.parametrize("name", ["summary.json", "samples.parquet"])
@pytest.mark.parametrize("damage", ["empty", "half", "zeros"])
def test_a_damaged_run_is_named(tmp_path, name, damage):
    path = saved_run(tmp_path / "a", [1] * 300).folder / name
    whole = path.read_bytes()
    half = len(whole) // 2
    damaged = {"empty": b"", "half": whole[:half], "zeros": bytes(half) + whole[half:]}
    path.write_bytes(damaged[damage])

    with pytest.raises(UserError, match=name):
        report_on(tmp_path / "a", out=tmp_path / "out")

    assert not list((tmp_path / "out").iterdir())


def test_ties_are_listed_until_they_are_too_many_to_read(tmp_path):
    runs = [saved_run(tmp_path / str(n), [n % 2] * 40, str(n)) for n in range(20)]

    (few,), (many,) = compare_runs(runs[:5]).sections, compare_runs(runs).sections

    assert [few.tied_with(entry) for entry in few.entries] == ["4", "2", "3, 5", "1, 5", "1, 3"]
    assert [many.tied_with(many.entries[n]) for n in (1, -1)] == [
        "9 runs, 2 included",
        "9 runs",
    ]


def test_numbers_are_typeset_as_they_were_meant(page, tmp_path):
    response = r"$7^42$ $2^(n+1)$ $x^-1$ $1 1/2$ $\frac 1 2$"
    page.goto(write_run_page(saved_run(tmp_path / "a", [1], response=response)).as_uri())
    page.click("#samples .row summary")
    page.wait_for_selector(".response mfrac")
    assert page.locator(".response msup > :last-child").all_text_contents() == ["42", "(n+1)", "−1"]
    assert "11" not in page.locator(".response mn").all_text_contents()


def test_a_sample_shows_its_score_metrics_details_and_turns(page, tmp_path):
    turns = [{"model": "judge", "prompt": "Is it  right?", "response": MARKUP}]
    more = {"gold": None, "details": json.dumps({"why": "Half."}), "turns": json.dumps(turns)}
    runs = [
        scored_run(tmp_path / name, [0.25, score], metrics={"length": [812, 3]}, more=more)
        for name, score in [("a", 0.5), ("b", 0.75)]
    ]
    report_on(*(run.folder for run in runs), out=tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri() + "#run=1&search=it+right")
    assert listed(page) == "2 samples"
    assert "left is better on 1 and right on 0" in listed(page, "differences")
    page.click("#samples .row summary")
    page.wait_for_selector("#samples .response")
    shown = page.inner_text("#samples .detail")
    assert all(text in shown for text in ("score 0.25", "length 812", "Half.", "judge", MARKUP))
    assert "Gold" not in shown


def test_a_choice_shows_the_figure_that_it_was_chosen_by(page, tmp_path):
    more = {"choices": ["no", "certainly!"], "log_likelihoods": [-2.0, -5.0]}
    more |= {"answer_acc": "A", "answer_acc_norm": "B"}
    run = scored_run(tmp_path / "a", [1], metrics={"acc": [0], "acc_norm": [1]}, more=more)
    page.goto(write_run_page(run).as_uri())
    page.click("#samples .row summary")
    assert "certainly!\t-5.000\t-0.500\tacc_norm" in page.inner_text("#samples .choices")
    assert page.title().startswith("100.0% · a · sums · a")


def test_a_page_of_a_metric_fits_a_phone_and_links_groups_to_samples(page, tmp_path):
    run = scored_run(tmp_path / "a", None, metrics={"bits": [1.5, 2.5, 3, 4]}, headline="bits")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(write_run_page(run).as_uri())
    assert listed(page) == "4 samples"
    assert page.inner_text("#accuracy") == "2.750 ± 0.520"
    page.click("#breakdowns td a")
    page.wait_for_function("document.querySelector('#samples output').value == '2 samples'")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
