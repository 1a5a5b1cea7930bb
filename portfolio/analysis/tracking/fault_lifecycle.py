"""One machine's day in stage 2: which faults are detected, presumed to continue, or closed."""

from collections.abc import Mapping
from datetime import date
from functools import cached_property

from portfolio.analysis.classifier import CLASSIFIER_RESULT
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.rules.evaluation import track_rules
from portfolio.analysis.sensors.accommodation import OFFSET_FAULTS
from portfolio.analysis.sensors.fault_types import NO_TELEMETRY
from portfolio.analysis.tracking.coverage import compute_coverage
from portfolio.analysis.tracking.sensor_tracking import SensorTracker
from portfolio.analysis.tracking.state import EquipmentState, OpenFault, get_fault_signature
from portfolio.core.equipment import Equipment
from portfolio.core.findings import DailyResult, FaultRef, FaultSpan, Finding
from portfolio.core.timeseries import get_day_bounds

RECURRENCE_DAYS = 30  # a closed fault that is detected again within this time keeps its id
STATE_EXPIRY_DAYS = 70  # after this long without data, a machine's state is discarded
# A mechanical fault is presumed on this many running days for each day of detection, up to the maximum.
PRESUMED_DAYS_PER_DETECTION, MAX_PRESUMED_DAYS = 3, 14


