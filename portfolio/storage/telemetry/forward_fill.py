"""Forward fill for points that are logged on change of value, or less often than the machine's step.

A sample may have a *carry*: the value to fill forward after it. A sample without a carry ends the fill, and
so does a carry of `INVALID_SAMPLE`, which marks a row that was logged with an unusable value.
"""

import numpy as np

from portfolio.core.timeseries import BoolArray, FloatArray

INVALID_SAMPLE = np.inf
OUTAGE_SECONDS = 3600  # after this long without any sample, a machine's last values are no longer filled


def get_outage_sample_count(step: int) -> int:
    """Return the number of consecutive empty samples, `step` seconds each, that constitutes an outage."""
    return max(OUTAGE_SECONDS // step, 2) + 1


def compute_fill_values(
    samples: FloatArray,
    carry: FloatArray,
    is_polled: BoolArray,
    step: int,
    initial_values: FloatArray,
    lookback_count: int,
) -> FloatArray:
    """Return the fill value in force after each sample, shaped (time - lookback_count, point).

    Args:
        samples: Logged values, shaped (time, point), NaN where nothing was logged.
        carry: The carry of each sample, with the same shape.
        is_polled: Shaped (point,). An outage ends the fill of every point that is not polled.
        step: Seconds between samples.
        initial_values: The fill values in force after the lookback, shaped (point,).
        lookback_count: Leading rows that are used only to detect an outage.
    """
    events = np.where(np.isnan(carry) & ~np.isnan(samples), INVALID_SAMPLE, carry)[lookback_count:]
    fill_values = np.empty_like(events)
    fill_values[:, is_polled] = _propagate_events(events[:, is_polled], initial_values[is_polled])
    if is_polled.any():
        # Change-of-value rows do not count as reporting, or each would end its own fill an hour later.
        is_reporting = np.logical_or.reduce(~np.isnan(samples) & (np.isnan(carry) | is_polled), axis=1)
        is_reporting[lookback_count:] |= ~np.isnan(fill_values[:, is_polled]).all(axis=1)
        indexes, outage_count = np.arange(len(is_reporting)), get_outage_sample_count(step)
        last_reported = np.maximum.accumulate(np.where(is_reporting, indexes, -len(indexes) - outage_count))
        is_outage_start = (indexes - last_reported == outage_count)[lookback_count:]
        events[is_outage_start[:, None] & np.isnan(events)] = INVALID_SAMPLE
    fill_values[:, ~is_polled] = _propagate_events(events[:, ~is_polled], initial_values[~is_polled])
    return fill_values


def _propagate_events(events: FloatArray, initial_values: FloatArray) -> FloatArray:
    events = np.vstack([initial_values, events])
    latest_indexes = np.maximum.accumulate(np.where(np.isnan(events), 0, np.arange(len(events))[:, None]))
    filled = np.take_along_axis(events, latest_indexes, axis=0)[1:]
    return np.where(np.isinf(filled), np.nan, filled)


def apply_fill_values(samples: FloatArray, fill_values: FloatArray, is_polled: BoolArray) -> FloatArray:
    """Fill the NaNs of `samples` (time, point), except in rows where the machine reported nothing."""
    is_missing = np.isnan(samples)
    if is_polled.any():
        is_missing[is_missing.all(axis=1) & np.isnan(fill_values[:, is_polled]).all(axis=1)] = False
    return np.where(is_missing, fill_values, samples)
