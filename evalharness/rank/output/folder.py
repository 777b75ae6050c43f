"""A ranking's folder, and the two files that also go into the experiment's."""

import dataclasses
import hashlib
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evalharness.config.command import to_yaml
from evalharness.errors import UserError
from evalharness.rank.output.data import FORMAT_VERSION, ranking_csv, ranking_json
from evalharness.rank.output.markdown import audit_markdown, ranking_markdown
from evalharness.rank.output.page import SAMPLES, ranked_samples, write_ranking_page
from evalharness.rank.records import AuditRow, Ranking
from evalharness.rank.settings import RankConfig
from evalharness.rank.snapshot import FOLDER, Snapshot
from evalharness.results.files import (
    atomic_path,
    claimed_folder,
    is_unfinished,
    new_folder,
    write_json,
    write_text,
)

STEM = "id_eval_ranking"
EARLIER = "earlier_rankings"


def check_destination(config: RankConfig) -> None:
    """Refuse a bad `out` or `experiment_dir` before anything is read."""
    if config.experiment_dir and not Path(config.experiment_dir).expanduser().is_dir():
        raise UserError(
            f"experiment_dir={config.experiment_dir} is not a folder. Give the tracker's folder."
        )
    out = Path(config.out).expanduser() if config.out else None
    if out and out.exists() and not is_unfinished(out):
        new_folder(config.runs, out)


def write_ranking(ranking: Ranking, snapshot: Snapshot, config: RankConfig) -> Path:
    if samples := ranked_samples(ranking, config):
        snapshot = dataclasses.replace(snapshot, tables={**snapshot.tables, SAMPLES: [samples]})
    with claimed_folder(config.runs, config.out, ["ranking"], repr(config)) as folder:
        write_text(folder / "config.yaml", to_yaml(config))
        snapshot.write(folder / FOLDER)
        write_text(folder / "audit.md", audit_markdown(ranking))
        _write_audit(folder / "audit.parquet", ranking.audit)
        write_ranking_page(folder, ranking, samples)
        # Last, so that no table is left without the rows that it came from.
        write_json(folder / f"{STEM}.json", ranking_json(ranking))
        write_text(folder / f"{STEM}.csv", ranking_csv(ranking))
        write_text(folder / f"{STEM}.md", ranking_markdown(ranking))
    return folder


def copy_to_experiment(folder: Path, experiment: Path) -> list[Path]:
    """Copy a ranking's tables. Gives where those that they replace are kept: they may be edited."""
    kept = []
    try:
        for name in (f"{STEM}.csv", f"{STEM}.md"):
            table, target = (folder / name).read_bytes(), experiment / name
            if target.is_file() and (old := target.read_bytes()) != table:
                date = time.strftime("%Y%m%d-%H%M%S", time.localtime(target.stat().st_mtime))
                stamp = f"{date}-{hashlib.sha256(old).hexdigest()[:6]}"
                kept.append(experiment / EARLIER / f"{stamp}{target.suffix}")
                kept[-1].parent.mkdir(exist_ok=True)
                kept[-1].write_bytes(old)
            write_text(target, table.decode())
    except OSError as error:
        raise UserError(
            f"Can't write to {experiment}: {error.strerror}. The ranking is in {folder}."
        ) from None
    return kept


def _write_audit(path: Path, rows: list[AuditRow]) -> None:
    # Types are stated, so that an empty or all-null column has the same type in every ranking.
    types = {"accuracy": pa.float64(), "kept": pa.bool_()}
    schema = pa.schema(
        [(name, types.get(name, pa.string())) for name in AuditRow._fields],
        metadata={"format_version": str(FORMAT_VERSION)},
    )
    columns = [[row[place] for row in rows] for place in range(len(schema))]
    with atomic_path(path) as scratch, scratch.open("wb") as file:  # pyarrow takes a:b for a URI
        pq.write_table(pa.table(columns, schema=schema), file)
