"""A day after screening, with its run state: the input of every detector."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from portfolio.analysis.preprocessing.block_averages import BlockAverages, compute_block_averages
from portfolio.analysis.preprocessing.point_statistics import PointStatistics
from portfolio.analysis.running import compute_steady_state_mask, exclude_partial_intervals, running_state
from portfolio.analysis.sensors.screening import ScreeningResult, screen_sensors
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray


@dataclass(frozen=True)
class PreparedDay:
    """The arrays have one element for each sample of `day.trend`, lookback included."""

    day: DayWindow
    running: FloatArray
    fully_running: FloatArray  # running for the whole of each interval
    steady_state_mask: BoolArray
    screened: ScreeningResult

    @cached_property
    def screened_day(self) -> DayWindow:
        return replace(self.day, trend=self.screened.trend)

    @cached_property
    def without_lookback(self) -> slice:
        return slice(self.day.trend.index(self.day.start), None)

    @cached_property
    def steady_state_samples(self) -> tuple[np.ndarray, FloatArray]:
        """Their indexes in the day without its lookback, and their midpoints in epoch hours."""
        trend = self.day.without_lookback
        indexes = np.flatnonzero(self.steady_state_mask[self.without_lookback])
        return indexes, (trend.times[indexes] + trend.step / 2) / 3600

    @cached_property
    def blocks(self) -> BlockAverages:
        return compute_block_averages(
            self.day, self.screened.trend, self.fully_running, self.steady_state_mask
        )

    def interpolate_blocks(self, block_values: FloatArray) -> FloatArray:
        """Interpolate one value a block onto the day without its lookback. NaN outside steady state."""
        indexes, hours = self.steady_state_samples
        values = np.full(len(self.day.without_lookback), np.nan, np.float32)
        values[indexes] = np.interp(hours, self.blocks.hours, block_values)
        return values


def prepare_day(machine: Equipment, day: DayWindow, statistics: Mapping[str, PointStatistics]) -> PreparedDay:
    running = running_state(machine, day.trend)
    screened = screen_sensors(machine, day, running, statistics)
    running[np.isnan(screened.trend.values).all(axis=1)] = np.nan
    fully_running = exclude_partial_intervals(day.trend, running)
    steady_state_mask = compute_steady_state_mask(machine, fully_running, day.trend.step)
    return PreparedDay(day, running, fully_running, steady_state_mask, screened)
