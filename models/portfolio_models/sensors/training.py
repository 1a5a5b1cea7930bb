"""Trains the model of one machine, and applies it. `baseline_selection` chooses the training days."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from portfolio.analysis import assessment
from portfolio.analysis.assessment import MIN_SENSOR_COUNT, Assessment, BaselineModel
from portfolio.analysis.baseline_selection import (
    MIN_DAYS_FOR_DAILY_SPLIT,
    DayHistory,
    DayReader,
    extend_baseline,
    select_initial_baseline,
    split_train_validation,
)
from portfolio.analysis.classifier import Classifier
from portfolio.analysis.evaluation.fault_injection import score_sensors, widen_thresholds
from portfolio.analysis.existing_offsets import (
    add_audits,
    get_corroborated_offsets,
    select_audited_baseline,
    subtract_offsets,
)
from portfolio.analysis.preprocessing.block_averages import BlockAverages
from portfolio.analysis.preprocessing.point_statistics import compute_point_statistics
from portfolio.analysis.preprocessing.prepared_day import prepare_day
from portfolio.analysis.sensors import calibration
from portfolio.analysis.sensors.audit import SensorAudit
from portfolio.core.equipment import Equipment
from portfolio.core.findings import ModelCard, SensorScore
from portfolio.core.timeseries import DayWindow
from portfolio.equipment.ahu import classifier_detector
from portfolio.equipment.ahu.classifier_features import Observation
from portfolio_models.classifier.network import load_classifier
from portfolio_models.sensors import forecast_network, soft_sensor_network
from portfolio_models.sensors.serialization import EquipmentModel

__all__ = [
    "EquipmentModel",
    "TrainingResult",
    "assess_with_model",
    "get_usable_model",
    "observe_with_model",
    "retrain_equipment_model",
    "train_equipment_model",
]

MIN_STEADY_STATE_HOURS = 4.0
TRAIN_FRACTION = 0.75  # of the baseline, after `split_train_validation`
MIN_AUTOMATIC_BASELINE_DAYS = 5
FOLDS_WITH_FEW_DAYS = 6
FALSE_ALARM_COST = 5.0  # relative to a miss, since healthy days far outnumber faulty days
# A few validation days cannot distinguish models that are closer than these margins.
MAX_SCORE_LOSS_PER_SENSOR = 0.1
MAX_ERROR_RATIO = 1.25
ERROR_FLOOR = 1e-3  # keeps the ratio of two mean absolute errors finite

NO_HISTORY = DayHistory()


@dataclass(frozen=True)
class TrainingResult:
    model: EquipmentModel | None  # None: no new model
    reason: str


def assess_with_model(
    machine: Equipment,
    days: Sequence[DayWindow],
    model: EquipmentModel | None,
    classifier: Classifier | None = None,
) -> list[Assessment]:
    """Run stage 1 on `days`. `classifier` defaults to the shipped one."""
    usable_model = get_usable_model(machine, model)
    return assessment.assess_days(machine, days, usable_model, classifier or load_classifier())


def observe_with_model(
    machine: Equipment, days: Sequence[DayWindow], model: EquipmentModel | None
) -> list[Observation]:
    """Return the classifier's input for each of `days`."""
    return classifier_detector.build_observations(machine, days, get_usable_model(machine, model))


def get_usable_model(machine: Equipment, model: EquipmentModel | None) -> BaselineModel | None:
    """Return None if `model` needs a point that `machine` no longer maps."""
    return model.model if model and set(model.model.soft_sensors.profiles) <= set(machine.points) else None


