"""Steady-state physics of an air handler. Temperatures are in °C; positions and flows are fractions.

The psychrometrics are separate from those of the analysis, so that simulated energy can test its estimates.
"""

import numpy as np

from portfolio.core.timeseries import FloatArray
from portfolio.simulate.design import Design
from portfolio.simulate.signals import clip_fraction

ROOM_TEMP = 21.0  # of plant rooms and of the building's thermal mass
AIR_HEAT_CAPACITY = 1.21  # kJ/(m³ K)
LATENT_HEAT = 2940.0  # kJ per m³ of air, per unit of humidity ratio
MAX_HEATING_EFFECTIVENESS, MAX_COOLING_EFFECTIVENESS = 0.8, 0.92
ATMOSPHERIC_PRESSURE = 101_325.0  # Pa
WATER_TO_AIR_MOLAR_MASS = 0.622


def compute_opening(
    position: FloatArray | float, dead: FloatArray, stroke: FloatArray, curve: FloatArray
) -> FloatArray:
    """Return the fraction of its full effect that an actuator has at `position`."""
    return clip_fraction((position - dead) / (stroke * (1 - dead))) ** curve


def compute_outdoor_fraction(design: Design, position: FloatArray) -> FloatArray:
    opening = compute_opening(position, design.damper_dead, design.damper_stroke, design.damper_curve)
    fraction = design.damper_leak + (1 - design.damper_leak - design.return_leak) * opening
    return np.where(design.outdoor_air_only, 1 - design.heat_recovery, fraction)


def skew_fraction(fraction: FloatArray, skew: FloatArray) -> FloatArray:
    """Shift an outdoor air fraction, most where the two air streams are equal."""
    return fraction + skew * fraction * (1 - fraction)


def compute_mixed_air_temp(
    design: Design, outdoor_temp: FloatArray, return_temp: FloatArray, fraction: FloatArray
) -> FloatArray:
    intake_temp = outdoor_temp + design.intake_gain * (ROOM_TEMP - outdoor_temp)
    return return_temp + fraction * (intake_temp - return_temp)


def compute_heating_rise(
    design: Design, entering_temp: FloatArray, position: FloatArray | float, flow: FloatArray
) -> FloatArray:
    opening = compute_opening(position, design.heating_dead, design.heating_stroke, design.heating_curve)
    effectiveness = opening * design.heating_effectiveness * flow**-design.flow_exponent
    max_rise = np.maximum(design.hot_water - entering_temp, 0)
    return design.has_heating * np.minimum(effectiveness, MAX_HEATING_EFFECTIVENESS) * max_rise


def compute_cooling_drop(
    design: Design, entering_temp: FloatArray, position: FloatArray | float, flow: FloatArray
) -> FloatArray:
    opening = compute_opening(position, design.cooling_dead, design.cooling_stroke, design.cooling_curve)
    effectiveness = opening * design.cooling_effectiveness * flow**-design.flow_exponent
    max_drop = np.maximum(entering_temp - design.chilled_water, 0)
    return design.has_cooling * np.minimum(effectiveness, MAX_COOLING_EFFECTIVENESS) * max_drop


def compute_supply_air_temp(
    design: Design, coil_leaving_temp: FloatArray, flow: FloatArray, speed: FloatArray
) -> FloatArray:
    """Return the temperature after the fan and a length of duct.

    With `variable_fan_heat`, fan heat follows the fan laws: power over flow goes with `speed` squared.
    """
    relative_heat = np.where(design.variable_fan_heat, (speed / design.top_speed) ** 2, 0.6 + 0.4 * flow)
    duct_heat = design.duct_gain * (ROOM_TEMP - coil_leaving_temp)
    return coil_leaving_temp + design.fan_heat * relative_heat + duct_heat


def compute_saturation_pressure(temp: FloatArray) -> FloatArray:
    """Return the saturation pressure of water vapor in Pa (Magnus formula, Alduchov and Eskridge, 1996)."""
    return 610.94 * np.exp(17.625 * temp / (temp + 243.04))


def compute_humidity_ratio(dew_point: FloatArray) -> FloatArray:
    """Return kg of water per kg of dry air."""
    vapor_pressure = compute_saturation_pressure(dew_point)
    return WATER_TO_AIR_MOLAR_MASS * vapor_pressure / (ATMOSPHERIC_PRESSURE - vapor_pressure)


def compute_relative_humidity(temp: FloatArray, humidity_ratio: FloatArray) -> FloatArray:
    vapor_pressure = ATMOSPHERIC_PRESSURE * humidity_ratio / (WATER_TO_AIR_MOLAR_MASS + humidity_ratio)
    return clip_fraction(vapor_pressure / compute_saturation_pressure(temp))


def compute_enthalpy(temp: FloatArray, humidity_ratio: FloatArray) -> FloatArray:
    """Return kJ per m³ of air, relative to dry air at 0 °C."""
    return AIR_HEAT_CAPACITY * temp + LATENT_HEAT * humidity_ratio
