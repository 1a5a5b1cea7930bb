import numpy as np
import pytest

from portfolio.analysis import guideline36
from portfolio.analysis.guideline36 import describe_fault_conditions, fault_conditions
from portfolio.core import points as p
from tests.support.synthetic_trends import build_ahu, build_day

COMMON = {
    p.RETURN_AIR_TEMP: 22,
    p.SUPPLY_AIR_TEMP_SETPOINT: 13,
    p.DUCT_STATIC_PRESSURE: 300,
    p.DUCT_STATIC_PRESSURE_SETPOINT: 300,
    p.SUPPLY_FAN_SPEED: 0.7,
}
IDLE = {**COMMON, p.COOLING_VALVE_COMMAND: 0, p.HEATING_VALVE_COMMAND: 0, p.SUPPLY_AIR_TEMP: 13}
HEATING = {
    **IDLE,
    p.OUTDOOR_AIR_TEMP: -25,
    p.MIXED_AIR_TEMP: 11,
    p.OUTDOOR_DAMPER_COMMAND: 0.2,
    p.HEATING_VALVE_COMMAND: 0.3,
}
FREE_COOLING = {**IDLE, p.OUTDOOR_AIR_TEMP: 5, p.MIXED_AIR_TEMP: 12, p.OUTDOOR_DAMPER_COMMAND: 0.6}
INTEGRATED = {
    **IDLE,
    p.OUTDOOR_AIR_TEMP: 16,
    p.MIXED_AIR_TEMP: 16,
    p.OUTDOOR_DAMPER_COMMAND: 1,
    p.COOLING_VALVE_COMMAND: 0.3,
}
COOLING = {
    **IDLE,
    p.OUTDOOR_AIR_TEMP: 32,
    p.MIXED_AIR_TEMP: 24,
    p.OUTDOOR_DAMPER_COMMAND: 0.2,
    p.COOLING_VALVE_COMMAND: 0.6,
}


def compute_masks(columns, step=60, running=1.0):
    trend = build_day(columns, step).trend
    return fault_conditions(build_ahu(columns, min_outdoor_air=0.2), trend, np.ones(len(trend)) * running)


def list_conditions(columns, **options):
    return {number for number, mask in compute_masks(columns, **options).items() if mask.any()}


@pytest.mark.parametrize("step", [5, 60, 900, 3600])
@pytest.mark.parametrize("state", [HEATING, FREE_COOLING, INTEGRATED, COOLING])
def test_healthy_unit_meets_no_condition(state, step):
    assert list_conditions(state, step=step) == set()


# The limits are calculated manually from tolerances of 2 °F (1.111 K) and 5 °F (2.778 K).
@pytest.mark.parametrize(
    ("number", "state", "point", "limit", "side"),
    [
        (1, {**FREE_COOLING, p.SUPPLY_FAN_SPEED: 0.95}, p.DUCT_STATIC_PRESSURE, 275.1, -1),
        (2, FREE_COOLING, p.MIXED_AIR_TEMP, -0.556, -1),
        (3, FREE_COOLING, p.MIXED_AIR_TEMP, 25.889, 1),
        (5, HEATING, p.SUPPLY_AIR_TEMP, 8.222, -1),
        (6, COOLING, p.MIXED_AIR_TEMP, 27.857, 1),
        (7, {**HEATING, p.HEATING_VALVE_COMMAND: 1}, p.SUPPLY_AIR_TEMP, 11.889, -1),
        (8, FREE_COOLING, p.SUPPLY_AIR_TEMP, 16.103, 1),
        (8, FREE_COOLING, p.SUPPLY_AIR_TEMP, 10.119, -1),
        (9, FREE_COOLING, p.OUTDOOR_AIR_TEMP, 15.778, 1),
        (10, INTEGRATED, p.MIXED_AIR_TEMP, 19.928, 1),
        (11, INTEGRATED, p.OUTDOOR_AIR_TEMP, 8, -1),
        (12, INTEGRATED, p.SUPPLY_AIR_TEMP, 21, 1),
        (13, {**COOLING, p.COOLING_VALVE_COMMAND: 1}, p.SUPPLY_AIR_TEMP, 14.111, 1),
        (14, HEATING, p.SUPPLY_AIR_TEMP, 6.897, -1),
        (15, INTEGRATED, p.SUPPLY_AIR_TEMP, 20.103, 1),
    ],
)
def test_condition_holds_past_its_limit_while_the_fan_runs(number, state, point, limit, side):
    faulty = {**state, point: limit + 0.01 * side}
    assert number in list_conditions(faulty)
    assert number not in list_conditions({**state, point: limit - 0.01 * side})
    assert list_conditions(faulty, running=0) == list_conditions(faulty, running=np.nan) == set()


