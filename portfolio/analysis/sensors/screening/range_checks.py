"""Readings outside the physically possible range."""

import numpy as np

from portfolio.analysis.sensors.screening.intervals import FlaggedInterval
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, FloatArray, find_true_runs

DEFAULT_RANGES = {"temperature": (-200.0, 1200.0), "fraction": (-0.2, 2.0)}  # by quantity, in stored units
# Loggers write 0 for a failed read. Upward spikes are kept: a heating coil causes them at fan start.
MAX_DIP_K = 12.0
MIN_SAMPLE_COUNT, MIN_SECONDS = 3, 300  # a shorter glitch is discarded without a finding


def get_valid_range(machine: Equipment, point: str) -> tuple[float, float]:
    """Return the physically possible range of `point`, in stored units."""
    spec = machine.type.points.get(point)
    return (spec and spec.valid_range) or DEFAULT_RANGES.get(
        machine.points[point].quantity, (-np.inf, np.inf)
    )


def detect_invalid_samples(machine: Equipment, point: str, values: FloatArray) -> BoolArray:
    """Mark the `values` outside the valid range, and single-sample dips of a temperature."""
    low, high = get_valid_range(machine, point)
    is_invalid = (values < low) | (values > high)
    if machine.points[point].quantity == "temperature":
        is_invalid[1:-1] |= np.minimum(values[:-2], values[2:]) - values[1:-1] > MAX_DIP_K
    return is_invalid


def find_invalid_intervals(is_invalid: BoolArray, is_logged: BoolArray, step: int) -> list[FlaggedInterval]:
    """Return the lasting runs of invalid samples. A gap in the log does not end a run."""
    indexes = np.flatnonzero(is_logged)
    intervals = (
        FlaggedInterval(int(indexes[start]), int(indexes[stop - 1]) + 1)
        for start, stop in find_true_runs(is_invalid[indexes])
        if stop - start >= MIN_SAMPLE_COUNT
    )
    return [interval for interval in intervals if (interval.stop - interval.start) * step >= MIN_SECONDS]
