from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.sensors.accommodation import reconstruct_series
from portfolio.analysis.sensors.bias_estimation import BiasEstimate, BiasSegment
from portfolio.analysis.sensors.corroboration import corroborate_estimate
from portfolio.analysis.sensors.downstream import compute_downstream_checks
from portfolio.analysis.sensors.fault_types import BIAS
from portfolio.analysis.sensors.records import BalanceCheck, FaultHypothesis
from portfolio.core import points as p
from portfolio.core.findings import SensorSeries
from portfolio.simulate import Fault, Unit, simulate
from portfolio_models.sensors.training import train_equipment_model
from tests.support.sensor_pipeline import (
    BASELINE_DAYS,
    MONDAY,
    get_date,
    get_fault_keys,
    get_timestamp,
    inject_sensor_error,
    run_single_equipment,
    train_healthy_unit,
)

TODAY = BASELINE_DAYS + 1
HYPOTHESIS = FaultHypothesis(name=p.MIXED_AIR_TEMP, point=p.MIXED_AIR_TEMP, prior_log_odds=0)
ESTIMATE = BiasEstimate(HYPOTHESIS, [BiasSegment(None, 3.0, 0.3, True)], confidence=0.9, log_odds=2)


def build_checks(offsets, time=0):
    return [
        BalanceCheck(point=p.MIXED_AIR_TEMP, balance=balance, time=time, offset=offset, std=0.4)
        for balance, offset in offsets.items()
    ]


@pytest.mark.parametrize(
    ("offsets", "expected_day"),
    [
        ({"statistical": 3}, None),
        ({"statistical": 3, "setpoint": 3}, None),
        ({"active_coil": 3}, None),
        ({"idle_coil": 3}, 3),
        ({"fan_off": 3}, 3),
        ({"mixing": 3, "active_coil": 2.7}, 1),
        ({"fan_off": 3, "statistical": 3.4}, 1),
        ({"step": 3}, 1),
        ({"step": -3}, None),
        ({"active_coil": 3, "statistical": 7}, None),  # the sizes disagree
        ({"idle_coil": 3, "active_coil": 3, "fan_off": 0}, None),  # a leak disappears with the fan off
    ],
)
def test_day_on_which_an_offset_is_corroborated(offsets, expected_day):
    state, corroborated_days = None, []
    for day in range(1, 6):
        state = corroborate_estimate(ESTIMATE, build_checks(offsets), state).to_state()
        corroborated_days += [day] * state.is_corroborated
    assert min(corroborated_days, default=None) == expected_day


def test_process_change_does_not_resize_a_corroborated_offset():
    state = corroborate_estimate(ESTIMATE, build_checks({"step": 3}), None).to_state()
    changed = replace(ESTIMATE, segments=[*ESTIMATE.segments, BiasSegment(1000, 8.0, 0.5, True)])
    for balance, expected_offset in (("statistical", 3), ("idle_coil", 8)):
        estimate = corroborate_estimate(changed, build_checks({balance: 8}, time=2000), state)
        assert estimate.to_state().offset == expected_offset


@pytest.mark.parametrize(
    ("inlet_temps", "is_corroborated"), [((14, 14.2, 25), True), ((17, 17, 17), False), ((14, 14), False)]
)
def test_vav_boxes_corroborate_a_supply_offset_unless_their_air_changed_too(inlet_temps, is_corroborated):
    unit = Evidence(hourly_supply_temp=[16.0] * 24, steady_state_interval=(0, 86400))
    boxes = [
        Evidence(rule_results={"inlet_air": RuleResult(statistics={"hourly_temp": [temp] * 24})})
        for temp in inlet_temps
    ]
    estimate = replace(ESTIMATE, hypothesis=HYPOTHESIS.replace(point=p.SUPPLY_AIR_TEMP))
    coil = build_checks({"active_coil": 3})[0].replace(point=p.SUPPLY_AIR_TEMP)
    checks = [coil, *compute_downstream_checks(unit, boxes)]
    assert corroborate_estimate(estimate, checks, None).is_corroborated == is_corroborated


