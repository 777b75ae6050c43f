"""Rows become documents: texts whose likelihood is measured, blanks and all."""

from evalharness.config.dataset import DatasetConfig
from evalharness.data.cells import BadCell, as_text, is_blank, trimmed
from evalharness.data.columns import ID_NAMES, Table, cell, check_encodable
from evalharness.data.problems import MAX_CHARACTERS, Problem
from evalharness.data.reader import report_faults, typed_problem_columns
from evalharness.data.rows import BadRow, Row
from evalharness.errors import require

TEXT_NAMES = ["text", "page", "content", "document"]


def read_documents(table: Table, config: DatasetConfig) -> list[Problem]:
    """One for each row that has any text."""
    report_faults(table, table.bad_rows)
    require(table.rows, f"{table.source} has no text in it.")
    wanted = [[name] for name in typed_problem_columns(config)] or [TEXT_NAMES]
    columns = [table.require("problem_column", names) for names in wanted]
    id_column = table.choose("id_column", config.id_column, ID_NAMES)
    original = table.choose("original_column", config.original_column, [])
    unsaved = {*columns, original, "id", *config.unsaved_columns}
    documents: dict[str, Problem] = {}
    faults = []
    for number, row in enumerate(table.rows):
        try:
            if not (text := _text(row, columns)):
                continue
            if (name := trimmed(cell(row.values, id_column)) or str(number)) in documents:
                raise BadCell(f"the id '{name}' repeats (dataset.id_column=none numbers the rows)")
            if original and not _text(row, [original]):
                raise BadCell(f"its '{original}' is empty")
            others = {key: value for key, value in row.values.items() if key not in unsaved}
            values = {"original": _text(row, [original]) if original else text}
            documents[name] = Problem(name, text, None, "", others, row=values)
        except BadCell as fault:
            faults.append(BadRow(row.place, str(fault)))
    report_faults(table, faults)
    require(documents, f"{table.source} has no text in it.")
    return list(documents.values())


def original_text(document: Problem) -> str:
    """What its bytes and words are counted in."""
    return document.row["original"]


def _text(row: Row, columns: list[str]) -> str:
    check_encodable(row)
    values = [value for name in columns if not is_blank(value := cell(row.values, name))]
    if any(isinstance(value, list | dict) for value in values):
        raise BadCell("the document is a list or an object; write it as text")
    text = "\n\n".join(map(as_text, values))
    if len(text) > MAX_CHARACTERS:
        raise BadCell(f"the document is over {MAX_CHARACTERS:,} characters; split it into rows")
    return text
