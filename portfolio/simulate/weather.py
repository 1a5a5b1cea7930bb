"""Local time and weather as functions of the timestamp, so that runs agree on the dates that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.simulate.design import create_generator
from portfolio.simulate.specs import WORKDAY_COUNT, Unit

HOUR, DAY = 3600, 86400
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
UTC_OFFSET_RESOLUTION_SECONDS = 1800  # UTC offsets change only on the half hour

# A continental climate in the northern hemisphere. Amplitudes are in K.
SEASONAL_AMPLITUDE, COLDEST_DAY_OF_YEAR = 11, 20
CLEAR_SKY_DAILY_AMPLITUDE, WARMEST_HOUR, SOLAR_NOON_HOUR = 6.5, 15, 12.5
MEAN_DEW_POINT_DEPRESSION = 7  # below the daily mean temperature
# Incommensurate, so that a sum of waves with these relative periods does not repeat.
PERIOD_RATIOS = np.array([0.37, 0.71, 1.0, 1.83])

type Timestamps = NDArray[np.int64]


@dataclass(frozen=True)
class Weather:
    """Arrays of shape (time, unit), except `times`."""

    times: Timestamps
    hour: FloatArray  # local time of day
    month: NDArray[np.int64]  # 1 to 12
    is_workday: BoolArray
    outdoor_temp: FloatArray  # °C
    dew_point: FloatArray  # °C
    sun: FloatArray  # relative irradiance, 0 to 1

    def is_in_season(self, months: NDArray[np.int64]) -> BoolArray:
        """`months` has shape (2, unit): the first and the last month, inclusive."""
        first, last = months
        return (self.month - first) % 12 <= (last - first) % 12


def compute_disturbance(times: Timestamps, phase: FloatArray, period: float) -> FloatArray:
    """Return a smooth signal of unit variance and shape (time, unit), with a time scale of `period` s."""
    angle = 2 * np.pi * times[:, None] / (period * PERIOD_RATIOS)
    shift = np.outer(PERIOD_RATIOS * np.sqrt(period), phase)
    waves = np.hstack([np.sin(angle), np.cos(angle)]) @ np.vstack([np.cos(shift), np.sin(shift)])
    return (waves * np.sqrt(2 / len(PERIOD_RATIOS))).astype(np.float32)


def generate_weather(units: Sequence[Unit], times: Timestamps, seed: int) -> Weather:
    times_by_zone = {zone: _to_local_seconds(times, zone) for zone in {unit.timezone for unit in units}}
    buildings = {unit.building for unit in units}
    phases = {name: 1000 * create_generator(seed, name).random() for name in buildings}
    phase = np.array([phases[unit.building] for unit in units])
    local_times = np.column_stack([times_by_zone[unit.timezone] for unit in units])
    hour = (local_times % DAY / HOUR).astype(np.float32)
    clearness = np.clip(0.65 + 0.3 * compute_disturbance(times, phase, 3.1 * DAY), 0.1, 1)
    seasonal = -SEASONAL_AMPLITUDE * np.cos(2 * np.pi * (times / DAY - COLDEST_DAY_OF_YEAR) / 365.25)
    daily_mean = np.add.outer(seasonal, [unit.climate for unit in units]).astype(np.float32)
    daily_mean += 3 * compute_disturbance(times, phase, 6.3 * DAY)
    outdoor_temp = (
        daily_mean
        + 0.3 * compute_disturbance(times, phase, 7.3 * HOUR)
        + CLEAR_SKY_DAILY_AMPLITUDE * clearness * np.cos(2 * np.pi * (hour - WARMEST_HOUR) / 24)
    )
    dew_point = daily_mean - MEAN_DEW_POINT_DEPRESSION + 2 * compute_disturbance(times, phase, 4.7 * DAY)
    return Weather(
        times=times,
        hour=hour,
        month=local_times.astype("M8[s]").astype("M8[M]").astype(np.int64) % 12 + 1,
        is_workday=(local_times // DAY + EPOCH_WEEKDAY) % 7 < WORKDAY_COUNT,
        outdoor_temp=outdoor_temp,
        dew_point=np.minimum(dew_point, outdoor_temp),
        sun=clearness * np.maximum(np.cos(2 * np.pi * (hour - SOLAR_NOON_HOUR) / 24), 0),
    )


def _to_local_seconds(times: Timestamps, timezone: str) -> Timestamps:
    """Return the seconds since 1970-01-01 00:00 in local time."""
    rounded, indexes = np.unique(times - times % UTC_OFFSET_RESOLUTION_SECONDS, return_inverse=True)
    offsets = [datetime.fromtimestamp(time, ZoneInfo(timezone)).utcoffset() for time in rounded.tolist()]
    return times + np.array(offsets, "m8[s]").astype(np.int64)[indexes]
