"""Properties of moist air at sea-level pressure (ASHRAE Handbook, Fundamentals, chapter 1)."""

import numpy as np

from portfolio.core.timeseries import FloatArray

ATMOSPHERIC_PRESSURE_PA = 101_325.0
MOLAR_MASS_RATIO = 0.621945  # of water vapour to dry air
DRY_AIR_SPECIFIC_HEAT_KJ_PER_KG_K = 1.006
VAPOUR_SPECIFIC_HEAT_KJ_PER_KG_K = 1.86
LATENT_HEAT_KJ_PER_KG = 2501.0


def compute_humidity_ratio(temperature: FloatArray, relative_humidity: FloatArray | float) -> FloatArray:
    """Return kg of water per kg of dry air, from `temperature` (°C) and `relative_humidity` (0 to 1)."""
    # The Magnus formula with the coefficients of Alduchov and Eskridge (1996): within 0.4% up to 50 °C.
    saturation_pressure = 610.94 * np.exp(17.625 * temperature / (temperature + 243.04))
    vapour_pressure = relative_humidity * saturation_pressure
    return MOLAR_MASS_RATIO * vapour_pressure / (ATMOSPHERIC_PRESSURE_PA - vapour_pressure)


def compute_enthalpy(temperature: FloatArray, relative_humidity: FloatArray | float) -> FloatArray:
    """Return kJ per kg of dry air, from `temperature` (°C) and `relative_humidity` (0 to 1)."""
    vapour_enthalpy = LATENT_HEAT_KJ_PER_KG + VAPOUR_SPECIFIC_HEAT_KJ_PER_KG_K * temperature
    humidity_ratio = compute_humidity_ratio(temperature, relative_humidity)
    return DRY_AIR_SPECIFIC_HEAT_KJ_PER_KG_K * temperature + humidity_ratio * vapour_enthalpy
