import math

import pytest

from evalharness.errors import UserError
from evalharness.results.files import atomic_path, claimed_folder, new_folder
from evalharness.results.run_folder import find_runs, read_run, write_run


def test_runs_started_in_one_second_get_their_own_folders(tmp_path):
    folders = {
        new_folder(tmp_path / "a b", None, "../org/José", *["模" * 99] * 3) for _ in range(5)
    }
    assert len(folders) == 5
    assert {folder.parent for folder in folders} == {tmp_path / "a b"}


def test_a_folder_that_holds_something_or_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        new_folder("runs", tmp_path)
    with pytest.raises(UserError, match="Set runs= elsewhere"):
        new_folder(tmp_path / "notes.txt", None)


def test_only_the_same_job_takes_over_an_unfinished_folder(tmp_path):
    def claim(job):
        return claimed_folder("runs", str(tmp_path), [], job)

    with pytest.raises(KeyboardInterrupt), claim("a"):
        (tmp_path / "half").write_text("x")
        with pytest.raises(UserError, match="Another run"), claim("a"):
            pass
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="not empty"), claim("b"):
        pass
    with claim("a"):
        pass
    with pytest.raises(UserError, match="not empty"), claim("a"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["half"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(tmp_path / "a") as scratch:
        scratch.write_text("ne")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_columns_of_any_shape_are_saved(tmp_path):
    rows = [
        {"mixed": 1, "huge": 10**30, "empty": {}, "none": None, "nan": [math.inf], "a": "\u2028"},
        {"mixed": "two", "late": [1]},
    ]
    write_run(tmp_path, "", {}, rows)
    first, second = read_run(tmp_path).samples
    assert (first["mixed"], first["huge"], second["late"]) == ("1", str(10**30), [1])
    lines = (tmp_path / "samples.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 2
    assert '"nan": [null]' in lines[0]
    assert find_runs(tmp_path.parent).count(tmp_path) == 1


def test_a_run_whose_name_is_not_text_is_named(tmp_path):
    write_run(tmp_path / "caf\udce9", "", {}, [{"id": "1"}])
    with pytest.raises(UserError, match="not UTF-8 text"):
        find_runs(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    write_run(tmp_path, "", {"format_version": 99}, [{"id": "1"}])
    with pytest.raises(UserError, match="later evalharness"):
        read_run(tmp_path)
