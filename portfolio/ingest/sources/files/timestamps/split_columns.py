"""Joins separate columns for year, month and day, or for hour and minute, into one."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from portfolio.config.exports import ExportOptions
from portfolio.core.text import normalize_identifier
from portfolio.ingest.sources.batches import Batch, cast_to_text
from portfolio.ingest.sources.files.formats.table import ColumnIndexes, Row, Table
from portfolio.ingest.sources.files.layout.header_rows import find_time_column
from portfolio.ingest.sources.files.timestamps.parsing import SECOND, parse_timestamp

DATE_PART_HEADERS = ("year|yr|yyyy", "month|mon?|mm", "day|dy|dd")
TIME_PART_HEADERS = ("hours?|hr|hh", "minutes?|min?|mn|mm", "seconds?|sec")
DATE_SEPARATORS, TIME_SEPARATORS = ("", "-", "-", " ", ":", ":"), ("", ":", ":")  # before each part
SEARCH_LIMIT = 50  # rows and columns


def join_date_columns(table: Table, options: ExportOptions, timezone: str) -> Table:
    """Return a view of `table` with its date or time parts joined, or `table` itself if it has none."""
    for header_index, row in enumerate([] if options.time_column else table.head[:SEARCH_LIMIT]):
        date_parts = _find_part_columns(row, DATE_PART_HEADERS + TIME_PART_HEADERS)
        time_parts = _find_part_columns(row, TIME_PART_HEADERS)
        if len(date_parts) < 3 and len(time_parts) < 2:
            continue
        time_index = find_time_column(table.head, options, timezone)
        if time_index is None and len(date_parts) >= 3:
            # An hour without minutes stays a separate column, since it may hold 1405 or 14:05.
            parts = date_parts[:3] if len(date_parts) == 4 else date_parts
            return JoinedDateTable(table, header_index, parts, DATE_SEPARATORS, "Date")
        if time_index is not None and len(time_parts) >= 2:
            dates = [below[time_index] for below in table.head[header_index:] if len(below) > time_index]
            if not any(parse_timestamp(cell, timezone)[SECOND] for cell in dates):
                return JoinedDateTable(table, header_index, time_parts, TIME_SEPARATORS, "Time")
    return table


def _find_part_columns(row: Row, patterns: tuple[str, ...]) -> list[int]:
    """Return the column index for each of `patterns`, stopping at the first that `row` lacks."""
    keys = dict(enumerate(normalize_identifier(re.sub(r"[(\[].*", "", cell)) for cell in row[:SEARCH_LIMIT]))
    keys = {index: key for index, key in keys.items() if key != "min" or "max" not in keys.values()}
    indexes: list[int] = []
    for pattern in patterns:
        matches = [
            index for index, key in keys.items() if index not in indexes and re.fullmatch(pattern, key)
        ]
        if not matches:
            break
        indexes.append(matches[0])
    return indexes


class JoinedDateTable:
    """A view in which the first part's column holds all the parts, and the other parts' columns are empty."""

    def __init__(
        self, table: Table, header_index: int, parts: list[int], separators: tuple[str, ...], name: str
    ) -> None:
        header = table.head[header_index]
        self._table, self._parts, self._separators, self._width = table, parts, separators, len(header)
        self.sheet, self.separator, self.skipped_rows = table.sheet, table.separator, table.skipped_rows
        self.has_unscaled_percent = table.has_unscaled_percent
        self.head = table.head[:header_index] + [self._join_row(row) for row in table.head[header_index:]]
        annotations = (re.sub(r"^[^(\[]*", "", header[index]) for index in parts)  # may name a time zone
        self.head[header_index][parts[0]] = " ".join([name, *filter(None, annotations)])

    def iter_batches(self, first_row: int, width: int, columns: ColumnIndexes) -> Iterator[Batch]:
        needed = sorted({*columns, *self._parts})
        for batch in self._table.iter_batches(first_row, max(width, self._width), needed):
            pieces = []
            for separator, index in zip(self._separators, self._parts, strict=False):
                pieces += [
                    separator,
                    pc.utf8_lpad(pc.utf8_trim_whitespace(cast_to_text(batch[index])), 2, "0"),
                ]
            is_empty = pc.equal(cast_to_text(batch[self._parts[0]]), "")
            batch[self._parts[0]] = pc.if_else(is_empty, "", pc.binary_join_element_wise(*pieces, ""))
            yield {index: batch[index] for index in columns}

    def _join_row(self, row: Row) -> Row:
        if len(row) <= max(self._parts):
            return row
        joined = ["" if index in self._parts else cell for index, cell in enumerate(row)]
        pairs = zip(self._separators, self._parts, strict=False)
        joined[self._parts[0]] = "".join(separator + row[index].zfill(2) for separator, index in pairs)
        return joined
