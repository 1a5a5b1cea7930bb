from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from portfolio.analysis.baseline_selection import DayHistory
from portfolio.core import points as p
from portfolio.core.equipment import Point
from portfolio.core.findings import Method
from portfolio.simulate import Fault, Unit, simulate
from portfolio_models.sensors.training import retrain_equipment_model, train_equipment_model
from tests.support.sensor_pipeline import (
    BASELINE_DAYS,
    MONDAY,
    get_date,
    get_fault_keys,
    get_timestamp,
    inject_sensor_error,
    run_building,
    run_single_equipment,
    train_healthy_unit,
)

pytestmark = pytest.mark.slow

TODAY = BASELINE_DAYS + 1  # a Tuesday


def test_healthy_days_raise_nothing_and_are_assessed():
    run, model = train_healthy_unit()
    week = run_single_equipment(run, model, *range(BASELINE_DAYS, BASELINE_DAYS + 7))
    assert [result.daily_result.coverage.status for result in week] == ["healthy"] * 5 + ["off"] * 2
    for result in week[:5]:
        assert result.daily_result.coverage.assessed_hours > 0.9 * result.daily_result.coverage.running_hours
    series = [one for result in week for one in result.assessment.series]
    inside = [(abs(s.measured - s.expected) <= s.band)[np.isfinite(s.expected)] for s in series]
    assert np.concatenate(inside).mean() > 0.9


@settings(max_examples=12)
@given(
    st.sampled_from([p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP]),
    st.floats(2, 8),
    st.sampled_from([-1, 1]),
    st.integers(9, 14),
)
def test_step_is_reported_from_its_onset_and_corrected(point, size, sign, hour):
    run, model = train_healthy_unit()
    onset = get_timestamp(run, TODAY, hour)
    (result,) = run_single_equipment(
        inject_sensor_error(run, point, lambda x: x + sign * size, onset), model, TODAY
    )
    (finding,) = result.findings
    assert (finding.kind, finding.component, finding.fault) == ("sensor", point, "bias")
    assert finding.start == pytest.approx(onset, abs=600)
    assert finding.magnitude == pytest.approx(sign * size, abs=0.4)
    correction, truth = result.get_correction(point), run.day(get_date(TODAY)).without_lookback[point]
    assert np.abs(correction.corrected - truth).mean() < 0.25
    assert set(correction.method[: 12 * hour - 2]) == {Method.MEASURED}
    assert set(correction.method[12 * hour + 2 :]) == {Method.OFFSET}


def test_two_simultaneous_biases_are_both_estimated():
    run, model = train_healthy_unit()
    start = get_timestamp(run, TODAY, -12)
    faulty = inject_sensor_error(
        inject_sensor_error(run, p.MIXED_AIR_TEMP, lambda x: x + 3, start),
        p.RETURN_AIR_TEMP,
        lambda x: x - 3,
        start,
    )
    (result,) = run_single_equipment(faulty, model, TODAY)
    assert {f.component: f.magnitude for f in result.findings} == pytest.approx(
        {p.MIXED_AIR_TEMP: 3, p.RETURN_AIR_TEMP: -3}, abs=0.7
    )


def test_a_bias_is_found_while_another_input_is_missing():
    run, model = train_healthy_unit()
    start = get_timestamp(run, TODAY, -12)
    faulty = inject_sensor_error(
        inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, lambda x: np.nan, start),
        p.RETURN_AIR_TEMP,
        lambda x: x + 4,
        start,
    )
    assert run_single_equipment(faulty, model, TODAY)[0].faults == {
        (p.OUTDOOR_AIR_TEMP, "no_data"),
        (p.RETURN_AIR_TEMP, "bias"),
    }


def test_a_lasting_bias_is_one_interval_over_a_weekend_and_closes_on_repair():
    run, model = train_healthy_unit()
    onset, repair = get_timestamp(run, BASELINE_DAYS + 3, 10), get_timestamp(run, BASELINE_DAYS + 8, 11)
    days = run_single_equipment(
        inject_sensor_error(run, p.RETURN_AIR_TEMP, lambda x: x + 3, onset, repair),
        model,
        *range(BASELINE_DAYS + 3, BASELINE_DAYS + 10),
    )
    spans = [span for result in days for span in result.daily_result.spans]
    assert {(span.key, span.since) for span in spans} == {(spans[0].key, onset)}
    assert spans[-1].finding.end == repair
    assert [span.finding.presumed for span in spans] == [False, False, True, True, False, False]
    assert [bool(result.daily_result.open_keys) for result in days] == [True] * 5 + [False] * 2


