"""The classifier's input: an air handler's steady-state running time on one day, in equal segments.

The features are temperature differences and commands. Fan speed and the date are excluded, because they
identify a unit or a season and not a fault. Weight files depend on the features and on their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD, compute_setpoint_error
from portfolio.analysis.running import compute_steady_state_mask
from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, FloatArray, Trend

SEGMENT_COUNT = 24
MIN_STEADY_STATE_SECONDS = 3600  # per day
MAX_GAP_STEP_SECONDS = 900  # at a longer step, one sample without running is a stop and not a gap in the log

TEMPERATURES = (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_AIR_TEMP)
COMMANDS = (p.OUTDOOR_DAMPER_COMMAND, p.COOLING_VALVE_COMMAND, p.HEATING_VALVE_COMMAND)
_POINTS = (*TEMPERATURES, *COMMANDS)
_RESIDUALS = ("mixing", "mixing_sd", "coil", "coil_sd")
_COLUMNS = (*_POINTS, "setpoint_error", *_RESIDUALS)

# Feature scaling. Other numbers in `encode_features` only center a feature and bring it to order 1.
_LINEAR_RANGE_K = 1.5  # temperature differences are compressed logarithmically beyond this
_MIN_STREAM_DIFFERENCE_K = 2  # between outdoor and return air; the heat balance fades out below this
_TYPICAL_FAN_HEAT_K = 1
_RESIDUAL_STD_RANGE_K = (0.05, 10)
_MAX_FEATURE = 6

Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Residuals:
    """Measured minus predicted by the soft sensors, in K: one value per sample, NaN if unknown."""

    mixing: FloatArray  # of mixed air, predicted from outdoor air, return air and the damper
    mixing_sd: FloatArray  # its standard deviation on healthy held-out days, mostly a daily offset
    coil: FloatArray  # of supply air, predicted from the air entering the coils, the valves and the fan
    coil_sd: FloatArray


@dataclass(frozen=True)
class Observation:
    """One day's samples without the lookback. Screened values are NaN."""

    trend: Trend
    running: BoolArray
    residuals: Residuals | None = None


@dataclass(frozen=True)
class SegmentMeans:
    """Many days. The arrays in dictionaries have shape (day, segment), and the others (day,)."""

    means: dict[str, FloatArray]  # by point, by field of `Residuals`, and "setpoint_error"
    closed_fraction: dict[str, FloatArray]  # by command: the fraction of time that it is closed
    open_fraction: dict[str, FloatArray]  # and fully open
    hours: FloatArray  # of steady-state running
    step: FloatArray  # s
    has_cooling: BoolArray
    has_heating: BoolArray
    outdoor_air_only: BoolArray


def select_steady_state_samples(machine: Equipment, observation: Observation) -> Indexes:
    """Return the indexes of the steady-state samples, or none if they last under MIN_STEADY_STATE_SECONDS."""
    trend = observation.trend
    run_state = np.where(observation.running, 1, 0 if trend.step > MAX_GAP_STEP_SECONDS else np.nan)
    has_temp = np.isfinite(trend[p.SUPPLY_AIR_TEMP]) | np.isfinite(trend[p.MIXED_AIR_TEMP])
    samples = np.flatnonzero(compute_steady_state_mask(machine, run_state, trend.step) & has_temp)
    return samples if len(samples) >= max(MIN_STEADY_STATE_SECONDS / trend.step, 2) else samples[:0]


def average_segments(rows: FloatArray, counts: Indexes) -> FloatArray:
    """Average each day's rows into segments, ignoring NaN. With fewer rows than segments, rows repeat.

    Args:
        rows: The concatenated samples of all days, with shape (sample, column).
        counts: The number of rows of each day.

    Returns:
        An array of shape (day, segment, column).
    """
    offsets = np.multiply.outer(counts, np.arange(SEGMENT_COUNT)) // SEGMENT_COUNT
    starts = (offsets + (np.cumsum(counts) - counts)[:, None]).ravel()
    is_finite = np.isfinite(rows)
    sums = np.add.reduceat(np.where(is_finite, rows, 0), starts)
    with np.errstate(invalid="ignore"):
        means = sums / np.add.reduceat(is_finite, starts, dtype=np.float32)
    return means.reshape(len(counts), SEGMENT_COUNT, -1)


