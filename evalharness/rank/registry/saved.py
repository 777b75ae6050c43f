"""A snapshot, read as a registry."""

from pathlib import Path

from evalharness.errors import UserError
from evalharness.rank.names import listed
from evalharness.rank.registry.tables import (
    JOBS,
    NAME_TABLES,
    Names,
    Record,
    job_record,
    name_record,
)
from evalharness.rank.snapshot import read_manifest, read_table


class SavedRegistry:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = Names(*map(self._name_table, NAME_TABLES))

    def names(self) -> Names:
        return self._names

    def jobs(self, model_ids: list[str]) -> list[Record]:
        wanted = set(model_ids)
        held = read_manifest(self._folder).get("jobs_of_models")
        if held is not None and (unread := wanted - set(held)):
            names = listed(row["name"] for row in self._names.models if row["id"] in unread)
            raise UserError(
                f"This snapshot holds only the jobs of the models that it ranked, and not those "
                f"of {names}. Change the stubs, or use registry=supabase."
            )
        # By id, since a row that an export repeated is still one run.
        rows = {
            row["id"]: job_record(row)
            for row in read_table(self._folder, JOBS, ["id"], may_be_empty=held is not None)
            if str(row.get("model_id")) in wanted
        }
        return [rows[key] for key in sorted(rows)]

    def close(self) -> None:
        """Nothing stays open."""

    def _name_table(self, table: str) -> list[Record]:
        rows = {row["id"]: row for row in read_table(self._folder, table, ["id", "name"])}
        return [name_record(rows[key]) for key in sorted(rows)]
