"""Resolves a table's parsed timestamps to epoch seconds, which takes the whole column."""

from collections import Counter, defaultdict

import numpy as np

from portfolio.config.exports import DateOrder
from portfolio.core.errors import InputError
from portfolio.ingest.sources.files.timestamps.dates import NO_DATE, DateResolver, to_date
from portfolio.ingest.sources.files.timestamps.localization import (
    find_outlier_dates,
    infer_dst_fold,
    localize_times,
)
from portfolio.ingest.sources.files.timestamps.parsing import (
    DATE,
    NO_OFFSET,
    OFFSET,
    SECOND,
    ParsedTimestamps,
)
from portfolio.ingest.sources.series import (
    DAY_SECONDS,
    INVALID_TIME,
    EpochSeconds,
    TimeChunk,
    count_values,
    run_length_encode,
)
from portfolio.ingest.sources.spool import Spool

DATE_ORDER_HINT = 'set exports.date_order = "day first" or "month first" for this equipment'
MAX_SEQUENCE_LENGTH = 5000  # dates checked for monotonicity


class TimestampResolver:
    def __init__(self, spool: Spool, timezone: str) -> None:
        self.spool, self.timezone = spool, timezone
        self.dates = DateResolver()
        self.outlier_rows: Counter[int] = Counter()  # by day since 1970
        self._chunks_by_log: dict[object, list[TimeChunk]] = defaultdict(list)

    @property
    def chunks(self) -> list[TimeChunk]:
        return [chunk for chunks in self._chunks_by_log.values() for chunk in chunks]

    def add_chunk(self, log_key: object, parsed: ParsedTimestamps) -> TimeChunk:
        """Register some rows. `log_key` is equal for rows that one logger wrote in sequence."""
        self.dates.row_counts.update(count_values(parsed[DATE]))
        is_first_log = log_key == next(iter(self._chunks_by_log), log_key)
        if is_first_log and len(self.dates.sequence) < MAX_SEQUENCE_LENGTH:
            self.dates.sequence += run_length_encode(parsed[DATE])[0][:MAX_SEQUENCE_LENGTH].tolist()
        chunk = TimeChunk(self.spool.store_array(parsed))
        self._chunks_by_log[log_key].append(chunk)
        return chunk

    def resolve_times(self, stated_order: DateOrder | None) -> None:
        """Replace the parsed timestamps of every chunk with epoch seconds."""
        days_by_code = self.dates.resolve_codes(stated_order, DATE_ORDER_HINT)
        rows_by_day: Counter[int] = Counter()
        for code, day in days_by_code.items():
            if day != NO_DATE:
                rows_by_day[day] += self.dates.row_counts[code]
        self.outlier_rows = Counter({day: rows_by_day[day] for day in find_outlier_dates(rows_by_day)})
        if rows_by_day and self.outlier_rows == rows_by_day:
            raise InputError(
                f"the timestamps are around {to_date(min(rows_by_day))}, which is implausible; "
                "is the logger's clock set?"
            )
        codes = sorted(days_by_code)
        days = [NO_DATE if days_by_code[code] in self.outlier_rows else days_by_code[code] for code in codes]
        for chunks in self._chunks_by_log.values():
            self._resolve_log(chunks, np.array(codes), np.array(days))

    def _resolve_log(self, chunks: list[TimeChunk], codes: np.ndarray, days: np.ndarray) -> None:
        repeated, forward_balance = [], 0
        for chunk in chunks:
            times, rows, shifts = self._convert_chunk(chunk.load(), codes, days)
            forward_balance += 2 * int(np.count_nonzero(times[1:] >= times[:-1])) - len(times) + 1
            chunk.set_times(times, self.spool)
            if len(rows):
                repeated.append((chunk, rows, shifts, times[rows]))
        if not repeated:
            return
        direction = -1 if forward_balance < 0 else 1  # -1 if the newest row comes first
        is_second = infer_dst_fold(np.concatenate([times for *_, times in repeated])[::direction])[
            ::direction
        ]
        for chunk, rows, shifts, _ in repeated:
            times = chunk.load()
            times[rows] += shifts * is_second[: len(rows)]
            is_second = is_second[len(rows) :]
            chunk.set_times(times, self.spool)

    def _convert_chunk(
        self, parsed: ParsedTimestamps, codes: np.ndarray, days: np.ndarray
    ) -> tuple[EpochSeconds, np.ndarray, EpochSeconds]:
        """Convert `parsed` like `localize_times`, given the day of each of the sorted `codes`."""
        run_codes, run_lengths = run_length_encode(parsed[DATE])
        row_days = np.repeat(days[np.searchsorted(codes, run_codes)], run_lengths)
        clock_times = row_days * DAY_SECONDS + parsed[SECOND]
        times = np.where(row_days == NO_DATE, INVALID_TIME, clock_times - parsed[OFFSET])
        local_rows = np.flatnonzero((parsed[OFFSET] == NO_OFFSET) & (row_days != NO_DATE))
        if not len(local_rows):
            return times, local_rows, local_rows
        times[local_rows], repeated, shifts = localize_times(clock_times[local_rows], self.timezone)
        return times, local_rows[repeated], shifts
