"""Detects the role of each column of a table: time, value, label, unit or quality."""

from collections import Counter
from dataclasses import dataclass

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.units import Unit
from portfolio.ingest.sources.cell_values import detect_decimal_mark
from portfolio.ingest.sources.files.formats.table import Row, Table
from portfolio.ingest.sources.files.layout import column_roles as roles
from portfolio.ingest.sources.files.layout.header_rows import (
    HeaderRows,
    find_header_and_data_rows,
    find_time_column,
    has_timestamp,
    is_time_header,
)
from portfolio.ingest.sources.quality import OPC_GOOD

SAMPLE_CELLS, LEADING_SAMPLE_ROWS = 2000, 20


@dataclass(frozen=True)
class ValueColumn:
    index: int
    names: tuple[str, ...]  # messages use the first
    time_indexes: tuple[int, ...]  # of its timestamp column, or of its date and time columns
    is_main: bool  # the only value column, as in a long file or a file for one point
    unit: Unit | None
    group: str  # the group header above its own
    quality_indexes: tuple[int, ...]
    has_opc_codes: bool


@dataclass(frozen=True)
class Layout:
    header: Row
    first_data_row: int
    columns: list[ValueColumn]
    label_indexes: tuple[int, ...]  # columns that name each row's point or equipment
    unit_index: int | None
    is_long: bool  # the labels name the points
    decimal_mark: str | None
    unused_text_columns: tuple[str, ...]  # by header
    time_digit_count: int  # of a time of day without colons: 2 for HH, 4 for HHMM, 6 for HHMMSS
    time_suffix_indexes: tuple[int, ...]  # columns that complete the time: AM or PM, then the zone
    typed_value_indexes: tuple[int, ...]  # columns that hold the main column's values of other types


def detect_layout(table: Table, options: ExportOptions, timezone: str) -> Layout | None:
    """Return the layout of `table`, or None if it has no time column."""
    time_index = find_time_column(table.head, options, timezone)
    if time_index is None:
        return None
    header_index, first_data_row = find_header_and_data_rows(table.head, time_index, options, timezone)
    rows = _sample_rows(table.head[first_data_row:], time_index, timezone)
    header_rows = _split_header_rows(table, header_index, first_data_row, rows, time_index)
    header = header_rows.header
    cells = [[row[i] for row in rows if i < len(row) and row[i]] for i in range(len(header))]
    sample = roles.TableSample(header, cells, [row[time_index] for row in rows])

    time_columns = roles.find_time_columns(sample, time_index, options, timezone)
    sample.assign_columns(index for indexes in time_columns for index in indexes)
    suffixes = roles.find_time_suffix_columns(sample, timezone) if len(time_columns) == 1 else ()
    sample.assign_columns(suffixes)
    quality, unit_index = roles.find_quality_columns(sample, options), roles.find_unit_column(sample)
    sample.assign_columns([unit_index, *(index for indexes in quality.values() for index in indexes)])
    typed = [] if options.value_column else roles.find_typed_value_columns(sample)
    sample.assign_columns(typed[1:])
    main, labels = roles.find_value_and_label_columns(sample, options, typed[:1])
    is_long = main is not None and bool(labels)
    value_indexes = [i for i in sample.unassigned if i == main or not (is_long or i in labels)]
    if main is None and len(value_indexes) == 1:
        main = value_indexes[0]

    row_quality = [
        i for i in quality[None] if options.quality_column or roles.is_row_quality_column(sample, i)
    ]

    def build_column(index: int) -> ValueColumn:
        flags = (*quality.get(index, ()), *(quality[None] if index == main else row_quality))
        return ValueColumn(
            index=index,
            names=header_rows.get_names(index),
            time_indexes=max((own for own in time_columns if own[0] < index), default=time_columns[0]),
            is_main=index == main,
            unit=header_rows.find_unit(index) or (header_rows.find_title_unit() if index == main else None),
            group=header_rows.groups[index],
            quality_indexes=flags,
            has_opc_codes=any(OPC_GOOD in cells[flag] for flag in flags),
        )

    values = (cell for index in value_indexes + typed[1:] for cell in cells[index])
    unused = (i for i in sample.unassigned if i not in labels and roles.is_text_column(cells[i]))
    return Layout(
        header=header,
        first_data_row=first_data_row,
        columns=[build_column(index) for index in value_indexes],
        label_indexes=tuple(labels),
        unit_index=unit_index,
        is_long=is_long,
        decimal_mark=options.decimal or detect_decimal_mark(values, table.separator),
        unused_text_columns=tuple(header[index] for index in unused),
        time_digit_count=roles.count_time_digits(sample, time_columns[0][1]) if time_columns[0][1:] else 0,
        time_suffix_indexes=suffixes,
        typed_value_indexes=tuple(typed[1:]),
    )


def _sample_rows(rows: list[Row], time_index: int, timezone: str) -> list[Row]:
    """Return the first rows with a timestamp, and about `SAMPLE_CELLS` cells' worth of the others."""
    rows = [row for row in rows if row]
    stride = (1 + sum(map(len, rows)) // SAMPLE_CELLS) | 1  # odd, so as not to lock onto alternating rows
    sample = rows[:LEADING_SAMPLE_ROWS] + rows[LEADING_SAMPLE_ROWS::stride]
    return [row for row in sample if has_timestamp(row, time_index, timezone)]


def _split_header_rows(
    table: Table, header_index: int | None, first_data_row: int, data_rows: list[Row], time_index: int
) -> HeaderRows:
    """Split the rows above the data at `header_index`, and pad the header to the width of `data_rows`."""
    rows = table.head[:first_data_row]
    if header_index is None:
        above, names, below = rows, ["", "Value"], []
    else:
        above, names, below = rows[:header_index], rows[header_index], rows[header_index + 1 :]
    width = max(len(names), Counter(map(len, data_rows)).most_common(1)[0][0])
    if width > len(names) and table.separator == "," and all(row[-1].isdigit() for row in data_rows):
        raise InputError("the rows have more cells than the header, as if decimal commas were not in quotes")
    header = names + [""] * (width - len(names))
    if not header[time_index] and above and any(map(is_time_header, above[-1][time_index:][:1])):
        header[time_index] = above[-1][time_index]
    return HeaderRows(above, header, below)
