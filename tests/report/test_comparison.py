import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from evalharness.report.comparison import print_comparison, write_comparison
from evalharness.report.escapes import latex_text
from evalharness.report.grid import grid_of
from evalharness.report.grid_files import grid_csv, grid_markdown
from evalharness.report.numbers import is_share
from evalharness.report.standings import compare_runs
from evalharness.stats import paired
from tests.report.runs import scored_run


def printed(standings, width=80):
    screen = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)
    print_comparison(standings, screen)
    return screen.file.getvalue()


def right(count, problems=20):
    return [n < count for n in range(problems)]


def test_runs_that_all_score_nothing_have_no_best_and_no_zero_error(tmp_path):
    text = printed(compare_runs([scored_run(tmp_path / name, right(0)) for name in "abcd"]))
    assert "best" not in text and "± 0.0" not in text and "0.0–16.8" in text


@pytest.mark.parametrize(("lead", "is_best"), [(2, False), (12, True)])
def test_only_a_lead_that_the_test_confirms_is_best(tmp_path, lead, is_best):
    runs = [scored_run(tmp_path / "a", right(3 + lead)), scored_run(tmp_path / "b", right(3))]
    assert ("best" in printed(compare_runs(runs))) == is_best


def test_names_are_whole_at_80_columns(tmp_path):
    names = [f"outputs/sft-long-context/checkpoint-{step}" for step in (200, 400)]
    runs = [
        scored_run(tmp_path / f"{n}-{data}", right(5 + n), model=name, dataset=f"benchmark{data}")
        for n, name in enumerate(names)
        for data in range(5)
    ]
    lines = printed(compare_runs(runs)).splitlines()
    assert max(map(len, lines)) <= 80
    assert all(line.count("check") == len(re.findall("checkpoint-[24]00", line)) for line in lines)


def test_where_lower_is_better_the_lowest_leads_and_wins(tmp_path):
    bits = {"high": [2 + n / 10 for n in range(12)], "low": [1 + n / 9 for n in range(12)]}
    runs = [
        scored_run(tmp_path / name, None, metrics={"bits": own}, headline="bits")
        for name, own in bits.items()
    ]
    standings = compare_runs(runs)
    (section,), (pair,) = standings.sections, standings.as_json()["pairs"]
    assert section.difference(section.entries[0]) == "best"
    assert (section.reference.label, pair["wins"], pair["losses"]) == ("low", 0, 12)
    assert pair["difference"]["low"] > 0 and "1.611 ± 0.116" in printed(standings)


@pytest.mark.parametrize("sweep_labels", [True, False])
def test_a_suite_is_one_table_of_candidates_by_benchmarks(tmp_path, sweep_labels):
    cells = [("a", "sums", 5), ("a", "words", 0), ("b", "sums", 10)]
    runs = [
        scored_run(tmp_path / (m + d), right(n), model=m, dataset=d, prompt=d, total_problems=40)
        for m, d, n in cells
    ]
    labels = [f"model={m} dataset={d}" for m, d, _ in cells] if sweep_labels else None

    write_comparison(tmp_path, compare_runs(runs, labels))

    assert (tmp_path / "table.md").read_text().splitlines()[:4] == [
        "| Run | sums, first 20 of 40 | words, first 20 of 40 | Average |",
        "| --- | --- | --- | --- |",
        "| a | **25.0 ± 9.9** | 0.0 (0.0–16.8) | 12.5 ± 5.0 |",
        "| b | **50.0 ± 11.5** | – | – |",
    ]
    assert r"b & \textbf{50.0 $\pm$ 11.5} & " in (tmp_path / "table.tex").read_text()
    first, second = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (first["sums"], first["words_se"], second["words"]) == ("25", "", "")


def test_a_row_never_holds_two_models(tmp_path):
    cells = [(m, d, p) for m, d in [("a", "sums"), ("b", "words")] for p in ("boxed", "plain")]
    runs = [scored_run(tmp_path / (m + p), [1], model=m, dataset=d, prompt=p) for m, d, p in cells]
    names = [row.name for row in grid_of(compare_runs(runs)).rows]
    assert names == [f"{m} · {p}" for m, _, p in cells]