@pytest.mark.parametrize("step", [5, 3600])
def test_bias_is_found_at_extreme_sampling_intervals(step):
    days = 3 if step == 5 else BASELINE_DAYS
    (run,) = simulate([Unit("site/unit")], MONDAY, days + 3, max(step, 60))
    if step == 5:  # the simulator's minutes, sampled twelve times each with fresh noise
        noise = np.random.default_rng(0).normal(0, 0.02, (len(run.trend) * 12, len(run.trend.points)))
        noise *= [name.endswith("_temp") for name in run.trend.points]
        values = (run.trend.values.repeat(12, axis=0) + noise).astype(np.float32)
        run = replace(run, trend=replace(run.trend, step=5, values=values))
    span = tuple(datetime.fromtimestamp(get_timestamp(run, n, 0), UTC) for n in (0, days))
    machine = replace(run.machine, baseline=(span,))
    model = train_equipment_model(machine, [get_date(n) for n in range(days)], run.day).model
    assert run_single_equipment(run, model, days + 1)[0].faults == set()
    faulty = inject_sensor_error(run, p.RETURN_AIR_TEMP, lambda x: x + 3, get_timestamp(run, days + 1, 11))
    assert run_single_equipment(faulty, model, days + 1, days + 2)[-1].faults == {(p.RETURN_AIR_TEMP, "bias")}


def test_step_is_found_on_generic_equipment():
    run, model = train_healthy_unit("refrigeration")
    assert run_single_equipment(run, model, TODAY)[0].daily_result.coverage.status == "healthy"
    faulty = inject_sensor_error(run, "liquid_line_temp", lambda x: x - 1, get_timestamp(run, TODAY, 12))
    (finding,) = run_single_equipment(faulty, model, TODAY)[0].findings
    assert (finding.component, finding.magnitude) == ("liquid_line_temp", pytest.approx(-1, abs=0.2))


def test_a_stuck_valve_is_not_hidden_by_correcting_a_true_reading():
    fault = Fault("heating_valve", "stuck", get_date(TODAY), magnitude=0.6)
    (run,) = simulate([Unit("site/unit", faults=(fault,))], MONDAY, BASELINE_DAYS + 10, 300)
    days = run_single_equipment(run, train_healthy_unit()[1], TODAY, TODAY + 1, TODAY + 2)
    assert {(f.kind, f.component) for result in days for f in result.findings} == {
        ("mechanical", "heating_valve")
    }
    assert len(get_fault_keys(days)) == 1
    supply = days[0].get_series(p.SUPPLY_AIR_TEMP)
    assert days[0].get_correction(p.SUPPLY_AIR_TEMP) is None
    assert np.nanmean(supply.measured - supply.expected) > 2


def test_a_drift_is_named_while_small_and_retraining_does_not_learn_it():
    run, model = train_healthy_unit(step=900, days=45)
    run = inject_sensor_error(
        run, p.RETURN_AIR_TEMP, lambda x: x + 0.1 * np.arange(len(x)) / 96, get_timestamp(run, 21, 0)
    )
    dates = [get_date(n) for n in range(32)]
    result = retrain_equipment_model(run.machine, dates, run.day, model, model, DayHistory(frozenset(dates)))
    retrained = result.model or model
    assert max(retrained.card.baseline_days) < get_date(21)
    days = run_single_equipment(run, retrained, *range(21, 45))
    assert min(21 + n for n, result in enumerate(days) if result.findings) <= 21 + 15
    assert days[-1].faults == {(p.RETURN_AIR_TEMP, "drift")}
    assert len(get_fault_keys(days)) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Fault(p.SUPPLY_AIR_TEMP, "drift", date(2026, 1, 26), date(2026, 2, 15), 2.0),
        Fault("heating_valve", "leaking", date(2026, 1, 26), magnitude=0.1),
    ],
    ids=lambda fault: fault.fault,
)
def test_linear_growth_distinguishes_supply_drift_from_a_leak(fault):
    first = date(2026, 1, 5)
    (run,) = simulate([Unit("site/ahu", faults=(fault,))], first, 40, 900)
    model = train_equipment_model(
        run.machine, [first + timedelta(n) for n in range(BASELINE_DAYS)], run.day
    ).model
    start = (first - MONDAY).days
    days = run_single_equipment(run, model, *range(start + BASELINE_DAYS, start + 40))
    assert {finding.component for result in days for finding in result.findings} == {fault.component}
    assert [result.faults for result in days[-5:]] == [{(fault.component, fault.fault)}] * 5


def simulate_building(*faults):
    units = [Unit(f"site/ahu{n}", faults=unit_faults) for n, unit_faults in enumerate(faults)]
    return simulate(units, MONDAY, 4, 900)


