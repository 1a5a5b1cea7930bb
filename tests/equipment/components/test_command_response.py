"""Feedbacks, statuses and duct pressure that do not follow what is commanded."""

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.equipment.components.rules.command_mismatch import COMMAND_MISMATCH_RULE
from portfolio.equipment.components.rules.duct_pressure import DUCT_PRESSURE_RULE
from tests.support.rule_runner import run_rule
from tests.support.synthetic_trends import between, build_ahu, build_days

DAYTIME = between(7, 18)


def describe(rule, *daily_columns, step=300):
    """Return the descriptions of the last day's findings."""
    daily_columns = [{p.SUPPLY_FAN_STATUS: DAYTIME, **columns} for columns in daily_columns]
    result = run_rule(rule, build_ahu(daily_columns[0]), build_days(daily_columns, step))[-1]
    return [finding.why for finding in result.findings]


@pytest.mark.parametrize("step", [60, 900, 3600])
@pytest.mark.parametrize(
    ("feedback", "expected"),
    [
        (0.1, ["For 4 h, the cooling valve was 10% open against a command of 90%."]),
        (lambda hour: 0.9 * between(12.1, 16.1)(hour), []),  # stroke time
        (lambda hour: 0.2 + 0.72 * between(12, 16)(hour), []),  # 2 to 10 V
        (np.nan, []),
    ],
)
def test_feedback_is_compared_with_its_command(feedback, expected, step):
    columns = {
        p.COOLING_VALVE_COMMAND: lambda hour: 0.9 * between(12, 16)(hour),
        p.COOLING_VALVE_FEEDBACK: feedback,
    }
    assert describe(COMMAND_MISMATCH_RULE, columns, step=step) == expected


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0, ["For 11 h, the supply fan was commanded on and its status was off."]),
        (between(7, 21), ["For 3 h, the supply fan was commanded off and its status was on."]),
        (between(7.05, 18.05), []),
    ],
)
def test_fan_status_is_compared_with_its_command(status, expected):
    assert (
        describe(COMMAND_MISMATCH_RULE, {p.SUPPLY_FAN_COMMAND: DAYTIME, p.SUPPLY_FAN_STATUS: status})
        == expected
    )


def test_fan_speed_is_a_start_command_only_if_it_falls_when_the_fan_stops():
    normal, constant = {p.SUPPLY_FAN_SPEED: lambda hour: 0.7 * DAYTIME(hour)}, {p.SUPPLY_FAN_SPEED: 0.7}
    assert len(describe(COMMAND_MISMATCH_RULE, normal, normal | {p.SUPPLY_FAN_STATUS: 0})) == 1
    assert describe(COMMAND_MISMATCH_RULE, constant, constant) == []


def test_compressor_status_is_compared_with_the_cooling_command():
    columns = {p.COOLING_VALVE_COMMAND: between(12, 16), p.COMPRESSOR_STATUS: between(12, 13)}
    expected = ["For 3 h, the compressor was commanded on and its status was off."]
    assert describe(COMMAND_MISMATCH_RULE, columns) == expected


@pytest.mark.parametrize("step", [60, 900, 3600])
@pytest.mark.parametrize(
    ("pressure", "speed", "is_reported"),
    [(200, 0.6, True), (400, 0.6, True), (260, 0.6, False), (260, 1, True), (290, 1, False)],
)
def test_duct_pressure_tolerance_is_tighter_at_full_speed(pressure, speed, is_reported, step):
    columns = {
        p.DUCT_STATIC_PRESSURE: lambda hour: pressure * DAYTIME(hour),
        p.DUCT_STATIC_PRESSURE_SETPOINT: 300,
        p.SUPPLY_FAN_SPEED: speed,
    }
    descriptions = describe(DUCT_PRESSURE_RULE, columns, step=step)
    assert [f"averaged {pressure} Pa, against a set point of 300 Pa" in why for why in descriptions] == [
        True
    ] * is_reported