def test_names_stay_text_in_every_table(tmp_path):
    name = "=a|b_*c* <i>[x](y) & 5% \\input{z}"
    grid = grid_of(compare_runs([scored_run(tmp_path / "a", [1])], [f"{name}\x1b"]))

    tokens = MarkdownIt().enable("table").parse(grid_markdown(grid))
    assert [("text", name)] in [[(t.type, t.content) for t in one.children or []] for one in tokens]
    assert list(csv.reader(io.StringIO(grid_csv(grid))))[1][0] == f"'{name}\\x1b"
    assert latex_text("[a]--b_$\\x{}") == r"{[}a{]}-{}-b\_\$\textbackslash{}x\{\}"


def test_many_runs_are_each_tested_once_and_corrected_for_every_pair(tmp_path, monkeypatch):
    monkeypatch.setattr(paired, "ALL_PAIRS_UP_TO", 3)
    runs = [scored_run(tmp_path / str(n), right(n)) for n in (1, 12, 2, 3, 4)]

    write_comparison(tmp_path, compare_runs(runs))

    pairs = json.loads((tmp_path / "comparison.json").read_bytes())["pairs"]
    assert len(pairs) == 4 and all("12" in (pair["first"], pair["second"]) for pair in pairs)
    assert pairs[0]["adjusted_p_value"] == pytest.approx(10 * pairs[0]["p_value"])


def test_a_suite_names_each_scope_and_keeps_its_metrics_apart(tmp_path, capsys):
    calls = {"dataset": "calls", "dataset_scope": "single-turn sets", "model": "m"}
    runs = [
        scored_run(tmp_path / "a", [1, 0], metrics={"parsed": [1, 0]}, **calls),
        scored_run(tmp_path / "b", [1, 0], metrics={"loose": [1, 1]}, model="m"),
    ]

    print_comparison(standings := compare_runs(runs))
    write_comparison(tmp_path, standings)

    lines = capsys.readouterr().out.splitlines()
    assert any("parsed" in line for line in lines)
    assert not any("parsed" in line and "loose" in line for line in lines)
    for name in ("table.md", "table.csv", "table.tex", "report.html"):
        assert "single-turn sets" in (tmp_path / name).read_text()


def test_one_model_on_many_benchmarks_gets_a_row_for_each(tmp_path, capsys):
    names = ["sums", "words", "dates", "rhymes"]
    runs = [scored_run(tmp_path / name, [1, 0], dataset=name, model="m") for name in names]
    for name, run in zip(names, runs, strict=True):
        for sample in run.samples:
            sample["problem_hash"] += name

    print_comparison(compare_runs(runs))

    out = capsys.readouterr().out
    assert [line.split()[0] for line in out.splitlines() if "50.0%" in line] == [*names, "Average"]
    assert "not paired" not in out


@pytest.mark.parametrize("values", [[0, 0], [0, 1], [1, 1]])
def test_a_count_is_no_share_even_if_it_is_only_ever_0_or_1(tmp_path, values):
    counts, shares = ["calls", "failed_calls", "num_tries", "word_count"], ["used_python", "n"]
    run = scored_run(tmp_path / "run", [1, 0], metrics=dict.fromkeys(counts + shares, values))

    assert [name for name in counts + shares if is_share(run.summary, name)] == shares
    assert (run.summary["metrics"]["calls"]["high"] > 1) == (values == [0, 1])


def test_a_page_counts_no_outcomes_where_nothing_is_right_or_wrong(tmp_path):
    for name, scores in {"text": None, "sums": [1, 0]}.items():
        run = scored_run(tmp_path / name, scores, metrics={"bits": [2, 3]}, headline="bits")
        write_comparison(run.folder, compare_runs([run]))

        assert ('id="outcomes"' in (run.folder / "report.html").read_text()) == bool(scores)