def compute_segment_means(days: Sequence[tuple[Equipment, Observation, Indexes]]) -> SegmentMeans:
    """Average the given samples of each day into segments."""
    machines = [machine for machine, _, _ in days]
    counts = np.array([len(samples) for _, _, samples in days])
    rows = np.concatenate([_stack_columns(observation)[samples] for _, observation, samples in days])
    commands = rows[:, len(TEMPERATURES) : len(_POINTS)]
    step = np.array([observation.trend.step for _, observation, _ in days], np.float32)

    def average_columns(names: Sequence[str], values: FloatArray) -> dict[str, FloatArray]:
        return dict(zip(names, np.moveaxis(average_segments(values, counts), 2, 0), strict=True))

    missing = 0 * commands  # NaN where the command is missing
    return SegmentMeans(
        means=average_columns(_COLUMNS, rows),
        closed_fraction=average_columns(COMMANDS, (commands <= CLOSED_THRESHOLD) + missing),
        open_fraction=average_columns(COMMANDS, (commands >= FULLY_OPEN_THRESHOLD) + missing),
        hours=counts * step / 3600,
        step=step,
        has_cooling=np.array(["cooling" in machine.coils for machine in machines]),
        has_heating=np.array(["heating" in machine.coils for machine in machines]),
        outdoor_air_only=np.array([(m.min_outdoor_air or 0) >= FULLY_OPEN_THRESHOLD for m in machines]),
    )


def _stack_columns(observation: Observation) -> FloatArray:
    """Return _COLUMNS with shape (sample, column)."""
    trend, residuals = observation.trend, observation.residuals
    columns = np.full((len(_COLUMNS), len(trend)), np.nan, np.float32)
    for index, name in enumerate(_POINTS):
        if name in trend.points:
            columns[index] = trend[name]
    columns[len(_POINTS)] = compute_setpoint_error(trend, trend[p.SUPPLY_AIR_TEMP])
    if residuals:
        columns[-len(_RESIDUALS) :] = [getattr(residuals, name) for name in _RESIDUALS]
    return columns.T


def encode_features(days: SegmentMeans) -> FloatArray:
    """Return the network's input, with shape (day, segment, feature). Missing values are 0 and flagged."""
    means = days.means
    supply_temp, mixed_temp, return_temp, outdoor_temp = (means[name] for name in TEMPERATURES)
    entering_temp = np.where(np.isnan(mixed_temp) & days.outdoor_air_only[:, None], outdoor_temp, mixed_temp)

    # The outdoor air fraction by heat balance, regularized where the two air streams are nearly equal.
    stream_difference = outdoor_temp - return_temp
    denominator = stream_difference**2 + _MIN_STREAM_DIFFERENCE_K**2
    balance_weight = stream_difference**2 / denominator
    mixed_estimate = np.where(np.isnan(mixed_temp), supply_temp - _TYPICAL_FAN_HEAT_K, mixed_temp)
    outdoor_fraction = np.clip((mixed_estimate - return_temp) * stream_difference / denominator, -1, 2)

    differences = [
        *(supply_temp - other for other in (entering_temp, return_temp, outdoor_temp)),
        *(mixed_temp - other for other in (return_temp, outdoor_temp)),
        stream_difference,
        *(means[name] for name in ("setpoint_error", "mixing", "coil")),
        means["mixing"] / np.maximum(means["mixing_sd"], _RESIDUAL_STD_RANGE_K[0]),
        means["coil"] / np.maximum(means["coil_sd"], _RESIDUAL_STD_RANGE_K[0]),
    ]
    daily_features = (
        np.log(days.hours / 10),
        np.log(np.maximum(days.step, 300) / 900) / 2,
        days.has_cooling,
        days.has_heating,
        days.outdoor_air_only,
    )
    columns = [
        *(np.arcsinh(difference / _LINEAR_RANGE_K) for difference in differences),
        *(np.log(np.clip(means[name], *_RESIDUAL_STD_RANGE_K) / 0.6) for name in ("mixing_sd", "coil_sd")),
        (supply_temp - 17) / 6,
        (outdoor_temp - 12) / 12,
        balance_weight,
        2 * outdoor_fraction,
        3 * (outdoor_fraction - balance_weight * means[p.OUTDOOR_DAMPER_COMMAND]),
        3 * np.clip(means["mixing"] * stream_difference / denominator, -1, 1),
        *(2 * np.clip(means[name], 0, 1) for name in COMMANDS),
        *(fraction[name] for name in COMMANDS for fraction in (days.closed_fraction, days.open_fraction)),
        *(np.isnan(means[name]) for name in (*TEMPERATURES, "setpoint_error", "mixing", "coil", *COMMANDS)),
        *(np.broadcast_to(values[:, None], supply_temp.shape) for values in daily_features),
    ]
    features = np.stack(columns, axis=2, dtype=np.float32)
    return np.clip(np.where(np.isnan(features), 0, features), -_MAX_FEATURE, _MAX_FEATURE)
