"""Recognises sequences that protect a coil from freezing."""

from portfolio.core import points
from portfolio.core.timeseries import BoolArray, Trend

FREEZE_PROTECTION_TEMP_C = 5.0  # outdoors; low-limit sequences start at 2 to 5 °C
MAX_PROTECTIVE_COMMAND = 0.2  # keeps water moving through the heating coil


def compute_protective_heating_mask(trend: Trend) -> BoolArray:
    """Mark where a small heating command in freezing weather may be a minimum position, not a demand."""
    is_freezing = trend[points.OUTDOOR_AIR_TEMP] < FREEZE_PROTECTION_TEMP_C
    return is_freezing & (trend[points.HEATING_VALVE_COMMAND] <= MAX_PROTECTIVE_COMMAND)
