"""The classifier as a detector: from prepared days to a result like a rule's."""

from collections.abc import Sequence

import numpy as np

from portfolio.analysis.air_side import COIL_BY_COMPONENT
from portfolio.analysis.classifier import Classifier, Diagnosis
from portfolio.analysis.interfaces import ClassifierSpec, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.timeseries import DayWindow
from portfolio.equipment.ahu.confirmation import Proof, find_damper_proof, find_valve_proof
from portfolio.equipment.ahu.faults import ACTUATOR_FAULT_TYPES, PLANT_BY_VALVE, ProofType
from portfolio.equipment.components.air_path import AirPath
from portfolio.equipment.components.energy_impact import estimate_mechanical_impact
lazy from portfolio.analysis.assessment import BaselineModel, prepare_days
lazy from portfolio.analysis.preprocessing.prepared_day import PreparedDay
lazy from portfolio.analysis.sensors.soft_sensors import RelationResiduals
lazy from portfolio.equipment.ahu import classification
lazy from portfolio.equipment.ahu.classifier_features import Observation, Residuals

MIN_CANDIDATE_PROBABILITY = 0.01
LARGE_FLOW_STUCK_ODDS = 3.0  # by which a large flow through a shut actuator favours `stuck` over `leaking`
MAX_CLEARING_PROBABILITY = 0.3  # of an open fault, on a day that counts towards closing it
MIN_ALTERNATIVE_PROBABILITY = 0.05
MAX_CONFIDENCE = 0.99
CONCLUSIVE_PROBABILITY = 0.9  # of a cause whose proof needs no support from the classifier
MIN_OPEN_POSITION = 0.1  # an actuator with measured flow is not shut, whatever the classifier estimates
_FAULT_TYPES = tuple(ACTUATOR_FAULT_TYPES.values())


def build_observations(
    machine: Equipment, days: Sequence[DayWindow], model: BaselineModel | None
) -> list[Observation]:
    """Build the classifier's input for each of `days`."""
    return list(map(_build_observation, *prepare_days(machine, days, model), strict=True))


def _classify_days(
    classifier: Classifier,
    machine: Equipment,
    days: Sequence[PreparedDay],
    residuals: Sequence[Sequence[RelationResiduals]],
) -> list[Diagnosis | None]:
    observations = list(map(_build_observation, days, residuals, strict=True))
    return classification.classify_days(classifier, machine, observations)


def _build_observation(day: PreparedDay, residuals: Sequence[RelationResiduals]) -> Observation:
    trend = day.screened_day.without_lookback
    columns = np.full((4, len(trend)), np.nan)  # error and standard deviation, for mixing and then the coil
    for residual in residuals:
        if residual.relation.form in ("mixing", "coil"):
            row = 2 * (residual.relation.form == "coil")
            validity = np.where(residual.measured & ~residual.imputation_std.any(axis=0), 1, np.nan)
            columns[row] = day.interpolate_blocks(residual.error * validity)
            columns[row + 1] = day.interpolate_blocks(np.sqrt(residual.variance) * validity)
    is_running = day.fully_running[day.without_lookback] == 1
    return Observation(trend, is_running, Residuals(*columns) if residuals else None)


def _build_result(context: RuleContext, diagnosis: Diagnosis) -> RuleResult:
    """Return a candidate for each actuator that has a proof. The statistics give each one's ProofType."""
    air, findings, statistics = AirPath(context), [], {}
    for actuator in diagnosis.undetectable_ranges:
        coil = COIL_BY_COMPONENT.get(actuator)
        proof = (
            find_valve_proof(air, coil, diagnosis.has_baseline)
            if coil
            else find_damper_proof(air, diagnosis.has_baseline)
        )
        if proof:
            findings.append(_build_finding(air, diagnosis, actuator, proof))
            statistics[actuator] = float(proof.type)
    fault_types = [one for one in _FAULT_TYPES if one.component in diagnosis.undetectable_ranges]
    return context.build_result(findings, fault_types, context.steady_state).replace(statistics=statistics)


def _build_finding(air: AirPath, diagnosis: Diagnosis, actuator: str, proof: Proof) -> Finding:
    """Name the fault that `proof` shows. Its confidence is the classifier's, for stage 2 to weigh."""
    proposals = [cause for cause in diagnosis.causes if cause.component == actuator]
    min_probability = CONCLUSIVE_PROBABILITY if proof.is_conclusive else MIN_CANDIDATE_PROBABILITY
    probability = max(diagnosis.get_probability(actuator), min_probability)
    proposal = proposals[0] if proposals else None
    stuck, leaking = (
        sum(one.confidence for one in proposals if one.fault == name) for name in ("stuck", "leaking")
    )
    is_stuck = stuck * LARGE_FLOW_STUCK_ODDS >= leaking if proof.is_large else stuck > leaking
    is_stuck |= proof.type is not ProofType.EXCESS_FLOW
    fault_type = ACTUATOR_FAULT_TYPES[FaultRef(actuator, "stuck" if is_stuck else "leaking")]
    position = proof.position if proof.position is not None else proposal.magnitude if proposal else None
    start, end = air.get_interval(proof.mask)
    if proof.type is ProofType.EXCESS_FLOW:
        position = None if position is None else max(position, MIN_OPEN_POSITION)
        if proposal:  # the waste continues in the hours in which the other coil hides it
            start, end = min(start, proposal.start), max(end, proposal.end)
    alternative = _select_alternative(diagnosis, fault_type.ref, proof)
    check = f" {describe_distinguishing_check(*fault_type.ref, alternative)}" if alternative else ""
    finding = fault_type.build_finding(
        start,
        end,
        proof.description,
        magnitude=None if position is None else round(position, 2),
        confidence=min(probability, MAX_CONFIDENCE),
        alternative=alternative,
        action=fault_type.action + check,
    )
    trend = air.context.day.trend
    mask = air.is_steady & (trend.times >= start) & (trend.times < end)
    return finding.replace(impact=estimate_mechanical_impact(air.context.machine, trend, mask, finding))


def _select_alternative(diagnosis: Diagnosis, fault: FaultRef, proof: Proof) -> FaultRef | None:
    """Return the runner-up among the causes that agree with `proof`."""
    is_deficit = proof.type is not ProofType.EXCESS_FLOW
    if is_deficit and fault.component in PLANT_BY_VALVE:
        return FaultRef(PLANT_BY_VALVE[fault.component], "unavailable")
    rivals = (
        cause.ref
        for cause in diagnosis.causes
        if cause.ref != fault
        and cause.confidence > MIN_ALTERNATIVE_PROBABILITY
        and not (is_deficit and cause.component == fault.component)
    )
    return next(rivals, None)


def _is_detectable(diagnosis: Diagnosis, finding: Finding) -> bool:
    """A fault that the classifier still proposes has not been seen to end, even if today has no proof."""
    is_proposed = diagnosis.get_probability(finding.component) >= MAX_CLEARING_PROBABILITY
    return not is_proposed and classification.is_detectable(diagnosis, finding)


CLASSIFIER = ClassifierSpec(_FAULT_TYPES, _classify_days, _build_result, _is_detectable)
