"""Telemetry in memory. Times are epoch seconds: whole seconds since 1970, UTC."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
BoolArray = NDArray[np.bool_]

SECONDS_PER_HOUR = 3600
# A day is analysed with this much of the day before, so that a condition across midnight is detected.
LOOKBACK_SECONDS = 6 * SECONDS_PER_HOUR


@dataclass(frozen=True)
class Trend:
    """One machine's samples on a regular grid, in stored units. NaN is a missing sample."""

    start: int  # a multiple of step
    step: int
    points: tuple[str, ...]
    values: FloatArray  # time × point

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, point: str) -> FloatArray:
        """Return the samples of `point`, which are all NaN if the machine lacks it."""
        if point in self.points:
            return self.values[:, self.points.index(point)]
        return np.full(len(self), np.nan, self.values.dtype)

    @property
    def end(self) -> int:
        return self.get_time(len(self))

    @cached_property
    def times(self) -> NDArray[np.int64]:
        return self.start + self.step * np.arange(len(self))

    def get_time(self, index: int | np.integer) -> int:
        return self.start + self.step * int(index)

    def index(self, time: int) -> int:
        """Return the index of the first sample at or after `time`, clipped to 0..len(self)."""
        return min(max(-((self.start - time) // self.step), 0), len(self))

    def between(self, start: int, end: int) -> Trend:
        """Return a view of the samples in [start, end)."""
        start_index, end_index = self.index(start), self.index(end)
        return replace(self, start=self.get_time(start_index), values=self.values[start_index:end_index])


@dataclass(frozen=True)
class DayWindow:
    """A local day of one machine. `trend` also holds the lookback before `start`."""

    date: dt.date
    start: int
    end: int
    trend: Trend

    @classmethod
    def from_trend(cls, trend: Trend, day: dt.date, timezone: str) -> DayWindow:
        start, end = get_day_bounds(day, timezone)
        return cls(day, start, end, trend.between(start - LOOKBACK_SECONDS, end))

    @cached_property
    def without_lookback(self) -> Trend:
        return self.trend.between(self.start, self.end)


def get_day_bounds(day: dt.date, timezone: str) -> tuple[int, int]:
    """Return the start of a local day and the start of the next."""
    start, end = (
        int(dt.datetime.combine(date, dt.time(), ZoneInfo(timezone)).timestamp())
        for date in (day, day + dt.timedelta(1))
    )
    return start, end


def compute_hourly_means(day: DayWindow, values: FloatArray) -> list[float]:
    """Return the mean in each hour since `day.start`, or NaN. `values` is aligned with `day.trend`."""
    is_valid = np.isfinite(values) & (day.trend.times >= day.start)
    hours = (day.trend.times[is_valid] - day.start) // SECONDS_PER_HOUR
    hour_count = -(-(day.end - day.start) // SECONDS_PER_HOUR)
    with np.errstate(invalid="ignore"):
        means = np.bincount(hours, values[is_valid], hour_count) / np.bincount(hours, minlength=hour_count)
    return means.round(3).tolist()


def to_shortest_float64(values: FloatArray) -> FloatArray:
    """Convert float32 to float64 through the shortest decimal text: 21.3, and not 21.299999237060547."""
    unique_values, indexes = np.unique(np.where(np.isfinite(values), values, np.nan), return_inverse=True)
    return unique_values.astype(bytes).astype(float)[indexes]


def find_true_runs(mask: BoolArray) -> list[tuple[int, int]]:
    """Return each run of True in `mask` as (start index, exclusive end index)."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = np.flatnonzero(padded[1:] != padded[:-1])
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
