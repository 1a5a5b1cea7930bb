"""Quantities derived from the points of an air handler. Arrays have one element for each sample."""

import numpy as np

from portfolio.core import points
from portfolio.core.equipment import Coil, Equipment
from portfolio.core.timeseries import FloatArray, Trend

FAN_HEAT_K = 2 / 1.8  # the rise across the supply fan: Guideline 36's 2 °F
CLOSED_THRESHOLD = 0.05  # a command at or below this is closed
FULLY_OPEN_THRESHOLD = 0.95
ECONOMIZING_THRESHOLD = 0.8  # a damper counts as fully open from here, since many are limited below 100%
POSITION_RESOLUTION = 0.05  # of an estimated position, in a sentence
MIN_MIXING_SPREAD_K = 10 / 1.8  # between outdoor and return air, for an outdoor air fraction: Guideline 36
# Across a typical coil, fully open at full airflow. Used when two coils oppose and neither can be measured.
TYPICAL_COIL_DELTA_T_K: dict[Coil, float] = {"heating": 20.0, "cooling": 15.0}
MIN_FAN_SPEED = 0.3  # drives do not run slower
COMMAND_BY_COMPONENT = {
    "cooling_valve": points.COOLING_VALVE_COMMAND,
    "heating_valve": points.HEATING_VALVE_COMMAND,
    "outdoor_damper": points.OUTDOOR_DAMPER_COMMAND,
    "supply_fan": points.SUPPLY_FAN_SPEED,
}
COIL_BY_COMPONENT: dict[str, Coil] = {
    "cooling_valve": "cooling",
    "chilled_water": "cooling",
    "heating_valve": "heating",
    "hot_water": "heating",
}


def has_component(machine: Equipment, component: str) -> bool:
    """Return whether `machine` has a component or a sensor. A damper counts if its command is mapped."""
    if component in COIL_BY_COMPONENT:
        return COIL_BY_COMPONENT[component] in machine.coils
    if component in ("supply_fan", "schedule"):
        return points.SUPPLY_FAN_STATUS in machine.type.points
    return COMMAND_BY_COMPONENT.get(component, component) in machine.points


def get_valve_command(machine: Equipment, trend: Trend, coil: Coil) -> FloatArray:
    """Return a coil's command, 0 to 1. It is 0 for a coil that is not fitted, and NaN if not trended."""
    if coil in machine.coils:
        return trend[COMMAND_BY_COMPONENT[f"{coil}_valve"]]
    return np.zeros(len(trend), np.float32)


def get_fan_speed(trend: Trend) -> FloatArray:
    """Return the fan's speed, 0 to 1. A fan without a speed point is assumed to run at full speed."""
    return trend[points.SUPPLY_FAN_SPEED] if points.SUPPLY_FAN_SPEED in trend.points else np.ones(len(trend))


def estimate_coil_delta_t(trend: Trend, coil: Coil, position: FloatArray | float) -> FloatArray:
    """Estimate the change in K across a typical coil with its valve at `position`. Slow air changes more."""
    return TYPICAL_COIL_DELTA_T_K[coil] * position / np.sqrt(np.maximum(get_fan_speed(trend), MIN_FAN_SPEED))


def get_supply_air_setpoints(trend: Trend) -> tuple[FloatArray, FloatArray]:
    """Return the supply air temperatures, °C, below which the unit should heat and above which cool."""
    heating, cooling = (
        trend[name if name in trend.points else points.SUPPLY_AIR_TEMP_SETPOINT]
        for name in (points.SUPPLY_AIR_TEMP_HEATING_SETPOINT, points.SUPPLY_AIR_TEMP_COOLING_SETPOINT)
    )
    return heating, cooling


def compute_setpoint_error(trend: Trend, supply: FloatArray) -> FloatArray:
    """Return how far `supply` (°C) is above (+) or below (−) its set points, K. NaN without a set point."""
    heating, cooling = get_supply_air_setpoints(trend)
    error = supply - np.fmin(np.fmax(supply, heating), cooling)
    return np.where(np.isnan(heating) & np.isnan(cooling), np.nan, error)


def compute_mixed_air_temp(trend: Trend, outdoor_fraction: FloatArray | float) -> FloatArray:
    """Return the temperature, °C, of outdoor and return air mixed with `outdoor_fraction` (0 to 1)."""
    outdoor_temp, return_temp = trend[points.OUTDOOR_AIR_TEMP], trend[points.RETURN_AIR_TEMP]
    mixed_temp = return_temp + outdoor_fraction * (outdoor_temp - return_temp)
    return np.where(np.asarray(outdoor_fraction) >= 1, outdoor_temp, mixed_temp)


def estimate_coil_inlet_temp(machine: Equipment, trend: Trend) -> FloatArray:
    """Return the air that enters the coils, °C: measured, or else mixed as the damper is commanded."""
    if points.MIXED_AIR_TEMP in trend.points:
        return trend[points.MIXED_AIR_TEMP]
    if points.OUTDOOR_DAMPER_COMMAND in trend.points and points.RETURN_AIR_TEMP in trend.points:
        return compute_mixed_air_temp(trend, trend[points.OUTDOOR_DAMPER_COMMAND])
    fraction = np.nan if machine.min_outdoor_air is None else machine.min_outdoor_air
    return compute_mixed_air_temp(trend, fraction)


def compute_outdoor_air_fraction(
    mixed_temp: FloatArray, outdoor_temp: FloatArray, return_temp: FloatArray
) -> FloatArray:
    """Return the fraction of outdoor air in mixed air. NaN where outdoor and return air are too close."""
    spread = outdoor_temp - return_temp
    return (mixed_temp - return_temp) / np.where(np.abs(spread) >= MIN_MIXING_SPREAD_K, spread, np.nan)


def format_position(opening: float) -> str:
    """Format a valve's or damper's opening, from 0 to 1, for a sentence."""
    if opening <= CLOSED_THRESHOLD:
        return "shut"
    if opening >= FULLY_OPEN_THRESHOLD:
        return "wide open"
    return f"about {round(opening / POSITION_RESOLUTION) * POSITION_RESOLUTION:.0%} open"
