"""Tests whether raw values can be a given point in a given unit.

These tests find a wrong mapping, which affects most of a column. A failed sensor is left to the analysis.
"""

from dataclasses import dataclass

import numpy as np

from portfolio.core import points
from portfolio.core.timeseries import FloatArray
from portfolio.core.units import CELSIUS, FAHRENHEIT, FRACTION, KELVIN, PASCAL, PERCENT, Unit
from portfolio.equipment.registry import EQUIPMENT_TYPES
from portfolio.ingest.sources.quality import split_words

STANDARD_POINTS = {name for equipment_type in EQUIPMENT_TYPES.values() for name in equipment_type.points}
OUTDOOR_POINTS = (points.OUTDOOR_AIR_TEMP, points.WEATHER_TEMP)

MAX_FRACTION = 1.5  # a fraction's feedback may overshoot 1, but not by this much
MAX_PERCENT = 110
MIN_DISTINCT_FRACTIONS = 12  # a percentage with one decimal has only 11 values from 0 to 1
KELVIN_RANGE = (250, 320)  # of air
MAX_AIR_CELSIUS, MAX_HEATED_AIR_CELSIUS, MAX_OUTDOOR_CELSIUS, MAX_AIR_FAHRENHEIT = 45, 50, 60, 130
PASCAL_RANGE = (25, 3000)  # of duct pressure; no duct reaches 25 inH₂O

_TEMPERATURE_WORDS = {"temp", "temperature", "tmp", "sat", "dat", "mat", "rat", "oat"}
_ACTUATOR_WORDS = {
    "valve",
    "vlv",
    "damper",
    "dmpr",
    "dpr",
    "speed",
    "spd",
    "ccv",
    "hcv",
    "chwv",
    "hwv",
    "oad",
}
_COMMAND_WORDS = {"command", "cmd", "control", "ctrl", "signal", "output", "position", "pos", "loop"}


@dataclass(frozen=True)
class Mismatch:
    """What a column looks like instead."""

    description: str
    unit: Unit | None = None  # set if it is the right point in another unit


def detect_mismatch(point: str, unit: Unit, values: FloatArray, column: str = "") -> Mismatch | None:
    """Return what the finite raw `values` of `column` look like, if not like `point` in `unit`."""
    if not len(values):
        return None
    if point not in STANDARD_POINTS:
        is_percent = unit == FRACTION and MAX_FRACTION < np.median(values) <= 100
        return Mismatch("percent", PERCENT) if is_percent else None
    words = split_words(column)
    has_actuator_name, has_temperature_name = bool(words & _ACTUATOR_WORDS), bool(words & _TEMPERATURE_WORDS)
    if unit.quantity == "fraction":
        if has_temperature_name and not (has_actuator_name or words & _COMMAND_WORDS):
            return Mismatch("a temperature")
        return _detect_fraction_mismatch(point, unit, values)
    if unit.quantity == "temperature":
        if _is_actuator_signal(point, unit, values, has_actuator_name and not has_temperature_name):
            return Mismatch("a valve, damper or speed")
        return _detect_temperature_scale(point, unit, values)
    if unit.name == "inH2O" and PASCAL_RANGE[0] < np.percentile(values, 75) < PASCAL_RANGE[1]:
        return Mismatch("Pa", PASCAL)
    return None


def is_flat(values: FloatArray) -> bool:
    """Return whether at least half of `values` are within 0.2% of one value, as for a railed sensor."""
    median = np.median(values)
    return bool(np.mean(np.abs(values - median) <= 0.002 * abs(median)) >= 0.5)


def guess_unit(quantity: str, values: FloatArray) -> str | None:
    """Return the name of the most likely unit of an air handler's point with the raw `values`."""
    median, high = np.percentile(values, [50, 98]) if len(values) else (np.nan, np.nan)
    guesses = {
        "temperature": "K" if median > KELVIN_RANGE[0] else "degC" if high < MAX_AIR_CELSIUS else "degF",
        "fraction": "fraction" if 0 < high <= 1 else "percent",
        "pressure": "Pa" if high > PASCAL_RANGE[0] else "inH2O",
        "flow": "m3/s" if high < 100 else "cfm",  # 100 m³/s exceeds the largest air handler
    }
    return guesses.get(quantity)


def _detect_fraction_mismatch(point: str, unit: Unit, values: FloatArray) -> Mismatch | None:
    fractions = unit.to_stored(values)
    is_too_high = fractions > MAX_FRACTION
    is_percent = (values > MAX_FRACTION) & (values <= MAX_PERCENT)
    if is_too_high.mean() > 0.02 and is_too_high.mean() < is_percent.mean() + 0.02:
        return Mismatch("percent", PERCENT)
    if is_too_high.mean() > 0.5:
        return Mismatch("something other than a position or a speed")
    if unit == PERCENT and values.max() < MAX_FRACTION:
        # A closed valve's feedback may rest near 1%, but it does not modulate there, and no fan runs there.
        modulates = values.max() >= 0.5 and len(np.unique(values)) >= MIN_DISTINCT_FRACTIONS
        runs = point == points.SUPPLY_FAN_SPEED and np.mean((values > 0.2) & (values < 1)) > 0.2
        if (modulates and values.max() <= MAX_PERCENT / 100) or runs:
            return Mismatch("a fraction", FRACTION)
    return None


def _is_actuator_signal(point: str, unit: Unit, values: FloatArray, has_actuator_name: bool) -> bool:
    if values.min() < 0 or values.max() > 102:
        return False
    if has_actuator_name or min(np.mean(values == 0), np.mean(values == 100)) > 0.01:
        return True
    if point in OUTDOOR_POINTS:
        return False
    is_fraction = bool(values.max() <= 1 and np.ptp(values) > 0.2)
    return is_fraction or (
        point != points.MIXED_AIR_TEMP and _has_implausible_sweep(unit.to_stored(values[values > 0]))
    )


def _has_implausible_sweep(celsius: FloatArray) -> bool:
    """A failing sensor jumps between a few levels, while a valve passes through a span of over 40 K."""
    if len(np.unique(celsius // 5)) <= 8:
        return False
    low, high = np.percentile(celsius, [5, 95])
    return bool(high - low > 40 and (low < -5 or high > 65))


def _detect_temperature_scale(point: str, unit: Unit, values: FloatArray) -> Mismatch | None:
    low, median, high = np.percentile(values, [2, 50, 98])
    if unit == KELVIN:
        return Mismatch("°C or °F") if median < MAX_AIR_FAHRENHEIT else None
    if KELVIN_RANGE[0] < low < high < KELVIN_RANGE[1]:  # a constant is a railed sensor
        return Mismatch("kelvin", KELVIN)
    if unit == CELSIUS:
        limit = MAX_HEATED_AIR_CELSIUS if point.startswith(("supply", "discharge")) else MAX_AIR_CELSIUS
        has_hot_peaks = (
            point in OUTDOOR_POINTS and MAX_OUTDOOR_CELSIUS < high < MAX_AIR_FAHRENHEIT and median > 20
        )
        if limit < median < MAX_AIR_FAHRENHEIT or has_hot_peaks:
            return Mismatch("°F", FAHRENHEIT)
    # Air indoors does not stay below freezing for a whole file. Values near zero are a failed sensor's.
    is_indoors = point not in (*OUTDOOR_POINTS, points.MIXED_AIR_TEMP)
    freezing = 32 if point == points.RETURN_AIR_TEMP else 30
    if unit == FAHRENHEIT and is_indoors and median > 8 and high < freezing:
        return Mismatch("°C", CELSIUS)
    return None
