import csv
import io
import math
import shutil
import subprocess

import pytest

from evalharness.report.curves import step_charts
from evalharness.report.grid import grid_of
from evalharness.report.grid_files import grid_csv, grid_latex, grid_markdown
from evalharness.report.standings import compare_runs
from tests.report.runs import scored_run
from tests.report.test_comparison import printed, right

DROPPED = {"dropped": {"after": 8, "of": 40, "behind": "x"}, "complete": False}


@pytest.fixture
def checkpoint(tmp_path):
    def make(step, dataset, scores, run="sft", **more):
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        named = {"model": f"{run}/checkpoint-{step}", "training_run": f"/out/{run}", "step": step}
        return scored_run(folder, scores, dataset=dataset, **named | more)

    return make


def test_checkpoints_come_in_step_order_with_an_average_and_ties(checkpoint):
    counts = {1000: (36, 9), 200: (4, 1), 500: (34, 10)}
    runs = [
        checkpoint(step, dataset, right(count, size))
        for step, own in counts.items()
        for dataset, count, size in zip(["sums", "words"], own, [40, 10], strict=True)
    ]
    grid = grid_of(compare_runs(runs))

    assert [row.name for row in grid.rows] == [f"checkpoint-{n}" for n in (200, 500, 1000)]
    last = grid.average.cells["checkpoint-1000"].score
    assert last.mean == pytest.approx(0.9)
    assert last.stderr == pytest.approx(math.sqrt(0.09 / 39 + 0.09 / 9) / 2)
    assert last.low < last.mean - 1.96 * last.stderr and last.high <= 1
    for column in grid.columns:
        assert [cell.top for cell in column.cells.values()] == [False, True, True]
    assert [row["step"] for row in csv.DictReader(io.StringIO(grid_csv(grid)))][-1] == "1000"


def test_one_set_of_problems_scored_twice_does_not_shrink_the_averages_error(checkpoint):
    runs = [checkpoint(1, name, right(10), more={"gold": "1"}) for name in ("sums", "again")]
    for first, second in zip(*(run.samples for run in runs), strict=True):
        second["problem_hash"] = first["problem_hash"]
    (cell,) = grid_of(compare_runs(runs)).average.cells.values()
    assert cell.score.stderr == pytest.approx(runs[0].summary["stderr"])


def test_perplexity_leads_by_its_lowest_and_is_not_averaged(checkpoint):
    runs = [checkpoint(step, name, right(10)) for step in (1, 2) for name in ("sums", "words")]
    for step in (1, 2):
        bits = {"bits": [3 / step + n / 50 for n in range(12)]}
        runs.append(checkpoint(step, "text", None, metrics=bits, headline="bits"))
    grid = grid_of(compare_runs(runs))

    assert [cell.top for cell in grid.benchmarks[-1].cells.values()] == [False, True]
    assert [cell.score.mean for cell in grid.average.cells.values()] == [0.5, 0.5]
    assert "without text (bits ↓)" in grid_markdown(grid)


@pytest.mark.parametrize(
    ("size", "more", "caveat"),
    [
        (8, DROPPED | {"total_problems": 40}, "dropped after 8 of 40"),
        (8, {"total_problems": 40}, "first 8 of 40"),
        (8, {}, "other problems: 8"),
        (40, {"more": {"outcome": "error"}}, "incomplete: 40 errors"),
    ],
)
def test_a_partial_run_never_passes_for_a_full_one(checkpoint, size, more, caveat):
    runs = [checkpoint(n, name, right(20, 40)) for n in (1, 2) for name in ("sums", "words")]
    runs += [checkpoint(3, "sums", [1] * size, **more), checkpoint(3, "words", right(20, 40))]
    standings = compare_runs(runs)
    grid = grid_of(standings)

    cell = grid.benchmarks[0].cells["checkpoint-3"]
    assert not cell.top and "checkpoint-3" not in grid.average.cells
    assert all(caveat in written(grid) for written in (grid_markdown, grid_csv, grid_latex))
    assert caveat in printed(standings, 200) and "best" not in printed(standings)
    ((*_, dots),) = step_charts(grid)[1].curves
    assert [dot.cell.full for dot in dots] == [True, True, False]


def test_a_row_never_holds_two_sets_of_weights(checkpoint):
    runs = [checkpoint(1, name, [1, 0], weights_hash=name) for name in ("sums", "words")]
    grid = grid_of(compare_runs(runs))
    assert len(grid.rows) == 2 and grid.average is None


def test_each_training_run_and_prompt_has_a_curve_and_the_newest_repeat_counts(checkpoint):
    kinds = [("dpo", "boxed"), ("sft", "boxed"), ("sft", "plain")]
    runs = [checkpoint(n, "sums", right(2), run, prompt=p) for run, p in kinds for n in (20, 0)]
    runs.append(checkpoint(20, "sums", right(15), "dpo"))

    (chart,) = step_charts(grid_of(compare_runs(runs)))

    assert [name for _, name, _ in chart.curves] == [" · ".join(kind) for kind in kinds]
    first, last = chart.curves[0][2]
    assert (first.cell.score.mean, last.cell.score.mean) == (0.1, 0.75)
    assert first.x < last.x and last.y_high < last.y < last.y_low


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="install texlive-latex-base")
def test_the_latex_compiles_whatever_the_names(tmp_path):
    names = ["[a]_b%c&d#e", "*~^\\x{y}$", "<a>|b|--!`\"'", "José ąßłí λ=1 Ω", "模型 🙂 Жþ\n"]
    runs = [
        scored_run(tmp_path / f"{n}-{k}", right(n), model=name, dataset=data, dataset_scope=data)
        for n, name in enumerate(names)
        for k, data in enumerate(names[:2])
    ]
    grid = grid_of(compare_runs(runs))
    assert [row.name for row in grid.rows] == names
    (tmp_path / "table.tex").write_text(grid_latex(grid))
    paper = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)

    line = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace")

    assert done.returncode == 0, done.stdout
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")


@pytest.mark.parametrize("written", [grid_markdown, grid_latex, grid_csv])
def test_a_shared_table_says_where_much_was_cut_off(checkpoint, written):
    runs = [checkpoint(step, "sums", right(10, 40)) for step in (1, 2)]
    for run, count in zip(runs, (1, 26), strict=True):
        for sample in run.samples[:count]:
            sample["finish_reason"] = "length"
    table = written(grid_of(compare_runs(runs))).replace("\\%", "%")
    assert (table.count("cut off"), "65.0% cut off" in table) == (1, True)
