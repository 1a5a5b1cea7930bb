"""A rescaled command is told from a stuck actuator."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from portfolio.core.timeseries import DayWindow
from portfolio.equipment.components.rules.signal_range import SIGNAL_RANGE_RULE
from portfolio.equipment.components.signal_range import (
    COMMANDS,
    COOLING,
    DAMPER,
    FAN,
    HEATING,
    infer_signal_ranges,
)
from portfolio.simulate import Fault, Unit, simulate
from tests.support.rule_runner import run_rule

WINTER, SUMMER, DAY_COUNT = date(2026, 1, 12), date(2026, 7, 13), 3
FIRST_DAY_IN_USE = {DAMPER: WINTER, HEATING: WINTER, COOLING: SUMMER}
REAL_FAULTS = [
    *(
        Fault(component, "stuck", magnitude=position)
        for component in ("outdoor_damper", "cooling_valve", "heating_valve")
        for position in (0, 0.4, 1)
    ),
    Fault("chilled_water", "unavailable"),
    Fault("hot_water", "unavailable"),
    Fault("heating_valve", "simultaneous_heating_cooling", magnitude=0.2),
    Fault("heating_valve", "simultaneous_heating_cooling", magnitude=1),
    Fault("schedule", "unoccupied_running"),
]


@pytest.fixture(scope="module")
def runs():
    """By first day: a healthy unit, and then one for each of `REAL_FAULTS`."""
    units = [
        Unit(f"b/ahu{index}", kind="single_zone", faults=faults)
        for index, faults in enumerate([(), *((fault,) for fault in REAL_FAULTS)])
    ]
    return {first: simulate(units, first, DAY_COUNT, step=900, seed=0) for first in (WINTER, SUMMER)}


def replace_point(trend, name, values):
    changed = trend.values.copy()
    changed[:, trend.points.index(name)] = values
    return replace(trend, values=changed)


def list_daily_findings(machine, trend, first):
    dates = (first + timedelta(index) for index in range(DAY_COUNT))
    days = [DayWindow.from_trend(trend, day, machine.timezone) for day in dates]
    return [result.findings for result in run_rule(SIGNAL_RANGE_RULE, machine, days)]


def declare_percent(machine, name, signal_range=None):
    point = replace(machine.points[name], units="percent", signal_range=signal_range)
    return replace(machine, points=machine.points | {name: point})


@pytest.mark.parametrize("limits", [(100, 0), (2, 10), (10, 2), (4, 20), (3, 15), (15, 3)], ids=str)
@pytest.mark.parametrize("name", FIRST_DAY_IN_USE)
def test_a_rescaled_command_is_reported_with_its_range(runs, name, limits):
    (closed, opened), first = limits, FIRST_DAY_IN_USE[name]
    machine, trend = declare_percent(runs[first][0].machine, name), runs[first][0].trend
    rescaled = replace_point(trend, name, (closed + (opened - closed) * trend[name]) / 100)
    for [finding] in list_daily_findings(machine, rescaled, first):
        assert (finding.kind, finding.component, finding.fault) == ("data", name, "signal_range")
        assert f"signal_range = [{closed}, {opened}]" in finding.why


@pytest.mark.parametrize("first", [WINTER, SUMMER])
def test_healthy_and_truly_faulty_units_are_not_reported(runs, first):
    for run in runs[first]:
        assert list_daily_findings(run.machine, run.trend, first) == [()] * DAY_COUNT, run.faults[:1]


def test_a_wrongly_configured_range_is_corrected_in_exported_values(runs):
    run = runs[WINTER][0]
    machine = declare_percent(run.machine, HEATING, (10, 2))
    [finding] = list_daily_findings(
        machine, replace_point(run.trend, HEATING, 1 - run.trend[HEATING]), WINTER
    )[0]
    assert "signal_range = [2, 10]" in finding.why


def test_an_idle_floor_is_reported_only_without_a_fan_status(runs):
    machine, trend = declare_percent(runs[SUMMER][0].machine, FAN), runs[SUMMER][0].trend
    trend = replace_point(trend, FAN, np.maximum(trend[FAN], 0.2))
    assert list_daily_findings(machine, trend, SUMMER) == [()] * DAY_COUNT
    [finding] = list_daily_findings(machine, replace_point(trend, "supply_fan_status", np.nan), SUMMER)[0]
    assert "signal_range = [20, 100]" in finding.why


def test_ranges_are_inferred_from_raw_values(runs):
    trend = runs[SUMMER][0].trend
    for name in COMMANDS:
        trend = replace_point(trend, name, 100 * trend[name])
    assert infer_signal_ranges(trend) == {}
    for name in (DAMPER, COOLING, HEATING):
        trend = replace_point(trend, name, 2 + 0.08 * trend[name])
    assert infer_signal_ranges(trend) == dict.fromkeys((DAMPER, COOLING, HEATING), (2, 10))
