import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.core.equipment import Tariffs
from portfolio.equipment.components.rules.continuous_running import CONTINUOUS_RUNNING_RULE
from portfolio.equipment.components.rules.resets import PRESSURE_RESET_RULE, TEMPERATURE_RESET_RULE
from tests.support.rule_runner import run_rule
from tests.support.synthetic_trends import between, build_ahu, build_days

CONTINUOUS, SCHEDULED = {p.SUPPLY_FAN_STATUS: 1}, {p.SUPPLY_FAN_STATUS: between(7, 18)}
TARIFFS = Tariffs(electricity=0.2, heating=0.05, cooling=0.04)


def evaluate(rule, daily_columns, **options):
    if rule is not CONTINUOUS_RUNNING_RULE:
        options["rule_parameters"] = {rule.name: rule.parameters.replace(min_day_count=14)}
    machine = build_ahu(daily_columns[0], design_air_flow=6.2, tariffs=TARIFFS, **options)
    return run_rule(rule, machine, build_days(daily_columns, 3600))


def list_reported_days(*arguments, **options):
    return [index for index, result in enumerate(evaluate(*arguments, **options)) if result.findings]


def test_continuous_running_is_priced_for_the_night():
    results = evaluate(CONTINUOUS_RUNNING_RULE, [CONTINUOUS] * 5)
    assert [len(result.findings) for result in results] == [0, 0, 0, 0, 1]
    assert results[-1].findings[0].impact.cost == pytest.approx(10 * 8 * 0.2)  # 10 kW for 8 h


def test_continuous_running_needs_five_of_seven_known_days():
    unknown = {p.SUPPLY_FAN_STATUS: lambda hour: np.where(hour < 8, 1, np.nan)}
    assert list_reported_days(CONTINUOUS_RUNNING_RULE, [CONTINUOUS, SCHEDULED] * 5) == []
    assert list_reported_days(CONTINUOUS_RUNNING_RULE, [CONTINUOUS, unknown] * 5) == [8]


def test_continuous_running_is_not_reported_where_occupancy_is_given():
    assert list_reported_days(CONTINUOUS_RUNNING_RULE, [CONTINUOUS] * 6, schedule=(((0, 1440),),) * 7) == []
    assert list_reported_days(CONTINUOUS_RUNNING_RULE, [CONTINUOUS | {p.OCCUPIED: between(7, 18)}] * 6) == []


@pytest.mark.parametrize(
    ("setpoints", "outdoor_temps", "expected"),
    [
        ([13] * 15, [5] * 15, [13, 14]),
        ([15.5] * 15, [25] + [5] * 14, [13, 14]),
        ([15.5] * 15, [5] * 15, []),  # possibly the warm limit of a reset
        ([13] * 15, [25] * 15, []),
        ([19] * 15, [25] + [5] * 14, []),
        ([13] * 7 + [14] + [13] * 7, [5] * 15, []),
        ([lambda hour: 12 + hour / 12] * 15, [5] * 15, []),
    ],
)
def test_constant_cold_supply_air_in_cool_weather_is_an_opportunity(setpoints, outdoor_temps, expected):
    days = [
        SCHEDULED | {p.SUPPLY_AIR_TEMP_SETPOINT: setpoint, p.OUTDOOR_AIR_TEMP: outdoor_temp}
        for setpoint, outdoor_temp in zip(setpoints, outdoor_temps, strict=True)
    ]
    assert list_reported_days(TEMPERATURE_RESET_RULE, days) == expected


@pytest.mark.parametrize(
    ("setpoint", "speed", "expected"),
    [
        (400, lambda hour: 0.3 + hour / 40, [13]),
        (400, 0.8, []),
        (lambda hour: 200 + 10 * hour, lambda hour: 0.3 + hour / 40, []),
    ],
)
def test_constant_duct_pressure_under_varying_load_is_an_opportunity(setpoint, speed, expected):
    columns = SCHEDULED | {p.DUCT_STATIC_PRESSURE_SETPOINT: setpoint, p.SUPPLY_FAN_SPEED: speed}
    assert list_reported_days(PRESSURE_RESET_RULE, [columns] * 14) == expected
