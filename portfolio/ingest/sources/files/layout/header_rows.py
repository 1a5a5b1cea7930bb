"""Finds where a table's data starts, and reads the titles, legends, headers and units above it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion, normalize_identifier, normalize_text
from portfolio.core.units import Unit, find_common_unit
from portfolio.ingest.sources.cell_values import is_reading
from portfolio.ingest.sources.column_names import list_name_keys, split_unit
from portfolio.ingest.sources.files.formats.table import Row
from portfolio.ingest.sources.files.timestamps.abbreviations import find_timezone_by_name
from portfolio.ingest.sources.files.timestamps.dates import NO_DATE
from portfolio.ingest.sources.files.timestamps.header_timezones import (
    parse_header_timezone,
    parse_title_timezone,
)
from portfolio.ingest.sources.files.timestamps.parsing import DATE, parse_timestamp

TIME_HEADER = r"time|date|stamp|epoch|zeit|datum|fecha|hora|heure|^(ts|tid|tijd|day|hour|utc|t)$|时间|日時"
VALUE_HEADER = (
    "(object|present|point|trend|raw|numeric|float|cur|current|sample|sensor|data)?(value|val|reading|wert)"
)
MAX_TIME_HEADER_LENGTH = 50
MAX_TITLE_ROWS = 20  # searched for a time zone
TIME_SAMPLE_CELLS = 400  # searched for the time column


def is_time_header(cell: str) -> bool:
    return (
        len(cell) < MAX_TIME_HEADER_LENGTH
        and bool(re.search(TIME_HEADER, normalize_identifier(cell)))
        and not re.search("update|run", normalize_text(cell))
    )


def is_value_header(cell: str) -> bool:
    """Return whether `cell` is a generic header such as "Value (°F)", which names no point."""
    return bool(re.fullmatch(VALUE_HEADER, normalize_identifier(split_unit(cell)[0])))


def has_timestamp(row: Row, index: int, timezone: str) -> bool:
    return index < len(row) and len(row[index]) > 4 and parse_timestamp(row[index], timezone)[DATE] != NO_DATE


def find_named_timezone(rows: list[Row], timezone: str) -> str | None:
    """Return the zone named in the cells of `rows` ("12:00 Europe/Oslo"), their time header or a title."""
    cells = (cell for row in rows[-3:] for cell in row[:50])
    matches = (re.search(r"(?:^|:\d\d(?: [AP]M)? )([A-Za-z]+/[\w/-]+)$", cell) for cell in cells)
    zones = [find_timezone_by_name(match[1]) for match in matches if match]
    zones += [parse_header_timezone(cell, timezone) for cell in _list_time_headers(rows, timezone)]
    titles = (" ".join(row) for row in rows[:MAX_TITLE_ROWS] if len(row) < 3)
    return next(filter(None, zones), None) or next(
        filter(None, (parse_title_timezone(title, timezone) for title in titles)), None
    )


def _list_time_headers(rows: list[Row], timezone: str) -> list[str]:
    """List the time headers that have a timestamp below them, unlike "Runtime CT"."""
    return [
        cell
        for row_index, row in enumerate(rows[:MAX_TITLE_ROWS])
        for index, cell in enumerate(row[:5])
        if is_time_header(cell)
        and any(
            has_timestamp(below, index, timezone) or ":" in _get_cell(below, index)
            for below in rows[row_index + 1 :][:3]
        )
    ]


def find_column_index(header: Row, options: ExportOptions, key: str, name: str | None = None) -> int:
    """Return the index of the column `name`, by default the value of the option `key`."""
    name = name or getattr(options, key)
    for index, cell in enumerate(header):
        if normalize_identifier(name) in list_name_keys(cell):
            return index
    suggestion = format_suggestion(name, filter(None, header))
    raise InputError(f"no column {name!r}, which exports.{key} names; {suggestion}")


def find_time_column(rows: list[Row], options: ExportOptions, timezone: str) -> int | None:
    """Return the index of the column that holds the dates of `rows`."""
    rows = [row for row in rows if len(row) > 1]
    if options.time_column and rows:
        name = options.time_column[0]
        headers = (row for row in rows if normalize_text(name) in map(normalize_text, row))
        return find_column_index(next(headers, max(rows, key=len)), options, "time_column", name)
    sample = rows[-max(4, min(40, TIME_SAMPLE_CELLS // max(map(len, rows), default=1))) :]
    votes = Counter(i for row in sample for i in range(len(row)) if has_timestamp(row, i, timezone))

    def score_column(index: int) -> tuple[bool, ...]:
        cells = [row[index] for row in sample if has_timestamp(row, index, timezone)]
        above = takewhile(lambda row: not has_timestamp(row, index, timezone) or row[0].endswith(":"), rows)
        is_named = any(is_time_header(_get_cell(row, index)) for row in above)
        is_text = not re.fullmatch(r"\d+([.,]\d*)?", cells[-1])
        is_frequent = 2 * votes[index] > max(votes.values())
        # Plain numbers are times only under a time header, or in the first column.
        is_eligible = is_named or is_text or index == 0
        return is_eligible, is_frequent and (is_named or is_text), is_named, is_text, len(set(cells)) > 1

    best = max(sorted(votes), key=score_column, default=None)
    return best if best is not None and score_column(best)[0] else None


def find_header_and_data_rows(
    rows: list[Row], time_index: int, options: ExportOptions, timezone: str
) -> tuple[int | None, int]:
    """Return the indexes of the header row and the first data row. A file for one point needs no header."""
    usual_cell_count = Counter(sum(map(bool, row)) for row in rows[-50:] if row).most_common(1)[0][0]
    candidates: list[int] = []
    for index, row in enumerate(rows):
        if len(row) < 2 or index < (options.header_row or 0):
            continue
        if not has_timestamp(row, time_index, timezone):
            is_text = 2 * sum(map(is_reading, row)) < len(row) or is_time_header(_get_cell(row, time_index))
            if is_text and _count_names(row) >= max(usual_cell_count / 2 - 1, 1):
                candidates.append(index)
        elif options.header_row:
            return options.header_row - 1, index
        elif candidates and not _is_metadata_row(row, rows[index + 1 : index + 9], time_index):
            header = max(candidates[-4:], key=lambda i: (*_score_header_row(rows[i], time_index), i))
            header += header + 1 in candidates and _is_group_header(
                rows[header], rows[header + 1], time_index
            )
            # Rows with values and an unreadable time count as data, so that they are reported.
            data_rows = (
                i
                for i in range(header + 1, index)
                if any(map(is_reading, rows[i][1:])) and not any(map(_parse_unit_cell, rows[i]))
            )
            return header, next(data_rows, index)
    dated_rows = [index for index, row in enumerate(rows) if has_timestamp(row, time_index, timezone)]
    if not dated_rows:
        raise InputError(f"the times cannot be read, as in the row {', '.join(rows[-1])!r:.70}")
    if time_index == 0 and max(map(len, rows)) == 2:
        return None, next(index for index in dated_rows if len(rows[index]) > 1)
    raise InputError("the file has no row of column names above its data; add one, or set exports.header_row")


def _get_cell(row: Row, index: int) -> str:
    return row[index] if index < len(row) else ""


def _is_group_header(row: Row, next_row: Row, time_index: int) -> bool:
    """Return whether `next_row` names the points below a `row` such as "Time, AHU-1, AHU-1, AHU-2"."""
    groups, names = row[time_index + 1 :], next_row[time_index + 1 :]
    return (
        len(set(filter(None, groups))) < len(names)
        and not any(next_row[: time_index + 1])
        and all(names)
        and _count_names(names) > 1
        and not any(map(_parse_unit_cell, names))
    )


def _is_metadata_row(row: Row, rows_below: list[Row], time_index: int) -> bool:
    """Return whether a dated `row` only describes the export, as "Start, 2026-03-01" does."""
    header_follows = any(is_time_header(_get_cell(below, time_index)) for below in rows_below)
    return row[0].endswith(":") or (header_follows and not any(map(is_reading, row)))


def _score_header_row(row: Row, time_index: int) -> tuple[bool, int]:
    return is_time_header(_get_cell(row, time_index)) and not row[0].endswith(":"), _count_names(row)


def _parse_unit_cell(cell: str) -> Unit | None:
    return find_common_unit(normalize_text(cell).strip("()[]"))


def _count_names(row: Row) -> int:
    return len({cell for cell in row if cell and not _parse_unit_cell(cell)})


@dataclass
class HeaderRows:
    rows_above: list[Row]
    header: Row
    rows_below: list[Row]  # down to the data

    @cached_property
    def groups(self) -> Row:
        """For each column, the group header above it, extended to the right as merged cells are."""
        row, width = self.rows_above[-1] if self.rows_above else [], len(self.header)
        if len(row) < 2 or row[0].endswith(":") or (row[0] and len(row) == 2):
            return [""] * width
        starts = accumulate((index if _get_cell(row, index) else 0 for index in range(width)), max)
        return [row[start] for start in starts]

    def get_names(self, index: int) -> tuple[str, ...]:
        """Return the names of the column at `index`: the one in a legend or title, then its header."""
        header = self.header[index]
        full_name = self._legend.get(normalize_identifier(header)) or self._find_point_name(index)
        return tuple(filter(None, (full_name, header))) or (f"column {index + 1}",)

    def find_unit(self, index: int) -> Unit | None:
        """Return the unit in the names of the column at `index`, or in a row of units."""
        units = [split_unit(name)[1] for name in self.get_names(index)]
        units += [_parse_unit_cell(_get_cell(row, index)) for row in self.rows_below]
        return next(filter(None, units), None)

    def find_title_unit(self) -> Unit | None:
        """Return the unit in a title, as in "units=u:fahrenheit;" or "Supply air [°F]"."""
        titles = [", ".join(row) for row in self.rows_above[-10:]]
        facets = (re.search(r"(?i)\bunits?(?:=u:|[:=,]+ ?)([^;,|]+)", title) for title in titles)
        units = [find_common_unit(facet[1]) for facet in facets if facet]
        units += [split_unit(title)[1] for title in titles if title.endswith(("]", ")"))]
        return next(filter(None, units), None)

    @cached_property
    def _legend(self) -> dict[str, str]:
        """The full name for each header, from rows such as "Point_1:, AHU1.SAT"."""
        rows = [row for row in self.rows_above if len(row) > 1 and row[1] and not is_time_header(row[0])]
        return {normalize_identifier(row[0]): row[1] for row in rows if row[0]}

    @cached_property
    def _value_indexes(self) -> set[int]:
        return {index for index, cell in enumerate(self.header) if is_value_header(cell)}

    def _find_point_name(self, index: int) -> str | None:
        """Return the point of a column called Value, from its group header or a "Point name:" row."""
        if index not in self._value_indexes:
            return None
        if len(self._value_indexes) > 1:
            return self.groups[index]
        names = (name for key, name in self._legend.items() if re.fullmatch("point(system)?(name)?", key))
        return next(names, None)
