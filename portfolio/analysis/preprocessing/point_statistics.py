"""Summary statistics of each point over the baseline days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from portfolio.core.equipment import Point
from portfolio.core.timeseries import BoolArray, FloatArray

MIN_SAMPLE_COUNT, MIN_SAMPLE_FRACTION = 10, 0.01
RELATIVE_FAULT_SCALE = 0.08  # of the mean reading: a little over the accuracy of flow and pressure sensors
SECOND_DIFFERENCE_MEDIAN = 1.65  # the median absolute second difference of white noise with σ = 1


@dataclass(frozen=True)
class PointStatistics:
    """Statistics of one point while the equipment runs, in stored units."""

    mean: float
    std: float
    minimum: float  # the 2nd percentile, to exclude outliers
    fault_scale: float  # the unit in which offsets are compared: 1 K for a temperature
    max_constant_seconds: float  # the 90th percentile of each day's longest constant run
    noise_std: float  # the 99th percentile of its white-noise level


type StatisticsByPoint = Mapping[str, PointStatistics]


def compute_point_statistics(
    point: Point, days: Sequence[FloatArray], running_masks: Sequence[BoolArray], step: int
) -> PointStatistics | None:
    """Summarize one point from its samples on each baseline day, `step` seconds apart.

    Returns None if the point has too few samples within `running_masks`.
    """
    values = np.concatenate([day[mask] for day, mask in zip(days, running_masks, strict=True)])
    readings = values[np.isfinite(values)].astype(float)
    if len(readings) < max(MIN_SAMPLE_COUNT, MIN_SAMPLE_FRACTION * len(values)):
        return None
    mean, std = float(readings.mean()), float(readings.std())
    is_temperature = point.quantity == "temperature"
    fault_scale = 1.0 if is_temperature else max(RELATIVE_FAULT_SCALE * abs(mean), std / 4) or 1.0
    longest_runs = [(stops - starts).max(initial=0) for starts, stops in map(find_constant_runs, days)]
    noise_levels = np.concatenate([estimate_noise_std(day, step) for day in days])
    return PointStatistics(
        mean=mean,
        std=max(std, fault_scale / 2),
        minimum=float(np.quantile(readings, 0.02)),
        fault_scale=fault_scale,
        max_constant_seconds=float(np.quantile(longest_runs, 0.9)) * step,
        noise_std=float(np.quantile(noise_levels, 0.99)) if len(noise_levels) else 0.0,
    )


def find_constant_runs(values: FloatArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop index of each run of equal readings. NaN does not end a run."""
    [indexes] = np.isfinite(values).nonzero()
    is_boundary, readings = np.ones(len(indexes) + 1, bool), values[indexes]
    np.not_equal(readings[1:], readings[:-1], out=is_boundary[1:-1])
    return indexes[is_boundary[:-1]], indexes[is_boundary[1:]] + 1


def get_noise_window_length(step: int) -> int:
    """Return the samples per noise estimate: 30 minutes, and at least 12."""
    return max(12, 1800 // step)


def estimate_noise_std(values: FloatArray, step: int, min_std: float = 0.0) -> FloatArray:
    """Estimate the white-noise standard deviation in half-overlapping windows of the finite `values`.

    The median second difference is used, since steps and ramps do not affect it. The result may be empty
    if no window reaches `min_std`.
    """
    readings, length = values[np.isfinite(values)], get_noise_window_length(step)
    curvature = abs(np.diff(readings, 2))
    large_count = np.count_nonzero(curvature >= SECOND_DIFFERENCE_MEDIAN * min_std)
    if len(curvature) < length or large_count < length // 2:
        return curvature[:0]
    windows = sliding_window_view(curvature, length)[:: length // 2]
    return np.sort(windows)[:, length // 2] / SECOND_DIFFERENCE_MEDIAN
