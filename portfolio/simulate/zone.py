"""The heat balance of a zone. Heat flows are in K at design air flow."""

from portfolio.core.timeseries import FloatArray
from portfolio.simulate.ahu.physics import ROOM_TEMP
from portfolio.simulate.design import Design
from portfolio.simulate.weather import Weather

UNOCCUPIED_GAIN_FRACTION = 0.2
MASS_CONDUCTANCE = 0.5  # between the zone and the building's mass, relative to design air flow


def compute_zone_gains(
    design: Design, weather: Weather, internal_gains: FloatArray, occupancy: FloatArray
) -> FloatArray:
    """Return the terms that do not depend on the zone's temperature, with shape (time, unit)."""
    return (
        internal_gains * (UNOCCUPIED_GAIN_FRACTION + (1 - UNOCCUPIED_GAIN_FRACTION) * occupancy)
        + design.solar_gains * weather.sun
        + design.envelope * weather.outdoor_temp
    )


def compute_zone_load(design: Design, gains: FloatArray, zone_temp: FloatArray) -> FloatArray:
    """Return the net heat into the zone from everything but its supply air."""
    return gains - design.envelope * zone_temp + MASS_CONDUCTANCE * (ROOM_TEMP - zone_temp)
