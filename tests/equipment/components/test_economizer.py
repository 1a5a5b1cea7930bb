"""The economizer's commands, the measured outdoor air fraction, and heating against cooling."""

from dataclasses import replace

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.equipment.components.rules.economizer import ECONOMIZER_RULE, NOT_ECONOMIZING
from portfolio.equipment.components.rules.outdoor_air import OUTDOOR_AIR_RULE
from portfolio.equipment.components.rules.simultaneous_heating_cooling import (
    SIMULTANEOUS_HEATING_COOLING_RULE,
)
from tests.support.rule_runner import run_rule
from tests.support.synthetic_trends import between, build_ahu, build_days


def build_state(outdoor_temp, damper, cooling=0, heating=0, fraction=None, **overrides):
    """`fraction` of outdoor air defaults to the damper command. An override of None unmaps its point."""
    mixed_temp = 22 + (damper if fraction is None else fraction) * (outdoor_temp - 22)
    columns = {
        p.SUPPLY_FAN_STATUS: between(7, 18),
        p.OUTDOOR_AIR_TEMP: outdoor_temp,
        p.RETURN_AIR_TEMP: 22,
        p.MIXED_AIR_TEMP: mixed_temp,
        p.SUPPLY_AIR_TEMP: 13 if cooling or heating else mixed_temp + 1.1,
        p.OUTDOOR_DAMPER_COMMAND: damper,
        p.COOLING_VALVE_COMMAND: cooling,
        p.HEATING_VALVE_COMMAND: heating,
    }
    return {name: value for name, value in (columns | overrides).items() if value is not None}


def evaluate(rule, *states, step=300, **options):
    """Return the result of the last day."""
    return run_rule(rule, build_ahu(states[-1], design_air_flow=5, **options), build_days(states, step))[-1]


def list_faults(rule, *states, **options):
    return sorted({finding.fault for finding in evaluate(rule, *states, **options).findings})


AT_MINIMUM = build_state(30, 0.2, cooling=0.6)


@pytest.mark.parametrize("step", [60, 900, 3600])
@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (build_state(8, 0.2, cooling=0.4), ["not_economizing"]),
        (build_state(8, 0.2, cooling=0.4, return_air_temp=None, mixed_air_temp=None), ["not_economizing"]),
        (build_state(30, 1, cooling=0.9), ["economizing_when_unfavorable"]),
        (build_state(0, 0.8, heating=0.4), ["heating_while_economizing"]),
        (build_state(14, 1, cooling=0.2), []),
        (build_state(5, 0.55), []),
        (build_state(18, 0.2, cooling=0.5), []),  # possibly humid
        (build_state(23, 1, cooling=0.6), []),  # within sensor error of return air
        (build_state(-20, 0.3, heating=0.3), []),
        (build_state(8, 0.2, cooling=0.4, supply_air_temp=28), []),  # a changeover coil that heats
    ],
)
def test_damper_command_is_compared_with_weather_and_load(state, expected, step):
    assert list_faults(ECONOMIZER_RULE, AT_MINIMUM, state, step=step) == expected


@pytest.mark.parametrize(
    ("outdoor_temp", "humidity", "damper", "expected"),
    [
        (21, 0.95, 1, ["economizing_when_unfavorable"]),
        (26, 0.2, 1, []),
        (17, 0.3, 0.2, ["not_economizing"]),
        (17, 0.95, 0.2, []),
        (17, 0, 0.2, []),  # a failed sensor
    ],
)
def test_enthalpy_decides_where_humidity_is_mapped(outdoor_temp, humidity, damper, expected):
    state = build_state(
        outdoor_temp, damper, cooling=0.5, outdoor_air_humidity=humidity, return_air_humidity=0.5
    )
    assert list_faults(ECONOMIZER_RULE, state, min_outdoor_air=0.2) == expected


def test_missed_free_cooling_is_described_and_priced():
    (finding,) = evaluate(ECONOMIZER_RULE, build_state(7, 0.2, cooling=0.4)).findings
    assert finding.why == (
        "For 10.4 h, cooling was commanded to 40% and the outdoor damper to 20%, with outdoor air at 7.0 °C "
        "and return air at 22.0 °C."
    )
    assert finding.impact.cooling_kwh == pytest.approx(1.207 * 5 * (19 - 13 + 1.11) * 10.42, rel=0.01)


def test_freeze_lockout_is_accepted_unless_the_unit_has_economized_in_colder_weather():
    locked_out = build_state(-2, 0.1, cooling=0.4)
    assert list_faults(ECONOMIZER_RULE, locked_out) == []
    assert list_faults(ECONOMIZER_RULE, build_state(-6, 0.7), locked_out) == ["not_economizing"]


def test_unit_that_takes_only_outdoor_air_has_no_fault():
    assert list_faults(ECONOMIZER_RULE, build_state(30, 1, cooling=0.9)) == []
    assert list_faults(ECONOMIZER_RULE, build_state(0, 1, heating=0.5)) == []
    assert list_faults(OUTDOOR_AIR_RULE, build_state(0, 1, fraction=0.3)) == []  # heat recovery


