"""Scores a model by injecting offsets into held-out days."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portfolio.analysis.assessment import BaselineModel, assess_days
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.accommodation import OFFSET_FAULTS
from portfolio.analysis.sensors.bias_estimation import MAX_BIAS_STD, compute_detection_limit
from portfolio.analysis.sensors.calibration import TEST_OFFSET
from portfolio.analysis.sensors.records import NormalEquations
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building, Equipment
from portfolio.core.findings import Finding, SensorScore
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray

THRESHOLD_MARGIN = 1.4  # over an offset seen on a healthy day, so that similar days stay below the threshold


def score_sensors(
    machine: Equipment, model: BaselineModel, days: Sequence[DayWindow]
) -> tuple[SensorScore, ...]:
    """Score each sensor on `days`, which the model must not have been trained on.

    The detection rate is for a step of TEST_OFFSET a third of the way through each day's steady-state time,
    with the sign alternating from day to day.
    """
    healthy = [
        (day, assessment, interval, diagnose_single_day(machine, day, assessment.evidence))
        for day, assessment in zip(days, assess_days(machine, days, model, None), strict=True)
        if (interval := assessment.evidence.steady_state_interval)
    ]
    scores = []
    for point in model.soft_sensors.sensors:
        scale = model.soft_sensors.profiles[point].fault_scale
        detections, false_alarms, errors, limits = [], [], [], []
        for number, (day, assessment, (start, end), findings) in enumerate(healthy):
            onset, trend = (2 * start + end) // 3, day.without_lookback
            faulty = inject_offset(
                day, point, (-1) ** number * TEST_OFFSET * scale * (day.trend.times >= onset)
            )
            detected = diagnose_single_day(
                machine, day, assess_days(machine, [faulty], model, None)[0].evidence
            )
            is_scored = (trend.times >= start) & (trend.times < end) & np.isfinite(trend[point])
            detections.append(compute_fault_mask(day, detected, point)[is_scored & (trend.times >= onset)])
            false_alarms.append(compute_fault_mask(day, findings, point)[is_scored])
            errors += [abs(s.expected - s.measured) for s in assessment.series if s.point == point]
            limits.append(_get_detection_limit(assessment.evidence.normal_equations, point))
        if np.isfinite(error := np.concatenate([[], *errors])).any():
            limit = float(np.median(limits))
            scores.append(
                SensorScore(
                    point=point,
                    smallest_bias=round(limit * scale, 2) if np.isfinite(limit) else None,
                    fdr=_compute_true_fraction(detections),
                    far=_compute_true_fraction(false_alarms),
                    mae=float(np.nanmean(error)),
                )
            )
    return tuple(scores)


def widen_thresholds(
    machine: Equipment, model: BaselineModel, reference: BaselineModel, healthy_days: Sequence[DayWindow]
) -> BaselineModel:
    """Widen the thresholds of `model` beyond every offset that `reference` finds on `healthy_days`."""
    thresholds = dict(model.thresholds)
    for day, assessment in zip(
        healthy_days, assess_days(machine, healthy_days, reference, None), strict=True
    ):
        for finding in diagnose_single_day(machine, day, assessment.evidence):
            if finding.fault in OFFSET_FAULTS and finding.magnitude:
                scale = reference.soft_sensors.profiles[finding.component].fault_scale
                limit, (lower, upper) = (
                    THRESHOLD_MARGIN * finding.magnitude / scale,
                    thresholds[finding.component],
                )
                thresholds[finding.component] = min(lower, limit), max(upper, limit)
    return replace(model, thresholds=thresholds)


def inject_offset(day: DayWindow, point: str, offsets: FloatArray | float) -> DayWindow:
    """Add `offsets`, in stored units and one per sample of `day.trend`, to a copy of `point`."""
    values = day.trend.values.copy()
    values[:, day.trend.points.index(point)] += offsets
    return replace(day, trend=replace(day.trend, values=values))


def diagnose_single_day(machine: Equipment, day: DayWindow, evidence: Evidence) -> list[Finding]:
    """Return a day's findings without the state of earlier days or the evidence of other equipment."""
    building = Building(machine.building, machine.timezone, (machine,))
    results, _ = update_building_faults(building, day.date, {machine.name: evidence}, BuildingState())
    return [span.finding for span in results[machine.name].spans]


def compute_fault_mask(day: DayWindow, findings: Sequence[Finding], point: str) -> BoolArray:
    """Mark the samples of `day.without_lookback` that lie within a sensor fault of `point`."""
    times, mask = day.without_lookback.times, np.zeros(len(day.without_lookback), bool)
    for finding in findings:
        if (finding.kind, finding.component) == ("sensor", point):
            mask |= (times >= finding.start) & (times < finding.end)
    return mask


def _get_detection_limit(equations: NormalEquations, point: str) -> float:
    for i, hypothesis in enumerate(equations.hypotheses):
        if hypothesis.point == point and (information := equations.information[i][i]) > MAX_BIAS_STD**-2:
            threshold = max(hypothesis.upper_threshold, -hypothesis.lower_threshold)
            return float(compute_detection_limit(threshold, information**-0.5))
    return np.inf


def _compute_true_fraction(masks: Sequence[BoolArray]) -> float:
    return sum(int(mask.sum()) for mask in masks) / max(sum(map(len, masks)), 1)
