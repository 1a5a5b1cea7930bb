"""Fits the soft sensors to a baseline, and selects their thresholds on held-out days."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from portfolio.analysis.preprocessing.block_averages import BlockAverages
from portfolio.analysis.preprocessing.point_statistics import StatisticsByPoint
from portfolio.analysis.sensors.bias_estimation import compute_detection_limit
from portfolio.analysis.sensors.fan_off import fit_fan_off_balances
from portfolio.analysis.sensors.isolation import Thresholds, compute_normal_equations
from portfolio.analysis.sensors.regression import fit_noise, fit_ridge
from portfolio.analysis.sensors.relations import build_design, select_relations
from portfolio.analysis.sensors.soft_sensors import (
    Corrector,
    FittedRelation,
    SoftSensors,
    build_network_inputs,
    build_training_data,
    compute_residuals,
)
from portfolio.core.equipment import Equipment
from portfolio.core.points import OUTDOOR_AIR_TEMP
from portfolio.core.timeseries import FloatArray

# Offsets and thresholds are in fault scales (1 K for a temperature).
TEST_OFFSET = 2.0  # the injected offset for which thresholds are selected
MIN_OUTDOOR_THRESHOLD = 1.5  # sun and walls warm an outdoor sensor
THRESHOLD_RESOLUTION = 0.1
MIN_BLOCK_COUNT = 12  # to fit a relation
MAX_THRESHOLD_DAYS = 30
MIN_VARIANCE_REDUCTION = 0.03  # on validation days; a network that gains less is disabled


class TrainingExample(NamedTuple):
    """One relation on one day."""

    inputs: FloatArray  # block × channel
    relation_index: int
    target: FloatArray  # the standardized residual per block; NaN where the relation does not apply


# Takes the training examples and the validation examples.
type Trainer = Callable[[Sequence[TrainingExample], Sequence[TrainingExample]], Corrector]


def fit_soft_sensors(
    machine: Equipment,
    statistics: StatisticsByPoint,
    days: Sequence[BlockAverages],
    train_network: Trainer | None,
) -> tuple[SoftSensors, Thresholds]:
    """Fit every relation that the points allow. Each element of `days` is one cross-validation fold."""
    fits, held_out_ridges, held_out_residuals = [], [], []
    for relation in select_relations(machine, statistics, days):
        data, masks = zip(*(build_training_data(relation, day, statistics) for day in days), strict=True)
        if sum(mask.sum() for mask in masks) < MIN_BLOCK_COUNT:
            continue
        design = build_design(relation, days[0], statistics)
        prior_daily_std = np.array(design.prior_daily_std)
        ridge, ridges = fit_ridge(data, design.prior_std, prior_daily_std)
        fits.append(FittedRelation(relation, ridge, fit_noise(data, ridges, prior_daily_std)))
        residuals = [np.full(len(day), np.nan) for day in days]
        for residual, mask, day_data, day_ridge in zip(residuals, masks, data, ridges, strict=True):
            residual[mask] = day_ridge.compute_residuals(day_data)
        held_out_ridges.append(ridges)
        held_out_residuals.append(residuals)
    sensors = tuple(name for name in machine.sensors if name in statistics)
    nights = [day.fan_off_means for day in days if machine.type.select_relations]
    model = SoftSensors(sensors, statistics, tuple(fits), fan_off_balances=fit_fan_off_balances(nights))
    if not fits:
        return model, {}
    folds = [
        (replace(model, fits=tuple(replace(f, ridge=r) for f, r in zip(fits, ridges, strict=True))), day)
        for day, ridges in zip(days, zip(*held_out_ridges, strict=True), strict=True)
    ]
    thresholds = _select_thresholds(folds[:: ceil(len(days) / MAX_THRESHOLD_DAYS)], machine.type.min_bias)
    return (
        _add_network(model, days, held_out_residuals, train_network) if train_network else model
    ), thresholds


def _add_network(
    model: SoftSensors,
    days: Sequence[BlockAverages],
    residuals: Sequence[Sequence[FloatArray]],
    train_network: Trainer,
) -> SoftSensors:
    """Train on two days in three, and weight the network for each relation by its gain on the third."""
    scales = [float(np.sqrt(np.nanmean(np.concatenate(by_day) ** 2))) + 1e-6 for by_day in residuals]
    examples = [
        [
            TrainingExample(
                build_network_inputs(fit.relation, day, model.profiles), i, residuals[i][number] / scales[i]
            )
            for i, fit in enumerate(model.fits)
        ]
        for number, day in enumerate(days)
    ]
    validation_days = examples[1::3]
    training = [example for number, day in enumerate(examples) if number % 3 != 1 for example in day]
    corrector = train_network(training, [example for day in validation_days for example in day])
    fits = []
    for index, fit in enumerate(model.fits):
        validation = [day[index] for day in validation_days]
        targets = [np.nan_to_num(example.target) for example in validation]
        predictions = [
            corrector(example.inputs[None], np.array([index]))[0] * np.isfinite(example.target)
            for example in validation
        ]
        weight, std_ratio = _fit_blend_weight(targets, predictions)
        noise = replace(
            fit.noise,
            daily_std=fit.noise.daily_std * std_ratio,
            autocorrelated_std=fit.noise.autocorrelated_std * std_ratio,
        )
        fits.append(replace(fit, network_gain=weight * scales[index], noise=noise))
    return replace(model, fits=tuple(fits), corrector=corrector)


def _fit_blend_weight(
    targets: Sequence[FloatArray], predictions: Sequence[FloatArray]
) -> tuple[float, float]:
    """Return the network's weight and the ratio of residual standard deviations with and without it.

    Both are shrunk towards "no effect" when there are few validation days.
    """
    products = np.array([target @ predicted for target, predicted in zip(targets, predictions, strict=True)])
    predicted_power = sum(predicted @ predicted for predicted in predictions) + 1e-9
    target_power = sum(target @ target for target in targets) + 1e-9
    shrinkage = len(targets) / (len(targets) + 2)
    weight = float(np.clip(products.sum() / predicted_power, 0, 1)) * shrinkage
    reduction = (2 * weight * products.sum() - weight**2 * predicted_power) / target_power
    if reduction < MIN_VARIANCE_REDUCTION or np.mean(products[products != 0] > 0) <= 0.5:
        return 0.0, 1.0
    return weight, float(np.sqrt(1 - reduction * shrinkage))


def _select_thresholds(
    folds: Sequence[tuple[SoftSensors, BlockAverages]], min_threshold: float
) -> Thresholds:
    """For each sensor and sign, select the smallest threshold that maximizes FDR − FAR on held-out days."""
    sensors = folds[0][0].sensors
    initial_thresholds = dict.fromkeys(sensors, (-min_threshold, min_threshold))
    offsets, stds = np.zeros((2, len(sensors), len(folds)))
    for number, (model, day) in enumerate(folds):
        equations = compute_normal_equations(
            model, day, compute_residuals(model, [day])[0], initial_thresholds
        )
        points = [hypothesis.point for hypothesis in equations.hypotheses]
        indexes = [points.index(name) for name in sensors]
        information = np.diag(equations.information)[indexes] + 1e-6
        offsets[:, number] = np.array(equations.score)[indexes] / information
        stds[:, number] = information**-0.5

    def select_threshold(name: str, offset: FloatArray, std: FloatArray) -> float:
        minimum = MIN_OUTDOOR_THRESHOLD if name == OUTDOOR_AIR_TEMP else min_threshold
        candidates = np.arange(minimum, TEST_OFFSET, THRESHOLD_RESOLUTION)
        limit = compute_detection_limit(candidates[:, None], std)
        # The estimate is linear in the readings, so an injected offset adds to it.
        youden_index = (offset + TEST_OFFSET > limit).mean(axis=1) - (offset > limit).mean(axis=1)
        return float(candidates[youden_index.argmax()])

    return {
        name: (-select_threshold(name, -offset, std), select_threshold(name, offset, std))
        for name, offset, std in zip(sensors, offsets, stds, strict=True)
    }
