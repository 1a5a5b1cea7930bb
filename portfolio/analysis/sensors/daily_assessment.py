"""The sensor half of stage 1: expected values, and the evidence for each sensor's offset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from portfolio.analysis.preprocessing.prepared_day import PreparedDay
from portfolio.analysis.running import compute_uptime
from portfolio.analysis.sensors.accommodation import forecast_gap_starts
from portfolio.analysis.sensors.evidence import SensorEvidence
from portfolio.analysis.sensors.isolation import compute_normal_equations
from portfolio.analysis.sensors.records import BalanceCheck, NormalEquations
from portfolio.analysis.sensors.screening.range_checks import get_valid_range
from portfolio.analysis.sensors.soft_sensors import RelationResiduals, estimate_sensor_values
from portfolio.analysis.sensors.step_detection import (
    StepChange,
    find_step_changes,
    measure_onset_step,
    refine_onsets,
)
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding, Impact, SensorSeries
from portfolio.core.timeseries import BoolArray, DayWindow, compute_hourly_means
lazy from portfolio.analysis.assessment import BaselineModel

REFERENCE_BIAS_K = 2.5  # the offset at which a closed-loop bias is priced; stage 2 scales the cost
Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class SensorAssessment:
    evidence: SensorEvidence
    series: tuple[SensorSeries, ...]
    assessed_mask: BoolArray  # samples, without the lookback, at which any sensor had an expected value


def assess_sensors(
    machine: Equipment,
    model: BaselineModel | None,
    day: PreparedDay,
    residuals: Sequence[RelationResiduals],
    actuator_candidates: Sequence[Finding],
) -> SensorAssessment:
    """Assess one day. `actuator_candidates` are the classifier's faults, which compete with the sensors."""
    equations, steps = NormalEquations(), _find_steps(machine, model, day) if model else []
    if model and residuals:
        equations = _compute_equations(model, day, residuals, steps, actuator_candidates)
    series = _build_series(
        machine, model, day, residuals, _has_actuator_fault(equations, actuator_candidates)
    )
    screened_trend = day.screened_day.without_lookback
    masks = {one.point: np.isfinite(one.expected + screened_trend[one.point]) for one in series}
    evidence = SensorEvidence(
        reporting_sensors=tuple(one.point for one in series if np.isfinite(one.measured).any()),
        assessed_sensors=tuple(point for point, mask in masks.items() if mask.any()),
        screened=day.screened.findings,
        gap_forecasts=forecast_gap_starts(model.forecaster, model.soft_sensors.profiles, day.screened)
        if model
        else (),
        normal_equations=equations,
        physical_ranges={point: _get_physical_range(machine, day, point) for point in machine.sensors},
        steps=_collect_step_checks(machine, day, steps, equations),
        hourly_outdoor_temp=_average_by_hour(day.day, points.OUTDOOR_AIR_TEMP),
        hourly_weather_temp=_average_by_hour(day.day, points.WEATHER_TEMP),
        hourly_supply_temp=_average_by_hour(day.screened_day, points.SUPPLY_AIR_TEMP, day.steady_state_mask),
        supply_bias=_estimate_bias_impacts(machine, day, equations),
    )
    assessed_mask = np.any([np.zeros(len(screened_trend), bool), *masks.values()], axis=0)
    return SensorAssessment(evidence, series, assessed_mask)


def _find_steps(machine: Equipment, model: BaselineModel, day: PreparedDay) -> list[StepChange]:
    """Find the day's steps, while running or stopped, outside the transients of a start or a stop."""
    trend = day.screened_day.trend
    is_stopped = (day.running == 0) & np.append(day.running[1:] == 0, True)
    is_stopped &= compute_uptime(1 - day.running, trend.step) >= machine.type.startup_seconds
    mask = (day.steady_state_mask | is_stopped) & (trend.times >= day.day.start)
    return find_step_changes(model.soft_sensors, model.forecaster, trend, mask)


