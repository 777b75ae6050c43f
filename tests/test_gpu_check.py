"""`make gpu-check` at toy sizes, so that a card's time is not lost to a typo."""

import json
import re
from contextlib import suppress

import pytest

from benchmarks.gpu import altered, bench, floor, parts
from benchmarks.gpu.workload import Workload
from benchmarks.process import Timing
from tests.generate.backends import one_layer

TRACES = [([30, 31], [40, 41, 42, 17, 2000] * 9), ([32], [50, 51] * 3)]


@pytest.fixture
def toy(tmp_path, monkeypatch):
    def in_this_process(command, summary, env):
        with suppress(SystemExit):
            altered.run(*command[3:])
        facts = json.loads(summary.read_text())
        return Timing(1, facts["generate_seconds"], facts["generated_tokens"], 0)

    (tmp_path / "traces.json").write_text(json.dumps(TRACES))
    monkeypatch.setenv("TOKENISED_TRACES", str(tmp_path / "traces.json"))
    monkeypatch.setattr(bench, "time_command", in_this_process)
    monkeypatch.setattr(parts, "time_peer", lambda *_: Timing(3, 2, 24, 0))
    return bench.Bench(tmp_path, toy=True)


@pytest.mark.parametrize(
    ("part", "line"),
    [
        ("full", "forced to real traces"),
        ("bits", "3 of 3 responses are equal"),
        ("kernels", "with 7 drafts a row"),
        ("peers", "3.00x our whole process with drafts"),
        ("experts", "tokens a row and step"),
        ("hybrid", "tokens a row and step"),
    ],
)
def test_a_part_runs_to_its_end(toy, capsys, monkeypatch, part, line):
    if part != "bits":
        monkeypatch.setattr(toy, "_use_first", lambda *_: None)
    parts.PARTS[part](toy)
    assert line in capsys.readouterr().out


def test_drafts_of_forced_tokens_are_accepted(toy, capsys):
    toy.sized = lambda work: work
    toy._use_first = lambda *_: None

    toy.run(Workload(problems=1, mean_tokens=45, cap=45), "real traces", width=8)

    assert float(re.search(r"(\S+) tokens a row and step", capsys.readouterr().out)[1]) > 2


def test_without_traces_no_acceptance_is_claimed(toy, capsys):
    toy.traces = None
    assert toy.with_drafts(Workload()) is None
    assert "was not measured" in capsys.readouterr().out


def test_a_trace_that_is_used_again_keeps_its_pattern_in_other_tokens():
    work = Workload(problems=4, mean_tokens=40, cap=40, spread=0)
    (_, first), (_, short), (_, again), _ = work.texts(5000, TRACES)

    assert first[:5] * 7 == first[:35]
    assert again[:5] * 7 == again[:35]
    assert first[:5] != again[:5]
    assert len(short) == 40
    assert short[:6] != short[6:12]


def test_the_floor_counts_weights_for_each_step_and_the_cache_for_each_token():
    shape = one_layer(8, 8, 1, 1, 8, vocab=4, tied=True)
    cached = (10 + 11 + 12) + 10 + 10
    assert floor.bytes_read(shape, 10, [3, 1, 1], 2) == 2 * (3 * shape.parameters + cached * 16)
