"""The interface that every file format implements: rows and columns of uninterpreted cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Protocol

import pyarrow as pa

from portfolio.core.errors import InputError
from portfolio.ingest.sources.batches import Batch

MAX_COLUMNS = 10_000
HEAD_ROWS = 400  # plus one for each column, since a legend has a row per column
BATCH_CELLS = 2**21

Row = list[str]
ColumnIndexes = Sequence[int]


class Table(Protocol):
    sheet: str
    separator: str
    head: list[Row]  # the first rows as text, without trailing empty cells
    skipped_rows: Counter[str]  # by reason; complete once the batches are consumed
    has_unscaled_percent: bool  # a cell formatted as 57% is read as 0.57

    def iter_batches(self, first_row: int, width: int, columns: ColumnIndexes) -> Iterator[Batch]:
        """Yield `columns` of a table that is `width` columns wide, starting at `first_row`."""


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"the table has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}; export fewer points"
        )


def trim_row(cells: Sequence[str]) -> Row:
    """Strip each of `cells`, and drop the empty ones at the end."""
    row = [cell.strip() for cell in cells]
    while row and not row[-1]:
        row.pop()
    return row


def build_batch(rows: list[Row], columns: ColumnIndexes) -> Batch:
    return {
        index: pa.array([row[index] if index < len(row) else "" for row in rows], pa.string())
        for index in columns
    }


def format_rows(rows: Sequence[Sequence[Any]]) -> list[Row]:
    """Convert rows of typed cells to text."""
    return [trim_row([_format_cell(cell) for cell in row]) for row in rows]


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        # The exponent keeps 1.234 from being read as 1234 when text cells have decimal commas.
        return repr(cell).removesuffix(".0") + ("e0" if re.fullmatch(r"-?\d+\.\d{3}", repr(cell)) else "")
    if isinstance(cell, datetime):  # Excel stores fractions of a day, so 10:05 may be 10:04:59.999
        return (cell + timedelta(seconds=0.5)).replace(microsecond=0).isoformat(" ")
    if isinstance(cell, timedelta):
        return repr(cell / timedelta(days=1))
    return "" if cell is None else str(cell)
