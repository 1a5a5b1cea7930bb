from dataclasses import replace
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.core.findings import FaultRef
from portfolio.equipment.components.rules.schedule import SCHEDULE_RULE
from portfolio.simulate import Fault, Unit, simulate
from tests.support.rule_runner import run_rule
from tests.support.synthetic_trends import TIMEZONE, TUESDAY, between, build_ahu, build_day, build_days

OFFICE_HOURS = (((7 * 60, 18 * 60),),) * 5 + ((), ())
BASE = {p.RETURN_AIR_TEMP: 22, p.OUTDOOR_DAMPER_COMMAND: 0.2, p.COOLING_VALVE_COMMAND: 0.3}


def evaluate(fan_status, step=300, schedule=OFFICE_HOURS, day=TUESDAY, sensitivity=1, features=(), **columns):
    columns = {p.SUPPLY_FAN_STATUS: fan_status, **BASE, **columns}
    machine = build_ahu(columns, schedule=schedule, sensitivity=sensitivity, features=features)
    return run_rule(SCHEDULE_RULE, machine, [build_day(columns, step, day)])[0]


def detect(*arguments, **options):
    return list(evaluate(*arguments, **options).findings)


def summarize(findings):
    def format_time(instant):
        return f"{datetime.fromtimestamp(instant, ZoneInfo(TIMEZONE)):%H:%M}"

    return [(finding.fault, format_time(finding.start), format_time(finding.end)) for finding in findings]


@pytest.mark.parametrize("step", [60, 300, 900, 1800, 3600])
@pytest.mark.parametrize("uses_point", [False, True])
@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [
        (7, 18, []),
        (6, 18, []),  # a pre-occupancy purge
        (4, 18, [("early_start", "04:00", "07:00")]),
        (7, 18.25, []),  # a run-on timer
        (7, 17.6, []),  # an optimal stop
        (7, 20, [("late_setback", "18:00", "20:00")]),
        (7, 17, [("early_setback", "17:00", "18:00")]),
        (1, 18, [("unoccupied_running", "01:00", "07:00")]),
        (0, 24, [("unoccupied_running", "00:00", "07:00"), ("unoccupied_running", "18:00", "00:00")]),
        (0, 0, []),  # a holiday
    ],
)
def test_running_hours_are_compared_with_occupancy(step, uses_point, start, stop, expected):
    occupancy = {"schedule": None, p.OCCUPIED: between(7, 18)} if uses_point else {}
    assert summarize(detect(between(start, stop), step, **occupancy)) == expected


def test_description_gives_time_and_duration():
    (late,), (early,) = detect(between(7, 20.5)), detect(between(7, 16))
    assert late.why == "The fan ran on for 2.5 h after occupancy ended at 18:00."
    assert early.why == "The fan stopped at 16:00, 2 h before occupancy ended."
    assert early.impact.hours_off_setpoint == 2


@pytest.mark.parametrize(
    "columns",
    [
        {p.OUTDOOR_DAMPER_COMMAND: lambda hour: 0.2 * (hour >= 7)},
        {p.RETURN_AIR_TEMP: lambda hour: np.minimum(15 + hour, 22)},
        {p.OUTDOOR_DAMPER_COMMAND: 1},
        {p.COOLING_VALVE_COMMAND: 0},
        {p.OUTDOOR_DAMPER_COMMAND: lambda hour: 0.3 + hour / 50},
    ],
)
def test_optimal_start_is_accepted(columns):
    assert detect(between(4, 18), **columns) == []


def test_occupied_mode_before_the_schedule_is_an_early_start():
    (finding,) = detect(between(6, 18), occupied=between(6, 18))
    assert (finding.fault, finding.why) == (
        "early_start",
        "The fan started at 06:00, 1 h before occupancy began.",
    )


@pytest.mark.parametrize(("start_hours", "expected"), [((4, 4, 4), [0, 0, 1]), ((4, 4.5, 3.5), [0, 0, 0])])
def test_ambiguous_early_start_is_reported_if_its_time_is_fixed(start_hours, expected):
    days = [
        BASE | {p.SUPPLY_FAN_STATUS: between(hour, 18), p.COOLING_VALVE_COMMAND: 0} for hour in start_hours
    ]
    results = run_rule(SCHEDULE_RULE, build_ahu(days[0], schedule=OFFICE_HOURS), build_days(days))
    assert [len(result.findings) for result in results] == expected


