"""Fault isolation: which sensor's offset explains a day's residuals, and from when.

Every hypothesis is scored by generalized least squares under the residuals' covariance in time. The result
is a small set of normal equations, which stage 2 combines with the estimates of earlier days. Offsets are in
fault scales, and priors in log odds.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from portfolio.analysis.air_side import COMMAND_BY_COMPONENT
from portfolio.analysis.preprocessing.block_averages import BlockAverages
from portfolio.analysis.sensors.balance_checks import compute_balance_checks
from portfolio.analysis.sensors.bias_estimation import (
    DETECTION_Z_SCORE,
    FAULT_PRIOR_STD,
    compute_log_bayes_factor,
)
from portfolio.analysis.sensors.fan_off import add_fan_off_measurements
from portfolio.analysis.sensors.records import ChangePoint, FaultHypothesis, NormalEquations
from portfolio.analysis.sensors.regression import AUTOCORRELATION_HOURS
from portfolio.analysis.sensors.soft_sensors import (
    ActuatorEffect,
    RelationResiduals,
    SoftSensors,
    compute_actuator_effect,
)
from portfolio.analysis.sensors.step_detection import StepChange
from portfolio.core import points
from portfolio.core.timeseries import FloatArray

RAMP_HOURS = (0, 1, 2)  # a slower ramp resembles the weather; it is found the next day as a constant offset
CHANGE_PRIOR = -5.0  # of one onset and ramp length, relative to an offset that lasts all day
ENDING_PRIOR = CHANGE_PRIOR - 2  # of an offset that ends: it needs an earlier fault too
ISOLATED_STEP_PRIOR, STEP_PRIOR = 2.0, -3.0
OUTDOOR_PRIOR = -1.5  # a damper's error resembles an outdoor offset
OPEN_LOOP_PRIOR = -1.5  # of a controlled sensor whose offset shows in the log only
CLOSED_LOOP_PRIOR = -1.0  # a valve's error resembles this offset
RELATION_OUTLIER_PRIOR = -1.0
RETURN_AIR_SHIFT_K = 1.0  # the typical true shift of return air when thermostats or loads change
MIN_SELECTION_LOG_ODDS = 2.0
MIN_OFFSET_HOURS, MIN_OFFSET_BLOCKS = 1.25, 4  # an offset must persist this long
MIN_STEP_OFFSET_SECONDS = 1800  # the same after an isolated step
STICTION_CORRELATION_HOURS = 0.75
MAX_SELECTED_EFFECTS = 5
MIN_CHECK_Z_SCORE = 1.5
MAX_STUCK_POSITION = 1.2  # over 1, since the modelled stroke is approximate
LEAK_COMMAND_MARGIN = 0.05  # a leak shows while the command is this close to its minimum

type Thresholds = Mapping[str, tuple[float, float]]  # each sensor's lower and upper threshold


@dataclass(frozen=True)
class _SelectedEffect:
    hypothesis_index: int
    shape: FloatArray  # the offset in each block, for a size of 1
    change_point: ChangePoint | None = None
    step: StepChange | None = None


def build_hypotheses(
    model: SoftSensors, residuals: Sequence[RelationResiduals], thresholds: Thresholds
) -> list[tuple[FaultHypothesis, FloatArray]]:
    """Return each hypothesis with its relation × block effect on the residuals."""
    forms = np.array([one.relation.form for one in residuals])[:, None]
    jacobians = np.array([one.jacobian * (one.imputation_std == 0) for one in residuals])
    hypotheses = []

    def add_sensor_hypothesis(name: str, point: str, prior: float, effect: FloatArray) -> None:
        hypothesis = FaultHypothesis(
            name=name,
            point=point,
            prior_log_odds=prior,
            fault_scale=model.profiles[point].fault_scale,
            lower_threshold=thresholds[point][0],
            upper_threshold=thresholds[point][1],
        )
        hypotheses.append((hypothesis, effect))

    for index, point in enumerate(model.sensors):
        effect = jacobians[:, index]
        if point == points.OUTDOOR_AIR_TEMP and "learned" not in forms[:1]:
            # Room temperature follows the weather too loosely to test the outdoor sensor.
            add_sensor_hypothesis(point, point, OUTDOOR_PRIOR, effect * (forms != "zone"))
        elif point == points.SUPPLY_AIR_TEMP and "control" in forms:
            if any(one.relation.form == "control" and one.relation.is_diagnostic for one in residuals):
                add_sensor_hypothesis(point, point, OPEN_LOOP_PRIOR, effect)
            # A biased sensor in a control loop still reads its set point: only the coil relation shows it.
            add_sensor_hypothesis(
                f"controlled {point}", point, CLOSED_LOOP_PRIOR, effect * (forms != "control")
            )
        else:
            add_sensor_hypothesis(point, point, 0.0, effect)
    for index, one in enumerate(residuals):
        # The process changed: one relation alone is off, by a few times its usual error.
        form, effect = one.relation.form, np.zeros((len(residuals), len(one.error)))
        effect[index] = RETURN_AIR_SHIFT_K / FAULT_PRIOR_STD if form == "zone" else np.sqrt(one.variance)
        prior = 0.0 if form == "zone" else RELATION_OUTLIER_PRIOR
        name = f"{form} {one.relation.target}"
        hypotheses.append((FaultHypothesis(name=name, point=None, prior_log_odds=prior), effect))
    return hypotheses


def compute_normal_equations(
    model: SoftSensors,
    blocks: BlockAverages,
    residuals: Sequence[RelationResiduals],
    thresholds: Thresholds,
    steps: Sequence[StepChange] = (),
    actuators: Collection[str] = (),
) -> NormalEquations:
    """Select the day's change points, and return the normal equations of all effects.

    `steps` are candidate onsets. For each component in `actuators`, the result also holds the log likelihood
    gained by assuming that it is stuck or leaking.
    """
    hypotheses, jacobians = zip(*build_hypotheses(model, residuals, thresholds), strict=True)
    errors = np.array([one.error * one.measured for one in residuals])
    precisions = _compute_precisions(residuals, blocks.hours)
    regression = _DayRegression(blocks, hypotheses, np.array(jacobians), errors, precisions)
    changes = [effect for effect in regression.select_effects(steps) if effect.change_point]
    constants = [_SelectedEffect(index, np.ones(len(blocks))) for index in range(len(hypotheses))]
    score, information = regression.build_equations(constants + changes)
    equations = NormalEquations(
        hypotheses=hypotheses,
        change_points=tuple(effect.change_point for effect in changes if effect.change_point),
        score=score.tolist(),
        information=information.tolist(),
        actuator_log_likelihoods={
            component: regression.score_actuator_fault(blocks[COMMAND_BY_COMPONENT[component]], effect)
            for component in actuators
            if (effect := compute_actuator_effect(model, blocks, COMMAND_BY_COMPONENT[component]))
        },
    )
    equations = add_fan_off_measurements(
        equations, model.fan_off_balances, blocks.fan_off_means, int(blocks.first[0])
    )
    checks = list(equations.checks)
    for point in _select_points_to_check(equations):
        # The first hypothesis of a point is its offset in the log, which affects every relation.
        index = next(i for i, hypothesis in enumerate(hypotheses) if hypothesis.point == point)
        shapes = [effect.shape for effect in changes if hypotheses[effect.hypothesis_index].point == point]
        bounds = np.array(
            [np.ones(len(blocks)), *sorted(shapes, key=np.sum, reverse=True), np.zeros(len(blocks))]
        )
        differences = bounds[:-1] - bounds[1:]
        intervals = np.maximum(differences, 0)
        if shapes and not _has_initial_offset(equations, index):
            intervals = intervals[1:]  # the first interval then measures each relation's error on this day
        checks += compute_balance_checks(point, blocks, residuals, precisions, jacobians[index], intervals)
    return equations.replace(checks=tuple(checks))


def _has_initial_offset(equations: NormalEquations, index: int) -> bool:
    """Whether hypothesis `index` has a significant offset at the start of the day, given the changes."""
    effects = [index, *range(len(equations.hypotheses), len(equations.score))]
    information = np.array(equations.information)[np.ix_(effects, effects)]
    covariance = np.linalg.inv(information + np.eye(len(effects)) / FAULT_PRIOR_STD**2)
    return bool(
        (covariance[0] @ np.array(equations.score)[effects]) ** 2 > DETECTION_Z_SCORE**2 * covariance[0, 0]
    )


def _select_points_to_check(equations: NormalEquations) -> list[str]:
    """Return the sensors that have a change point or an offset large enough for stage 2 to consider."""
    changed = {change.hypothesis_index for change in equations.change_points}
    points = (
        hypothesis.point
        for i, hypothesis in enumerate(equations.hypotheses)
        if i in changed or equations.score[i] ** 2 > MIN_CHECK_Z_SCORE**2 * equations.information[i][i]
    )
    return list(dict.fromkeys(filter(None, points)))


def _compute_precisions(residuals: Sequence[RelationResiduals], hours: FloatArray) -> FloatArray:
    """Return relation × block × block inverse covariances, with zeros for unmeasured blocks."""
    lags, identity = abs(hours[:, None] - hours), np.eye(len(hours))
    autocorrelation = np.exp(-lags / AUTOCORRELATION_HOURS)
    stiction_correlation = np.exp(-lags / STICTION_CORRELATION_HOURS)
    precisions = np.zeros((len(residuals), *lags.shape))
    for precision, one in zip(precisions, residuals, strict=True):
        mask = one.measured
        if not (one.relation.is_diagnostic and mask.any()):
            continue
        white_variance, offset_std = np.zeros((2, len(hours)))
        white_variance[mask], offset_std[mask], stiction_variance = _estimate_excess_variance(
            one.error[mask], one.white_std[mask]
        )
        covariance = one.compute_covariance(autocorrelation)
        covariance += stiction_variance * stiction_correlation
        covariance += np.outer(offset_std, offset_std)
        covariance[~mask] = covariance[:, ~mask] = 0
        covariance.flat[:: len(hours) + 1] += white_variance + ~mask
        root = solve_triangular(cholesky(covariance, lower=True), identity, lower=True, check_finite=False)
        root[~mask] = 0
        np.matmul(root.T, root, out=precision)
    return precisions


def _estimate_excess_variance(
    error: FloatArray, white_std: FloatArray
) -> tuple[FloatArray, FloatArray, float]:
    """Estimate the noise that the day's own hunting and mode changes add. Order statistics exclude a step.

    Returns the white variance per block; the standard deviation per block of a common offset, since an
    oscillating loop is off centre; and the variance due to valve stiction.
    """
    if len(error) < 5:
        return white_std**2, 0 * white_std, 0.0
    changes = np.diff(error)
    windows = np.arange(len(error))[:, None] + np.arange(-3, 2)
    curvature = np.sort(abs(np.diff(changes)).take(windows, mode="clip"))[:, 2]  # a rolling median
    rise, fall = np.concatenate([-changes[:1], changes]), np.concatenate([-changes, changes[-1:]])
    spike = np.minimum(abs(rise), abs(fall)) * (rise * fall > 0)
    trimmed_mean_square = np.sort(changes**2)[:-2].sum() / (len(changes) - 2)
    white_variance = np.maximum(curvature / 1.2, spike) ** 2 + white_std**2 / 4
    return white_variance, curvature / 2, float(trimmed_mean_square) / 2


@dataclass(frozen=True)
class _DayRegression:
    blocks: BlockAverages
    hypotheses: Sequence[FaultHypothesis]
    jacobians: FloatArray  # hypothesis × relation × block
    errors: FloatArray  # relation × block
    precisions: FloatArray  # relation × block × block

    def select_effects(self, steps: Sequence[StepChange]) -> list[_SelectedEffect]:
        """Forward selection: add the most probable effect and refit, until none is probable."""
        onsets, ramp_ends = _list_candidate_ramps(self.blocks)
        # Single precision suffices for selection. The selected effects are estimated in double precision.
        ramps = _compute_ramp_shapes(self.blocks, onsets, ramp_ends)
        shapes = np.vstack([np.ones(len(self.blocks)), ramps], dtype=np.float32)
        block_information = self._compute_block_information()
        information = np.einsum("sht,ht->sh", shapes @ block_information, shapes)
        overlap = block_information.sum(axis=2) @ shapes.T
        # An offset that ends is a constant effect plus a change point.
        shapes = np.vstack([shapes, 1 - shapes[1:]])
        information = np.hstack([information, (information[:, :1] - 2 * overlap + information)[:, 1:]])
        priors = np.r_[0.0, np.full(len(onsets), CHANGE_PRIOR), np.full(len(onsets), ENDING_PRIOR)]
        priors = priors + np.array([hypothesis.prior_log_odds for hypothesis in self.hypotheses])[:, None]
        step_effects = [pair for step in steps for pair in self._build_step_effects(step)]
        selected: list[_SelectedEffect] = []
        for _ in range(MAX_SELECTED_EFFECTS):
            weighted_residual = np.einsum("kts,ks->kt", self.precisions, self._compute_remainder(selected))
            scores = np.einsum("skt,kt->st", self.jacobians, weighted_residual) @ shapes.T
            log_odds = compute_log_bayes_factor(scores, information) + priors
            index, shape_index = map(int, np.unravel_index(log_odds.argmax(), log_odds.shape))
            has_constant = shape_index == 0 or shape_index > len(onsets)
            effects = [_SelectedEffect(index, shapes[0])] if has_constant else []
            if shape_index:
                ramp = (shape_index - 1) % len(onsets)
                change = ChangePoint(hypothesis_index=index, onset=onsets[ramp], ramp_end=ramp_ends[ramp])
                effects.append(_SelectedEffect(index, shapes[1 + ramp], change))
            candidates = [(log_odds.max(), effects)] + [
                (self._score_step(selected, effect) + prior, [effect])
                for effect, prior in step_effects
                if all(effect.step is not other.step for other in selected)
            ]
            best_log_odds, effects = max(candidates, key=lambda candidate: candidate[0])
            # The limit rises with each effect: a day that needs many is probably outside the model's range.
            if best_log_odds < MIN_SELECTION_LOG_ODDS * (1 + sum(effect.step is None for effect in selected)):
                break
            selected += effects
        return selected

    def score_actuator_fault(self, command: FloatArray, actuator: ActuatorEffect) -> float:
        """Return the maximum log likelihood gained by an actuator that sticks or leaks from some onset."""
        onsets = self.blocks.first[::3]
        shapes = _compute_ramp_shapes(self.blocks, onsets, onsets)
        precision, error = self.precisions[actuator.relation_index], self.errors[actuator.relation_index]
        gains = []
        for is_faulty in (shapes, shapes * (command < np.nanmin(command, initial=1) + LEAK_COMMAND_MARGIN)):
            # In the faulty blocks, a fixed position's effect replaces the commanded effect.
            commanded, stroke = is_faulty * actuator.commanded, is_faulty * actuator.full_stroke
            weighted = stroke @ precision
            position = (weighted * (error + commanded)).sum(axis=1) / ((weighted * stroke).sum(axis=1) + 1e-9)
            effect = np.clip(position, 0, MAX_STUCK_POSITION)[:, None] * stroke - commanded
            gains.append(((effect @ precision) * (error - effect / 2)).sum(axis=1))
        return float(np.max(gains))

    def build_equations(self, effects: Sequence[_SelectedEffect]) -> tuple[FloatArray, FloatArray]:
        """Return the score vector and information matrix of `effects`. A step's size is a measurement too."""
        regressors = self._build_regressors(effects)
        weighted = (
            (regressors.transpose(1, 0, 2) @ self.precisions).transpose(1, 0, 2).reshape(len(effects), -1)
        )
        score, information = weighted @ self.errors.ravel(), weighted @ regressors.reshape(len(effects), -1).T
        for index, effect in enumerate(effects):
            if effect.step:
                score[index] += effect.step.size / effect.step.std**2
                information[index, index] += effect.step.std**-2
        return score, information

    def _build_regressors(self, effects: Sequence[_SelectedEffect]) -> FloatArray:
        """Return effect × relation × block."""
        return np.array([self.jacobians[effect.hypothesis_index] * effect.shape for effect in effects])

    def _compute_block_information(self) -> FloatArray:
        """Return hypothesis × block × block."""
        jacobians, precisions = self.jacobians.astype(np.float32), self.precisions.astype(np.float32)
        information = np.zeros((len(self.hypotheses), *precisions.shape[1:]), np.float32)
        for hypothesis, relation in np.argwhere(jacobians.any(axis=2) & precisions.any(axis=(1, 2))).tolist():
            jacobian = jacobians[hypothesis, relation]
            information[hypothesis] += jacobian[:, None] * precisions[relation] * jacobian
        return information

    def _compute_remainder(self, effects: Sequence[_SelectedEffect]) -> FloatArray:
        """Return the relation × block residuals that remain after fitting `effects`."""
        if not effects:
            return self.errors
        score, information = self.build_equations(effects)
        sizes = np.linalg.solve(information + np.eye(len(effects)) / FAULT_PRIOR_STD**2, score)
        return self.errors - np.tensordot(sizes, self._build_regressors(effects), 1)

    def _build_step_effects(self, step: StepChange) -> list[tuple[_SelectedEffect, float]]:
        """Return an effect and its prior for each hypothesis of the sensor that stepped."""
        shape = _compute_ramp_shapes(self.blocks, np.array([step.time]), np.array([step.time]))[0]
        is_observed = self.blocks.first[0] < step.time < self.blocks.last[-1] - MIN_STEP_OFFSET_SECONDS
        prior = ISOLATED_STEP_PRIOR if step.is_isolated and is_observed else STEP_PRIOR
        changes = [
            ChangePoint(
                hypothesis_index=index,
                onset=step.time,
                ramp_end=step.time,
                is_step=True,
                is_isolated=step.is_isolated,
                saturated_valve=step.saturated_valve,
            )
            for index, hypothesis in enumerate(self.hypotheses)
            if hypothesis.point == step.point
        ]
        return [(_SelectedEffect(change.hypothesis_index, shape, change, step), prior) for change in changes]

    def _score_step(self, selected: Sequence[_SelectedEffect], effect: _SelectedEffect) -> float:
        """Return the log likelihood ratio of a step being a sensor offset rather than a true change."""
        assert effect.step
        regressor = self._build_regressors([effect])[0]
        weighted = np.einsum("kts,ks->kt", self.precisions, regressor)
        score, information = (
            (weighted * self._compute_remainder(selected)).sum(),
            (weighted * regressor).sum(),
        )
        size, precision = effect.step.size, effect.step.std**-2
        gain = (score + size * precision) ** 2 / (information + precision) - size**2 * precision
        return float(gain - np.log1p(information / precision)) / 2


