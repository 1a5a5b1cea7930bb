"""Statistics and filters over runs of samples."""

import numpy as np

from portfolio.core.timeseries import BoolArray, FloatArray, find_true_runs

MAX_GAP_SECONDS = 30 * 60  # a state is assumed to continue through a gap of this length


def compute_masked_mean(values: FloatArray, where: BoolArray | slice = slice(None)) -> float:
    """Return the mean of `values[where]`, ignoring NaN. Return NaN if no value is selected."""
    selected = values[where]
    valid = selected[~np.isnan(selected)]
    return float(valid.sum()) / len(valid) if len(valid) else np.nan


def merge_nearby_runs(mask: BoolArray, step: int, max_gap_seconds: int = MAX_GAP_SECONDS) -> BoolArray:
    """Return `mask` with True in each gap between its runs that lasts at most `max_gap_seconds`."""
    return fill_short_gaps(np.where(mask, 1.0, np.nan), step, max_gap_seconds) == 1


def fill_short_gaps(state: FloatArray, step: int, max_gap_seconds: int = MAX_GAP_SECONDS) -> FloatArray:
    """Forward-fill the interior runs of NaN in `state` that last at most `max_gap_seconds`."""
    is_missing = np.isnan(state)
    if not is_missing.any() or is_missing.all():
        return state
    filled = state.copy()
    for start, end in find_true_runs(is_missing):
        if start > 0 and end < len(state) and (end - start) * step <= max_gap_seconds:
            filled[start:end] = filled[start - 1]
    return filled
