from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from portfolio.analysis.air_side import FAN_HEAT_K
from portfolio.analysis.psychrometrics import compute_enthalpy, compute_humidity_ratio
from portfolio.core import points as p
from portfolio.core.equipment import Tariffs
from portfolio.core.findings import Finding
from portfolio.equipment.components import energy_impact
from portfolio.simulate import Fault, Unit, simulate
from tests.support.synthetic_trends import TUESDAY, build_ahu, build_day

TARIFFS = Tariffs(electricity=0.2, heating=0.05, cooling=0.04)
AIR_HEAT_CAPACITY = 1.2 * 1.006
IDLE = {
    p.OUTDOOR_AIR_TEMP: 2,
    p.RETURN_AIR_TEMP: 22,
    p.SUPPLY_AIR_TEMP_SETPOINT: 13,
    p.COOLING_VALVE_COMMAND: 0,
    p.HEATING_VALVE_COMMAND: 0,
    p.SUPPLY_FAN_SPEED: 0.5,
}
LEAK = {**IDLE, p.MIXED_AIR_TEMP: 8, p.SUPPLY_AIR_TEMP: 14.1, p.OUTDOOR_DAMPER_COMMAND: 0.7}
LEAK_K = 6.1 - FAN_HEAT_K / 4  # at half speed, the fan adds a quarter of its full heat
HEATING_LEAK = Finding(kind="mechanical", component="heating_valve", fault="leaking", start=0, end=1)


def estimate_day(estimator, columns, *arguments, **options):
    trend = build_day(columns).without_lookback
    return estimator(build_ahu(columns, **options), trend, np.ones(len(trend), bool), *arguments)


def estimate_leak(columns=LEAK, **options):
    return estimate_day(energy_impact.estimate_mechanical_impact, columns, HEATING_LEAK, **options)


def test_leak_is_priced_with_fan_heat_at_actual_speed():
    impact = estimate_leak(design_air_flow=10, tariffs=TARIFFS)
    expected_kwh = AIR_HEAT_CAPACITY * 5 * LEAK_K * 24
    assert impact.heating_kwh == pytest.approx(expected_kwh, rel=1e-3)
    assert impact.cost == pytest.approx(0.05 * expected_kwh, abs=0.01)
    assert (impact.cooling_kwh, impact.hours_off_setpoint) == (0, 24)


def test_measured_airflow_overrides_design_airflow():
    measured = estimate_leak({**LEAK, p.SUPPLY_AIR_FLOW: 2.5}, design_air_flow=10)
    assert measured.heating_kwh == pytest.approx(estimate_leak(design_air_flow=10).heating_kwh / 2, rel=1e-3)


def test_cost_is_unknown_without_airflow_or_tariff():
    impact = estimate_leak(tariffs=TARIFFS)
    assert (impact.heating_kwh, impact.cost) == (None, None)
    assert impact.degree_hours == pytest.approx(24 * (LEAK_K + 0.1), rel=1e-3)
    assert estimate_leak(design_air_flow=10, tariffs=Tariffs(cooling=0.04)).cost is None


def test_supply_bias_at_constant_airflow_costs_its_offset_in_cooling():
    columns = {**IDLE, p.MIXED_AIR_TEMP: 24, p.SUPPLY_AIR_TEMP: 13, p.COOLING_VALVE_COMMAND: 0.6}
    impact = estimate_day(energy_impact.estimate_supply_bias_impact, columns, 2.0, design_air_flow=2)
    assert impact.cooling_kwh == pytest.approx(AIR_HEAT_CAPACITY * 2 * 24, rel=1e-3)
    assert (impact.heating_kwh, impact.hours_off_setpoint) == (0, 24)


def test_fan_power_follows_the_cube_of_speed():
    impact = estimate_day(energy_impact.estimate_running_impact, LEAK, design_air_flow=10, tariffs=TARIFFS)
    expected_kwh = 10 / 0.62 / 8 * 24
    assert (impact.fan_kwh, impact.cost) == pytest.approx((expected_kwh, 0.2 * expected_kwh), rel=1e-3)


@pytest.mark.parametrize(
    ("temperature", "humidity_ratio", "enthalpy"), [(10, 0.007661, 29.35), (30, 0.027329, 100.0)]
)
def test_saturated_air_matches_the_ashrae_table(temperature, humidity_ratio, enthalpy):
    assert compute_humidity_ratio(np.array(temperature), 1) == pytest.approx(humidity_ratio, rel=0.01)
    assert compute_enthalpy(np.array(temperature), 1) == pytest.approx(enthalpy, rel=0.01)


@pytest.mark.parametrize(("outdoor_humidity", "expected_ratio"), [(0.2, 1), (0.6, 3.6)])
def test_latent_heat_counts_only_where_the_coil_condenses(outdoor_humidity, expected_ratio):
    # Outdoor air at 32 °C and 60% holds 18.0 g/kg and return air 9.3: 21.7 K of latent heat to 8 K sensible.
    columns = {
        **IDLE,
        p.OUTDOOR_AIR_TEMP: 32,
        p.RETURN_AIR_TEMP: 24,
        p.SUPPLY_AIR_TEMP: 13,
        p.COOLING_VALVE_COMMAND: 0.8,
    }
    humidity = {p.OUTDOOR_AIR_HUMIDITY: outdoor_humidity, p.RETURN_AIR_HUMIDITY: 0.5}
    sensible, total = (
        estimate_day(energy_impact.estimate_outdoor_air_impact, case, 0.8, 0.2, design_air_flow=2).cooling_kwh
        for case in (columns, columns | humidity)
    )
    assert sensible == pytest.approx(AIR_HEAT_CAPACITY * 0.6 * 8 * 24, rel=1e-3)
    assert total / sensible == pytest.approx(expected_ratio, rel=0.05)


@pytest.mark.parametrize(
    ("fault", "day", "use", "tolerance"),
    [
        (Fault("outdoor_damper", "stuck", magnitude=1.0), TUESDAY, "heating", 0.2),
        (Fault("outdoor_damper", "stuck", magnitude=0.0), TUESDAY, "cooling", 0.2),
        (Fault("outdoor_damper", "stuck", magnitude=1.0), date(2026, 7, 14), "cooling", 0.2),
        (Fault("heating_valve", "leaking", magnitude=0.1), TUESDAY, "heating", 0.3),
        (Fault("cooling_valve", "leaking", magnitude=0.3), TUESDAY, "cooling", 0.5),  # opposed by heating
    ],
)
def test_estimate_is_close_to_simulated_excess_energy(fault, day, use, tolerance):
    unit = Unit("library/ahu1", spread=0, humidity=day != TUESDAY, climate=12 if day == TUESDAY else 18)
    reference, run = simulate([unit, replace(unit, faults=(fault,))], day - timedelta(1), 2)
    trend = run.day(day).without_lookback
    is_running = trend[p.SUPPLY_FAN_STATUS] == 1
    impact = energy_impact.estimate_mechanical_impact(run.machine, trend, is_running, run.faults[0])
    expected = run.energy(use, day) - reference.energy(use, day)
    assert getattr(impact, f"{use}_kwh") == pytest.approx(expected, rel=tolerance)