@given(st.floats(-20, 20), st.floats(0, 10), st.one_of(st.just(np.nan), st.floats(0, 10)))
def test_correction_stays_in_range_and_never_moves_away_from_expected(offset, measured, expected):
    series = SensorSeries("flow", 0, 60, np.array([measured]), np.array([expected]), np.ones(1))
    finding = BIAS.build_finding(0, 60, "", component="flow", magnitude=offset)
    [corrected] = reconstruct_series(series, Evidence(physical_ranges={"flow": (0, 10)}), [finding]).corrected
    assert 0 <= corrected <= 10
    assert not abs(corrected - expected) > abs(measured - expected) + 1e-5


@pytest.fixture(scope="module")
def unit_without_valves():
    """A unit with only supply, return and outdoor temperatures and a fan status, and its model."""
    (run,) = simulate([Unit("site/unit")], MONDAY, 30, 900)
    kept = (p.SUPPLY_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.SUPPLY_FAN_STATUS)
    trend = replace(run.trend, points=kept, values=np.column_stack([run.trend[point] for point in kept]))
    machine = replace(run.machine, points={point: run.machine.points[point] for point in kept})
    run = replace(run, trend=trend, machine=machine)
    return run, train_equipment_model(machine, [get_date(n) for n in range(BASELINE_DAYS)], run.day).model


def test_fan_off_balance_distinguishes_an_untrended_coil_from_a_supply_bias(unit_without_valves):
    run, model = unit_without_valves
    onset = get_timestamp(run, BASELINE_DAYS, 0)
    is_running = run.trend[p.SUPPLY_FAN_STATUS][run.trend.times >= onset]
    heated = inject_sensor_error(run, p.SUPPLY_AIR_TEMP, lambda x: x + 6 * is_running, onset)
    biased = inject_sensor_error(run, p.SUPPLY_AIR_TEMP, lambda x: x + 3, onset)
    heated_days, biased_days = (
        run_single_equipment(one, model, *range(BASELINE_DAYS, 26)) for one in (heated, biased)
    )
    assert "sensor" not in {finding.kind for result in heated_days for finding in result.findings}
    [finding] = biased_days[-1].findings
    assert (finding.ref, finding.magnitude) == ((p.SUPPLY_AIR_TEMP, "bias"), pytest.approx(3, abs=0.6))
    assert any("with the fan off" in sentence for sentence in finding.evidence)


def test_gradual_change_on_generic_equipment_is_unexplained_and_not_corrected():
    run, model = train_healthy_unit("refrigeration")
    changed = inject_sensor_error(
        run,
        "discharge_line_temp",
        lambda x: x + np.minimum(np.arange(len(x)) / 20, 5),
        get_timestamp(run, BASELINE_DAYS, 0),
    )
    results = run_single_equipment(changed, model, *range(BASELINE_DAYS, BASELINE_DAYS + 9))
    assert [result.faults for result in results[:5]] == [set()] * 5
    assert results[-1].faults == {("discharge_line_temp", "unexplained_change")}
    assert results[-1].daily_result.coverage.status != "faulty"
    assert results[-1].get_correction("discharge_line_temp") is None
    assert len(get_fault_keys(results)) == 1


def test_bias_inside_an_unknown_loop_is_not_blamed_on_a_neighbour():
    fault = Fault("coil_outlet_temp", "bias", get_date(TODAY), magnitude=2.0)
    (run,) = simulate([Unit("site/unit", "refrigeration", (fault,))], MONDAY, BASELINE_DAYS + 10, 300)
    results = run_single_equipment(run, train_healthy_unit("refrigeration")[1], TODAY, TODAY + 1, TODAY + 2)
    assert [result.faults for result in results] == [{("coil_outlet_temp", "bias")}] * 3
    assert results[-1].findings[0].magnitude == pytest.approx(2, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("step", [60, 300, 900])
def test_faults_do_not_depend_on_the_sampling_interval(step):
    run, model = train_healthy_unit(
        step=step, days={60: BASELINE_DAYS + 2, 300: BASELINE_DAYS + 10, 900: 45}[step]
    )
    for point in (p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP):
        faulty = inject_sensor_error(run, point, lambda x: x + 3, get_timestamp(run, TODAY, 0))
        results = run_single_equipment(faulty, model, TODAY - 1, TODAY)
        assert [result.faults for result in results] == [set(), {(point, "bias")}]
        assert results[-1].findings[0].evidence
