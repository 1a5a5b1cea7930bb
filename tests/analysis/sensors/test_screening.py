from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest

from portfolio.analysis.assessment import prepare_day
from portfolio.core import points as p
from portfolio.core.findings import Method
from portfolio_models.sensors.training import train_equipment_model
from tests.support.sensor_pipeline import (
    BASELINE_DAYS,
    get_date,
    get_fault_keys,
    get_timestamp,
    inject_sensor_error,
    run_single_equipment,
    train_healthy_unit,
)

TODAY, SATURDAY = BASELINE_DAYS + 1, BASELINE_DAYS + 5
SIGNAL_ERRORS = {
    "stuck": lambda x: x[0],
    "dropout": lambda x: np.nan,
    "out_of_range": lambda x: 327.0,
    "noise": lambda x: x + np.random.default_rng(0).normal(0, 1, len(x)),
}


@pytest.mark.parametrize("fault", SIGNAL_ERRORS)
def test_failed_signal_is_the_only_finding_and_is_reconstructed(fault):
    run, model = train_healthy_unit()
    start, end = get_timestamp(run, TODAY, 10), get_timestamp(run, TODAY, 16)
    (result,) = run_single_equipment(
        inject_sensor_error(run, p.MIXED_AIR_TEMP, SIGNAL_ERRORS[fault], start, end), model, TODAY
    )
    (finding,) = result.findings
    assert (finding.kind, finding.component, finding.fault) == ("sensor", p.MIXED_AIR_TEMP, fault)
    assert (finding.start, finding.end) == pytest.approx((start, end), abs=2400 if fault == "noise" else 300)
    correction, truth, faulty_samples = (
        result.get_correction(p.MIXED_AIR_TEMP),
        run.day(get_date(TODAY)).without_lookback[p.MIXED_AIR_TEMP],
        slice(12 * 11, 12 * 15),
    )
    assert np.abs(correction.corrected - truth)[faulty_samples].mean() < 0.4
    assert set(correction.method[faulty_samples]) == {Method.SOFT_SENSOR}
    assert (correction.band[faulty_samples] > 0).all()


def test_forecast_covers_only_the_start_of_a_gap():
    run, model = train_healthy_unit()
    (result,) = run_single_equipment(
        inject_sensor_error(
            run, p.RETURN_AIR_TEMP, SIGNAL_ERRORS["dropout"], get_timestamp(run, SATURDAY, 10)
        ),
        model,
        SATURDAY,
    )
    correction, truth = (
        result.get_correction(p.RETURN_AIR_TEMP),
        run.day(get_date(SATURDAY)).without_lookback[p.RETURN_AIR_TEMP],
    )
    assert list(correction.method[119:127]) == [Method.MEASURED, *[Method.FORECAST] * 6, Method.UNKNOWN]
    assert correction.corrected[120:126] == pytest.approx(truth[120:126], abs=0.3)
    assert np.isnan(correction.corrected[126:]).all()


@pytest.mark.parametrize("trained", [True, False])
def test_a_frozen_sensor_is_one_interval_whether_or_not_the_machine_runs(trained):
    run, model = train_healthy_unit()
    start, end = get_timestamp(run, SATURDAY, 9), get_timestamp(run, SATURDAY + 3, 1)
    days = run_single_equipment(
        inject_sensor_error(run, p.RETURN_AIR_TEMP, SIGNAL_ERRORS["stuck"], start, end),
        model if trained else None,
        *range(SATURDAY, SATURDAY + 5),
    )
    spans = [span for result in days for span in result.daily_result.spans]
    assert {(span.finding.fault, span.key, span.since) for span in spans} == {("stuck", spans[0].key, start)}
    assert spans[-1].finding.end == end
    assert not days[-1].daily_result.open_keys


@pytest.mark.parametrize("resolution", [0.5, 1 / 1.8, 1.0])
def test_a_coarse_sensor_is_not_stuck(resolution):
    run, _ = train_healthy_unit()
    zero = -32 / 1.8 if resolution == 1 / 1.8 else 0
    coarse = inject_sensor_error(
        run, p.RETURN_AIR_TEMP, lambda x: np.round((x - zero) / resolution) * resolution + zero, 0
    )
    assert not get_fault_keys(run_single_equipment(coarse, None, *range(BASELINE_DAYS)))


