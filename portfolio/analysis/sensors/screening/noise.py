"""White noise in one sensor that no other point explains."""

from collections.abc import Collection

import numpy as np
from scipy.ndimage import convolve1d

from portfolio.analysis.preprocessing.point_statistics import (
    PointStatistics,
    StatisticsByPoint,
    estimate_noise_std,
    get_noise_window_length,
)
from portfolio.analysis.sensors.screening.intervals import HOUR, FlaggedInterval
from portfolio.core import points
from portfolio.core.timeseries import FloatArray, Trend, find_true_runs

BASELINE_MULTIPLE = 2  # of the baseline's highest noise level
MIN_NOISE_STD = 0.3  # fault scales
MIN_NOISY_WINDOWS = 3
MIN_SAMPLE_COUNT = 48  # with fewer, slowly sampled cycling cannot be told from white noise
MIN_OUTDOOR_SECONDS = 12 * HOUR  # passing clouds make a sunlit sensor fluctuate for up to a day's sunshine
WHITE_AUTOCORRELATION_RANGE = (-0.75, -0.25)  # the first differences of white noise have −0.5 at lag 1
MAX_SHARED_CORRELATION = 1 / 3  # of two sensors' second differences' signs; 0.5 for normal values
MIN_UPSTREAM_NOISE_STD = 0.08  # stored units: 8% of a command's stroke
SMOOTHING_SECONDS = 900
UPSTREAM_POINTS = {
    points.SUPPLY_AIR_TEMP: (
        points.COOLING_VALVE_COMMAND,
        points.HEATING_VALVE_COMMAND,
        points.OUTDOOR_DAMPER_COMMAND,
        points.MIXED_AIR_TEMP,
    ),
    points.MIXED_AIR_TEMP: (
        points.OUTDOOR_DAMPER_COMMAND,
        points.HEATING_VALVE_COMMAND,
        points.OUTDOOR_AIR_TEMP,
    ),
    points.DUCT_STATIC_PRESSURE: (points.SUPPLY_FAN_SPEED,),
    points.SUPPLY_AIR_FLOW: (points.SUPPLY_FAN_SPEED,),
}


def find_noisy_intervals(
    point: str, trend: Trend, sensors: Collection[str], statistics: StatisticsByPoint
) -> list[FlaggedInterval]:
    """Return the intervals of white noise in `point` that exceed its baseline, and that are its own."""
    if point not in statistics:
        return []
    values, limit = trend[point], _get_noise_limit(statistics[point])
    levels = estimate_noise_std(values, trend.step, min_std=limit)
    if not (levels > limit).any():
        return []
    indexes, hop = np.flatnonzero(np.isfinite(values)), get_noise_window_length(trend.step) // 2
    intervals = []
    for first, last in find_true_runs(levels > limit / 2):
        start = int(indexes[first * hop + hop // 2] if first else indexes[0])
        stop = int(indexes[last * hop + hop // 2] if last < len(levels) else indexes[-1] + 1)
        window = trend.between(trend.get_time(start), trend.get_time(stop))
        if (
            (levels[first:last] > limit).sum() >= MIN_NOISY_WINDOWS
            and np.isfinite(window[point]).sum() >= MIN_SAMPLE_COUNT
            and (point != points.OUTDOOR_AIR_TEMP or len(window) * trend.step >= MIN_OUTDOOR_SECONDS)
            and _is_white(window[point])
            and not _has_upstream_noise(point, window, statistics)
            and not any(_is_shared(window[point], window[other]) for other in sensors if other != point)
        ):
            intervals.append(FlaggedInterval(start, stop))
    return intervals


def smooth_noise(values: FloatArray, step: int, statistics: PointStatistics) -> FloatArray:
    """Return the moving average of noisy `values`, or NaN where it is still noisier than MIN_NOISE_STD."""
    is_logged, kernel = np.isfinite(values), np.ones(SMOOTHING_SECONDS // step // 2 * 2 + 1)
    total, count = (convolve1d(x, kernel, mode="constant") for x in (np.nan_to_num(values), 1.0 * is_logged))
    noise_variance = np.median(estimate_noise_std(values, step)) ** 2
    is_usable = is_logged & (noise_variance < count * (MIN_NOISE_STD * statistics.fault_scale) ** 2)
    return np.divide(total, count, out=np.full(len(values), np.nan), where=is_usable)


def _get_noise_limit(statistics: PointStatistics) -> float:
    return max(BASELINE_MULTIPLE * statistics.noise_std, MIN_NOISE_STD * statistics.fault_scale)


def _is_white(values: FloatArray) -> bool:
    changes, (low, high) = np.diff(values[np.isfinite(values)]), WHITE_AUTOCORRELATION_RANGE
    return bool(low < changes[1:] @ changes[:-1] / (changes @ changes) < high)


def _is_shared(values: FloatArray, other_values: FloatArray) -> bool:
    """Whether two sensors fluctuate together, which shows that the process does."""
    # Signs, so that a few large shared transients such as defrosts do not count.
    first, second = np.nan_to_num(np.sign(np.diff([values, other_values], 2)))
    return bool(abs(first @ second) > MAX_SHARED_CORRELATION * np.sqrt((first @ first) * (second @ second)))


def _has_upstream_noise(point: str, window: Trend, statistics: StatisticsByPoint) -> bool:
    """Whether an upstream point fluctuates enough to move this sensor's true value."""
    return any(
        np.quantile(np.append(estimate_noise_std(window[other], window.step), [0]), 0.75)
        > max(_get_noise_limit(statistics[other]), MIN_UPSTREAM_NOISE_STD)
        for other in UPSTREAM_POINTS.get(point, ())
        if other in statistics
    )