def _list_candidate_ramps(blocks: BlockAverages) -> tuple[np.ndarray, np.ndarray]:
    """Return the onset and end of each candidate ramp, in epoch seconds. A step has no duration."""
    onsets = [blocks.first[1 :: hours + 1] for hours in RAMP_HOURS]  # longer ramps need fewer onsets
    ends = np.concatenate([times + hours * 3600 for times, hours in zip(onsets, RAMP_HOURS, strict=True)])
    is_long_enough = np.searchsorted(blocks.first, ends) <= len(blocks) - MIN_OFFSET_BLOCKS
    is_long_enough &= ends <= blocks.last[-1] - MIN_OFFSET_HOURS * 3600
    return np.concatenate(onsets)[is_long_enough], ends[is_long_enough]


def _compute_ramp_shapes(blocks: BlockAverages, onsets: np.ndarray, ends: np.ndarray) -> FloatArray:
    """Return ramp × block: each ramp's mean in each block, from 0 to 1."""
    onsets, durations = onsets[:, None], (ends - onsets)[:, None]
    step = (blocks.last - onsets) / (blocks.last - blocks.first)
    ramp = ((blocks.first + blocks.last) / 2 - onsets) / np.maximum(durations, 1)
    return np.clip(np.where(durations > 0, ramp, step), 0, 1)
