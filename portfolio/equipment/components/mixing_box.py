"""The mixing of outdoor and return air, for units that may lack a mixed or a return air sensor."""

import numpy as np

from portfolio.analysis.air_side import FAN_HEAT_K, get_fan_speed
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import FloatArray, Trend

TYPICAL_RETURN_TEMP_C = 22.0
DEFAULT_MIN_OUTDOOR_AIR = 0.2


def estimate_return_temp(trend: Trend) -> FloatArray:
    """Return the return air temperature in °C: measured, or typical if the unit has no such sensor."""
    if points.RETURN_AIR_TEMP in trend.points:
        return trend[points.RETURN_AIR_TEMP]
    return np.full(len(trend), TYPICAL_RETURN_TEMP_C)


def estimate_fan_heat(trend: Trend) -> FloatArray:
    """Return the temperature rise across the supply fan in K, which follows the square of fan speed."""
    return FAN_HEAT_K * get_fan_speed(trend) ** 2


def get_min_outdoor_air(machine: Equipment) -> float:
    """Return the configured minimum outdoor air fraction, or a typical one."""
    return DEFAULT_MIN_OUTDOOR_AIR if machine.min_outdoor_air is None else machine.min_outdoor_air


def get_commanded_fraction(machine: Equipment, trend: Trend) -> FloatArray:
    """Return the damper command, or else the configured minimum outdoor air fraction, or else NaN."""
    if points.OUTDOOR_DAMPER_COMMAND in trend.points or machine.min_outdoor_air is None:
        return trend[points.OUTDOOR_DAMPER_COMMAND]
    return np.full(len(trend), machine.min_outdoor_air)


def mix_temperatures(trend: Trend, outdoor_fraction: FloatArray | float) -> FloatArray:
    """Return the temperature in °C of outdoor and return air mixed at `outdoor_fraction` (0 to 1)."""
    return_temp = estimate_return_temp(trend)
    return return_temp + outdoor_fraction * (trend[points.OUTDOOR_AIR_TEMP] - return_temp)


def estimate_mixed_temp(trend: Trend, outdoor_fraction: FloatArray | float) -> FloatArray:
    """Return the mixed air temperature in °C: measured, or else calculated from `outdoor_fraction`."""
    if points.MIXED_AIR_TEMP in trend.points:
        return trend[points.MIXED_AIR_TEMP]
    return mix_temperatures(trend, outdoor_fraction)