def test_sensitivity_scales_the_tolerance():
    assert detect(between(7, 19), sensitivity=0.5) == []
    assert summarize(detect(between(7, 18.5), sensitivity=2)) == [("late_setback", "18:00", "18:30")]


def test_schedule_overrides_the_occupied_point():
    assert summarize(detect(between(7, 21), occupied=between(7, 21))) == [("late_setback", "18:00", "21:00")]


def test_rule_is_skipped_if_occupancy_is_unknown():
    result = evaluate(1, schedule=None)
    assert (result.findings, result.applicable_seconds, result.skip_reason) == (
        (),
        {},
        "occupancy is unknown",
    )


def test_late_setback_keeps_its_type_past_midnight():
    evenings = (((7 * 60, 22 * 60),),) * 7
    findings = detect(lambda hour: ~between(1, 7)(hour), schedule=evenings)
    assert summarize(findings) == [("late_setback", "00:00", "01:00"), ("late_setback", "22:00", "00:00")]


@pytest.mark.parametrize("day", [date(2026, 3, 8), date(2026, 11, 1)])
def test_schedule_follows_daylight_saving(day):
    assert detect(between(7, 18), schedule=OFFICE_HOURS[:1] * 7, day=day) == []


@pytest.mark.parametrize("return_temp", [16, 29])
def test_holding_setback_is_accepted_only_with_the_damper_closed(return_temp):
    assert detect(1, return_air_temp=return_temp, outdoor_damper_command=0) == []
    assert {finding.fault for finding in detect(1, return_air_temp=return_temp)} == {"unoccupied_running"}


def test_saturated_cooling_does_not_justify_night_running():
    findings = detect(1, cooling_valve_command=1, outdoor_damper_command=0)
    assert {finding.fault for finding in findings} == {"unoccupied_running"}


@pytest.mark.parametrize(
    ("feature", "outdoor_temp", "damper"), [("night_purge", 14, 1), ("freeze_protection", -8, 0)]
)
def test_night_mode_is_inferred_if_the_fan_starts_for_it(feature, outdoor_temp, damper):
    columns = {p.OUTDOOR_AIR_TEMP: outdoor_temp, p.OUTDOOR_DAMPER_COMMAND: damper, p.COOLING_VALVE_COMMAND: 0}
    assert detect(between(0.5, 18), **columns) == []
    assert detect(between(0.5, 18), **columns | {p.OUTDOOR_AIR_TEMP: 23}) != []
    assert detect(1, **columns) != []
    assert detect(1, features=(feature,), **columns) == []


def test_night_cycling_is_accepted():
    assert detect(lambda hour: between(7, 18)(hour) | (hour % 2 >= 1)) == []


def test_missing_data_is_not_a_stop():
    assert detect(lambda hour: np.where(hour % 24 < 15, between(7, 18)(hour), np.nan)) == []


def test_short_gaps_do_not_hide_a_fault():
    findings = detect(lambda hour: np.where(np.arange(len(hour)) % 7 == 3, np.nan, between(7, 21)(hour)))
    assert [finding.fault for finding in findings] == ["late_setback"]


def test_occupied_point_is_ignored_if_the_status_log_is_wrong():
    columns = {p.DUCT_STATIC_PRESSURE: lambda hour: (300 + hour) * between(7, 18)(hour), p.OCCUPIED: 0}
    assert detect(0, schedule=None, **columns) == []
    (finding,) = detect(between(7, 18), schedule=None, **columns)
    assert (finding.fault, finding.alternative) == ("unoccupied_running", FaultRef("occupied", "dropout"))


@pytest.mark.parametrize("step", [300, 900])
def test_simulated_setback_faults_are_detected(step):
    healthy = [Unit(f"b{n}/a", climate=3 * n, optimal_start=True, night_cycling=True) for n in range(8)]
    variants = [(), *((Fault("schedule", name, magnitude=1),) for name in ("late_setback", "early_setback"))]
    units = [replace(unit, faults=faults) for unit in healthy for faults in variants]
    for unit, run in zip(units, simulate(units, TUESDAY - timedelta(1), 2, step), strict=True):
        (result,) = run_rule(SCHEDULE_RULE, run.machine, [run.day(TUESDAY)])
        assert [finding.fault for finding in result.findings] == [fault.fault for fault in unit.faults]