def _collect_step_checks(
    machine: Equipment, day: PreparedDay, steps: Sequence[StepChange], equations: NormalEquations
) -> tuple[BalanceCheck, ...]:
    """Return the steps in one sensor alone. A flow, pressure or power can truly step between slow samples."""
    temperatures = {point for point in machine.sensors if machine.points[point].quantity == "temperature"}
    sizes = {
        (step.point, step.time): (step.size, step.std)
        for step in steps
        if step.is_isolated or (step.is_unaccompanied and step.point in temperatures)
    }
    for change in equations.change_points:
        point = equations.hypotheses[change.hypothesis_index].point
        if point in temperatures and change.onset == change.ramp_end and not change.saturated_valve:
            size = measure_onset_step(machine, day.screened.trend, point, change.onset)
            sizes = {(point, change.onset): size} | sizes if size else sizes
    return tuple(
        BalanceCheck(point=point, balance="step", time=time, offset=round(size, 2), std=round(std, 3))
        for (point, time), (size, std) in sizes.items()
    )


def _compute_equations(
    model: BaselineModel,
    day: PreparedDay,
    residuals: Sequence[RelationResiduals],
    steps: Sequence[StepChange],
    actuator_candidates: Sequence[Finding],
) -> NormalEquations:
    soft_sensors, trend = model.soft_sensors, day.screened_day.trend
    steps = [step for step in steps if day.steady_state_mask[trend.index(step.time)]]
    actuators = [finding.component for finding in actuator_candidates]
    equations = compute_normal_equations(
        soft_sensors, day.blocks, residuals, model.thresholds, steps, actuators
    )
    return refine_onsets(equations, trend)


def _has_actuator_fault(equations: NormalEquations, actuator_candidates: Sequence[Finding]) -> bool:
    """Return whether a coil or damper ignores its command. A loop can hide that by holding its set point."""
    has_coil_error = any(
        equations.score[index] ** 2 > 9 * equations.information[index][index] + 1e-6  # three sigma
        for index, hypothesis in enumerate(equations.hypotheses)
        if hypothesis.is_closed_loop
    )
    return has_coil_error or any(finding.is_probable for finding in actuator_candidates)


def _build_series(
    machine: Equipment,
    model: BaselineModel | None,
    day: PreparedDay,
    residuals: Sequence[RelationResiduals],
    has_actuator_fault: bool,
) -> tuple[SensorSeries, ...]:
    trend = day.day.without_lookback
    missing = np.full(len(trend), np.nan, np.float32)
    estimates = {}
    if model and residuals:
        values, stds = estimate_sensor_values(model.soft_sensors, day.blocks, residuals, has_actuator_fault)
        for point, value, std in zip(model.soft_sensors.sensors, values, stds, strict=True):
            band = Z_SCORE_95 * np.hypot(std, day.blocks.ripple[point])
            estimates[point] = (
                day.interpolate_blocks(value.clip(*_get_physical_range(machine, day, point))),
                day.interpolate_blocks(band),
            )
    return tuple(
        SensorSeries(point, trend.start, trend.step, trend[point], *estimates.get(point, (missing, missing)))
        for point in machine.sensors
    )


def _get_physical_range(machine: Equipment, day: PreparedDay, point: str) -> tuple[float, float]:
    """Return the valid range. A flow, pressure or power that never reads below zero cannot be negative."""
    low, high = get_valid_range(machine, point)
    is_signed = machine.points[point].quantity == "temperature" or (day.screened.trend[point] < 0).any()
    return (low if is_signed else max(low, 0.0)), high


def _estimate_bias_impacts(
    machine: Equipment, day: PreparedDay, equations: NormalEquations
) -> dict[float, Impact]:
    estimate_impact = machine.type.estimate_bias_impact
    if estimate_impact is None:
        return {}
    trend, mask = day.screened_day.without_lookback, day.steady_state_mask[day.without_lookback]
    offsets = {np.copysign(REFERENCE_BIAS_K, score) for score in _iter_closed_loop_scores(equations)}
    return {offset: estimate_impact(machine, trend, mask, offset) for offset in offsets}


def _iter_closed_loop_scores(equations: NormalEquations) -> Iterator[float]:
    """Yield the scores of a controlled sensor's offsets that are large enough for stage 2 to report."""
    hypotheses = [
        *equations.hypotheses,
        *(equations.hypotheses[change.hypothesis_index] for change in equations.change_points),
    ]
    for index, (hypothesis, score) in enumerate(zip(hypotheses, equations.score, strict=True)):
        if hypothesis.is_closed_loop and score**2 > 2 * equations.information[index][index]:
            yield score


def _average_by_hour(day: DayWindow, point: str, mask: BoolArray | bool = True) -> list[float]:
    if point not in day.trend.points:
        return []
    return compute_hourly_means(day, np.where(mask, day.trend[point], np.nan))
