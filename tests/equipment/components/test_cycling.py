"""Hunting and short cycling."""

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.equipment.components.rules.hunting import HUNTING_RULE
from portfolio.equipment.components.rules.short_cycling import SHORT_CYCLING_RULE
from tests.support.rule_runner import run_rule
from tests.support.synthetic_trends import between, build_ahu, build_days


def detect(rule, columns, step=300, day_count=1):
    """Return the findings of the last day."""
    columns = {p.SUPPLY_FAN_STATUS: 1, **columns}
    return run_rule(rule, build_ahu(columns), build_days([columns] * day_count, step))[-1].findings


def list_faults(findings):
    return sorted({str(finding.ref) for finding in findings})


def oscillate(amplitude, minutes):
    return lambda hour: 0.5 + amplitude / 2 * np.sin(2 * np.pi * hour * 60 / minutes + 1)


def cycle(on_minutes, off_minutes):
    return lambda hour: np.round(hour * 60) % (on_minutes + off_minutes) < on_minutes


@pytest.mark.parametrize("step", [60, 300, 900])
@pytest.mark.parametrize("minutes", [6.5, 23, 38, 60])
def test_hunting_has_the_same_amplitude_at_any_step(step, minutes):
    commands = {
        p.COOLING_VALVE_COMMAND: oscillate(0.6, minutes),
        p.OUTDOOR_DAMPER_COMMAND: oscillate(0.4, minutes),
    }
    findings = detect(HUNTING_RULE, commands, step)
    assert list_faults(findings) == ["cooling_valve hunting"]
    assert int(findings[0].why.split("by ")[1][:2]) == pytest.approx(60, abs=14)
    assert "outdoor damper" in findings[0].evidence[0]


@pytest.mark.parametrize("step", [60, 300, 900])
@pytest.mark.parametrize(
    "command",
    [
        oscillate(0.1, 23),
        oscillate(0.8, 8 * 60),
        cycle(15, 20),  # one compressor stage
        lambda hour: 0.5 + 0.5 * cycle(20, 15)(hour),  # the second of two stages
        lambda hour: 0.3 + 0.7 * between(9, 9.5)(hour),
        lambda hour: 0.5 + np.random.default_rng(0).normal(0, 0.02, len(hour)),
    ],
)
def test_modulation_and_staging_are_not_hunting(command, step):
    assert detect(HUNTING_RULE, {p.COOLING_VALVE_COMMAND: command}, step, day_count=2) == ()


def test_short_episode_of_hunting_is_reported_when_it_recurs():
    columns = {
        p.COOLING_VALVE_COMMAND: lambda hour: np.where(
            between(9, 12)(hour), oscillate(0.5, 35)(hour), 0.4 + hour / 100
        )
    }
    assert detect(HUNTING_RULE, columns) == ()
    assert list_faults(detect(HUNTING_RULE, columns, day_count=2)) == ["cooling_valve hunting"]


@pytest.mark.parametrize("step", [60, 300])
def test_start_up_transient_is_not_hunting(step):
    def compute_command(hour):
        return np.interp(
            hour % 24, [7, 7.1, 7.25, 7.4, 7.5, 8.2, 8.3, 9.2, 9.3], [0, 1, 0, 1, 0.4, 0.4, 0.6, 0.6, 0.9]
        )

    columns = {p.SUPPLY_FAN_STATUS: between(7, 18), p.OUTDOOR_DAMPER_COMMAND: compute_command}
    assert detect(HUNTING_RULE, columns, step, day_count=2) == ()


def test_valve_that_restarts_with_the_fan_is_not_hunting():
    columns = {p.SUPPLY_FAN_STATUS: cycle(30, 30), p.COOLING_VALVE_COMMAND: lambda hour: hour % 1}
    assert detect(HUNTING_RULE, columns, 60) == ()


@pytest.mark.parametrize("step", [60, 300, 900])
def test_fan_that_trips_and_restarts_is_short_cycling(step):
    (finding,) = detect(SHORT_CYCLING_RULE, {p.SUPPLY_FAN_STATUS: cycle(45, 15)}, step)
    assert str(finding.ref) == "supply_fan short_cycling"
    assert finding.why.startswith("The supply fan restarted 24 times")
    assert finding.why.endswith("after stops of about 15 min.")


@pytest.mark.parametrize(
    "columns",
    [
        {p.OCCUPIED: 0},  # night cycling
        {p.OUTDOOR_DAMPER_COMMAND: 0},
        {p.HEATING_VALVE_COMMAND: cycle(15, 15)},  # a thermostat in auto
        {p.DUCT_STATIC_PRESSURE: 300},  # only the status drops out
    ],
)
def test_intended_or_apparent_fan_cycling_is_accepted(columns):
    assert detect(SHORT_CYCLING_RULE, {p.SUPPLY_FAN_STATUS: cycle(15, 15), **columns}) == ()


def test_fan_that_stops_while_a_stage_is_commanded_is_short_cycling():
    columns = {p.SUPPLY_FAN_STATUS: cycle(15, 15), p.HEATING_VALVE_COMMAND: cycle(170, 10)}
    assert list_faults(detect(SHORT_CYCLING_RULE, columns)) == ["supply_fan short_cycling"]


@pytest.mark.parametrize("point", [p.COMPRESSOR_STATUS, p.COOLING_VALVE_COMMAND])
@pytest.mark.parametrize(("minutes", "expected"), [(4, ["compressor short_cycling"]), (10, [])])
def test_compressor_starts_are_limited_to_five_an_hour(point, minutes, expected):
    assert list_faults(detect(SHORT_CYCLING_RULE, {point: cycle(minutes, minutes)}, 60)) == expected


@pytest.mark.parametrize("rule", [HUNTING_RULE, SHORT_CYCLING_RULE])
def test_hourly_data_cannot_clear_a_fault(rule):
    columns = {p.SUPPLY_FAN_STATUS: 1, p.COOLING_VALVE_COMMAND: 0.5}
    (result,) = run_rule(rule, build_ahu(columns), build_days([columns], 3600))
    assert not result.applicable_seconds
    assert "step is too long" in result.skip_reason
