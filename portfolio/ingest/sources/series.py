"""The samples of one point as read from a file or a live source, before validation and unit conversion."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from portfolio.config.exports import DateOrder
from portfolio.core.timeseries import FloatArray
from portfolio.ingest.sources.cell_values import ValueParser
from portfolio.ingest.sources.spool import ArrayLoader, Spool

EpochSeconds = NDArray[np.int64]
DAY_SECONDS = 86400
INVALID_TIME = -1  # marks a row that is skipped

# Checks look at a subset of a series, so that their cost does not grow with its length.
MAX_LEADING_SAMPLES = 20_000
MAX_SUBSAMPLE_SIZE, MIN_SUBSAMPLE_SIZE, MAX_SUBSAMPLE_CHUNKS = 5000, 200, 16


def run_length_encode(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal `values`."""
    starts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])
    return values[starts], np.diff(starts, append=len(values))


def count_values(values: np.ndarray) -> Counter[int]:
    """Count the occurrences of each integer in `values`; fast when equal values are adjacent."""
    run_values, run_lengths = run_length_encode(values)
    unique, indexes = np.unique(run_values, return_inverse=True)
    counts = np.bincount(indexes, run_lengths).astype(int)
    return Counter(dict(zip(unique.tolist(), counts.tolist(), strict=True)))


@dataclass(eq=False)
class TimeChunk:
    """The times of a group of rows, shared by all the series in those rows."""

    load: ArrayLoader  # epoch seconds; in a file, parsed timestamps until the whole column is resolved
    rows_by_day: Counter[int] = field(default_factory=Counter)  # by UTC day since 1970
    first: int = 0
    last: int = 0

    def set_times(self, times: EpochSeconds, spool: Spool) -> None:
        self.load = spool.store_array(times)
        if len(valid := times[times != INVALID_TIME]):
            self.rows_by_day = count_values(valid // DAY_SECONDS)
            self.first, self.last = int(valid.min()), int(valid.max())


@dataclass(eq=False)
class RawSeries:
    """One point's samples. An empty cell is NaN, and a cell without a valid value is `INVALID_SAMPLE`."""

    names: tuple[str, ...]  # the source's names for the point; messages use the first
    labels: tuple[str, ...]  # what may identify its equipment: a label cell, a group header or a sheet name
    parser: ValueParser
    is_only_series: bool = False  # the file holds no other point
    shares_rows: bool = False  # with other points, as in a wide file
    has_unscaled_percent: bool = False  # a cell formatted as 57% is read as 0.57
    chunks: list[tuple[TimeChunk, ArrayLoader]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def qualified_name(self) -> str:
        return " ".join([*(label for label in self.labels if label not in self.names), self.name])

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first and last time of its rows, or (0, 0) if it has none."""
        chunks = [chunk for chunk, _ in self.chunks if chunk.rows_by_day]
        return min((c.first for c in chunks), default=0), max((c.last for c in chunks), default=0)

    def load_leading_samples(self) -> tuple[EpochSeconds, FloatArray]:
        """Return the times and values of the first `MAX_LEADING_SAMPLES` non-empty cells, sorted by time."""
        time_parts, value_parts, count = [np.empty(0, np.int64)], [np.empty(0, np.float32)], 0
        for chunk, load_values in self.chunks:
            times, values = chunk.load(), load_values()
            rows = np.flatnonzero(~np.isnan(values) & (times != INVALID_TIME))
            time_parts.append(times[rows])
            value_parts.append(values[rows])
            if (count := count + len(rows)) > MAX_LEADING_SAMPLES:
                break
        times = np.concatenate(time_parts)
        order = np.argsort(times, kind="stable")[:MAX_LEADING_SAMPLES]
        return times[order], np.concatenate(value_parts)[order]

    def subsample_values(self) -> FloatArray:
        """Return valid values drawn evenly from the whole series."""
        row_count = sum(chunk.rows_by_day.total() for chunk, _ in self.chunks)
        stride = (1 + row_count // MAX_SUBSAMPLE_SIZE) | 1  # odd, so as not to lock onto alternating rows
        chunks = self.chunks[:: 1 + len(self.chunks) // MAX_SUBSAMPLE_CHUNKS]
        values = np.concatenate([load_values()[::stride] for _, load_values in chunks])
        if np.isfinite(values).sum() <= MIN_SUBSAMPLE_SIZE:
            values = self.load_leading_samples()[1]
        return values[np.isfinite(values)]

    def compute_fill_ratio(self) -> float | None:
        """Return the fraction of its rows with a non-empty cell, or None if it has rows of its own."""
        return float(np.mean(~np.isnan(self.chunks[0][1]()))) if self.shares_rows else None


@dataclass
class SourceContents:
    """The series of one file or live source, and what the reader noticed about it."""

    series: list[RawSeries] = field(default_factory=list)
    row_count: int = 0
    skipped_rows: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)
    date_order: DateOrder | None = None
    timezone: str | None = None  # as the file names it
    time_example: str = ""  # the time column's header and first cell
    unused_text_columns: tuple[str, ...] = ()
    embedded_title: str = ""  # a row without a time, with more data below it
    is_twelve_hour: bool = True  # every time is between 01:00 and 12:59
