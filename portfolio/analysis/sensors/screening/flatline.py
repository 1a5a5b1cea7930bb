"""Readings that stay constant: a stuck sensor, a default value, or a frozen feed."""

import numpy as np

from portfolio.analysis.preprocessing.point_statistics import PointStatistics, find_constant_runs
from portfolio.analysis.sensors.screening.dropouts import estimate_sample_spacing
from portfolio.analysis.sensors.screening.intervals import HOUR, LOW_CONFIDENCE, FlaggedInterval
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, FloatArray, Trend, find_true_runs

MIN_STUCK_SECONDS, MIN_STUCK_SAMPLES = 2 * HOUR, 6
MAX_PLAUSIBLE_CONSTANT_SECONDS = 20 * HOUR  # most of a daily cycle
MIN_CLIPPED_SECONDS = 10 * HOUR  # longer than the minimum of a calm night or the peak of a day
BASELINE_MULTIPLE, SAME_DAY_MULTIPLE = (
    3,
    12,
)  # of a sensor's usual constant time; one day is a weaker reference
MIN_FROZEN_FEED_SECONDS, MIN_FROZEN_FEED_SENSORS = 3 * HOUR, 3
MIN_COARSE_FROZEN_FEED_SECONDS = 24 * HOUR
MIN_COARSE_REPEAT_FRACTION = 0.2  # of the samples at which no sensor changes
# A jump into a constant value marks a default that a controller substitutes for a lost input.
MIN_DEFAULT_JUMP_K, MIN_DEFAULT_JUMP_RATIO = 4.0, 5.0  # the ratio is to the sensor's median change
MIN_COARSE_STEP_K = 0.25
MIN_CONCURRENT_FRACTION = 0.75
SETPOINT_TOLERANCE = 0.3  # stored units


def detect_frozen_feed(readings: FloatArray, step: int) -> BoolArray:
    """Mark the samples of sensor × time `readings` at which every sensor has repeated its value for hours.

    Coarse sensors, and sensors logged on change, can all be constant for longer.
    """
    is_frozen, is_logged = np.zeros(readings.shape[1], bool), np.isfinite(readings)
    is_repeated = ((readings[:, 1:] == readings[:, :-1]) | ~is_logged[:, 1:]).all(axis=0)
    is_compared = is_logged[:, 1:].sum(axis=0) >= MIN_FROZEN_FEED_SENSORS
    runs = find_true_runs(is_repeated & is_compared)
    long_runs = [(a, b) for a, b in runs if b - a >= max(MIN_STUCK_SAMPLES, MIN_FROZEN_FEED_SECONDS / step)]
    long_count = sum(stop - start for start, stop in long_runs)
    repeat_fraction = ((is_repeated & is_compared).sum() - long_count) / max(
        is_compared.sum() - long_count, 1
    )
    for start, stop in long_runs:
        is_coarse = all(map(_is_half_degree, readings[is_logged[:, stop], stop]))
        is_coarse |= repeat_fraction > MIN_COARSE_REPEAT_FRACTION
        is_frozen[start + 1 : stop + 1] = (
            not is_coarse or (stop - start) * step >= MIN_COARSE_FROZEN_FEED_SECONDS
        )
    return is_frozen


def find_stuck_intervals(
    machine: Equipment,
    point: str,
    trend: Trend,
    running: FloatArray,
    statistics: PointStatistics | None,
    day_start_index: int,
) -> list[FlaggedInterval]:
    """Return the constant runs of `point` that are too long, or begin too abruptly, to be true.

    A shorter run across `day_start_index` has low confidence: it may continue the previous day's fault.
    """
    values = trend[point]
    starts, stops = find_constant_runs(values)
    is_overnight = (starts < day_start_index) & (stops > day_start_index)
    if not (is_overnight | ((stops - starts) * trend.step >= HOUR)).any():
        return []
    is_logged = np.isfinite(values)
    logged_seconds = np.append(0, np.cumsum(is_logged)) * (estimate_sample_spacing(is_logged) * trend.step)
    durations = logged_seconds[stops] - logged_seconds[starts]
    intervals = []
    for i in np.flatnonzero((durations >= MIN_STUCK_SECONDS) | is_overnight):
        run = slice(int(starts[i]), int(stops[i]))
        is_stuck = (
            durations[i] >= MIN_STUCK_SECONDS
            and is_logged[run].sum() >= MIN_STUCK_SAMPLES
            and not _is_constant_by_design(machine, point, trend, running, run)
            and (
                durations[i]
                >= _get_duration_limit(
                    machine, point, trend, running, run, np.delete(durations, i), statistics
                )
                or _is_default_value(
                    machine, point, values[starts], int(i), running[max(run.start - 2, 0) : run.start + 2]
                )
            )
        )
        if is_stuck:
            intervals.append(FlaggedInterval(run.start, run.stop))
        elif is_overnight[i]:
            intervals.append(FlaggedInterval(run.start, run.stop, LOW_CONFIDENCE))
    return intervals


