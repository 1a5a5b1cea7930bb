"""Numbers as they appear in a fault's description."""

from typing import SupportsFloat

from portfolio.core.equipment import Point

UNIT_SYMBOLS = {"temperature": "°C", "pressure": "Pa", "flow": "m³/s"}


def format_reading(point: Point, value: float, difference: bool = False) -> str:
    """Format `value`, given in stored units. With `difference`, a temperature is written in K."""
    if point.quantity == "temperature":
        return f"{value:.1f} {'K' if difference else '°C'}"
    if point.quantity == "fraction":
        return f"{value:.0%}"
    number = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number} {UNIT_SYMBOLS.get(point.quantity, point.units or '')}".strip()


def format_duration(seconds: SupportsFloat) -> str:
    """Format a duration in minutes if it rounds to less than an hour, and in hours otherwise."""
    minutes = float(seconds) / 60
    return f"{minutes:.0f} min" if round(minutes) < 60 else f"{round(minutes / 60, 1):g} h"