def test_a_glitch_of_one_sample_is_no_fault():
    run, model = train_healthy_unit()
    glitch_time = get_timestamp(run, TODAY, 12)
    (result,) = run_single_equipment(
        inject_sensor_error(run, p.MIXED_AIR_TEMP, lambda x: -17.8, glitch_time, glitch_time + 1),
        model,
        TODAY,
    )
    assert result.daily_result.coverage.status == "healthy"


def inject_into_all_points(run, change, start, end=np.inf):
    for point in run.trend.points:
        run = inject_sensor_error(run, point, change, start, end)
    return run


@pytest.mark.parametrize("fault", ["stuck", "dropout"])
def test_lost_or_frozen_feed_is_one_data_fault_and_never_healthy(fault):
    run, model = train_healthy_unit()
    faulty = inject_into_all_points(
        run, SIGNAL_ERRORS[fault], get_timestamp(run, TODAY, 0), get_timestamp(run, TODAY + 2, 0)
    )
    days = run_single_equipment(faulty, model, *range(TODAY - 1, TODAY + 3))
    assert [result.daily_result.coverage.status for result in days] == [
        "healthy",
        "not_assessed",
        "not_assessed",
        "healthy",
    ]
    assert days[1].faults == days[2].faults == {("telemetry", "no_data")}
    assert len(get_fault_keys(days)) == 1


def test_a_day_that_is_mostly_missing_is_neither_healthy_nor_off():
    run, model = train_healthy_unit()
    for hour in (4, 8):
        (result,) = run_single_equipment(
            inject_into_all_points(run, SIGNAL_ERRORS["dropout"], get_timestamp(run, TODAY, hour)),
            model,
            TODAY,
        )
        assert result.daily_result.coverage.status == "not_assessed"
        assert "no data" in result.daily_result.coverage.reason


def test_without_a_fan_signal_it_is_not_assumed_to_run():
    run, model = train_healthy_unit()
    without_fan_signal = inject_sensor_error(
        inject_sensor_error(run, p.SUPPLY_FAN_STATUS, SIGNAL_ERRORS["dropout"], 0),
        p.SUPPLY_FAN_SPEED,
        SIGNAL_ERRORS["dropout"],
        0,
    )
    coverage = run_single_equipment(without_fan_signal, model, TODAY)[0].daily_result.coverage
    assert (coverage.status, coverage.running_hours) == ("not_assessed", 0)


def test_duct_pressure_overrules_a_wrong_fan_status():
    run, model = train_healthy_unit()
    days = run_single_equipment(
        inject_sensor_error(run, p.SUPPLY_FAN_STATUS, lambda x: 0, 0), model, TODAY, TODAY + 1
    )
    assert days[0].faults == {(p.SUPPLY_FAN_STATUS, "contradicted")}
    assert len(get_fault_keys(days)) == 1
    truth = run_single_equipment(run, model, TODAY)[0].daily_result.coverage
    assert days[0].daily_result.coverage.running_hours == pytest.approx(truth.running_hours, abs=0.3)


def test_a_machine_with_two_sensors_is_only_screened():
    run, _ = train_healthy_unit("refrigeration")
    kept = [*run.machine.sensors[:2], *(n for n in run.machine.points if n not in run.machine.sensors)]
    small = replace(
        run, machine=replace(run.machine, points={name: run.machine.points[name] for name in kept})
    )
    coverage = run_single_equipment(small, None, TODAY)[0].daily_result.coverage
    assert (coverage.status, "only screened" in coverage.reason) == ("not_assessed", True)
    frozen = inject_sensor_error(small, kept[1], SIGNAL_ERRORS["stuck"], get_timestamp(run, TODAY, 6))
    assert run_single_equipment(frozen, None, TODAY)[0].faults == {(kept[1], "stuck")}


def test_moderate_noise_is_smoothed_and_heavy_noise_is_rejected():
    run, model = train_healthy_unit(step=60, days=BASELINE_DAYS + 2)
    truth, noon = run.day(get_date(TODAY)).without_lookback[p.OUTDOOR_AIR_TEMP], slice(600, 840)
    kept = {}
    for std in (0.8, 3.0):
        jitter = np.random.default_rng(0).normal(0, std, len(run.trend))
        noisy = inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, jitter.__add__, 0)
        prepared = prepare_day(run.machine, noisy.day(get_date(TODAY)), model.model.soft_sensors.profiles)
        assert {(f.component, f.fault) for f in prepared.screened.findings} == {(p.OUTDOOR_AIR_TEMP, "noise")}
        kept[std] = prepared.screened_day.without_lookback[p.OUTDOOR_AIR_TEMP][noon]
    assert np.abs(kept[0.8] - truth[noon]).mean() < 0.3
    assert np.isnan(kept[3.0]).all()