def train_equipment_model(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    history: DayHistory = NO_HISTORY,
    classifier: Classifier | None = None,
) -> TrainingResult:
    """Train a reference model on `machine.baseline`. `dates` are the days with data, in order."""
    if not machine.type.has_sensor_model:
        return TrainingResult(None, f"equipment of kind {machine.kind!r} has no sensor model")
    if machine.baseline == () and not history.confirmed_healthy:
        return TrainingResult(None, "its baseline is empty")
    if not machine.type.classifier and len(machine.sensors) < MIN_SENSOR_COUNT:
        return TrainingResult(None, "with under three sensors, it is only screened")

    def fit_seed_model(days: Sequence[DayWindow]) -> BaselineModel | None:
        seed_model = _fit_model(machine, days)
        return seed_model.model if seed_model else None

    classifier = classifier or load_classifier()
    baseline = select_audited_baseline(
        machine,
        dates,
        read_day,
        lambda read: select_initial_baseline(machine, dates, read, history, classifier, fit_seed_model),
        history.confirmed_healthy,
    )
    result = _train_on_days(machine, _drop_idle_days(machine, baseline.days), history.confirmed_healthy)
    return _attach_audits(result, baseline.audits)


def retrain_equipment_model(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    reference: EquipmentModel,
    current: EquipmentModel,
    history: DayHistory,
    classifier: Classifier | None = None,
) -> TrainingResult:
    """Train a successor to `current` on the baseline of `reference`, plus later days that it finds healthy.

    The result is `reference` itself if every day that `current` added has since been rejected.
    """
    classifier = classifier or load_classifier()
    offsets, last_audited_date = get_corroborated_offsets(reference.audits), max(reference.card.baseline_days)

    def read_corrected_day(day: date) -> DayWindow:
        is_audited = day <= last_audited_date and day not in history.confirmed_healthy
        return subtract_offsets(read_day(day), offsets if is_audited else {})

    baseline = extend_baseline(
        machine, dates, read_corrected_day, history, classifier, reference.model, reference.card.baseline_days
    )
    days = _drop_idle_days(machine, baseline.days)
    data_hash = EquipmentModel.compute_data_hash(days)
    if data_hash == current.fingerprint:
        return TrainingResult(None, "its baseline has not changed")
    if data_hash == reference.fingerprint:
        return TrainingResult(reference, f"returned to the reference model of {len(days)} days")
    # A model that learnt a fault, or that caused a confirmed false alarm, is replaced whatever it scores.
    current_dates = set(current.card.baseline_days)
    must_replace = not baseline.rejected_dates.isdisjoint(current_dates) or any(
        day.date in history.confirmed_healthy and day.date not in current_dates for day in days
    )
    result = _train_on_days(machine, days, history.confirmed_healthy, None if must_replace else current)
    return _attach_audits(result, reference.audits)


def _attach_audits(result: TrainingResult, audits: Sequence[SensorAudit]) -> TrainingResult:
    if not (model := result.model):
        return result
    card = model.card.replace(sensors=add_audits(model.card.sensors, audits))
    return replace(result, model=replace(model, card=card, audits=tuple(audits)))


def _drop_idle_days(machine: Equipment, days: Sequence[DayWindow]) -> list[DayWindow]:
    return [day for day in days if len(prepare_day(machine, day, {}).blocks)]


def _train_on_days(
    machine: Equipment,
    days: Sequence[DayWindow],
    confirmed_dates: Collection[date],
    model_to_beat: EquipmentModel | None = None,
) -> TrainingResult:
    """Score a trial model on held-out days, then fit the final model to all of `days`."""
    if machine.baseline is None and len(days) < MIN_AUTOMATIC_BASELINE_DAYS:
        return TrainingResult(
            None, f"only {len(days)} days look healthy, and a baseline needs {MIN_AUTOMATIC_BASELINE_DAYS}"
        )
    train_days, validation_days = split_train_validation(days)
    trial = _fit_model(machine, train_days)
    if trial is None:
        return TrainingResult(
            None, f"its baseline has under {MIN_STEADY_STATE_HOURS:g} hours of steady-state running"
        )
    if model_to_beat and _is_regression(machine, trial, model_to_beat, validation_days):
        return TrainingResult(None, "the new model did worse on held-out days, so the current one stays")
    scores = score_sensors(machine, trial.model, validation_days)
    card = ModelCard(baseline_days=tuple(day.date for day in days), sensors=scores)
    final = _fit_model(machine, days, trial) or trial
    if confirmed_days := [day for day in days if day.date in confirmed_dates]:
        # A model partly absorbs its training days, so their offsets come from a model fitted without them.
        other_days = [day for day in days if day.date not in confirmed_dates]
        independent = _fit_model(machine, other_days, trial) or final
        final = replace(
            final, model=widen_thresholds(machine, final.model, independent.model, confirmed_days)
        )
    final = final.with_metadata(machine, card, EquipmentModel.compute_data_hash(days))
    return TrainingResult(final, f"fitted to {len(days)} days")


