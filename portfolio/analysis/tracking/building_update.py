"""Stage 2: turns a building's evidence, one day at a time, into faults that open, continue and close.

No day revises an earlier one, so a backfill and night-by-night runs agree.
"""

from collections.abc import Mapping
from datetime import date
from hashlib import sha256

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.fault_types import UNEXPLAINED_CHANGE
from portfolio.analysis.tracking.fault_lifecycle import FaultTracker
from portfolio.analysis.tracking.sensor_tracking import diagnose_sensors, get_sharing_key
from portfolio.analysis.tracking.state import BuildingState, EquipmentState, get_fault_signature
from portfolio.analysis.tracking.suppression import is_symptom_of, suppress_symptoms
from portfolio.core.equipment import Building, Equipment
from portfolio.core.findings import DailyResult, Finding

__all__ = ["BuildingState", "update_building_faults"]

MAX_SYMPTOM_AGE_DAYS = 4  # for a cause to take over its id; this spans a long weekend
KEY_LENGTH = 12  # hexadecimal digits


def update_building_faults(
    building: Building, day: date, evidence: Mapping[str, Evidence], state: BuildingState
) -> tuple[dict[str, DailyResult], BuildingState]:
    """Return the result of each machine that has `evidence`, by name, and the state after `day`."""
    trackers = {
        machine.name: FaultTracker(
            machine, day, evidence[machine.name], state.machines.get(machine.name) or EquipmentState()
        )
        for machine in building.machines
        if machine.name in evidence
    }
    outdoor_groups = diagnose_sensors({name: tracker.sensors for name, tracker in trackers.items()})
    for tracker in trackers.values():
        tracker.collect_findings()
    system_rules = {rule.name: rule for one in trackers.values() for rule in one.machine.type.system_rules}
    for rule in system_rules.values():
        rule.apply(trackers)
    for tracker in trackers.values():
        tracker.add_presumed_findings()
        tracker.findings = suppress_symptoms(tracker.machine, tracker.evidence, tracker.findings)
    keys = _assign_fault_keys(trackers, outdoor_groups)
    results, machine_states = {}, dict(state.machines)
    for name, tracker in trackers.items():
        results[name], machine_states[name] = tracker.close_day(keys[name])
    return results, BuildingState(machines=machine_states)


def _assign_fault_keys(
    trackers: Mapping[str, FaultTracker], outdoor_groups: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Return each finding's fault key, by machine name and signature. A shared fault has one key."""
    shared_keys = {}
    for is_open in (False, True):  # an open fault takes precedence over a closed one
        for tracker in trackers.values():
            faults = tracker.previous.faults if is_open else tracker.previous.closed_faults
            current = {get_fault_signature(finding): finding for finding in tracker.findings}
            for signature, fault in faults.items():
                scope = _get_scope(tracker.machine, current.get(signature, fault.finding), outdoor_groups)
                shared_keys[signature, scope] = fault.key
    keys: dict[str, dict[str, str]] = {name: {} for name in trackers}
    for name, tracker in trackers.items():
        for finding in tracker.findings:
            signature, scope = (
                get_fault_signature(finding),
                _get_scope(tracker.machine, finding, outdoor_groups),
            )
            if (signature, scope) not in shared_keys:
                digest = sha256(f"{tracker.machine.id} {signature} {finding.start}".encode()).hexdigest()
                symptom_key = _find_symptom_key(tracker, finding) if scope == name else None
                is_free = symptom_key and symptom_key not in keys[name].values()
                shared_keys[signature, scope] = (
                    symptom_key if symptom_key and is_free else digest[:KEY_LENGTH]
                )
            keys[name].setdefault(signature, shared_keys[signature, scope])
    return keys


def _find_symptom_key(tracker: FaultTracker, cause: Finding) -> str | None:
    """Return the key of the open symptom that `cause` now explains, so that the problem keeps its id."""
    if cause.kind not in ("mechanical", "sensor"):
        return None
    signatures = {get_fault_signature(finding) for finding in tracker.findings}
    keys = (
        fault.key
        for signature, fault in tracker.previous.faults.items()
        if fault.finding.kind == "performance"
        and signature not in signatures
        and (tracker.day - fault.last_detected_date).days <= MAX_SYMPTOM_AGE_DAYS
        and (fault.finding.fault != UNEXPLAINED_CHANGE.fault or fault.finding.component == cause.component)
        and is_symptom_of(tracker.machine, fault.finding, cause)
    )
    return next(keys, None)


def _get_scope(machine: Equipment, finding: Finding, outdoor_groups: Mapping[str, str]) -> str | int | None:
    fault_type = machine.find_fault_type(finding.ref)
    match fault_type.scope if fault_type else "equipment":
        case "building":
            return None
        case "upstream":
            return machine.upstream_name
        case _:
            return get_sharing_key(machine.name, finding, outdoor_groups)
