"""Reads a machine's stored telemetry back as rows."""

from collections.abc import Iterator
from datetime import date, datetime
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import get_day_bounds, to_shortest_float64
from portfolio.storage.telemetry.cube_store import CubeStore


def iter_stored_rows(
    cubes: CubeStore, machine: Equipment, first_day: date | None = None, last_day: date | None = None
) -> Iterator[list[Any]]:
    """Yield the local time and each point's value or None, for every time step that has any value."""
    timezone = ZoneInfo(machine.timezone)
    days = [day for day in cubes.list_days(machine) if (first_day or day) <= day <= (last_day or day)]
    for _, month_days in groupby(days, lambda day: (day.year, day.month)):
        bounds = [get_day_bounds(day, machine.timezone) for day in month_days]
        if (trend := cubes.read(machine, bounds[0][0], bounds[-1][1])) is None:
            continue
        has_data = ~np.isnan(trend.values).all(axis=1)
        values = trend.values[has_data]
        rows = np.where(np.isnan(values), None, to_shortest_float64(values))  # type: ignore[call-overload]
        for time, row in zip(trend.times[has_data].tolist(), rows.tolist(), strict=True):
            yield [datetime.fromtimestamp(time, timezone), *row]
