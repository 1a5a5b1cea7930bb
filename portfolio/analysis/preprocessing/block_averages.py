"""Ten-minute means of a day's steady-state samples: the time scale at which sensors agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.running import compute_uptime
from portfolio.core.points import COOLING_VALVE_COMMAND, HEATING_VALVE_COMMAND
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray, Trend

BLOCK_SECONDS = 600
HOUR_OF_DAY, UPTIME = "hour of day", "hours running"  # derived columns; point names have no spaces
MAX_UPTIME_HOURS = 6  # the lookback, beyond which the uptime is unknown
FAN_OFF_SETTLING_SECONDS = 4 * 3600  # for the coils and ducts to reach the temperature of their surroundings


@dataclass(frozen=True)
class BlockAverages:
    """Per-block means of each point. Every array has one element per block."""

    first: NDArray[np.int64]  # epoch seconds of each block's first sample
    last: NDArray[np.int64]  # epoch seconds at which its last sample ends
    columns: Mapping[str, FloatArray]  # means in stored units; NaN where the point is missing
    rates: Mapping[str, FloatArray]  # change per hour since the previous block
    ripple: Mapping[str, float]  # median standard deviation within a block
    # The mean of each point that is not held, after hours with the fan off and before the first block.
    fan_off_means: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, name: str) -> FloatArray:
        return self.columns[name]

    @cached_property
    def hours(self) -> FloatArray:
        """The block midpoints, in hours since the epoch."""
        return (self.first + self.last) / 7200

    def with_columns(self, replacements: Mapping[str, FloatArray]) -> BlockAverages:
        return replace(self, columns={**self.columns, **replacements})

    def take(self, indexes: slice | NDArray[np.int64]) -> BlockAverages:
        columns, rates = (
            {name: values[indexes] for name, values in table.items()} for table in (self.columns, self.rates)
        )
        return BlockAverages(self.first[indexes], self.last[indexes], columns, rates, self.ripple)


def concatenate_blocks(days: Sequence[BlockAverages]) -> BlockAverages:
    columns = {name: np.concatenate([day[name] for day in days]) for name in days[0].columns}
    rates = {name: np.concatenate([day.rates[name] for day in days]) for name in days[0].rates}
    first, last = np.concatenate([day.first for day in days]), np.concatenate([day.last for day in days])
    return BlockAverages(first, last, columns, rates, {})


def compute_block_averages(
    day: DayWindow, trend: Trend, running: FloatArray, steady_state_mask: BoolArray
) -> BlockAverages:
    """Average the steady-state samples of `day` into blocks.

    `trend` is the screened telemetry. It, `running` (1, 0 or NaN) and `steady_state_mask` cover the lookback
    too. With a step over BLOCK_SECONDS, each sample is one block.
    """
    indexes = np.flatnonzero(steady_state_mask & (trend.times >= day.start))
    block_numbers = trend.times[indexes] // BLOCK_SECONDS - day.trend.start // BLOCK_SECONDS
    sample_counts = np.bincount(block_numbers)
    # A block with under half of its samples does not average out a control loop's oscillation.
    is_complete = 2 * sample_counts[block_numbers] >= sample_counts.max(initial=0)
    indexes, block_numbers = indexes[is_complete], block_numbers[is_complete]
    times, boundaries = trend.times[indexes], np.flatnonzero(np.diff(block_numbers, prepend=-1))
    first, last = times[boundaries], np.maximum.reduceat(times, boundaries) + trend.step
    uptime_hours = np.minimum(compute_uptime(running, trend.step)[indexes] / 3600, MAX_UPTIME_HOURS)
    values = np.vstack([trend.values[indexes].T, (times - day.start) / 3600, uptime_hours])
    is_finite = np.isfinite(values)
    values[~is_finite] = 0
    with np.errstate(invalid="ignore"):
        count = np.add.reduceat(is_finite, boundaries, axis=1, dtype=int)
        mean = np.add.reduceat(values, boundaries, axis=1) / count
        variance = np.fmax(np.add.reduceat(values**2, boundaries, axis=1) / count - mean**2, 0)
    rates = np.zeros_like(mean)
    rates[:, 1:] = np.diff(mean) * 7200 / np.diff(first + last)
    rates[np.isnan(rates)] = 0
    ripple = np.sqrt(np.sort(variance)[:, len(first) // 2]) if len(first) else np.zeros(len(values))
    names = (*trend.points, HOUR_OF_DAY, UPTIME)
    columns, hourly_rates = ({name: rows[i, :] for i, name in enumerate(names)} for rows in (mean, rates))
    ripples = dict(zip(names, ripple, strict=True))
    is_before_blocks = (trend.times >= day.start) & (trend.times < first.min(initial=day.end))
    fan_off_means = _compute_fan_off_means(trend, running, is_before_blocks)
    return BlockAverages(first, last, columns, hourly_rates, ripples, fan_off_means)


def _compute_fan_off_means(trend: Trend, running: FloatArray, mask: BoolArray) -> dict[str, float]:
    """Average the samples in `mask` at which the fan has been off, and the valves closed, for hours."""
    valve = np.fmax(trend[COOLING_VALVE_COMMAND], trend[HEATING_VALVE_COMMAND])
    is_idle = np.where(np.isnan(running), np.nan, (running == 0) & ~(valve > CLOSED_THRESHOLD))
    is_settled = (is_idle == 1) & (compute_uptime(is_idle, trend.step) >= FAN_OFF_SETTLING_SECONDS)
    is_selected = mask & is_settled & np.append(is_idle[1:] == 1, False)
    if not is_selected.any():
        return {}
    means = np.ma.masked_invalid(trend.values[is_selected]).mean(axis=0).filled(np.nan)
    # Some loggers hold their last values while the fan is off.
    stop_index = np.flatnonzero(is_selected)[-1] + 1
    start_index = np.flatnonzero(is_idle[:stop_index] == 0).max(initial=-1) + 2
    is_varying = np.ma.masked_invalid(trend.values[start_index:stop_index]).ptp(axis=0).filled(0) > 0
    return {
        name: float(mean)
        for name, mean, varies in zip(trend.points, means, is_varying, strict=True)
        if varies
    }