def test_hot_weather_cannot_clear_missed_free_cooling():
    assert NOT_ECONOMIZING.ref not in evaluate(ECONOMIZER_RULE, AT_MINIMUM).applicable_seconds
    assert NOT_ECONOMIZING.ref in evaluate(ECONOMIZER_RULE, build_state(12, 1)).applicable_seconds


@pytest.mark.parametrize("unmapped", [(), (p.MIXED_AIR_TEMP,), (p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP)])
@pytest.mark.parametrize(
    ("damper", "fraction", "expected"),
    [
        (0.2, 0.7, ["excess_outdoor_air"]),
        (1, 0.35, ["insufficient_outdoor_air"]),
        (0.2, 0.4, []),
        (0.7, 0.25, []),  # a nonlinear damper
        (1, 0.7, []),
    ],
)
def test_outdoor_air_fraction_is_compared_with_the_command(damper, fraction, expected, unmapped):
    state = build_state(2, damper, fraction=fraction, **dict.fromkeys(unmapped))
    findings = evaluate(OUTDOOR_AIR_RULE, AT_MINIMUM, state).findings
    assert [finding.fault for finding in findings] == expected
    assert all(finding.magnitude == pytest.approx(fraction, abs=0.01) for finding in findings)


def test_ventilation_is_compared_with_the_configured_minimum():
    state = build_state(-5, 0, cooling=0.3)
    assert list_faults(OUTDOOR_AIR_RULE, state) == []
    assert list_faults(OUTDOOR_AIR_RULE, state, min_outdoor_air=0.25) == ["insufficient_outdoor_air"]


def test_minimum_position_that_is_set_too_high_is_excess_outdoor_air():
    state = build_state(-5, 0.55, heating=0.3, fraction=0.65)
    assert list_faults(OUTDOOR_AIR_RULE, state) == []
    assert list_faults(OUTDOOR_AIR_RULE, state, min_outdoor_air=0.2) == ["excess_outdoor_air"]
    assert list_faults(OUTDOOR_AIR_RULE, state | {p.SUPPLY_FAN_SPEED: 0.4}, min_outdoor_air=0.2) == []


def test_supply_air_refutes_a_biased_mixed_air_sensor():
    assert list_faults(OUTDOOR_AIR_RULE, build_state(10, 0.2, mixed_air_temp=12)) == []


def test_fraction_is_not_measured_in_mild_weather():
    result = evaluate(OUTDOOR_AIR_RULE, AT_MINIMUM, build_state(19, 1, fraction=0))
    assert (result.findings, result.applicable_seconds) == ((), {})


@pytest.mark.parametrize("step", [60, 900, 3600])
def test_overlap_is_distinguished_from_a_changeover(step):
    def detect(heating_end):
        state = build_state(
            10, 0.2, lambda hour: 0.4 * (hour >= 10), lambda hour: 0.3 * (hour <= heating_end)
        )
        return evaluate(SIMULTANEOUS_HEATING_COOLING_RULE, state, step=step).findings

    assert detect(10) == ()
    assert [finding.why for finding in detect(13.999)] == [
        "For 4 h, heating was commanded to 30% and cooling to 40%."
    ]


@pytest.mark.parametrize(("outdoor_temp", "is_reported"), [(-3, False), (8, True)])
def test_minimum_heating_is_accepted_in_freezing_weather(outdoor_temp, is_reported):
    economizing, cooling = (
        build_state(outdoor_temp, 0.8, heating=0.15),
        build_state(outdoor_temp, 0, 0.3, 0.15),
    )
    assert bool(list_faults(ECONOMIZER_RULE, AT_MINIMUM, economizing)) == is_reported
    assert bool(list_faults(SIMULTANEOUS_HEATING_COOLING_RULE, cooling)) == is_reported


def test_overlap_in_a_rooftop_unit_names_no_valve():
    state = build_state(10, 0.2, cooling=0.5, heating=0.5)
    machine = replace(build_ahu(state), kind="rtu")
    (result,) = run_rule(SIMULTANEOUS_HEATING_COOLING_RULE, machine, build_days([state]))
    assert [finding.component for finding in result.findings] == ["compressor"]


def modulate(hour):
    return 0.2 + 0.02 * np.sin(hour)


@pytest.mark.parametrize(
    ("state", "features", "is_reported"),
    [
        (build_state(28, 0.2, 0.8, modulate), (), False),
        (build_state(28, 0.2, 0.8, 0.2), ("dehumidification",), False),
        (build_state(28, 0.2, 0.8, 0.2), (), True),  # an override
        (build_state(28, 0.2, 0.8, modulate, supply_air_temp_setpoint=18), (), True),
        (build_state(28, 0.2, 0.8, modulate, outdoor_air_humidity=0.2), (), True),
        (build_state(8, 0.2, 0.8, modulate), ("dehumidification",), True),
    ],
)
def test_dehumidification_is_accepted_only_in_humid_weather(state, features, is_reported):
    result = evaluate(SIMULTANEOUS_HEATING_COOLING_RULE, state, features=features)
    assert bool(result.findings) == bool(result.applicable_seconds) == is_reported
