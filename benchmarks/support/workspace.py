"""A throwaway workspace with default settings, for machines whose telemetry is already in memory."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np
import tomlkit

from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import DayWindow, Trend
from portfolio.equipment.components.points import AHU_POINTS
from portfolio_workers import Portfolio

# A machine, its telemetry, and its baseline: None leaves the choice to the product.
EquipmentEntry = tuple[Equipment, Iterable[Trend], Iterable[DayWindow] | None]


@contextmanager
def create_workspace(entries: Mapping[str, EquipmentEntry], **settings: object) -> Iterator[Portfolio]:
    """Each key is the "building/machine" under which its entry is stored."""
    entries = {name: (machine, list(trends), days) for name, (machine, trends, days) in entries.items()}
    buildings: dict[str, dict] = {}
    for name, (machine, trends, baseline) in entries.items():
        building, unit = name.split("/")
        site = buildings.setdefault(building, {"timezone": machine.timezone, "equipment": {}})
        site["equipment"][unit] = build_equipment_table(machine, trends[0].step, baseline)
    with TemporaryDirectory() as folder:
        Path(folder, "portfolio.toml").write_text(tomlkit.dumps({"buildings": buildings}), encoding="utf-8")
        with Portfolio(folder, **{"database_url": None, "store_url": None} | settings) as portfolio:
            for name, (_, trends, _) in entries.items():
                for trend in trends:
                    portfolio.cubes.write(portfolio.config.get_machine(name), trend)
            yield portfolio


def raise_on_failure(outcome) -> None:
    if outcome.failures:
        raise RuntimeError(outcome.failures)


def build_equipment_table(
    machine: Equipment, step: int, baseline: Iterable[DayWindow] | None
) -> dict[str, object]:
    points = {
        name: {"column": name}
        | ({"units": point.units} if point.units else {})
        | ({} if name in AHU_POINTS or point.role == "sensor" else {"role": point.role})
        for name, point in machine.points.items()
    }
    table: dict[str, object] = {"kind": machine.kind, "step": f"{step}s", "points": points}
    if machine.design_air_flow:
        table["design_air_flow"] = f"{machine.design_air_flow} m3/s"
    if baseline is not None:
        table["baseline"] = [_format_time_range(day.without_lookback, machine.timezone) for day in baseline]
    return table


def _format_time_range(trend: Trend, timezone: str) -> list[str]:
    logged = trend.times[np.isfinite(trend.values).any(axis=1)]
    return [f"{datetime.fromtimestamp(logged[i], ZoneInfo(timezone)):%Y-%m-%d %H:%M}" for i in (0, -1)]