def _fit_model(
    machine: Equipment, days: Sequence[DayWindow], trial: EquipmentModel | None = None
) -> EquipmentModel | None:
    """Fit a model to `days`, reusing the forecast network of `trial`. Return None for too little data."""
    prepared = [prepare_day(machine, day, {}) for day in days]
    blocks = [day.blocks for day in prepared if len(day.blocks)]
    steady_state_hours = sum(float((block.last - block.first).sum()) for block in blocks) / 3600
    if steady_state_hours < TRAIN_FRACTION * MIN_STEADY_STATE_HOURS:
        return None
    trends = [day.screened_day.without_lookback for day in prepared]
    masks = [day.steady_state_mask[day.without_lookback] for day in prepared]
    profiles = {
        name: statistics
        for name, point in machine.points.items()
        if (statistics := compute_point_statistics(point, [t[name] for t in trends], masks, trends[0].step))
    }
    networks = []

    def train_network(
        train: Sequence[calibration.TrainingExample], validation: Sequence[calibration.TrainingExample]
    ) -> calibration.Corrector:
        networks.append(soft_sensor_network.train_soft_sensor_network(train, validation))
        return networks[0].correct

    folds = _split_into_folds(blocks)
    soft_sensors, thresholds = calibration.fit_soft_sensors(machine, profiles, folds, train_network)
    if not soft_sensors.fits:
        return None
    readings = [trend[name] / profiles[name].fault_scale for trend in trends for name in soft_sensors.sensors]
    forecaster = trial.forecast_net if trial else forecast_network.train_forecast_network(readings)
    return EquipmentModel(
        BaselineModel(soft_sensors, thresholds, forecaster.forecast), networks[0], forecaster
    )


def _split_into_folds(days: Sequence[BlockAverages]) -> list[BlockAverages]:
    """Return the cross-validation folds: whole days, or parts of days if there are too few."""
    if len(days) >= MIN_DAYS_FOR_DAILY_SPLIT:
        return list(days)
    length = max(sum(map(len, days)) // FOLDS_WITH_FEW_DAYS, 1)
    return [day.take(slice(start, start + length)) for day in days for start in range(0, len(day), length)]


def _is_regression(
    machine: Equipment, trial: EquipmentModel, current: EquipmentModel, validation_days: Sequence[DayWindow]
) -> bool:
    """Return whether `trial` is worse than `current` on the days that neither was trained on."""
    days = [day for day in validation_days if day.date not in current.card.baseline_days]
    new_scores, old_scores = (score_sensors(machine, model.model, days) for model in (trial, current))
    old_errors = {score.point: score.mae for score in old_scores}
    log_ratios = [
        np.log((score.mae + ERROR_FLOOR) / (old_errors[score.point] + ERROR_FLOOR))
        for score in new_scores
        if score.point in old_errors
    ]
    score_loss = _compute_selection_score(old_scores) - _compute_selection_score(new_scores)
    has_larger_errors = bool(sum(log_ratios) > np.log(MAX_ERROR_RATIO) * len(log_ratios))
    return has_larger_errors or score_loss > MAX_SCORE_LOSS_PER_SENSOR * len(old_scores)


def _compute_selection_score(scores: Sequence[SensorScore]) -> float:
    return sum(score.fdr - FALSE_ALARM_COST * score.far for score in scores)
