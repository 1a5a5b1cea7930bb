"""Small tables that users maintain by hand, such as lists of points or labels."""

from collections.abc import Collection, Mapping
from pathlib import Path

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list, normalize_identifier
from portfolio.ingest.sources.batches import cast_to_text
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.files.formats.detection import open_tables
from portfolio.ingest.sources.files.formats.table import Table

MAX_ROWS = 1_000_000
MAX_TITLE_ROWS = 50

Records = dict[int, dict[str, str]]


def read_records(
    path: Path | InputFile, columns: Mapping[str, Collection[str]], required: Collection[str]
) -> Records:
    """Read a CSV, Excel or Parquet file as records by row number, with a cell for each of `columns`.

    `columns` maps each column's name to its aliases, and `required` names those that the header must have.
    Title rows, empty rows and unknown columns are skipped.
    """
    columns_by_key = {
        normalize_identifier(name): column
        for column, aliases in columns.items()
        for name in (*aliases, column)
    }
    file = path if isinstance(path, InputFile) else InputFile(Path(path))
    best_match: Collection[str] = ()
    for table in open_tables(file, ExportOptions(), may_be_truncated=False):
        for row_index, row in enumerate(table.head[:MAX_TITLE_ROWS]):
            # If two headers match one column, its own name wins over an alias, and then the first wins.
            keys = sorted(enumerate(map(normalize_identifier, row)), key=lambda k: (k[1] in columns, -k[0]))
            indexes = {columns_by_key[key]: index for index, key in keys if key in columns_by_key}
            if indexes.keys() >= set(required):
                return _read_data_rows(table, row_index, indexes, columns)
            best_match = max(best_match, indexes, key=len)
    missing = format_name_list(column for column in required if column not in best_match)
    raise InputError(f"the file has no column {missing}; its header row needs {format_name_list(required)}")


def _read_data_rows(
    table: Table, header_index: int, indexes: dict[str, int], columns: Collection[str]
) -> Records:
    records, row_number = {}, header_index + 1
    for batch in table.iter_batches(row_number, max(map(len, table.head)), sorted(indexes.values())):
        for cells in zip(*(cast_to_text(batch[index]).tolist() for index in indexes.values()), strict=True):
            row_number += 1
            record = dict(zip(indexes, map(str.strip, cells), strict=True))
            if any(record.values()):
                records[row_number] = dict.fromkeys(columns, "") | record
        if row_number > MAX_ROWS:
            raise InputError(f"the file is over the limit of {MAX_ROWS:,} rows")
    if table.skipped_rows.total():
        raise InputError(
            "a row has more cells than the header; put quotes around cells that hold the separator"
        )
    return records
