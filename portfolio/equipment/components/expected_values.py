"""An air handler's expected temperatures from its commands alone, for plots of a unit with no model."""

import numpy as np

from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    FAN_HEAT_K,
    compute_mixed_air_temp,
    estimate_coil_inlet_temp,
    get_valve_command,
)
from portfolio.core.equipment import Equipment
from portfolio.core.points import MIXED_AIR_TEMP, OUTDOOR_DAMPER_COMMAND, SUPPLY_AIR_TEMP
from portfolio.core.timeseries import FloatArray, Trend


def estimate_from_commands(machine: Equipment, trend: Trend, sensor: str) -> tuple[str, FloatArray] | None:
    """Return a legend label and the expected °C of `sensor` for each sample, NaN where it is unknown."""
    if sensor == MIXED_AIR_TEMP:
        return "Expected from the damper command", compute_mixed_air_temp(
            trend, trend[OUTDOOR_DAMPER_COMMAND]
        )
    if sensor == SUPPLY_AIR_TEMP:
        opening = np.maximum(*(get_valve_command(machine, trend, coil) for coil in ("cooling", "heating")))
        expected = estimate_coil_inlet_temp(machine, trend) + FAN_HEAT_K
        return "Expected with the valves closed", np.where(opening <= CLOSED_THRESHOLD, expected, np.nan)
    return None
