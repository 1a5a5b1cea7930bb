"""Estimates sensor offsets from a day's normal equations and the estimates of earlier days.

Offsets and their standard deviations are in fault scales (1 K for a temperature).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from portfolio.analysis.sensors.records import BalanceCheck, ChangePoint, FaultHypothesis, NormalEquations
from portfolio.core.findings import Record
from portfolio.core.timeseries import FloatArray

FAULT_PRIOR_STD = 3.0  # the prior standard deviation of an offset
DETECTION_Z_SCORE = 2.3  # a one-sided 1% test
HEALTHY_PRIOR_LOG_ODDS = 2.5  # for no fault, against any one hypothesis
MAX_LOG_ODDS = 4.0  # caps the accumulated evidence, so that one clear day can close a fault
DAILY_DRIFT_STD = 0.1  # the random walk of a known offset
MAX_BIAS_STD = 1.5  # a less certain offset is not reported, however large
MAX_NEW_BIASES = 2  # per day
AMBIGUITY_LOG_ODDS = 3.0  # a sensor this close to the best one is reported as the alternative
CLEARING_HYSTERESIS = 1.5  # a known offset clears below its threshold divided by this
SENSITIVITY_LOG_ODDS = 3  # per unit of log(sensitivity)
# An established offset outlasts a few days on which a process change contradicts it. A repair on equipment
# with precise balances is decisive, and ends it at once.
MIN_ESTABLISHED_DAYS = 3
MAX_DAILY_LOG_ODDS_LOSS, DECISIVE_LOG_ODDS = 1.0, 15.0
MAX_CONFIDENCE = 0.99


class BiasState(Record):
    """A hypothesis's offset at the end of a day."""

    point: str
    offset: float
    std: float
    log_odds: float
    confirmed_by_step: bool
    corroboration: tuple[BalanceCheck, ...] = ()
    supported_day_count: int = 0
    observed_day_count: int = 0

    @property
    def is_corroborated(self) -> bool:
        return self.confirmed_by_step or bool(self.corroboration)

    @property
    def is_established(self) -> bool:
        """Whether the offset is known to be this sensor's, so that no other sensor can replace it."""
        return self.confirmed_by_step or (
            self.is_corroborated and self.observed_day_count >= MIN_ESTABLISHED_DAYS
        )


@dataclass(frozen=True)
class BiasSegment:
    """An offset that holds from `start` (None: since before the day) until the next segment."""

    start: int | None
    offset: float
    std: float
    is_faulty: bool


@dataclass(frozen=True)
class BiasEstimate:
    """One sensor's offset through one day."""

    hypothesis: FaultHypothesis
    segments: list[BiasSegment]
    confidence: float
    log_odds: float
    has_isolated_step: bool = False  # on this day
    is_observed: bool = True  # this day's data support it
    confirmed_by_step: bool = False  # on this day or an earlier one
    log_likelihood_gain: float = 0.0  # with no other effect fitted
    alternative_point: str | None = None  # another sensor that fits nearly as well
    # `corroborate_estimate` sets the remaining fields.
    corroboration: tuple[BalanceCheck, ...] = ()  # the checks that show the sensor to be at fault
    supported_day_count: int = 0  # days on which a direct balance measured this offset
    observed_day_count: int = 0
    is_setpoint_error: bool = False  # nothing but its set point tests this sensor

    @property
    def is_corroborated(self) -> bool:
        return self.confirmed_by_step or bool(self.corroboration)

    @property
    def point(self) -> str:
        """The sensor at fault. It differs from the hypothesis's after `attribute_to_controlled_sensor`."""
        return self.corroboration[0].point if self.corroboration else str(self.hypothesis.point)

    def to_state(self) -> BiasState | None:
        if not (last := self.segments[-1]).is_faulty:
            return None
        return BiasState(
            point=self.point,
            offset=last.offset,
            std=last.std,
            log_odds=self.log_odds,
            confirmed_by_step=self.confirmed_by_step,
            corroboration=self.corroboration,
            supported_day_count=self.supported_day_count,
            observed_day_count=self.observed_day_count,
        )


