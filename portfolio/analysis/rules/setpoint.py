"""Detects a controlled variable that stays away from its set point."""

import numpy as np

from portfolio.core.timeseries import BoolArray, FloatArray, find_true_runs

MIN_RUN_SAMPLE_COUNT = 2  # one sample of a coarse log may fall in a transient


def select_sustained(mask: BoolArray, step: int, min_seconds: float) -> BoolArray:
    """Return the runs of `mask` that last `min_seconds` or more, given samples of `step` seconds."""
    sustained = np.zeros_like(mask)
    for first, last in find_true_runs(mask):
        sustained[first:last] = last - first >= max(min_seconds / step, MIN_RUN_SAMPLE_COUNT)
    return sustained


def find_sustained_deviation(
    error: FloatArray, mask: BoolArray, step: int, tolerance: float | FloatArray, min_seconds: float
) -> BoolArray:
    """Return the samples of `mask` in which `error` stays beyond `tolerance`, on one side, for `min_seconds`.

    `error` is the measurement minus its set point, in the unit of `tolerance`, at `step` seconds.
    """
    above, below = (
        select_sustained(mask & (sign * error > tolerance), step, min_seconds) for sign in (1, -1)
    )
    return above | below
