"""Soft sensors: each relation's ridge regression plus the network's correction, and their residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from portfolio.analysis.preprocessing.block_averages import (
    HOUR_OF_DAY,
    UPTIME,
    BlockAverages,
    concatenate_blocks,
)
from portfolio.analysis.preprocessing.point_statistics import StatisticsByPoint
from portfolio.analysis.sensors.fan_off import FanOffBalance
from portfolio.analysis.sensors.regression import ResidualNoise, Ridge, TrainingData
from portfolio.analysis.sensors.relations import Relation, build_design
from portfolio.core.timeseries import BoolArray, FloatArray

WINDOW_LENGTH = 12  # blocks per network input: two hours
MAX_NETWORK_INPUT = 4  # standard deviations
MAX_ESTIMATE_STD = 2.5  # fault scales; a less certain estimate is reported as unknown
IMPUTATION_STD_RATIO = 2  # a missing reading may lie well outside the baseline's range


class Corrector(Protocol):
    """The network that predicts the ridge regressions' residuals."""

    def __call__(self, inputs: FloatArray, relation_indexes: NDArray[np.int64]) -> FloatArray:
        """Map sequence × time × channel, with one relation index per sequence, to sequence × time."""


@dataclass(frozen=True)
class FittedRelation:
    relation: Relation
    ridge: Ridge
    noise: ResidualNoise
    network_gain: float = 0.0  # converts the network's output to the target's units; 0 disables it


@dataclass(frozen=True)
class SoftSensors:
    sensors: tuple[str, ...]
    profiles: StatisticsByPoint
    fits: tuple[FittedRelation, ...]
    corrector: Corrector | None = None
    fan_off_balances: tuple[FanOffBalance, ...] = ()


@dataclass(frozen=True)
class RelationResiduals:
    """One relation's residuals over one day, in its target's units. The last axis is the block."""

    relation: Relation
    is_applicable: BoolArray  # the relation applies, and its commands are known
    measured: BoolArray  # it is applicable, and its target is known too
    error: FloatArray  # measured minus predicted
    variance: FloatArray
    jacobian: FloatArray  # sensor × block: the change in `error` per fault scale of that sensor's offset
    daily_std: FloatArray
    autocorrelated_std: FloatArray
    white_std: FloatArray
    mode: NDArray[np.int64]
    weight_covariance_root: FloatArray  # weight × block: a factor of the covariance due to the weights
    imputation_std: FloatArray  # sensor × block: the error due to imputing a missing input

    def take(self, blocks: slice) -> RelationResiduals:
        arrays = list(vars(self).values())[1:]
        return RelationResiduals(self.relation, *[values[..., blocks] for values in arrays])

    def compute_covariance(self, autocorrelation: FloatArray) -> FloatArray:
        """Return the block × block covariance of `error`, without its white component."""
        covariance = np.outer(self.autocorrelated_std, self.autocorrelated_std)
        covariance *= autocorrelation
        covariance += np.outer(self.daily_std, self.daily_std)
        if (self.mode != self.mode[0]).any():
            covariance *= self.mode[:, None] == self.mode
        covariance += self.weight_covariance_root.T @ self.weight_covariance_root
        if self.imputation_std.any():
            covariance += self.imputation_std.T @ self.imputation_std * (1 + autocorrelation) / 2
        return covariance


class ActuatorEffect(NamedTuple):
    """An actuator's effect on a relation's target, in K per block."""

    relation_index: int
    commanded: FloatArray  # at the commanded position, relative to closed
    full_stroke: FloatArray


def build_training_data(
    relation: Relation, blocks: BlockAverages, statistics: StatisticsByPoint
) -> tuple[TrainingData, BoolArray]:
    """Return a relation's training data, and the mask of the blocks that it includes."""
    design = build_design(relation, blocks, statistics)
    mode, scale = np.broadcast_arrays(design.mode, design.scale, design.base)[:2]
    readings = np.array([blocks[name] for name in (relation.target, *relation.inputs)])
    mask = (mode >= 0) & np.isfinite(readings).all(axis=0)
    durations, target = (blocks.last - blocks.first) / 3600, blocks[relation.target] - design.base
    arrays: tuple[np.ndarray, ...] = blocks.hours, durations, design.features, target, mode, scale
    return TrainingData(*(values[mask] for values in arrays)), mask


def build_network_inputs(
    relation: Relation, blocks: BlockAverages, statistics: StatisticsByPoint
) -> FloatArray:
    """Return block × channel: each point's z-score, then three time features.

    One network serves all relations, so the points that are not inputs of `relation` are set to zero.
    """
    inputs = np.zeros((len(blocks), len(statistics) + 3), np.float32)
    for channel, (name, point) in enumerate(statistics.items()):
        if name in relation.network_inputs:
            inputs[:, channel] = (blocks[name] - point.mean) / point.std
    angle = blocks[HOUR_OF_DAY] * np.pi / 12
    inputs[:, -3:] = np.column_stack([np.sin(angle), np.cos(angle), np.exp(-blocks[UPTIME])])
    inputs[np.isnan(inputs)] = 0
    return inputs.clip(-MAX_NETWORK_INPUT, MAX_NETWORK_INPUT)


def impute_missing_values(model: SoftSensors, blocks: BlockAverages) -> BlockAverages:
    """Replace NaN with baseline means. `RelationResiduals.imputation_std` holds the resulting uncertainty."""
    return blocks.with_columns(
        {n: np.where(np.isnan(blocks[n]), point.mean, blocks[n]) for n, point in model.profiles.items()}
    )


