"""Shared inputs of the simulator's tests."""

from dataclasses import replace
from datetime import date

from portfolio.simulate import Unit, simulate

SUMMER, SPRING, WINTER = date(2026, 7, 14), date(2026, 4, 14), date(2026, 1, 13)  # Tuesdays
UNIT = Unit("library/ahu1")


def simulate_day(day, step=300, **options):
    return simulate([replace(UNIT, **options)], day, 1, step)[0]


def simulate_pair(*faults, day=SUMMER, step=300, **options):
    """Return one day of a unit without `faults`, and with them."""
    unit = replace(UNIT, **options)
    return simulate([unit, replace(unit, faults=faults)], day, 1, step)


def get_midday(trend, point):
    """Return the samples from 10:00 to 16:00."""
    return trend[point][len(trend) * 10 // 24 : len(trend) * 16 // 24]
