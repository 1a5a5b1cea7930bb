"""Decides between a plant and a valve, from all the air handlers of a building and from their history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from portfolio.analysis.classifier import CLASSIFIER_RESULT
from portfolio.analysis.interfaces import SystemRule
from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.core.equipment import Coil
from portfolio.core.findings import FaultRef, Finding
from portfolio.equipment.ahu.faults import ACTUATOR_FAULT_TYPES, ProofType
from portfolio.equipment.components.air_path import DIRECTION_BY_COIL, LARGE_DELTA_T_K, OPPOSITE_COIL
from portfolio.equipment.components.rules.coil_outage import (
    PLANT_OUTAGES,
    CoilStatistics,
    get_coil_rule_name,
)
from portfolio.equipment.components.rules.supply_setpoint import SETPOINT_NOT_MET
lazy from portfolio.analysis.tracking.fault_lifecycle import FaultTracker

SHARED_OUTAGE_CONFIDENCE = 0.95
RECURRING_OUTAGE_CONFIDENCE = 0.85  # the valve has worked after an earlier outage
STUCK_CONFIDENCE = 0.8  # from measurements alone, which a second plant or an override could also give
DAMPER = "outdoor_damper"
MAX_SAME_FRACTION_ERROR = 0.15
MIN_OVERLAP_RATIO = 0.5
# A valve that used to control is reported stuck only after this many saturated days: until then, warm
# water or a heavy load is the likelier cause.
MIN_SATURATED_DAYS = 3


@dataclass(frozen=True)
class CoilTracker:
    """One coil of one air handler, on one day of stage 2."""

    tracker: FaultTracker
    coil: Coil
    statistics: CoilStatistics

    @property
    def valve(self) -> str:
        return f"{self.coil}_valve"

    @property
    def plant(self) -> str:
        return PLANT_OUTAGES[self.coil].component

    @property
    def is_staged(self) -> bool:
        """Until its own command shows the design, a coil is taken to be like the unit's other coil."""
        other = _get_statistics(self.tracker, OPPOSITE_COIL[self.coil])
        return self.statistics.is_staged or (other.is_staged and not self.statistics.modulating_day_count)

    @property
    def shortfall(self) -> Finding | None:
        """The day's set point finding, if it calls for more from this coil."""
        findings = (one for one in self.tracker.findings if one.ref == SETPOINT_NOT_MET.ref)
        return next(
            (one for one in findings if DIRECTION_BY_COIL[self.coil] * (one.magnitude or 0) < 0), None
        )

    def find(self, component: str) -> Finding | None:
        findings = self.tracker.findings
        return next((one for one in findings if (one.kind, one.component) == ("mechanical", component)), None)

    def has_open_fault(self, component: str) -> bool:
        return self.tracker.previous.find_fault(f"mechanical {component}") is not None

    def replace(self, old: Finding | None, new: Finding | None = None) -> None:
        self.tracker.findings = [one for one in self.tracker.findings if one is not old] + (
            [new] if new else []
        )


def attribute_coil_faults(trackers: Mapping[str, FaultTracker]) -> None:
    air_handlers = [one for one in trackers.values() if COIL_CAUSES_RULE in one.machine.type.system_rules]
    for coil in DIRECTION_BY_COIL:
        units = [CoilTracker(tracker, coil, _get_statistics(tracker, coil)) for tracker in air_handlers]
        for unit in filter(lambda unit: unit.is_staged, units):
            _drop_valve_references(unit)
        units = [unit for unit in units if coil in unit.tracker.machine.coils and not unit.is_staged]
        for unit in units:
            _apply_lockout(unit)
        for unit in units:
            _attribute_to_valve(unit, [other for other in units if other is not unit])
        _share_outage(units)
        for unit in units:
            _reject_unproven_deficit(unit, [other for other in units if other is not unit])
            _report_unresponsive_valve(unit)
    for tracker in air_handlers:
        tracker.findings = [
            _keep_fault_name(tracker, one) for one in tracker.findings if not _is_known_symptom(tracker, one)
        ]


def _get_statistics(tracker: FaultTracker, coil: Coil) -> CoilStatistics:
    return CoilStatistics.model_validate(tracker.rule_statistics.get(get_coil_rule_name(coil), {}))


