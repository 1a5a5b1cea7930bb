"""Assigns samples at arbitrary times to the bins of a regular time grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.ingest.load.logging_modes import MAX_POLL_INTERVAL_SECONDS, is_similar_to_next
from portfolio.ingest.sources.series import EpochSeconds
from portfolio.storage.telemetry.forward_fill import INVALID_SAMPLE

MIN_REGULAR_RUN = 4  # equal intervals in a row that show slower logging, as opposed to lost samples
MAX_LATE_STEPS = 1.5  # an interval of up to this many steps is jitter


@dataclass
class GridIndex:
    """The bins of some rows on a grid that begins at `start`. Columns that share rows share an index."""

    row_times: EpochSeconds  # in the order read
    start: int
    step: int

    @cached_property
    def times(self) -> EpochSeconds:
        """The distinct times, sorted."""
        return self.row_times[self._order][self._last_per_time]

    @cached_property
    def last_per_bin(self) -> np.ndarray:
        """For each of `bins`, the index in `times` of its last sample."""
        return np.flatnonzero(_mark_last_of_each_value(self._bin_per_time))

    @cached_property
    def bins(self) -> np.ndarray:
        """The indexes of the bins that have samples."""
        return self._bin_per_time[self.last_per_bin]

    @cached_property
    def before_regular_gap(self) -> np.ndarray:
        """The indexes in `bins` before a gap that is due to jitter or slower logging."""
        if not len(self._before_gap):
            return self._before_gap
        intervals = np.diff(self.times)
        run_ids = np.cumulative_sum(~is_similar_to_next(intervals), include_initial=True)
        is_regular = (np.bincount(run_ids)[run_ids] >= MIN_REGULAR_RUN) & (
            intervals <= MAX_POLL_INTERVAL_SECONDS
        )
        is_jitter = intervals <= MAX_LATE_STEPS * self.step
        return self._select_gaps(is_regular | is_jitter)

    def find_bins_before_gap(self, max_seconds: int) -> np.ndarray:
        """Return the indexes in `bins` before a gap of at most `max_seconds`."""
        intervals = np.diff(self.times)
        return self._select_gaps(intervals <= max_seconds)

    def _select_gaps(self, interval_mask: BoolArray) -> np.ndarray:
        """Return the indexes in `bins` before a gap whose interval between samples is in `interval_mask`."""
        time_indexes = self.last_per_bin[self._before_gap]
        is_selected = interval_mask[time_indexes]
        return self._before_gap[is_selected]

    def deduplicate_values(self, row_values: FloatArray) -> tuple[FloatArray, EpochSeconds]:
        """Return the last valid value at each of `times`, and the times at which rows disagreed."""
        values = row_values[self._order]
        if isinstance(self._last_per_time, slice):
            return values, self.times[:0]
        times = self.row_times[self._order]
        indexes = np.arange(len(values))
        valid_indexes = np.where(values != INVALID_SAMPLE, indexes, 0)
        last_valid = np.maximum.accumulate(valid_indexes)
        values = np.where(times[last_valid] == times, values[last_valid], values)
        is_conflict = (np.diff(times) == 0) & (values[1:] != values[:-1]) & (values[:-1] != INVALID_SAMPLE)
        return values[self._last_per_time], times[1:][is_conflict]

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Return the mean of the valid `values`, one for each of `times`, in each of `bins`."""
        if len(self.bins) == len(values):
            return values if values.max() < INVALID_SAMPLE else np.where(np.isinf(values), np.nan, values)
        is_valid, starts = values != INVALID_SAMPLE, np.append(0, self.last_per_bin[:-1] + 1)
        valid_values = np.where(is_valid, values, 0)
        totals = np.add.reduceat(valid_values, starts, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            return totals / np.add.reduceat(is_valid, starts, dtype=np.int64)

    @cached_property
    def _order(self) -> np.ndarray | slice:
        is_sorted = (self.row_times[1:] >= self.row_times[:-1]).all()
        return slice(None) if is_sorted else np.argsort(self.row_times, kind="stable")

    @cached_property
    def _last_per_time(self) -> np.ndarray | slice:
        is_last = _mark_last_of_each_value(self.row_times[self._order])
        return slice(None) if is_last.all() else np.flatnonzero(is_last)

    @cached_property
    def _bin_per_time(self) -> np.ndarray:
        return (self.times - self.start) // self.step

    @cached_property
    def _before_gap(self) -> np.ndarray:
        is_before_gap = np.diff(self.bins) > 1
        return np.flatnonzero(is_before_gap)


def _mark_last_of_each_value(sorted_values: np.ndarray) -> BoolArray:
    is_increasing = np.diff(sorted_values) > 0
    return np.append(is_increasing, True)
