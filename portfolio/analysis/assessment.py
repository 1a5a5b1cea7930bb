"""Stage 1: from a day's telemetry to its evidence and its sensors' expected values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from portfolio.analysis.classifier import CLASSIFIER_RESULT, Classifier, Diagnosis
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.preprocessing.prepared_day import PreparedDay, prepare_day
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.evaluation import evaluate_rules
from portfolio.analysis.running import has_run_signal
from portfolio.analysis.sensors.daily_assessment import assess_sensors
from portfolio.analysis.sensors.isolation import Thresholds
from portfolio.analysis.sensors.soft_sensors import RelationResiduals, SoftSensors, compute_residuals
from portfolio.analysis.sensors.step_detection import Forecaster
from portfolio.core.equipment import Equipment
from portfolio.core.findings import SensorSeries
from portfolio.core.points import SUPPLY_FAN_STATUS
from portfolio.core.timeseries import BoolArray, DayWindow, Trend

MIN_SENSOR_COUNT = 3  # without known physics, two sensors that disagree cannot be told apart


@dataclass(frozen=True)
class BaselineModel:
    """Everything that is learnt about one machine."""

    soft_sensors: SoftSensors
    thresholds: Thresholds
    forecaster: Forecaster


@dataclass(frozen=True)
class Assessment:
    evidence: Evidence
    series: tuple[SensorSeries, ...]


def assess_days(
    machine: Equipment, days: Sequence[DayWindow], model: BaselineModel | None, classifier: Classifier | None
) -> list[Assessment]:
    """Assess each of `days` independently. The networks run on all of them in one batch."""
    prepared_days, residuals = prepare_days(machine, days, model)
    diagnoses: Sequence[Diagnosis | None] = [None] * len(days)
    if classifier and machine.type.classifier:
        diagnoses = machine.type.classifier.classify(classifier, machine, prepared_days, residuals)
    inputs = zip(prepared_days, residuals, diagnoses, strict=True)
    return [_assess_day(machine, model, *day_inputs) for day_inputs in inputs]


def prepare_days(
    machine: Equipment, days: Sequence[DayWindow], model: BaselineModel | None
) -> tuple[list[PreparedDay], list[list[RelationResiduals]]]:
    """Screen each day, and compute the residuals of the model's relations on it."""
    if model is None:
        return [prepare_day(machine, day, {}) for day in days], [[] for _ in days]
    prepared_days = [prepare_day(machine, day, model.soft_sensors.profiles) for day in days]
    return prepared_days, compute_residuals(model.soft_sensors, [day.blocks for day in prepared_days])


def build_rule_context(machine: Equipment, day: PreparedDay) -> RuleContext:
    return RuleContext(machine, day.screened_day, day.day, day.running, day.steady_state_mask)


def _assess_day(
    machine: Equipment,
    model: BaselineModel | None,
    day: PreparedDay,
    residuals: Sequence[RelationResiduals],
    diagnosis: Diagnosis | None,
) -> Assessment:
    trend, running = day.day.without_lookback, day.running[day.without_lookback]
    data_interval = _find_interval(trend, np.isfinite(trend.values).any(axis=1))
    if data_interval is None:
        return Assessment(Evidence(), ())
    context = build_rule_context(machine, day)
    results, candidates = evaluate_rules(context), []
    if diagnosis and machine.type.classifier:
        results[CLASSIFIER_RESULT] = result = machine.type.classifier.build_result(context, diagnosis)
        own_faults = {item.ref for item in machine.type.classifier.fault_types if item.scope == "equipment"}
        candidates = [finding for finding in result.findings if finding.ref in own_faults]
    sensors = assess_sensors(machine, model, day, residuals, candidates)
    running_hours = (running == 1).sum() * trend.step / 3600
    assessed_seconds = max(
        int(sensors.assessed_mask.sum()) * trend.step, _get_covered_seconds(machine, results)
    )
    describe_conditions = machine.type.describe_conditions if running_hours else None
    limits = [] if sensors.assessed_mask.any() else [_get_skip_reason(machine, model, day, results)]
    if SUPPLY_FAN_STATUS in machine.type.points and not has_run_signal(machine):
        limits.append("it has no fan point, so its run state is inferred from its other points")
    evidence = Evidence(
        **dict(sensors.evidence),
        data_interval=data_interval,
        steady_state_interval=_find_interval(trend, day.steady_state_mask[day.without_lookback]),
        running_hours=running_hours,
        unknown_hours=(day.day.end - day.day.start - np.isfinite(running).sum() * trend.step) / 3600,
        assessed_hours=assessed_seconds / 3600,
        skip_reason="; ".join(filter(None, limits)),
        diagnosis=diagnosis,
        rule_results=results,
        symptoms=describe_conditions(machine, day.screened_day, day.running) if describe_conditions else (),
    )
    return Assessment(evidence, sensors.series)


def _find_interval(trend: Trend, mask: BoolArray) -> tuple[int, int] | None:
    indexes = np.flatnonzero(mask)
    return (trend.get_time(indexes[0]), trend.get_time(indexes[-1] + 1)) if len(indexes) else None


def _get_covered_seconds(machine: Equipment, results: Mapping[str, RuleResult]) -> int:
    """Return the longest time for which the classifier, or a rule that shows health, was applicable."""
    names = {CLASSIFIER_RESULT, *(rule.name for rule in machine.rules if rule.counts_towards_coverage)}
    counted = (result for name, result in results.items() if name in names)
    return max((seconds for result in counted for seconds in result.applicable_seconds.values()), default=0)


def _get_skip_reason(
    machine: Equipment, model: BaselineModel | None, day: PreparedDay, results: Mapping[str, RuleResult]
) -> str:
    """Explain why no sensor had an expected value."""
    if not (day.running[day.without_lookback] == 1).any():
        return ""
    if not day.steady_state_mask[day.without_lookback].any():
        return "it never ran long enough to settle"
    if not machine.type.has_sensor_model:
        return "; ".join(
            dict.fromkeys(result.skip_reason for result in results.values() if result.skip_reason)
        )
    if not machine.type.has_standard_points and len(machine.sensors) < MIN_SENSOR_COUNT:
        return "with under three sensors, they are only screened"
    if model is None:
        return "there is no model yet, so sensors are only screened"
    return "its inputs are missing, or far outside the baseline, so sensors are only screened"