def compute_log_bayes_factor(score: FloatArray, information: FloatArray) -> FloatArray:
    """Return the log Bayes factor for an offset with a normal prior against none, element by element."""
    information = np.maximum(information, 0)
    return (score**2 / (information + FAULT_PRIOR_STD**-2) - np.log1p(information * FAULT_PRIOR_STD**2)) / 2


def log_odds_to_confidence(log_odds: float) -> float:
    return round(float(MAX_CONFIDENCE * expit(log_odds)), 3)


def exceeds_threshold(hypothesis: FaultHypothesis, offset: float, sensitivity: float = 1.0) -> bool:
    return not hypothesis.lower_threshold < offset * sensitivity < hypothesis.upper_threshold


def compute_detection_limit(threshold: FloatArray | float, std: FloatArray | float) -> FloatArray:
    """Return the smallest reported offset. It must significantly exceed a healthy sensor's half threshold."""
    return np.maximum(threshold, threshold / 2 + DETECTION_Z_SCORE * std)


def _is_significant(hypothesis: FaultHypothesis, size: float, std: float, sensitivity: float) -> bool:
    threshold = hypothesis.upper_threshold if size > 0 else -hypothesis.lower_threshold
    return bool(std < MAX_BIAS_STD and abs(size) * sensitivity >= compute_detection_limit(threshold, std))


