"""Air handlers whose every sample is given, as a constant or as a function of the local hour."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from portfolio.core.equipment import Equipment, Point
from portfolio.core.timeseries import LOOKBACK_SECONDS, DayWindow, Trend, get_day_bounds
from portfolio.equipment.components.points import AHU_POINTS

TIMEZONE = "America/Chicago"
TUESDAY = date(2026, 1, 13)


def build_ahu(columns, **options):
    coils = tuple(coil for coil in ("cooling", "heating") if f"{coil}_valve_command" in columns)
    points = {name: Point(AHU_POINTS[name].role, AHU_POINTS[name].quantity) for name in columns}
    return Equipment("library", "ahu1", "ahu", TIMEZONE, points, coils, **options)


def build_day(columns, step=300, day=TUESDAY):
    """Each column is a constant or a function of the local hour, which is negative in the lookback."""
    start, end = get_day_bounds(day, TIMEZONE)
    times = np.arange(start - LOOKBACK_SECONDS, end, step)
    local = pd.to_datetime(times, unit="s", utc=True).tz_convert(TIMEZONE).tz_localize(None)
    hour = ((local - pd.Timestamp(day)) / pd.Timedelta(hours=1)).to_numpy()
    values = [np.broadcast_to(v(hour) if callable(v) else v, len(hour)) for v in columns.values()]
    trend = Trend(int(times[0]), step, tuple(columns), np.column_stack(values).astype(np.float32))
    return DayWindow(day, start, end, trend)


def build_days(daily_columns, step=300):
    """Build consecutive days from TUESDAY, one for each item of `daily_columns`."""
    return [
        build_day(columns, step, TUESDAY + timedelta(index)) for index, columns in enumerate(daily_columns)
    ]


def between(start_hour, end_hour):
    return lambda hour: (hour % 24 >= start_hour) & (hour % 24 < end_hour)
