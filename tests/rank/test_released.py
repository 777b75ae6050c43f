"""Rankings that version 0.1.0 wrote, from made-up scores. Never write these folders again."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", ["from_registry", "from_runs"])
def test_a_released_snapshot_gives_the_same_ranking(command, name):
    stored = RELEASED / name

    result = command("registry=snapshot", f"registry.path={stored}")

    assert result.json == json.loads((stored / "id_eval_ranking.json").read_bytes())
    assert list(result.audit.values()) == pq.read_table(stored / "audit.parquet").to_pylist()
    for path in [stored / "id_eval_ranking.csv", *stored.glob("snapshot/*")]:
        assert (result.folder / path.relative_to(stored)).read_bytes() == path.read_bytes()
