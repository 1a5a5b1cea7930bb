"""Chooses the points to plot for a fault and for a machine, from the equipment registry."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from portfolio.core.equipment import Equipment, Point
from portfolio.core.findings import FaultRef, Method
from portfolio.core.timeseries import FloatArray, Trend
from portfolio.core.units import Unit
from portfolio.reporting.formatter import Formatter, format_heading
from portfolio.reporting.plot_data import CORRECTED, EXPECTED, MEASURED, SECONDARY_STYLES, Figure, Line, Panel
from portfolio.reporting.titles import find_fault_type
from portfolio.storage.results.queries import stream_series_days

# Points of these quantities share a panel. The panels are drawn in this order.
PANEL_TITLES = {
    "temperature": "Temperature",
    "fraction": "Commands",
    "state": "Status",
    "pressure": "Pressure",
    "flow": "Flow",
}
PANEL_HEIGHTS = {"Temperature": 260, "Status": 90}  # pixels
DEFAULT_PANEL_HEIGHT, PRIMARY_PANEL_HEIGHT = 150, 270
MAX_DEFAULT_INPUTS = 3  # commands plotted with a sensor that declares no related points


def select_plot_points(machine: Equipment, ref: FaultRef) -> tuple[str | None, list[str]]:
    """Return the sensor in which a fault is most visible, if any, and the other mapped points to plot."""
    fault_type = find_fault_type(machine, ref)
    declared = [ref.component, f"{ref.component}_command", *(fault_type.plot_points if fault_type else ())]
    names = [name for name in declared if name in machine.points] or list(machine.sensors[:1])
    sensor = next((name for name in names if machine.points[name].role == "sensor"), None)
    spec = machine.type.points.get(sensor or "")
    if spec and spec.related_points:
        names += [name for name in spec.related_points if name in machine.points]
    if len(set(names)) == 1:
        inputs = [name for name, point in machine.points.items() if point.role in ("command", "running")]
        names += inputs[:MAX_DEFAULT_INPUTS]
    return sensor, [name for name in dict.fromkeys(names) if name != sensor]


def build_fault_figure(
    connection: Connection,
    formatter: Formatter,
    machine: Equipment,
    trend: Trend,
    fault: Row[Any],
    spans: Sequence[Row[Any]],
    days: tuple[date, date],
) -> Figure:
    """Plot a fault's main sensor against its expected value, above the points that relate to the fault."""
    sensor, names = select_plot_points(machine, FaultRef(fault.component, fault.fault))
    panels = []
    if sensor:
        panel_key = _get_panel_key(formatter, machine, sensor)
        overlaid = [name for name in names if _get_panel_key(formatter, machine, name) == panel_key]
        overlaid = overlaid[: len(SECONDARY_STYLES)]
        names = [name for name in names if name not in overlaid]
        model_series = _load_model_series(connection, machine, trend, sensor, days)
        if fault.kind not in ("sensor", "mechanical") and fault.fault != "unexplained_change":
            model_series["expected"][:] = np.nan  # a rule's finding does not rest on the model
        lines = [
            Line("Measured", trend[sensor], MEASURED),
            Line("Expected", model_series["expected"], EXPECTED),
        ]
        if fault.kind == "mechanical" and not np.isfinite(model_series["expected"]).any():
            lines += _build_command_estimate(machine, trend, sensor)
        lines += [Line("Corrected", model_series["corrected"], CORRECTED), *_build_lines(trend, overlaid)]
        panels.append(
            Panel(format_heading(sensor), panel_key[1], lines, model_series["band"], PRIMARY_PANEL_HEIGHT)
        )
    panels += _build_panels(formatter, machine, trend, names)
    shaded = _list_intervals(span for span in spans if span.machine == machine.id and not span.presumed)
    return Figure(trend, machine.timezone, panels, shaded, int(fault.start_time.timestamp()))


def build_equipment_figure(
    formatter: Formatter, machine: Equipment, trend: Trend, spans: Sequence[Row[Any]]
) -> Figure:
    """Plot all of a machine's points. Shading marks the `spans` of faults, not those of opportunities."""
    faults = (span for span in spans if span.kind != "opportunity" and span.fault != "unexplained_change")
    panels = _build_panels(formatter, machine, trend, machine.points)
    return Figure(trend, machine.timezone, panels, _list_intervals(faults))


def _list_intervals(spans: Iterable[Row[Any]]) -> list[tuple[int, int]]:
    return [(int(span.start_time.timestamp()), int(span.end_time.timestamp())) for span in spans]


def _build_lines(trend: Trend, names: Iterable[str]) -> list[Line]:
    return [
        Line(format_heading(name), trend[name], style) for name, style in zip(names, cycle(SECONDARY_STYLES))
    ]


def _get_panel_key(formatter: Formatter, machine: Equipment, name: str) -> tuple[str, Unit]:
    """Return the title and the unit of the panel on which the point `name` is drawn."""
    point: Point = machine.points[name]
    is_shared = point.quantity in PANEL_TITLES and (point.quantity, point.role) != ("fraction", "sensor")
    title = PANEL_TITLES[point.quantity] if is_shared else format_heading(name)
    return title, formatter.get_unit(machine.id, name)


def _build_panels(
    formatter: Formatter, machine: Equipment, trend: Trend, names: Iterable[str]
) -> list[Panel]:
    """Group the points `names` by unit, in panels with no more lines than there are styles."""
    groups: dict[tuple[str, Unit], list[str]] = defaultdict(list)
    for name in names:
        groups[_get_panel_key(formatter, machine, name)].append(name)
    order = {title: index for index, title in enumerate(PANEL_TITLES.values())}
    return [
        Panel(
            title,
            unit,
            _build_lines(trend, part.tolist()),
            height=PANEL_HEIGHTS.get(title, DEFAULT_PANEL_HEIGHT),
        )
        for (title, unit), group in sorted(groups.items(), key=lambda item: order.get(item[0][0], len(order)))
        for part in np.array_split(group, ceil(len(group) / len(SECONDARY_STYLES)))
    ]


def _load_model_series(
    connection: Connection, machine: Equipment, trend: Trend, sensor: str, days: tuple[date, date]
) -> dict[str, FloatArray]:
    """Return the stored `expected`, `band` and `corrected` values of `sensor`, on the grid of `trend`."""
    columns: dict[str, FloatArray] = {
        name: np.full(len(trend), np.nan) for name in ("expected", "band", "corrected")
    }
    for series, correction in stream_series_days(connection, machine.id, *days):
        if series.point == sensor and series.step == trend.step:
            indexes = (series.start - trend.start) // trend.step + np.arange(len(series.expected))
            is_inside = (indexes >= 0) & (indexes < len(trend))
            corrected = np.full(len(indexes), np.nan)
            if correction:
                corrected = np.where(correction.method == Method.MEASURED, np.nan, correction.corrected)
            for name, values in zip(columns, (series.expected, series.band, corrected), strict=True):
                columns[name][indexes[is_inside]] = values[is_inside]
    return columns


def _build_command_estimate(machine: Equipment, trend: Trend, sensor: str) -> list[Line]:
    estimate_from_commands = machine.type.estimate_from_commands
    if not estimate_from_commands or not (estimate := estimate_from_commands(machine, trend, sensor)):
        return []
    is_running = machine.type.compute_run_state(machine, trend) == 1
    return [Line(estimate[0], np.where(is_running, estimate[1], np.nan), EXPECTED)]
