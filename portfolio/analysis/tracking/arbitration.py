"""Sensor and mechanical explanations of one day compete, so that one cause gives one fault."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from portfolio.analysis.classifier import DETECTION_THRESHOLD
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.bias_estimation import BiasEstimate, log_odds_to_confidence
from portfolio.analysis.sensors.drift import EstimateHistory, fit_drift
from portfolio.analysis.sensors.records import NormalEquations
from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.analysis.tracking.coverage import is_likely_faulty
from portfolio.analysis.tracking.state import EquipmentState, get_fault_signature
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding

CONTROLLED_SENSORS = (points.SUPPLY_AIR_TEMP, points.DUCT_STATIC_PRESSURE)
AIR_TEMPERATURES = (
    points.SUPPLY_AIR_TEMP,
    points.MIXED_AIR_TEMP,
    points.RETURN_AIR_TEMP,
    points.OUTDOOR_AIR_TEMP,
)
MIN_CANDIDATE_PROBABILITY = 0.1
# The classifier is calibrated on simulated days, which lack the field's other causes. Repetition earns more.
MAX_FIRST_DAY_CONFIDENCE, MAX_CONFIDENCE = 0.85, 0.95

# The remaining constants are in log odds.
MIN_FIT_ADVANTAGE = 2.0  # by which an actuator must fit the residuals better than any sensor, to gain support
MAX_FIT_SUPPORT = 2.5
OPEN_FAULT_LOG_ODDS = 1.5  # for an open fault against a healthy unit
MAX_LOG_ODDS_ADVANTAGE = 4.0  # from the fit, or from being open, against a rival
FIRST_DAY_BONUS = 0.5  # added to an open fault's count of detected days
AMBIGUITY_LOG_ODDS = 3.0  # within this margin, the loser is reported as the alternative
SENSITIVITY_LOG_ODDS = 3.0  # for each factor of e in the machine's sensitivity
# Residuals are correlated and models are imperfect, so a difference in log likelihood is divided by the first
# value plus the larger log likelihood over the second: where both fits are far off, their gap means less.
FIT_DIVISOR, FIT_SCALE = 2.0, 25.0
PRIOR_INFORMATION = 0.1  # regularises the offset of a sensor that the day says little about


@dataclass(frozen=True)
class ArbitrationResult:
    offsets: list[BiasEstimate]
    mechanical: Finding | None
    rejected_cause: Finding | None = None  # a mechanical cause that lost narrowly to a sensor


def arbitrate_causes(
    machine: Equipment,
    evidence: Evidence,
    offsets: list[BiasEstimate],
    state: EquipmentState,
    history: EstimateHistory,
) -> ArbitrationResult:
    """Choose between the sensor `offsets` and the mechanical candidates. `state` is from the day before."""
    failed_sensors = {one.component for one in evidence.screened if one.kind == "sensor" and one.is_probable}
    if failed_sensors.intersection(CONTROLLED_SENSORS):  # a loop without its sensor disturbs every relation
        offsets = [one for one in offsets if one.confirmed_by_step or one.hypothesis.name in state.offsets]
    sensors_by_candidate = {
        finding: fault_type.confounding_sensors
        for finding in evidence.mechanical
        if finding.confidence >= MIN_CANDIDATE_PROBABILITY
        and (fault_type := machine.find_fault_type(finding.ref))
        and fault_type.confounding_sensors
    }
    if not sensors_by_candidate:
        return ArbitrationResult(offsets, None)
    cause = max(
        sensors_by_candidate,
        key=lambda one: logit(one.confidence) + _compute_open_fault_log_odds(state, get_fault_signature(one)),
    )
    sensors, equations = sensors_by_candidate[cause], evidence.normal_equations
    # A purely statistical offset is no rival to a measured proof.
    rivals = [
        one for one in offsets if one.point in sensors and (one.is_corroborated or one.supported_day_count)
    ]
    if rivals:
        rival = max(rivals, key=lambda one: one.log_likelihood_gain)
        log_odds = _compute_odds_against_sensor(cause, rival, equations, state)
        # The effect of a failed actuator follows the load and the weather. Only a sensor drifts steadily.
        log_odds -= fit_drift(history.get(rival.hypothesis.name, [])).log_odds
        if rival.confirmed_by_step or log_odds < 0:
            return _select_sensor(offsets, rival, cause, log_odds)
        if log_odds < AMBIGUITY_LOG_ODDS and cause.alternative is None:
            alternative = FaultRef(rival.point, "bias")
            action = f"{cause.action} {describe_distinguishing_check(*cause.ref, alternative)}"
            cause = cause.replace(alternative=alternative, action=action)
    else:
        # A drift that is still too small to report must not be taken for a leak in the meantime.
        names = [hypothesis.name for hypothesis in equations.hypotheses if hypothesis.point in sensors]
        drift_log_odds = max((fit_drift(history.get(name, [])).log_odds for name in names), default=0.0)
        log_odds = _compute_odds_against_healthy(cause, equations, state) - drift_log_odds
        threshold = logit(DETECTION_THRESHOLD) - SENSITIVITY_LOG_ODDS * np.log(machine.sensitivity)
        is_most_likely = drift_log_odds < AMBIGUITY_LOG_ODDS and _is_most_likely_cause(cause, evidence)
        if log_odds < threshold and not is_most_likely:
            return ArbitrationResult(offsets, None)
    is_known = state.find_fault(get_fault_signature(cause)) is not None
    confidence = min(
        log_odds_to_confidence(log_odds), MAX_CONFIDENCE if is_known else MAX_FIRST_DAY_CONFIDENCE
    )
    # A unit that cannot hold its supply air lets the zones drift, which disturbs every temperature relation.
    unaffected = [one for one in offsets if one.confirmed_by_step or one.point not in AIR_TEMPERATURES]
    return ArbitrationResult(unaffected, cause.replace(confidence=confidence))


def _select_sensor(
    offsets: list[BiasEstimate], winner: BiasEstimate, cause: Finding, cause_log_odds: float
) -> ArbitrationResult:
    """Keep the offsets, with the confidence of `winner` limited by the odds of the mechanical `cause`."""
    if not winner.confirmed_by_step:
        limited = replace(winner, confidence=min(winner.confidence, log_odds_to_confidence(-cause_log_odds)))
        offsets = [limited if one is winner else one for one in offsets]
    return ArbitrationResult(offsets, None, cause if cause_log_odds > -AMBIGUITY_LOG_ODDS else None)


def _is_most_likely_cause(cause: Finding, evidence: Evidence) -> bool:
    """A day that is clearly faulty gets its most likely cause, even if several share the probability."""
    causes = evidence.diagnosis.causes if evidence.diagnosis else ()
    return is_likely_faulty(evidence) and all(cause.confidence >= other.confidence for other in causes)


def _compute_odds_against_sensor(
    cause: Finding, rival: BiasEstimate, equations: NormalEquations, state: EquipmentState
) -> float:
    fit, rival_fit = equations.actuator_log_likelihoods.get(cause.component, 0.0), rival.log_likelihood_gain
    fit_advantage = (fit - rival_fit) / (FIT_DIVISOR + max(fit, rival_fit) / FIT_SCALE)
    return float(
        logit(cause.confidence)
        + np.clip(fit_advantage, -MAX_LOG_ODDS_ADVANTAGE, MAX_LOG_ODDS_ADVANTAGE)
        + _compute_open_fault_log_odds(state, get_fault_signature(cause))
        - _compute_open_fault_log_odds(state, f"sensor {rival.point}")
        - rival.hypothesis.prior_log_odds
    )


def _compute_odds_against_healthy(cause: Finding, equations: NormalEquations, state: EquipmentState) -> float:
    fit = equations.actuator_log_likelihoods.get(cause.component, 0.0)
    fit_support = np.clip(fit - _compute_best_sensor_fit(equations) - MIN_FIT_ADVANTAGE, 0, MAX_FIT_SUPPORT)
    open_log_odds = min(_compute_open_fault_log_odds(state, get_fault_signature(cause)), OPEN_FAULT_LOG_ODDS)
    return float(logit(cause.confidence) + fit_support + open_log_odds)


def _compute_best_sensor_fit(equations: NormalEquations) -> float:
    """Return the log likelihood that the best sensor offset gains, even one too small to report."""
    gains = (
        equations.score[index] ** 2 / (equations.information[index][index] + PRIOR_INFORMATION) / 2
        for index, hypothesis in enumerate(equations.hypotheses)
        if hypothesis.point
    )
    return max(gains, default=0.0)


def _compute_open_fault_log_odds(state: EquipmentState, signature: str) -> float:
    """Return the log odds that a fault gains by being open already. An improbable one gains none."""
    fault = state.faults.get(signature)
    if fault is None or not fault.finding.is_probable:
        return 0.0
    return min(fault.detected_day_count + FIRST_DAY_BONUS, MAX_LOG_ODDS_ADVANTAGE)
