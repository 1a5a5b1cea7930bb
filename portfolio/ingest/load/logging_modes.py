"""Infers from a point's samples how it was logged: at what interval, and by polling or on change."""

import numpy as np

from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.ingest.sources.series import EpochSeconds

STANDARD_STEPS = np.array(
    [1, 2, 5, 10, 15, 20, 30, *(60 * n for n in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60, 120, 240))]
)
MAX_POLL_INTERVAL_SECONDS = 3900  # an hour plus jitter; a longer interval is a gap
MAX_JITTER_RATIO = 0.25  # the relative difference up to which two intervals count as equal
MAX_MISSED_POLLS = 5
MIN_REGULAR_RATIO = 0.7  # of a polled point's intervals
MIN_POLLED_FILL_RATIO = 0.6
MIN_PATTERN_SAMPLES = 12  # fewer samples may form a pattern by chance
# A sensor logged on change moves by at least its deadband between rows, so its 10th percentile of changes is
# close to its median. For a polled sensor with normal or sinusoidal changes, the ratio is about 0.2.
MIN_DEADBAND_RATIO = 0.4


def is_similar_to_next(intervals: EpochSeconds) -> BoolArray:
    """Return, for each of `intervals` but the last, whether the next one is about as long."""
    return np.abs(np.diff(intervals)) <= MAX_JITTER_RATIO * np.maximum(intervals[1:], intervals[:-1])


def estimate_interval(times: EpochSeconds) -> int | None:
    """Return the standard step in seconds nearest to the interval that covers most of the sorted `times`."""
    intervals = _compute_intervals(times)
    if not len(intervals):
        return None
    regular = intervals[1:][is_similar_to_next(intervals) & (intervals[1:] <= STANDARD_STEPS[-1])]
    typical = (
        regular if 4 * len(regular) > len(intervals) else np.sort(intervals)[[(len(intervals) - 1) // 2]]
    )
    nearest = np.searchsorted(np.sqrt(STANDARD_STEPS[1:] * STANDARD_STEPS[:-1]), typical)
    return int(STANDARD_STEPS[np.bincount(nearest, typical).argmax()])


def is_polled(times: EpochSeconds) -> bool:
    """Return whether the sorted `times` follow a fixed interval, even if some are missing."""
    intervals = _compute_intervals(times)
    if len(intervals) < 2 or np.median(intervals) > MAX_POLL_INTERVAL_SECONDS:
        return False
    multiples = intervals / np.percentile(intervals, 30, method="lower")
    is_multiple = (np.abs(multiples - multiples.round()) < 0.2) & (multiples < MAX_MISSED_POLLS + 1)
    return bool(max(np.mean(is_multiple), np.mean(is_similar_to_next(intervals))) > MIN_REGULAR_RATIO)


def is_logged_on_change(
    times: EpochSeconds, values: FloatArray, fill_ratio: float | None, is_state: bool
) -> bool:
    """Return whether a command or status is logged on change. A polled one repeats values or has few gaps.

    `times` is sorted. `fill_ratio` is the fraction of rows with a value, if other points share the rows.
    """
    if not is_polled(times):
        return True
    is_repeat = values[1:] == values[:-1]
    if np.mean(is_repeat[np.diff(times) > 0]) >= 0.5:
        return False
    if fill_ratio is None and len(times) >= MIN_PATTERN_SAMPLES:
        fill_ratio = float(len(times) * np.median(_compute_intervals(times)) / np.ptp(times))
    return (fill_ratio or 0) < MIN_POLLED_FILL_RATIO or (is_state and not is_repeat.any())


def is_sensor_logged_on_change(times: EpochSeconds, values: FloatArray) -> bool | None:
    """Return whether a sensor is logged only when it moves by a deadband, or None if that is undecided.

    `times` is sorted, and `values` may be in any unit.
    """
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    changes, intervals = np.abs(np.diff(values))[np.diff(times) > 0], _compute_intervals(times)
    if len(changes) < MIN_PATTERN_SAMPLES:
        return False if np.count_nonzero(changes == 0) > 1 else None
    small_change, median_change = np.percentile(changes, [10, 50])
    if small_change <= MIN_DEADBAND_RATIO * median_change:
        return False
    return True if np.mean(is_similar_to_next(intervals)) < MIN_REGULAR_RATIO else None


def _compute_intervals(times: EpochSeconds) -> EpochSeconds:
    intervals = np.diff(times)
    return intervals[intervals > 0]
