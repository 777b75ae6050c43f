import itertools
import json

import pytest

from evalharness.cli.rank import COMMAND, run
from evalharness.rank.registry.credentials import FILE, KEYS, URL
from tests.rank.builder import Registry


class Result:
    def __init__(self, folder, failure=None):
        self.folder, self.failure = folder, failure
        self.json = json.loads((folder / "id_eval_ranking.json").read_text())
        self.markdown = (folder / "id_eval_ranking.md").read_text()
        self.order = [row["model"] for row in self.json["ranked"]]
        self.incomplete = {row["model"]: row for row in self.json["incomplete"]}
        self.rows = {row["model"]: row for row in self.json["ranked"]} | self.incomplete

    def accuracy(self, model, benchmark):
        return self.rows[model]["scores"].get(benchmark, {}).get("accuracy")

    def flags(self, model, benchmark=None):
        row = self.rows[model]
        if benchmark in row["scores"]:
            return " ".join(row["scores"][benchmark]["flags"])
        return " ".join(row["gaps"][benchmark] if benchmark else row["flags"])

    def files(self):
        """Every file but the config, which says where the rows came from."""
        paths = [path for path in self.folder.rglob("*.*") if path.name != "config.yaml"]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    @property
    def audit(self):
        import pyarrow.parquet as pq

        return {
            row["job_id"]: row for row in pq.read_table(self.folder / "audit.parquet").to_pylist()
        }


@pytest.fixture(autouse=True)
def no_real_registry(monkeypatch):
    for name in (URL, *KEYS, FILE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def registry():
    return Registry()


@pytest.fixture
def command(tmp_path):
    numbers = itertools.count()

    def run_command(*overrides, config_dir=None):
        out = tmp_path / f"ranking{next(numbers)}"
        config = COMMAND.compose([f"out={out}", *overrides], config_dir)
        return Result(out, run(config, overrides))

    return run_command


@pytest.fixture
def rank(command, registry, tmp_path):
    """Rank some stubs from a snapshot of `registry`."""

    def rank_stubs(*stubs, **keys):
        path = registry.save(tmp_path / "export")
        listed = ",".join(f"'{stub}'" for stub in stubs)
        others = [f"{key.replace('__', '.')}={value}" for key, value in keys.items()]
        return command("registry=snapshot", f"registry.path={path}", f"stubs=[{listed}]", *others)

    return rank_stubs
