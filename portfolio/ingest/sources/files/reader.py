"""Reads wide, long, stacked and file-per-point exports into named series."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list, normalize_identifier, normalize_text
from portfolio.core.units import find_common_unit
from portfolio.ingest.sources.batches import (
    Batch,
    cast_to_text,
    factorize_cells,
    merge_batches,
    prefetch_batches,
)
from portfolio.ingest.sources.cell_values import ValueParser, coalesce_values
from portfolio.ingest.sources.column_names import split_unit
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.files.formats.detection import open_tables
from portfolio.ingest.sources.files.formats.table import Table
from portfolio.ingest.sources.files.layout.columns import Layout, ValueColumn, detect_layout
from portfolio.ingest.sources.files.layout.header_rows import (
    find_named_timezone,
    is_time_header,
    is_value_header,
)
from portfolio.ingest.sources.files.timestamps.column import TimestampResolver
from portfolio.ingest.sources.files.timestamps.dates import MONTH_NAME, NO_DATE, to_date
from portfolio.ingest.sources.files.timestamps.header_timezones import HeaderUtcOffset, parse_header_offset
from portfolio.ingest.sources.files.timestamps.parsing import (
    DATE,
    NO_OFFSET,
    OFFSET,
    SECOND,
    ParsedTimestamps,
    join_time_columns,
    parse_timestamps,
)
from portfolio.ingest.sources.files.timestamps.split_columns import join_date_columns
from portfolio.ingest.sources.series import RawSeries, SourceContents
from portfolio.ingest.sources.spool import Spool

MAX_SERIES = 200_000
MAX_FOOTER_ROWS = 5  # unreadable rows that are tolerated in a file of any length
# Patterns for normalized sheet names.
PERIOD_SHEET_PATTERN = rf"\d*({MONTH_NAME}|week|wk|q[1-4])\d*|20\d\d([01]\d)?(\d\d)?"
COVER_SHEET_PATTERN = (
    "(report|export)?(info(rmation)?|summary|about|notes|metadata|readme|cover|details|parameters)"
)

# Called with each new, empty series; returns whether to read it, and may configure its parser.
SeriesFilter = Callable[[RawSeries], bool]
SeriesByLabels = dict[tuple[str, ...], list[tuple[ValueColumn, RawSeries]]]


def read_export(
    file: InputFile, options: ExportOptions, timezone: str, is_selected: SeriesFilter, spool: Spool
) -> SourceContents:
    """Read the series of `file` that `is_selected` accepts. `timezone` applies if the file names none."""
    contents, tables = SourceContents(), open_tables(file, options)
    if not options.timezone:
        contents.timezone = next(filter(None, (find_named_timezone(t.head, timezone) for t in tables)), None)
    if contents.timezone and contents.timezone != timezone:
        contents.notes.append(
            f"the file names the zone {contents.timezone}, which applies to its local times"
        )
    timezone = options.timezone or contents.timezone or timezone
    covers = [t.sheet for t in tables if re.fullmatch(COVER_SHEET_PATTERN, normalize_identifier(t.sheet))]
    layouts = _detect_layouts([table for table in tables if table.sheet not in covers], options, timezone)
    if covers and layouts:
        contents.notes.append(f"skipped the sheet {format_name_list(covers)}; exports.sheet selects a sheet")
    elif covers:
        layouts = _detect_layouts(tables, options, timezone)
    if not layouts:
        _check_header_only(tables)
    series_by_columns: dict[tuple[ValueColumn, ...], SeriesByLabels] = defaultdict(dict)
    for table, layout in layouts:
        # A sheet named for a period continues the series of the previous one.
        is_period = re.fullmatch(PERIOD_SHEET_PATTERN, normalize_identifier(table.sheet))
        selected = series_by_columns[tuple(layout.columns)] if is_period else {}
        sheet_labels = (table.sheet,) if len(layouts) > 1 and not is_period else ()
        resolver = TimestampResolver(spool, timezone)
        _TableReader(table, layout, options, resolver, is_selected, contents, sheet_labels, selected).read()
    return contents


def _detect_layouts(tables: list[Table], options: ExportOptions, timezone: str) -> list[tuple[Table, Layout]]:
    tables = [join_date_columns(table, options, timezone) for table in tables]
    return [(table, layout) for table in tables if (layout := detect_layout(table, options, timezone))]


def _check_header_only(tables: list[Table]) -> None:
    """Raise InputError for `tables` without timestamps, unless they are a header with no data below it."""
    rows = [row for table in tables for row in table.head if row]
    if not rows:
        raise InputError("the file is empty")
    if any(cell[:1].isdigit() for row in rows[1:] if len(row) > 1 for cell in row):
        raise InputError(
            f"no column holds dates and times that can be read, as in the row {', '.join(rows[-1])!r:.70}; "
            "write them as 2026-03-31 14:05, or set exports.time_column or exports.separator"
        )
    if len(rows[-1]) < 2 or (rows[-1][0] not in ("", "index") and not any(map(is_time_header, rows[-1]))):
        raise InputError("the file is not a table with a column of times and a column of values")


@dataclass
class _TableReader:
    table: Table
    layout: Layout
    options: ExportOptions
    resolver: TimestampResolver
    is_selected: SeriesFilter
    contents: SourceContents
    sheet_labels: tuple[str, ...]
    selected: SeriesByLabels
    label_spellings: dict[str, str] = field(default_factory=dict)  # the first seen, by normalized label
    unreadable_times: Counter[str] = field(default_factory=Counter)
    header_offset: HeaderUtcOffset | None = None

    def read(self) -> None:
        layout = self.layout
        columns = layout.columns if self._key_indexes else [column for column, _ in self._get_series(())]
        time_columns = sorted({column.time_indexes for column in columns or layout.columns})
        indexes = {index for column in columns for index in (column.index, *column.quality_indexes)}
        indexes.update(
            self._key_indexes, layout.time_suffix_indexes, layout.typed_value_indexes, *time_columns
        )
        if time_columns:
            batches = self.table.iter_batches(layout.first_data_row, len(layout.header), sorted(indexes))
            for batch in prefetch_batches(merge_batches(batches) if self._key_indexes else batches):
                for column, other in product(columns, layout.typed_value_indexes):
                    batch[column.index] = coalesce_values(batch[column.index], batch[other])
                for time_indexes in time_columns:
                    self._read_batch(batch, time_indexes)
        self._resolve_times()

    @property
    def _key_indexes(self) -> tuple[int, ...]:
        """The columns by which rows are grouped: the labels, then the unit."""
        unit_index = self.layout.unit_index
        return self.layout.label_indexes + (() if unit_index is None else (unit_index,))

    def _resolve_times(self) -> None:
        contents, resolver = self.contents, self.resolver
        example = f"{next(iter(self.unreadable_times), '')!r:.50}"
        parsed_count = resolver.dates.row_counts.total()
        if self.unreadable_times.total() > max(parsed_count, MAX_FOOTER_ROWS if parsed_count else 0):
            raise InputError(f"most times cannot be read, such as {example}; write them as 2026-03-31 14:05")
        resolver.resolve_times(self.options.date_order)
        if self.header_offset:
            self.header_offset.check_season(chunk.load() for chunk in resolver.chunks)
        valid_count, outliers = sum(c.rows_by_day.total() for c in resolver.chunks), resolver.outlier_rows
        reasons = {
            f"with no readable time, such as {example}": self.unreadable_times.total(),
            f"dated far from the rest, such as {to_date(min(outliers, default=0))}": outliers.total(),
            "with a date that does not exist": parsed_count - valid_count - outliers.total(),
        }
        contents.skipped_rows += Counter(reasons) + self.table.skipped_rows
        contents.row_count += valid_count
        contents.date_order = resolver.dates.order
        contents.unused_text_columns = self.layout.unused_text_columns
        if count := resolver.dates.unswapped_row_count:
            contents.notes.append(f"Excel had swapped day and month in {count:,} timestamps, now corrected")

    def _read_batch(self, batch: Batch, time_indexes: tuple[int, ...]) -> None:
        parsed = self._parse_times(batch, time_indexes)
        if (parsed[DATE] == NO_DATE).any():
            batch, parsed = self._drop_undated_rows(batch, parsed, time_indexes)
        if not parsed.size:
            return
        self.contents.is_twelve_hour &= bool(
            parsed[SECOND].min() >= 3600 and parsed[SECOND].max() < 13 * 3600
        )
        label_count = len(self.layout.label_indexes)
        for key, rows in self._group_rows(batch):
            labels, unit = key[:label_count], find_common_unit(key[-1]) if key[label_count:] else None
            chunk = self.resolver.add_chunk((labels, time_indexes), parsed[:, rows])
            for column, series in self._get_series(labels):
                if column.time_indexes == time_indexes:
                    cells = _take_rows(batch[column.index], rows)
                    quality = [_take_rows(batch[index], rows) for index in column.quality_indexes]
                    values = series.parser.parse_cells(cells, quality, unit if column.is_main else None)
                    series.chunks.append((chunk, self.resolver.spool.store_array(values)))

    def _parse_times(self, batch: Batch, time_indexes: tuple[int, ...]) -> ParsedTimestamps:
        timezone, layout = self.resolver.timezone, self.layout
        suffixes = [batch[index] for index in layout.time_suffix_indexes]
        times = join_time_columns(batch[time_indexes[-1]], layout.time_digit_count, suffixes)
        if len(time_indexes) > 1:
            parsed = parse_timestamps(batch[time_indexes[0]], timezone, times)
        else:
            parsed = parse_timestamps(times, timezone)
        headers = [layout.header[index] for index in time_indexes]
        is_local = (parsed[OFFSET] == NO_OFFSET) & (parsed[DATE] != NO_DATE)
        if (
            not self.options.timezone
            and is_local.any()
            and (offset := parse_header_offset(headers, timezone))
        ):
            self.header_offset, parsed[OFFSET, is_local] = offset, offset.seconds
        if not self.contents.time_example and parsed.size:
            self.contents.time_example = f"{headers[-1]} {batch[time_indexes[-1]][0]}"
        return parsed

    def _drop_undated_rows(
        self, batch: Batch, parsed: ParsedTimestamps, time_indexes: tuple[int, ...]
    ) -> tuple[Batch, ParsedTimestamps]:
        """Drop and count footers, repeated headers and other rows without a time."""
        dated, undated = np.flatnonzero(parsed[DATE] != NO_DATE), np.flatnonzero(parsed[DATE] == NO_DATE)
        cells = {index: cast_to_text(column.take(undated)).to_pylist() for index, column in batch.items()}
        value_indexes = {c.index for c in self.layout.columns if c.time_indexes == time_indexes} & set(cells)
        time_header = normalize_text(self.layout.header[time_indexes[0]])
        for row, text in enumerate(map(str.strip, cells[time_indexes[0]])):
            if time_header and normalize_text(text) == time_header:
                self._check_repeated_header({index: column[row] for index, column in cells.items()})
            elif text or any(cells[index][row].strip() for index in value_indexes):
                self.unreadable_times[text if not self.unreadable_times else ""] += 1  # keep one example
                if len(dated) and undated[row] < dated[-1]:
                    self.contents.embedded_title = self.contents.embedded_title or text
        return {index: column.take(dated) for index, column in batch.items()}, parsed[:, dated]

    def _check_repeated_header(self, cells: dict[int, str]) -> None:
        for index, cell in cells.items():
            if normalize_text(cell) != normalize_text(name := self.layout.header[index]):
                raise InputError(
                    f"a second header puts {cell!r:.50} under {name!r}; save each table as a separate file"
                )

    def _group_rows(self, batch: Batch) -> Iterator[tuple[tuple[str, ...], np.ndarray | slice]]:
        """Yield each distinct key of `batch` with its row indexes, in file order."""
        if not self._key_indexes:
            yield (), slice(None)
            return
        group_ids, key_columns = np.zeros(1, np.int64), []
        for index in self._key_indexes:
            texts, text_indexes = factorize_cells(cast_to_text(batch[index]))
            spellings = [
                self.label_spellings.setdefault(normalize_text(t), t.strip()) for t in texts.tolist()
            ]
            names, name_indexes = np.unique(spellings, return_inverse=True)
            codes = name_indexes[text_indexes]
            key_columns.append((names.tolist(), codes))
            group_ids = factorize_cells(pa.array(group_ids * len(names) + codes))[1].astype(np.int64)
        order = np.argsort(group_ids, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1):
            yield tuple(names[codes[rows[0]]] for names, codes in key_columns), rows

    def _get_series(self, labels: tuple[str, ...]) -> list[tuple[ValueColumn, RawSeries]]:
        """Return the selected series of the rows with `labels`, creating them on first use."""
        if labels not in self.selected:
            pairs = [(column, self._create_series(column, labels)) for column in self.layout.columns]
            self.contents.series += [series for _, series in pairs]
            if len(self.contents.series) > MAX_SERIES:
                raise InputError(
                    f"the file is over the limit of {MAX_SERIES:,} points; set exports.point_column"
                )
            self.selected[labels] = [(column, series) for column, series in pairs if self.is_selected(series)]
        return self.selected[labels]

    def _create_series(self, column: ValueColumn, labels: tuple[str, ...]) -> RawSeries:
        point_labels = labels[::-1] if self.layout.is_long else ()
        names = (*point_labels, *column.names)
        if column.is_main and is_value_header(names[0]):
            names = (*self.sheet_labels, *names)  # one sheet per point
        parser = ValueParser(
            decimal_mark=self.layout.decimal_mark,
            missing_values=self.options.missing,
            good_quality=self.options.good_quality,
            has_opc_codes=column.has_opc_codes,
            unit=column.unit or next(filter(None, (split_unit(label)[1] for label in point_labels)), None),
        )
        return RawSeries(
            names=names,
            labels=(*labels, *filter(None, [column.group]), *self.sheet_labels),
            parser=parser,
            is_only_series=column.is_main and not labels and not self.sheet_labels,
            shares_rows=not column.is_main,
            has_unscaled_percent=self.table.has_unscaled_percent,
        )


def _take_rows(cells: pa.Array, rows: np.ndarray | slice) -> pa.Array:
    return cells if isinstance(rows, slice) else cells.take(rows)
