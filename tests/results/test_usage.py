import os
import sys
import time

import pytest

from evalharness import evaluate
from evalharness.cli.main import main
from evalharness.results.records import StoredTokens
from evalharness.results.store import Store, store_root
from evalharness.results.usage import prune, store_usage

KEY, RECORD = b"k" * 16, StoredTokens([1, 2, 3], "eos")


def used(runs, model, save=True):
    partition = Store(str(runs)).partition({"weights": f"hash-{model[::-1]}"}, StoredTokens, model)
    partition.claim()
    if save:
        partition.save(KEY, RECORD)
    return partition


def age(runs, days):
    for path in store_root(str(runs)).glob("*/*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def models(runs):
    return sorted(usage.model for usage in store_usage(store_root(str(runs))))


@pytest.fixture
def store(tmp_path, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["evalharness", "store", *words, f"runs={tmp_path}"])
        monkeypatch.setattr("evalharness.cli.command.exit_with", lambda work: work())
        main()
        return capsys.readouterr().out

    return command


def test_a_run_names_its_samples_and_reusing_them_is_a_use(tiny_llama, tmp_path, store):
    keys = [f"model.path={tiny_llama}", "model.name=[b]tuned", "dataset=starter", "limit=2"]
    keys += ["max_new_tokens=4", f"runs={tmp_path}"]
    first = evaluate(keys, quiet=True)
    age(tmp_path, 40)
    assert "[b]tuned" in store("unused_days=30")
    assert first.summary["weights_hash"][:8] in store()
    assert evaluate(keys, quiet=True).summary["generated_tokens"] == 0
    assert "Deleted 0 bytes" in store("prune", "unused_days=30")
    store("prune", f"model='{first.summary['weights_hash'][:8]}'")
    assert "No sample is stored" in store()
    assert evaluate(keys, quiet=True).samples == first.samples


def test_pruning_takes_only_what_is_named_and_idle(tmp_path, store):
    for name in ("step-10", "step-100", "read", "written"):
        used(tmp_path, name).close()
    store("prune", "model=step-10")
    assert models(tmp_path) == ["read", "step-100", "written"]
    with pytest.raises(Exception, match="Say what to prune"):
        store("prune")

    reader, writer = used(tmp_path, "read", save=False), used(tmp_path, "written")
    assert store("prune", "all=true").count("that a job is using") == 2
    assert models(tmp_path) == ["read", "written"]
    assert (reader.find([KEY]), writer.find([KEY])) == ({KEY: [RECORD]}, {KEY: [RECORD] * 2})


def test_samples_that_were_used_after_the_listing_are_kept(tmp_path):
    used(tmp_path, "a").close()
    age(tmp_path, 2)
    (usage,) = store_usage(store_root(str(tmp_path)))
    used(tmp_path, "a", save=False).close()
    assert prune(usage.partitions[0], usage.last_use) is None
    assert models(tmp_path) == ["a"]


def test_samples_from_before_labels_are_listed_and_pruned(tmp_path, store):
    partition = Store(str(tmp_path)).partition({}, StoredTokens)
    partition.save(KEY, RECORD)
    assert "that a job is using" in store("prune", "all=true")
    partition.close()
    assert "(not named yet)" in store("prune", "unused_days=0")
    assert models(tmp_path) == []