def _get_proof_type(tracker: FaultTracker, component: str) -> ProofType | None:
    result = tracker.evidence.rule_results.get(CLASSIFIER_RESULT)
    value = result.statistics.get(component) if result else None
    return ProofType(int(value)) if isinstance(value, int | float) else None


def _drop_valve_references(unit: CoilTracker) -> None:
    """A staged coil has no valve and no water, as a cause or as an alternative."""
    tracker, components = unit.tracker, (unit.valve, unit.plant)
    tracker.findings = [one for one in tracker.findings if one.component not in components]
    for finding in tracker.findings:
        fault_type = tracker.machine.find_fault_type(finding.ref)
        if fault_type and finding.alternative and finding.alternative.component in components:
            unit.replace(finding, finding.replace(alternative=None, action=fault_type.action))


def _apply_lockout(unit: CoilTracker) -> None:
    """A plant that is off in mild weather is no fault, unless the set point is missed because of it.

    A lockout that has been learnt is the design, and is reported only for a large error.
    """
    outage, shortfall = unit.find(unit.plant), unit.shortfall
    if not unit.statistics.is_locked_out:
        return
    is_learnt = unit.statistics.lockout_load_temp is not None
    if shortfall and is_learnt and abs(shortfall.magnitude or 0) < LARGE_DELTA_T_K:
        unit.replace(shortfall)
    if outage:
        note = "The outdoor temperature was in the range in which the plant is locked out."
        unit.replace(outage, outage.replace(evidence=(note,)) if unit.shortfall else None)


def _attribute_to_valve(unit: CoilTracker, neighbours: Sequence[CoilTracker]) -> None:
    """Report a valve as stuck closed if a neighbour had water in the hours in which it had no effect."""
    outage, statistics = unit.find(unit.plant), unit.statistics
    if outage is None or any(other.find(other.plant) for other in neighbours):
        return
    supplied_hours = {hour for other in neighbours for hour in other.statistics.working_hours}
    overlap = len(supplied_hours.intersection(statistics.starved_hours))
    is_supplied = overlap >= max(MIN_OVERLAP_RATIO * len(statistics.starved_hours), 2)
    is_explained = statistics.has_recovered or statistics.is_locked_out or unit.has_open_fault(unit.plant)
    # A valve that is known to be stuck open would still give an effect if it had water.
    known = unit.tracker.open_findings.get(FaultRef(unit.valve, "stuck"))
    if (known and known.alternative == outage.ref) or (is_supplied and not is_explained):
        fault_type = ACTUATOR_FAULT_TYPES[FaultRef(unit.valve, "stuck")]
        finding = fault_type.build_finding(
            outage.start,
            outage.end,
            outage.why,
            magnitude=0.0,
            confidence=STUCK_CONFIDENCE,
            alternative=outage.ref,
            action=f"{fault_type.action} {describe_distinguishing_check(*fault_type.ref, outage.ref)}",
            evidence=("Another air handler's coil worked in the same hours.",) if is_supplied else (),
            impact=outage.impact,
        )
        unit.replace(outage, None if unit.find(unit.valve) else finding)


def _share_outage(units: Sequence[CoilTracker]) -> None:
    """Extend an outage to the units that miss their set point in the same hours, or that had it before."""
    shortfalls = [(unit, finding) for unit in units if (finding := unit.shortfall)]
    outages = [outage for unit in units if (outage := unit.find(unit.plant))]
    # A unit that has no inlet temperature cannot show an outage alone. It takes a second unit's large error.
    outages += [
        finding
        for unit, finding in shortfalls
        if unit.statistics.starved_hours
        and any(
            other is not unit
            and abs(second.magnitude or 0) >= LARGE_DELTA_T_K
            and _is_within(second, finding)
            for other, second in shortfalls
        )
    ]
    for unit, finding in shortfalls:
        is_continuing = unit.statistics.is_saturated and unit.has_open_fault(unit.plant)
        is_affected = is_continuing or any(_is_within(finding, outage) for outage in outages)
        has_own_cause = unit.has_open_fault(unit.valve) or any(
            one.kind == "mechanical" and _get_proof_type(unit.tracker, one.component) is ProofType.EXCESS_FLOW
            for one in unit.tracker.findings
        )
        if is_affected and not has_own_cause and not unit.find(unit.plant):
            outage = PLANT_OUTAGES[unit.coil].build_finding(
                finding.start,
                finding.end,
                finding.why,
                impact=finding.impact,
                confidence=RECURRING_OUTAGE_CONFIDENCE,
            )
            unit.replace(finding, outage)
    affected = [(unit, outage) for unit in units if (outage := unit.find(unit.plant))]
    for unit, outage in affected:
        if len(affected) > 1:
            action = PLANT_OUTAGES[unit.coil].action
            unit.replace(
                outage, outage.replace(confidence=SHARED_OUTAGE_CONFIDENCE, alternative=None, action=action)
            )
        elif unit.statistics.has_recovered:
            unit.replace(outage, outage.replace(confidence=RECURRING_OUTAGE_CONFIDENCE))