@dataclass
class _ConditionedEquations:
    """Normal equations with some effects fixed at known sizes and others marginalized."""

    score: FloatArray
    information: FloatArray
    free: list[int]
    fixed: dict[int, float] = field(default_factory=dict)

    def marginalize(self, excluded: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Return each effect's score and information, given the fixed and free effects but `excluded`."""
        fixed = {i: size for i, size in self.fixed.items() if i != excluded}
        free = [i for i in self.free if i != excluded]
        score = self.score - self.information[:, list(fixed)] @ list(fixed.values())
        coupling = self.information[free]
        gain = np.linalg.solve(coupling[:, free] + np.eye(len(free)) / FAULT_PRIOR_STD**2, coupling)
        return score - gain.T @ score[free], np.diag(self.information) - (gain * coupling).sum(axis=0)

    def estimate_size(self, effect: int) -> tuple[float, float]:
        """Return an effect's size and standard deviation, under a nearly flat prior."""
        score, information = (float(column[effect]) for column in self.marginalize(effect))
        information = max(information, 0) + (10 * FAULT_PRIOR_STD) ** -2
        return score / information, information**-0.5

    def compute_gain(self, effects: list[int]) -> float:
        """Return the log likelihood gained by fitting `effects` alone."""
        score, information = self.score[effects], self.information[np.ix_(effects, effects)]
        return float(
            score @ np.linalg.solve(information + np.eye(len(effects)) / FAULT_PRIOR_STD**2, score) / 2
        )

    def compute_log_likelihood_ratio(self, effect: int, size: float) -> float:
        """Compare an effect of `size` with none."""
        score, information = self.marginalize(effect)
        return float(size * score[effect] - size**2 * information[effect] / 2)


def estimate_biases(
    normal_equations: NormalEquations, states: Mapping[str, BiasState], sensitivity: float = 1.0
) -> list[BiasEstimate]:
    """Return the day's significant offsets.

    `states` holds the previous day's offsets by hypothesis name. One that is among the day's hypotheses and
    is not returned has ended. A `sensitivity` over 1 reports smaller offsets.
    """
    hypotheses, count = normal_equations.hypotheses, len(normal_equations.hypotheses)
    if not count:
        return []
    equations = _ConditionedEquations(
        np.array(normal_equations.score),
        np.array(normal_equations.information),
        free=list(range(count, len(normal_equations.score))),
        fixed={i: states[one.name].offset for i, one in enumerate(hypotheses) if one.name in states},
    )
    initial = {}
    for index in list(equations.fixed):
        state = states[hypotheses[index].name]
        alternative, lead = (
            (None, -np.inf) if state.is_established else _find_best_alternative(equations, index, hypotheses)
        )
        if estimate := _update_known_bias(equations, index, hypotheses[index], state, lead):
            is_ambiguous = lead > -AMBIGUITY_LOG_ODDS
            initial[index] = replace(estimate, alternative_point=alternative if is_ambiguous else None)
    initial |= _detect_new_biases(equations, hypotheses, sensitivity)
    estimates = []
    for index, hypothesis in enumerate(hypotheses):
        changes = {
            effect: change
            for effect, change in enumerate(normal_equations.change_points, count)
            if change.hypothesis_index == index
        }
        if hypothesis.point and (changes or index in initial):
            estimate = _apply_change_points(
                equations, index, hypothesis, initial.get(index), changes, sensitivity
            )
            gain = equations.compute_gain([index] * (index in initial) + list(changes))
            estimates.append(replace(estimate, log_likelihood_gain=gain))
    return [estimate for estimate in estimates if any(segment.is_faulty for segment in estimate.segments)]


def _compute_log_odds(
    equations: _ConditionedEquations, hypotheses: tuple[FaultHypothesis, ...], excluded: int | None = None
) -> FloatArray:
    priors = [hypothesis.prior_log_odds for hypothesis in hypotheses]
    return compute_log_bayes_factor(*equations.marginalize(excluded))[: len(hypotheses)] + priors


def _find_best_alternative(
    equations: _ConditionedEquations, index: int, hypotheses: tuple[FaultHypothesis, ...]
) -> tuple[str | None, float]:
    """Return the other sensor that best replaces the known offset `index`, and its lead in log odds."""
    log_odds = _compute_log_odds(equations, hypotheses, index)
    excluded_points = {None, *(hypotheses[i].point for i in equations.fixed)}
    candidates = np.where([one.point in excluded_points for one in hypotheses], -np.inf, log_odds)
    best = int(candidates.argmax())
    is_probable = candidates[best] > HEALTHY_PRIOR_LOG_ODDS
    return hypotheses[best].point, float(candidates[best] - log_odds[index]) if is_probable else -np.inf


def _update_known_bias(
    equations: _ConditionedEquations,
    index: int,
    hypothesis: FaultHypothesis,
    state: BiasState,
    alternative_lead: float,
) -> BiasEstimate | None:
    """Apply one Kalman update to a known offset and to `equations.fixed`. Return None if it has ended."""
    measured, std = equations.estimate_size(index)
    support = equations.compute_log_likelihood_ratio(index, state.offset)
    # A small offset may be attributed to the wrong sensor, which becomes clear as it grows.
    increment = -alternative_lead if alternative_lead > AMBIGUITY_LOG_ODDS else support
    variance = state.std**2 + DAILY_DRIFT_STD**2
    if state.is_established and -DECISIVE_LOG_ODDS < support < 0:
        increment = max(support, -MAX_DAILY_LOG_ODDS_LOSS)
    else:  # an innovation beyond 3 σ means that the offset has changed
        variance += max((measured - state.offset) ** 2 - (3 * std) ** 2, 0)
    log_odds = min(state.log_odds + increment, MAX_LOG_ODDS)
    if hypothesis.is_closed_loop:  # the offset moves the valve outside the baseline's range
        std *= 1 + 2 * abs(state.offset) * std
    kalman_gain = variance / (variance + std**2)
    offset = state.offset + kalman_gain * (measured - state.offset)
    if log_odds < 0 or not exceeds_threshold(hypothesis, offset, CLEARING_HYSTERESIS):
        del equations.fixed[index]
        return None
    equations.fixed[index] = offset
    return BiasEstimate(
        hypothesis,
        [BiasSegment(None, offset, float(np.sqrt(variance * (1 - kalman_gain))), True)],
        confidence=log_odds_to_confidence(1 + min(log_odds, max(-alternative_lead, 0))),
        log_odds=log_odds,
        is_observed=support > 1,
        confirmed_by_step=state.confirmed_by_step,
    )


def _detect_new_biases(
    equations: _ConditionedEquations, hypotheses: tuple[FaultHypothesis, ...], sensitivity: float
) -> dict[int, BiasEstimate]:
    """Forward selection among the hypotheses. Each selected one is added to `equations.free`."""
    is_process_change = np.array([hypothesis.point is None for hypothesis in hypotheses])
    estimates: dict[int, BiasEstimate] = {}
    required_log_odds = HEALTHY_PRIOR_LOG_ODDS - SENSITIVITY_LOG_ODDS * np.log(sensitivity)
    while len(estimates) < MAX_NEW_BIASES:
        log_odds = _compute_log_odds(equations, hypotheses)
        log_odds[[i for i in (*equations.free, *equations.fixed) if i < len(hypotheses)]] = -np.inf
        best = int(log_odds.argmax())
        if log_odds[best] < required_log_odds:
            break
        size, std = equations.estimate_size(best)
        equations.free.append(best)
        required_log_odds += HEALTHY_PRIOR_LOG_ODDS
        hypothesis = hypotheses[best]
        if hypothesis.point and _is_significant(hypothesis, size, std, sensitivity):
            is_same_point = np.array([other.point == hypothesis.point for other in hypotheses])
            others = np.where(is_same_point, -np.inf, log_odds)
            alternative = int(np.where(is_process_change, -np.inf, others).argmax())
            is_ambiguous = others[alternative] > log_odds[best] - AMBIGUITY_LOG_ODDS
            lead = np.logaddexp.reduce(log_odds[is_same_point]) - np.logaddexp.reduce(others, initial=1.0)
            estimates[best] = BiasEstimate(
                hypothesis,
                [BiasSegment(None, size, std, True)],
                confidence=log_odds_to_confidence(lead),
                log_odds=float(np.clip(log_odds[best] - HEALTHY_PRIOR_LOG_ODDS, 0, MAX_LOG_ODDS / 2)),
                alternative_point=hypotheses[alternative].point if is_ambiguous else None,
            )
    return estimates


def _apply_change_points(
    equations: _ConditionedEquations,
    index: int,
    hypothesis: FaultHypothesis,
    initial: BiasEstimate | None,
    change_points: Mapping[int, ChangePoint],
    sensitivity: float,
) -> BiasEstimate:
    """Extend the offset at the start of the day, `initial`, with a segment per significant change point."""
    sized = [(change, *equations.estimate_size(effect)) for effect, change in change_points.items()]
    significant = [
        (change, size, std)
        for change, size, std in sorted(sized, key=lambda item: item[0].onset)
        if _is_significant(hypothesis, size, std, sensitivity)
    ]
    has_step = any(change.is_isolated for change, _, _ in significant)
    segments = [initial.segments[0] if initial else BiasSegment(None, 0.0, 0.0, False)]
    if significant and not initial:
        _, size, std = significant[0]
        if equations.compute_log_likelihood_ratio(index, -size) > HEALTHY_PRIOR_LOG_ODDS:  # a repair
            segments = [BiasSegment(None, -size, std, True)]
    for change, size, std in significant:
        offset, std = segments[-1].offset + size, float(np.hypot(segments[-1].std, std))
        is_faulty = exceeds_threshold(hypothesis, offset, sensitivity) and abs(offset) > 2 * std
        if not is_faulty and not has_step and index not in equations.fixed:
            # An offset that begins and ends within a day without a step is a true excursion.
            segments[-1] = replace(segments[-1], is_faulty=False)
        segments.append(BiasSegment(change.onset, offset * is_faulty, std * is_faulty, is_faulty))
    if initial:
        return replace(
            initial,
            segments=segments,
            has_isolated_step=has_step,
            is_observed=initial.is_observed or bool(significant),
            confirmed_by_step=initial.confirmed_by_step or has_step,
        )
    z_score = max((abs(size) / std for _, size, std in significant), default=0.0)
    confidence = log_odds_to_confidence(z_score - 3)  # 50% at 3 σ, since many onsets were tried
    return BiasEstimate(
        hypothesis,
        segments,
        confidence,
        MAX_LOG_ODDS / 4,
        has_isolated_step=has_step,
        confirmed_by_step=has_step,
    )
