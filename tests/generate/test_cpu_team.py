"""The CPU's kernels give up the cores that other programs keep busy."""

from types import SimpleNamespace

import pytest

from evalharness.generate.kernels.cpu import team


@pytest.mark.parametrize(
    ("threads", "cores", "others", "size"),
    [(2, 2, 0.5, 2), (2, 2, 0.9, 1), (8, 16, 5.0, 8), (8, 8, 3.0, 5), (8, 8, 7.9, 4)],
)
def test_the_team_shrinks_and_grows_back(monkeypatch, threads, cores, others, size):
    machine = SimpleNamespace(now=0.0, used=0.0, threads=None)
    numba = SimpleNamespace(
        config=SimpleNamespace(NUMBA_NUM_THREADS=cores),
        set_num_threads=lambda count: setattr(machine, "threads", count),
    )
    torch = SimpleNamespace(get_num_threads=lambda: threads, set_num_threads=lambda count: None)
    monkeypatch.setattr(team, "numba", numba)
    monkeypatch.setattr(team, "torch", torch)
    monkeypatch.setattr(team, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(team, "_used_by_others", lambda: (cores, machine.used))
    ours = team.Team()

    for used, expected in ((others, size), (0.0, threads)):
        machine.now, machine.used = machine.now + 1, machine.used + used
        ours.resize()
        assert ours.size == machine.threads == expected