class FaultTracker:
    def __init__(self, machine: Equipment, day: date, evidence: Evidence, previous: EquipmentState) -> None:
        gap_days = (day - (previous.last_data_date or day)).days
        if evidence.data_interval and gap_days > STATE_EXPIRY_DAYS:
            previous = EquipmentState(reported_sensors=previous.reported_sensors)
        if previous.closed_faults:
            recent = {
                signature: fault
                for signature, fault in previous.closed_faults.items()
                if (day - (fault.closed_date or day)).days <= RECURRENCE_DAYS
            }
            previous = previous.replace(closed_faults=recent)
        self.machine, self.day, self.evidence, self.previous = machine, day, evidence, previous
        self.sensors = SensorTracker(machine, day, evidence, previous)
        self.findings: list[Finding] = []
        self.rule_results: dict[str, RuleResult] = {}  # after `Rule.track`
        self.rule_statistics = previous.rule_statistics

    @cached_property
    def open_findings(self) -> dict[FaultRef, Finding]:
        """The latest finding of each fault that was open at the start of the day."""
        return {fault.finding.ref: fault.finding for fault in self.previous.faults.values()}

    def collect_findings(self) -> None:
        """Fill `findings`, after the building's sensors have been diagnosed."""
        if self.evidence.data_interval:
            self.rule_results, self.rule_statistics = track_rules(
                self.machine, self.day, self.evidence.rule_results, self.rule_statistics, self.open_findings
            )
            rule_findings = (finding for result in self.rule_results.values() for finding in result.findings)
            self.findings = [*self.sensors.findings, *rule_findings]
        elif self.previous.last_data_date and self.evidence.failure is None:
            start, end = get_day_bounds(self.day, self.machine.timezone)
            why = f"No data has arrived since {self.previous.last_data_date}."
            self.findings = [NO_TELEMETRY.build_finding(start, end, why)]

    def close_day(self, keys: Mapping[str, str]) -> tuple[DailyResult, EquipmentState]:
        """Assign the findings to faults, and close the faults that have ended.

        `keys` holds, for the signature of each finding, the key that a new fault gets.
        """
        # A symptom whose key a cause has taken over continues as that cause.
        faults = {
            signature: fault
            for signature, fault in self.previous.faults.items()
            if signature in keys or fault.key not in keys.values()
        }
        closed_faults = {
            name: fault for name, fault in self.previous.closed_faults.items() if name not in keys
        }
        spans = []
        for finding in sorted(self.findings, key=lambda finding: finding.start):
            signature = get_fault_signature(finding)
            faults[signature] = fault = self._extend_fault(faults.get(signature), finding, keys[signature])
            spans.append(FaultSpan(key=fault.key, since=fault.since, finding=finding))
        for signature, fault in list(faults.items()):
            # An offset that ended during the day closes at once.
            may_have_ended = signature not in keys or fault.finding.fault in OFFSET_FAULTS
            if may_have_ended and self._is_detectable(fault.finding):
                faults[signature] = fault = fault.replace(undetected_day_count=fault.undetected_day_count + 1)
                fault_type = self.machine.find_fault_type(fault.finding.ref)
                if fault_type is None or fault.undetected_day_count >= fault_type.clear_days:
                    del faults[signature]
                    if fault.finding.fault != NO_TELEMETRY.fault:  # each gap in a feed is its own event
                        closed_faults[signature] = fault.replace(closed_date=self.day)
        result = DailyResult(
            coverage=compute_coverage(self.evidence, self.findings),
            spans=tuple(spans),
            open_keys=tuple(fault.key for fault in faults.values()),
        )
        return result, EquipmentState(
            **dict(self.sensors.build_state()),
            last_data_date=self.day if self.evidence.data_interval else self.previous.last_data_date,
            faults=faults,
            closed_faults=closed_faults,
            rule_statistics=self.rule_statistics,
        )

    def add_presumed_findings(self) -> None:
        """Continue an actuator fault through a day that can neither prove nor clear it.

        A valve stays stuck on a day when its position happens to be the one needed.
        """
        interval, classifier = self.evidence.steady_state_interval, self.machine.type.classifier
        if not (interval and classifier) or any(one.kind == "mechanical" for one in self.findings):
            return
        for fault in self.previous.faults.values():
            if self.machine.find_fault_type(fault.finding.ref) not in classifier.fault_types:
                continue
            max_days = min(PRESUMED_DAYS_PER_DETECTION * fault.detected_day_count, MAX_PRESUMED_DAYS)
            is_established = fault.detected_day_count > 1 and not fault.undetected_day_count
            is_hidden = self.evidence.diagnosis is not None and not self._is_detectable(fault.finding)
            has_symptom = any(
                (one.kind, one.component) == ("performance", fault.finding.component) for one in self.findings
            )
            if has_symptom or (is_established and is_hidden and fault.presumed_day_count < max_days):
                self.findings.append(fault.presume(*interval))

    def _is_detectable(self, finding: Finding) -> bool:
        """Return whether today counts towards closing the open fault with this latest finding."""
        machine, evidence, classifier = self.machine, self.evidence, self.machine.type.classifier
        fault_type = machine.find_fault_type(finding.ref)
        if fault_type in machine.type.sensor_fault_types:
            return self.sensors.is_detectable(finding)
        if any(result.applicable_seconds.get(finding.ref) for result in self.rule_results.values()):
            return True
        if classifier and fault_type in classifier.fault_types:
            result, diagnosis = evidence.rule_results.get(CLASSIFIER_RESULT), evidence.diagnosis
            is_applicable = result is not None and finding.ref in result.applicable_seconds
            return bool(is_applicable and diagnosis and classifier.is_detectable(diagnosis, finding))
        # Without this, the fault of a rule that has been disabled or deleted would never close.
        has_rule = any(fault_type in rule.fault_types for rule in machine.rules)
        return not has_rule and evidence.running_hours > 0

    def _extend_fault(self, fault: OpenFault | None, finding: Finding, key: str) -> OpenFault:
        if fault is None:
            return OpenFault(key=key, finding=finding, since=finding.start, last_detected_date=self.day)
        is_same_fault = fault.finding.fault == finding.fault or finding.fault in OFFSET_FAULTS
        is_contiguous = is_same_fault and fault.finding.end == finding.start
        is_detected = not finding.presumed
        return OpenFault(
            key=fault.key,
            finding=finding,
            since=fault.since if is_contiguous else finding.start,
            last_detected_date=self.day if is_detected else fault.last_detected_date,
            detected_day_count=fault.detected_day_count
            + (is_detected and fault.last_detected_date != self.day),
            presumed_day_count=0 if is_detected else fault.presumed_day_count + 1,
        )