def _is_within(finding: Finding, other: Finding) -> bool:
    overlap = min(finding.end, other.end) - max(finding.start, other.start)
    return overlap >= MIN_OVERLAP_RATIO * (finding.end - finding.start)


def _reject_unproven_deficit(unit: CoilTracker, neighbours: Sequence[CoilTracker]) -> None:
    """Too little from an open valve shows that it is stuck only once the water and the load are ruled out."""
    finding, proof_type = unit.find(unit.valve), _get_proof_type(unit.tracker, unit.valve)
    if finding is None or proof_type in (None, ProofType.EXCESS_FLOW) or unit.has_open_fault(unit.valve):
        return
    statistics = unit.statistics
    is_upstream = unit.find(unit.plant) or unit.has_open_fault(unit.plant) or statistics.has_recovered
    is_shared = any(other.statistics.is_saturated for other in neighbours)
    is_new = statistics.has_controlled and statistics.saturated_day_count < MIN_SATURATED_DAYS
    if is_upstream or is_shared or is_new or proof_type is ProofType.DEFICIT_AT_HIGH_LOAD:
        unit.replace(finding)


def _report_unresponsive_valve(unit: CoilTracker) -> None:
    """A loop that swings between too much when shut and too little when open has a stuck valve.

    With a sensor bias or warm water, it would control in between. The classifier need not agree.
    """
    statistics = unit.statistics
    candidate = next((one for one in unit.tracker.evidence.mechanical if one.component == unit.valve), None)
    if candidate is None or statistics.is_controlling or unit.find(unit.valve) or unit.find(unit.plant):
        return
    is_continuing = statistics.is_saturated and f"mechanical {unit.valve}" in unit.tracker.previous.faults
    if is_continuing or (statistics.passing_day_count and statistics.saturated_day_count):
        if candidate.fault != "stuck":
            action = ACTUATOR_FAULT_TYPES[FaultRef(unit.valve, "stuck")].action
            candidate = candidate.replace(fault="stuck", alternative=None, action=action)
        unit.replace(None, candidate.replace(confidence=STUCK_CONFIDENCE))


def _is_known_symptom(tracker: FaultTracker, finding: Finding) -> bool:
    """Return whether a damper finding only restates the outdoor air fraction of a known symptom.

    A damper that moves, but lets in too little or too much, gives the same fraction as a stuck one.
    """
    if (finding.kind, finding.component) != ("mechanical", DAMPER) or finding.ref not in ACTUATOR_FAULT_TYPES:
        return False
    symptom = tracker.previous.find_fault(f"performance {DAMPER}")
    if symptom is None or tracker.previous.find_fault(f"mechanical {DAMPER}"):
        return False
    return abs((symptom.finding.magnitude or 0) - (finding.magnitude or 0)) <= MAX_SAME_FRACTION_ERROR


def _keep_fault_name(tracker: FaultTracker, finding: Finding) -> Finding:
    """Flow through a closed actuator fits both `stuck` and `leaking`, so it keeps the open fault's name."""
    known = tracker.previous.find_fault(f"mechanical {finding.component}")
    if (
        finding.ref not in ACTUATOR_FAULT_TYPES
        or known is None
        or known.finding.ref not in ACTUATOR_FAULT_TYPES
        or known.finding.fault == finding.fault
        or _get_proof_type(tracker, finding.component) is not ProofType.EXCESS_FLOW
    ):
        return finding
    return finding.replace(
        fault=known.finding.fault, alternative=known.finding.alternative, action=known.finding.action
    )


COIL_CAUSES_RULE = SystemRule("coil_causes", (), attribute_coil_faults)