def compute_residuals(model: SoftSensors, days: Sequence[BlockAverages]) -> list[list[RelationResiduals]]:
    """Return the residuals of each relation for each day; a day without blocks gets an empty list.

    The days are evaluated as one sequence, each padded to whole network windows.
    """
    lengths = np.array([len(day) for day in days], int)
    if not lengths.any():
        return [[] for _ in days]
    padded_lengths = lengths + -lengths % WINDOW_LENGTH
    starts, padded_starts = np.cumsum(lengths) - lengths, np.cumsum(padded_lengths) - padded_lengths
    indexes = [
        start + np.minimum(np.arange(padded_length), length - 1)
        for start, length, padded_length in zip(starts, lengths, padded_lengths, strict=True)
    ]
    blocks = concatenate_blocks(days).take(np.concatenate(indexes))
    imputed = impute_missing_values(model, blocks)
    combined = [
        _compute_relation_residuals(model, index, blocks, imputed) for index in range(len(model.fits))
    ]
    return [
        [residuals.take(slice(start, start + length)) for residuals in combined] if length else []
        for start, length in zip(padded_starts, lengths, strict=True)
    ]


def _compute_relation_residuals(
    model: SoftSensors, index: int, blocks: BlockAverages, imputed: BlockAverages
) -> RelationResiduals:
    fit, statistics = model.fits[index], model.profiles
    relation = fit.relation
    # The Jacobian is a finite difference: each input sensor is raised by its fault scale in turn.
    input_sensors = [name for name in relation.inputs if name in model.sensors]
    cases = [imputed]
    cases += [imputed.with_columns({n: imputed[n] + statistics[n].fault_scale}) for n in input_sensors]
    designs = [build_design(relation, case, statistics) for case in cases]
    predicted = np.array([design.base + design.features @ fit.ridge.weights for design in designs])
    mode = np.broadcast_to(designs[0].mode, len(blocks))
    daily_std, autocorrelated_std, white_std = (s[mode] * designs[0].scale for s in vars(fit.noise).values())
    weight_covariance_root = np.linalg.cholesky(fit.ridge.covariance).T @ designs[0].features.T
    weight_variance = (weight_covariance_root**2).sum(axis=0)
    correlated_variance = daily_std**2 + autocorrelated_std**2
    if model.corrector and fit.network_gain:
        is_distinct = np.array([True, *(name in relation.network_inputs for name in input_sensors)])
        inputs = np.array(
            [build_network_inputs(relation, c, statistics) for c in compress(cases, is_distinct)]
        )
        outputs = model.corrector(inputs, np.full(len(inputs), index))
        corrections = outputs[(np.cumsum(is_distinct) - 1) * is_distinct]
        # The network cannot extrapolate, so its weight falls as the regression leaves the baseline.
        predicted += fit.network_gain * corrections / (1 + (weight_variance / correlated_variance) ** 2)
    jacobian = np.zeros((len(model.sensors), len(blocks)))
    jacobian[[model.sensors.index(name) for name in input_sensors]] = predicted[0] - predicted[1:]
    jacobian[model.sensors.index(relation.target)] = statistics[relation.target].fault_scale
    imputation_std = jacobian * [
        np.isnan(blocks[name]) * IMPUTATION_STD_RATIO * statistics[name].std / statistics[name].fault_scale
        for name in model.sensors
    ]
    commands = np.array([blocks[name] for name in relation.inputs if name not in input_sensors])
    is_applicable = (mode >= 0) & np.isfinite(commands).all(axis=0)
    return RelationResiduals(
        relation=relation,
        is_applicable=is_applicable,
        measured=is_applicable & np.isfinite(blocks[relation.target]),
        error=imputed[relation.target] - predicted[0],
        variance=correlated_variance + white_std**2 + weight_variance + (imputation_std**2).sum(axis=0),
        jacobian=jacobian,
        daily_std=daily_std,
        autocorrelated_std=autocorrelated_std,
        white_std=white_std,
        mode=mode,
        weight_covariance_root=weight_covariance_root,
        imputation_std=imputation_std,
    )


def compute_actuator_effect(model: SoftSensors, blocks: BlockAverages, command: str) -> ActuatorEffect | None:
    """Return the effect of the point `command` in the first relation that models it, if any."""
    imputed = impute_missing_values(model, blocks)
    cases = imputed, imputed.with_columns({command: np.zeros(len(blocks))})
    for index, fit in enumerate(model.fits):
        if command in fit.relation.inputs and fit.relation.form in ("mixing", "coil"):
            actual, closed = (build_design(fit.relation, case, model.profiles) for case in cases)
            if command in actual.actuator_gain:
                effect = actual.base - closed.base + (actual.features - closed.features) @ fit.ridge.weights
                return ActuatorEffect(index, effect, actual.actuator_gain[command])
    return None


def estimate_sensor_values(
    model: SoftSensors, blocks: BlockAverages, residuals: Sequence[RelationResiduals], upstream_only: bool
) -> tuple[FloatArray, FloatArray]:
    """Estimate each sensor from the other points.

    Returns the values and their standard deviations, each sensor × block in stored units, NaN if unknown.
    With `upstream_only`, a sensor is estimated from the upstream air and the commands alone.
    """
    score, information = np.zeros((2, len(model.sensors), len(blocks)))
    for one in residuals:
        weight = one.is_applicable * one.jacobian / (one.variance - one.imputation_std**2)
        if upstream_only:
            is_target = [n == one.relation.target and one.relation.form != "control" for n in model.sensors]
            weight *= np.array(is_target)[:, None]
        score += weight * one.error
        information += weight * one.jacobian
    information[information < (MAX_ESTIMATE_STD * (1 + upstream_only)) ** -2] = np.nan
    imputed = impute_missing_values(model, blocks)
    readings = np.array([imputed[name] for name in model.sensors])
    scales = np.array([[model.profiles[name].fault_scale] for name in model.sensors])
    return readings - scales * score / information, scales / np.sqrt(information)