@pytest.mark.parametrize(("minutes", "unstable"), [(6, True), (10, False)])
def test_more_than_seven_changes_of_state_an_hour_are_unstable(minutes, unstable):
    alternating = {
        **INTEGRATED,
        p.COOLING_VALVE_COMMAND: lambda hour: 0.3 * (np.round(hour * 60) // minutes % 2),
    }
    assert (4 in list_conditions(alternating)) == unstable


def test_coil_conditions_are_not_evaluated_in_state_5():
    assert list_conditions({**HEATING, p.SUPPLY_AIR_TEMP: 5, p.OUTDOOR_DAMPER_COMMAND: 0.9}) == set()
    assert list_conditions({**HEATING, p.SUPPLY_AIR_TEMP: 5, p.COOLING_VALVE_COMMAND: 0.5}) == set()


@pytest.mark.parametrize(("minutes", "flagged"), [(29, 0), (30, 30)])
def test_a_condition_must_last_the_alarm_delay(minutes, flagged):
    def compute_valve_command(hour):
        return np.where((hour >= 9) & (hour < 9 + (minutes - 0.5) / 60), 1, 0.5)

    assert (
        compute_masks({**COOLING, p.SUPPLY_AIR_TEMP: 18, p.COOLING_VALVE_COMMAND: compute_valve_command})[
            13
        ].sum()
        == flagged
    )


def test_the_mode_delay_follows_a_start_and_a_change_of_occupancy():
    columns = {
        **COOLING,
        p.SUPPLY_AIR_TEMP: 18,
        p.COOLING_VALVE_COMMAND: 1,
        p.OCCUPIED: lambda hour: hour >= 8,
    }
    running = np.arange(1800) >= 600
    assert compute_masks(columns, running=running)[13].sum() == 1200 - 2 * 30


def test_result_is_independent_of_chunk_size(monkeypatch):
    rng = np.random.default_rng(0)
    supply, valve, running = (
        rng.choice(values, 90).repeat(20) for values in ([13, 22], [0, 1], [0, 1, 1, 1])
    )
    columns = {**INTEGRATED, p.SUPPLY_AIR_TEMP: supply, p.COOLING_VALVE_COMMAND: valve}
    unchunked = compute_masks(columns, running=running)
    monkeypatch.setattr(guideline36, "CHUNK_SAMPLE_COUNT", 77)
    assert unchunked[12].any()
    np.testing.assert_equal(compute_masks(columns, running=running), unchunked)


def test_description_has_values_and_omits_absent_components():
    columns = {
        name: value
        for name, value in {**FREE_COOLING, p.SUPPLY_AIR_TEMP: 19}.items()
        if name != p.HEATING_VALVE_COMMAND
    }
    day = build_day(columns)
    conditions = {
        condition.number: condition
        for condition in describe_fault_conditions(build_ahu(columns), day, np.ones(len(day.trend)))
    }
    assert set(conditions) == {8, 12}
    assert conditions[8].possible_causes == (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, "cooling_valve")
    assert conditions[8].description == (
        "Guideline 36 condition 8 held for 24 h: "
        "supply air averaged 19.0 °C, against mixed air at 12.0 °C, with no valve open."
    )


@pytest.mark.parametrize("airflow", [{p.SUPPLY_FAN_SPEED: 0.3}, {p.SUPPLY_AIR_FLOW: 3}])
@pytest.mark.parametrize(("mixed_temp", "expected"), [(28.7, False), (24, True)])
def test_minimum_outdoor_fraction_rises_as_airflow_falls(airflow, mixed_temp, expected):
    # At 30% of design airflow, a minimum of 20% requires 67% outdoor air.
    columns = {**COOLING, **airflow, p.MIXED_AIR_TEMP: mixed_temp}
    machine, trend = build_ahu(columns, min_outdoor_air=0.2, design_air_flow=10), build_day(columns).trend
    assert fault_conditions(machine, trend, np.ones(len(trend)))[6].any() == expected


@pytest.mark.parametrize(("step", "expected"), [(300, True), (600, False)])
def test_state_changes_are_undetectable_at_long_steps(step, expected):
    columns = {**INTEGRATED, p.COOLING_VALVE_COMMAND: lambda hour: 0.3 * (np.arange(len(hour)) % 2)}
    assert (4 in list_conditions(columns, step=step)) == expected
