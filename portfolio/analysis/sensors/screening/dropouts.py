"""Gaps in one sensor's log."""

import numpy as np

from portfolio.analysis.sensors.screening.intervals import HIGH_CONFIDENCE, LOW_CONFIDENCE, FlaggedInterval
from portfolio.core.timeseries import BoolArray, FloatArray, find_true_runs

MIN_SAMPLE_COUNT, MIN_SECONDS = 3, 1800


def find_dropouts(
    is_logged: BoolArray, is_feed_active: BoolArray, running: FloatArray, step: int
) -> list[FlaggedInterval]:
    """Return the gaps in `is_logged` during which the machine's other sensors report (`is_feed_active`).

    Some sensors are logged only while the machine runs. A gap that begins at a stop and includes no lasting
    run therefore has low confidence.
    """
    if not (is_feed_active & ~is_logged).any():
        return []
    min_count = max(MIN_SAMPLE_COUNT * estimate_sample_spacing(is_logged), MIN_SECONDS / step)
    intervals = []
    for start, stop in find_true_runs(~is_logged):
        indexes = start + np.flatnonzero(is_feed_active[start:stop])
        if len(indexes) < MIN_SAMPLE_COUNT or indexes[-1] + 1 - indexes[0] < min_count:
            continue
        is_stopped = running == 0
        margin = int(min_count)
        begins_at_stop = start < margin or not is_stopped[start - margin : start].all()
        is_scheduled = begins_at_stop and np.count_nonzero(~is_stopped[indexes]) < min_count
        confidence = LOW_CONFIDENCE if is_scheduled else HIGH_CONFIDENCE
        intervals.append(FlaggedInterval(int(indexes[0]), int(indexes[-1]) + 1, confidence))
    return intervals


def estimate_sample_spacing(is_logged: BoolArray) -> float:
    """Return the usual number of grid steps between readings: a point may be logged slower than the grid."""
    is_sparse = MIN_SAMPLE_COUNT <= np.count_nonzero(is_logged) <= 0.75 * len(is_logged)
    return float(np.median(np.diff(np.flatnonzero(is_logged)))) if is_sparse else 1.0