def test_outdoor_peers_identify_a_biased_sensor_without_a_model():
    runs = simulate_building((Fault(p.OUTDOOR_AIR_TEMP, "bias", get_date(2), magnitude=2.0),), (), ())
    results = run_building(runs, [None] * 3, range(4))
    assert [result.faults for result in results["ahu0"]] == [
        set(),
        set(),
        *[{(p.OUTDOOR_AIR_TEMP, "bias")}] * 2,
    ]
    assert results["ahu0"][-1].findings[0].magnitude == pytest.approx(2, abs=0.5)
    assert not get_fault_keys(results["ahu1"] + results["ahu2"])


def test_outdoor_bias_is_found_when_it_opposes_the_siting_offset():
    errors = (-0.9, 0.0, 0.0)
    units = [
        Unit(f"site/ahu{n}", design={"outdoor_error": e, "sun_on_sensor": 0}) for n, e in enumerate(errors)
    ]
    first, *others = simulate(units, MONDAY, 9, 900)
    first = inject_sensor_error(first, p.OUTDOOR_AIR_TEMP, lambda x: x + 2, get_timestamp(first, 8, 0))
    results = run_building([first, *others], [None] * 3, range(9))
    assert [result.faults for result in results["ahu0"]] == [set()] * 8 + [{(p.OUTDOOR_AIR_TEMP, "bias")}]
    assert not get_fault_keys(results["ahu1"] + results["ahu2"])


def test_weather_point_is_an_outdoor_reference():
    (run,) = simulate_building(())
    points = run.machine.points | {p.WEATHER_TEMP: Point("command", "temperature")}
    values = np.column_stack([run.trend.values, run.truth[p.OUTDOOR_AIR_TEMP]])
    trend = replace(run.trend, points=tuple(points), values=values)
    run = replace(run, trend=trend, machine=replace(run.machine, points=points))
    days = run_single_equipment(
        inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, lambda x: x - 3, get_timestamp(run, 2, 0)), None, 1, 2
    )
    assert [result.faults for result in days] == [set(), {(p.OUTDOOR_AIR_TEMP, "bias")}]


def test_a_shared_outdoor_sensor_is_one_fault_with_a_row_for_each_machine():
    first, second, third, fourth = simulate_building((), (), (), ())
    first = inject_sensor_error(first, p.OUTDOOR_AIR_TEMP, lambda x: x + 2.5, get_timestamp(first, 2, 0))
    second = inject_sensor_error(second, p.OUTDOOR_AIR_TEMP, lambda _: first.trend[p.OUTDOOR_AIR_TEMP], 0)
    results = run_building([first, second, third, fourth], [None] * 4, range(4))
    assert len(get_fault_keys(results["ahu0"])) == 1
    assert get_fault_keys(results["ahu0"]) == get_fault_keys(results["ahu1"])
    assert not get_fault_keys(results["ahu2"] + results["ahu3"])


def test_coils_without_water_are_one_plant_fault():
    dry = (Fault("chilled_water", "unavailable"),)
    units = [Unit(f"site/ahu{n}", faults=dry, climate=26.0) for n in range(2)]
    results = run_building(simulate(units, MONDAY, 3, 900), [None] * 2, [1, 2])
    assert results["ahu0"][-1].faults == results["ahu1"][-1].faults == {("chilled_water", "unavailable")}
    assert len(get_fault_keys(results["ahu0"] + results["ahu1"])) == 1


def test_step_in_an_hourly_refreshed_value_is_not_isolated():
    run, model = train_healthy_unit()
    held = inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, lambda x: x[::12].repeat(12), 0)
    front = inject_sensor_error(held, p.OUTDOOR_AIR_TEMP, lambda x: x + 8, get_timestamp(run, TODAY, 12))
    changes = run_single_equipment(front, model, TODAY)[0].assessment.evidence.normal_equations.change_points
    assert changes
    assert not any(change.is_isolated for change in changes)


def test_step_behind_a_saturated_valve_is_not_a_sensor_fault():
    run, model = train_healthy_unit()
    start, noon = get_timestamp(run, TODAY, 0), get_timestamp(run, TODAY, 12)
    waiting = inject_sensor_error(run, p.COOLING_VALVE_COMMAND, lambda x: 1, start)
    (result,) = run_single_equipment(
        inject_sensor_error(waiting, p.SUPPLY_AIR_TEMP, lambda x: x - 4, noon), model, TODAY
    )
    changes = result.assessment.evidence.normal_equations.change_points
    assert [(change.onset, change.is_isolated) for change in changes if change.saturated_valve] == [
        (noon, False)
    ]
    assert result.assessment.evidence.steps == ()
    assert "sensor" not in {finding.kind for finding in result.findings}