def find_concurrent_run(values: FloatArray, stuck: FlaggedInterval) -> FlaggedInterval | None:
    """Return the constant run of `values` that begins with `stuck` and lasts about as long, if any."""
    starts, stops = find_constant_runs(values)
    is_concurrent = (abs(starts - stuck.start) <= 1) & (
        stops - starts >= MIN_CONCURRENT_FRACTION * (stuck.stop - stuck.start)
    )
    if stuck.start == 0 or not is_concurrent.any():  # a run from index 0 has an unknown onset
        return None
    index = is_concurrent.argmax()
    return FlaggedInterval(int(starts[index]), int(stops[index]))


def _is_constant_by_design(
    machine: Equipment, point: str, trend: Trend, running: FloatArray, run: slice
) -> bool:
    """Whether a healthy sensor would be constant: a flow or pressure at rest, or a loop at its set point."""
    value, running_seconds = trend[point][run.start], (running[run] == 1).sum() * trend.step
    if machine.points[point].quantity != "temperature" and (
        value == 0 or running_seconds < MIN_STUCK_SECONDS
    ):
        return True
    specs = machine.type.points
    related_points = specs[point].related_points if point in specs else ()
    errors = [abs(trend[name][run] - value) for name in related_points if specs[name].role == "setpoint"]
    is_at_setpoint = any(np.fmax.reduce(error) <= SETPOINT_TOLERANCE for error in errors)
    return is_at_setpoint and not (running[run] == 0).any()


def _get_duration_limit(
    machine: Equipment,
    point: str,
    trend: Trend,
    running: FloatArray,
    run: slice,
    other_durations: FloatArray,
    statistics: PointStatistics | None,
) -> float:
    """Return the seconds after which `run` is longer than this sensor's resolution explains."""
    values, step = trend[point], trend.step
    value, is_outdoor = float(values[run.start]), point == points.OUTDOOR_AIR_TEMP
    is_unmixed = not is_outdoor and (running[run] == 1).sum() * step < MIN_STUCK_SECONDS
    if statistics:
        limit = max(MIN_STUCK_SECONDS, BASELINE_MULTIPLE * statistics.max_constant_seconds)
    elif other_durations.sum() >= MIN_STUCK_SECONDS:
        length_biased_mean = other_durations @ other_durations / other_durations.sum()
        limit = max(2 * MIN_STUCK_SECONDS, SAME_DAY_MULTIPLE * length_biased_mean)
    else:  # the resolution is unknown
        limit = np.inf if is_unmixed or _is_half_degree(value) else MAX_PLAUSIBLE_CONSTANT_SECONDS
    if is_outdoor:
        limit = min(limit, MAX_PLAUSIBLE_CONSTANT_SECONDS)
    elif is_unmixed and (limit > 3 * MIN_STUCK_SECONDS or _has_coarse_steps(values)):
        limit = np.inf  # still air can stay within one coarse step for days
    elif (running[run] == 1).mean() < 0.5:  # it changes slowly while the fan is off
        limit = min(2 * limit, max(limit, MAX_PLAUSIBLE_CONSTANT_SECONDS))
    # An extreme value can be the end of the sensor's range, or of the machine's.
    is_extreme = len(other_durations) > 1 and value in (np.nanmin(values), np.nanmax(values))
    is_clipped = is_extreme and (
        machine.points[point].quantity != "temperature" or _has_gradual_exit(values, run)
    )
    return max(limit, MIN_CLIPPED_SECONDS) if is_clipped else limit


def _is_default_value(
    machine: Equipment, point: str, levels: FloatArray, index: int, running_at_start: FloatArray
) -> bool:
    """Whether a temperature jumped to `levels[index]`, one of its successive values, and left it by a jump.

    Indoors, a jump at a start or a stop is a logger that holds or zeroes its values.
    """
    if machine.points[point].quantity != "temperature" or index == 0:
        return False
    if point != points.OUTDOOR_AIR_TEMP and {0, 1} <= set(running_at_start):
        return False
    changes = abs(np.diff(levels))
    jumps = changes[index - 1 : index + 1]
    is_large = jumps.max() >= max(MIN_DEFAULT_JUMP_K, MIN_DEFAULT_JUMP_RATIO * float(np.median(changes)))
    return bool(is_large and jumps.min() >= MIN_DEFAULT_JUMP_K / 2)


def _has_gradual_exit(values: FloatArray, run: slice) -> bool:
    """Whether the reading left `run` by under a tenth of its range, as a true value does."""
    following = values[run.stop :][np.isfinite(values[run.stop :])]
    return not len(following) or abs(following[0] - values[run.start]) < 0.1 * (
        np.nanmax(values) - np.nanmin(values)
    )


def _has_coarse_steps(values: FloatArray) -> bool:
    """Whether the readings change, and only by large steps, as when they are logged on change."""
    changes = abs(np.diff(values[np.isfinite(values)]))
    return bool(changes.any() and changes[changes > 0].min() >= MIN_COARSE_STEP_K)


def _is_half_degree(celsius: float) -> bool:
    """Whether a reading is a multiple of half a degree, Celsius or Fahrenheit."""
    return any(abs(2 * value - round(2 * value)) < 0.01 for value in (celsius, celsius * 1.8 + 32))