def test_hour_with_partial_fan_operation_is_excluded():
    run, _ = train_healthy_unit(step=3600)
    start = get_timestamp(run, TODAY, 12)
    tripped = inject_sensor_error(run, p.SUPPLY_FAN_SPEED, lambda x: x / 3, start, start + 3600)
    before, after = (prepare_day(run.machine, r.day(get_date(TODAY)), {}) for r in (run, tripped))
    assert list(
        np.flatnonzero((before.steady_state_mask != after.steady_state_mask)[after.without_lookback])
    ) == [11, 12, 13]
    assert np.array_equal(before.running, after.running)


def test_sensors_that_freeze_together_and_resume_one_by_one_are_one_data_fault():
    run, model = train_healthy_unit()
    start = get_timestamp(run, TODAY, 10)
    for point, day_count in ((p.RETURN_AIR_TEMP, 1), (p.OUTDOOR_AIR_TEMP, 2)):
        run = inject_sensor_error(run, point, SIGNAL_ERRORS["stuck"], start, start + day_count * 86400)
    results = run_single_equipment(run, model, TODAY, TODAY + 1, TODAY + 2)
    assert [result.faults for result in results] == [{("telemetry", "no_data")}] * 3
    assert len(get_fault_keys(results)) == 1


@pytest.mark.parametrize("trained", [True, False])
def test_nightly_default_value_of_an_hourly_feed_is_one_fault(trained):
    run, model = train_healthy_unit()
    run = inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, lambda x: x[::24].repeat(24).round(), 0)
    assert not get_fault_keys(run_single_equipment(run, None, TODAY, TODAY + 1))
    for number in (TODAY, TODAY + 1):
        interval = get_timestamp(run, number, 1), get_timestamp(run, number, 4)
        run = inject_sensor_error(run, p.OUTDOOR_AIR_TEMP, lambda x: 32.2, *interval)
    if trained:
        model = train_equipment_model(run.machine, [get_date(n) for n in range(7)], run.day).model
    results = run_single_equipment(run, model if trained else None, TODAY, TODAY + 1)
    assert [result.faults for result in results] == [{(p.OUTDOOR_AIR_TEMP, "stuck")}] * 2
    assert len(get_fault_keys(results)) == 1


def test_noise_that_another_sensor_shares_is_not_a_sensor_fault():
    run, model = train_healthy_unit("refrigeration")
    noisy = inject_sensor_error(run, "ambient_temp", SIGNAL_ERRORS["noise"], 0)
    shared = inject_sensor_error(noisy, "case_air_temp", SIGNAL_ERRORS["noise"], 0)
    assert run_single_equipment(noisy, model, TODAY)[0].faults == {("ambient_temp", "noise")}
    assert run_single_equipment(shared, model, TODAY)[0].faults == set()


def test_sensors_logged_only_while_running_raise_no_fault():
    run, model = train_healthy_unit()
    is_running = run.trend[p.SUPPLY_FAN_STATUS] == 1
    for point in (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP):
        run = inject_sensor_error(run, point, lambda x: np.where(is_running, x, np.nan), 0)
    results = run_single_equipment(run, model, *range(SATURDAY - 1, SATURDAY + 3))
    assert [result.daily_result.coverage.status for result in results] == ["healthy", "off", "off", "healthy"]
    assert not get_fault_keys(results)


def hold_within_deadband(values, deadband=1 / 1.8):
    return list(accumulate(values, lambda held, value: value if abs(value - held) >= deadband else held))


@pytest.mark.parametrize("trained", [True, False])
def test_sensors_logged_on_change_raise_no_fault(trained):
    run, _ = train_healthy_unit(step=900, days=45)
    for point in (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_AIR_TEMP):
        run = inject_sensor_error(run, point, hold_within_deadband, 0)
    dates = [get_date(n) for n in range(BASELINE_DAYS)]
    model = train_equipment_model(run.machine, dates, run.day).model if trained else None
    results = run_single_equipment(run, model, *range(BASELINE_DAYS, 35))
    assert [finding for result in results for finding in result.findings] == []
