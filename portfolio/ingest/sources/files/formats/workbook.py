"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

lazy import python_calamine

from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion, normalize_text
from portfolio.ingest.sources.batches import Batch
from portfolio.ingest.sources.files.discovery import InputFile, check_size, list_zip_members
from portfolio.ingest.sources.files.formats.percent_cells import (
    expand_ods_percent_cells,
    expand_xlsx_percent_cells,
    find_percent_styles,
)
from portfolio.ingest.sources.files.formats.table import (
    BATCH_CELLS,
    HEAD_ROWS,
    ColumnIndexes,
    build_batch,
    check_column_count,
    format_rows,
)

MAX_WORKBOOK_BYTES = 512 * 2**20
MAX_SHEET_CELLS = 20_000_000
ALPHABET_SIZE = 26


class SheetTable:
    separator = ""

    def __init__(self, sheet: str, rows: list[list[Any]], has_unscaled_percent: bool) -> None:
        self.sheet, self._rows, self.has_unscaled_percent = sheet, rows, has_unscaled_percent
        self.skipped_rows: Counter[str] = Counter()
        self.head = format_rows(rows[: HEAD_ROWS + max(map(len, rows[:1]), default=0)])

    def iter_batches(self, first_row: int, width: int, columns: ColumnIndexes) -> Iterator[Batch]:
        batch_size = BATCH_CELLS // width
        for start in range(first_row, len(self._rows), batch_size):
            yield build_batch(format_rows(self._rows[start : start + batch_size]), columns)


def read_sheets(file: InputFile, sheet_name: str | None) -> Iterator[SheetTable]:
    """Yield every sheet of `file`, or only the one called `sheet_name`."""
    with file.open() as stream:
        data = stream.read(MAX_WORKBOOK_BYTES + 1)
        check_size(len(data), MAX_WORKBOOK_BYTES)
        is_zip = data.startswith(b"PK")
        buffer = _repack_workbook(data) if is_zip else io.BytesIO(data)
    is_binary = not is_zip or b"xl/workbook.bin" in data  # .xls or .xlsb
    try:
        workbook = python_calamine.CalamineWorkbook.from_filelike(buffer)
        names = workbook.sheet_names
        if sheet_name is not None:
            names = [name for name in names if normalize_text(name) == normalize_text(sheet_name)]
        if not names:
            suggestion = format_suggestion(sheet_name or "", workbook.sheet_names)
            raise InputError(f"the workbook has no sheet {sheet_name!r}; {suggestion}")
        for name in names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            yield SheetTable(name, sheet.to_python(skip_empty_area=False), is_binary)
    except python_calamine.CalamineError as error:
        raise InputError(f"the file cannot be read as a workbook: {error}") from None


def _repack_workbook(data: bytes) -> io.BytesIO:
    """Check a zipped workbook's limits, and copy it to a new zip with percent cells written as text.

    Calamine exposes no number formats, and rejects zips that SharePoint has patched.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        members = list_zip_members(source, MAX_WORKBOOK_BYTES)
        has_styles = "xl/styles.xml" in source.namelist()
        percent_styles = find_percent_styles(source.read("xl/styles.xml")) if has_styles else set()
        for member in members:
            xml = source.read(member)
            _check_sheet_size(xml)
            if member.filename == "content.xml":
                target.writestr(member.filename, expand_ods_percent_cells(xml))
            else:
                target.writestr(member.filename, expand_xlsx_percent_cells(xml, percent_styles))
    buffer.seek(0)
    return buffer


def _check_sheet_size(xml: bytes) -> None:
    """Refuse a sheet with a cell far from the origin, since calamine allocates every cell before it."""
    column_names = re.findall(rb' r="([A-Z]{2,3})\d', xml)
    if not column_names:
        return
    letters = max(column_names, key=lambda name: (len(name), name))
    column_count = sum(
        (letter - ord("A") + 1) * ALPHABET_SIZE**power for power, letter in enumerate(reversed(letters))
    )
    row_count = max(map(int, re.findall(rb' r="[A-Z]*(\d{4,9})"', xml)), default=0)
    check_column_count(column_count)
    if row_count * column_count > MAX_SHEET_CELLS:
        raise InputError(f"a sheet is over the limit of {MAX_SHEET_CELLS:,} cells; save it as CSV")
