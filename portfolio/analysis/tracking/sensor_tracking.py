"""The sensor half of stage 2: from a building's evidence to sensor findings and the next day's state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors import bias_findings, drift, outdoor_comparison
from portfolio.analysis.sensors.accommodation import OFFSET_FAULTS
from portfolio.analysis.sensors.bias_estimation import BiasEstimate, estimate_biases
from portfolio.analysis.sensors.corroboration import attribute_to_controlled_sensor, corroborate_estimate
from portfolio.analysis.sensors.downstream import compute_downstream_checks
from portfolio.analysis.sensors.fault_types import NO_POINT_DATA, NO_TELEMETRY, UNEXPLAINED_CHANGE
from portfolio.analysis.sensors.feed_faults import FEED_SYMPTOMS, merge_feed_faults
from portfolio.analysis.sensors.records import BalanceCheck, NormalEquations
from portfolio.analysis.tracking.arbitration import arbitrate_causes
from portfolio.analysis.tracking.sensor_state import SensorState
from portfolio.analysis.tracking.state import EquipmentState, OpenFault, get_fault_signature
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding
from portfolio.core.points import OUTDOOR_AIR_TEMP, format_name
from portfolio.core.timeseries import get_day_bounds

MAX_CONTINUATION_GAP_SECONDS = 3600  # an improbable finding this soon after a fault continues it
STEP_RETENTION_DAYS = 3  # a step during a weekend is compared with the next running day's offset
# An uncorroborated offset is reported only if it is lasting and large, since it has no remedy.
MIN_UNEXPLAINED_DAYS = 7
MIN_UNEXPLAINED_OFFSET = 2.5  # fault scales


class SensorTracker:
    """One machine's sensors on one day. `findings` also gets the mechanical cause that wins arbitration."""

    def __init__(self, machine: Equipment, day: date, evidence: Evidence, previous: EquipmentState) -> None:
        self.machine, self.day, self.evidence, self.previous = machine, day, evidence, previous
        self.findings: list[Finding] = []
        self.downstream_checks: list[BalanceCheck] = []
        self.offsets = dict(previous.offsets)
        self.recent_estimates = previous.recent_estimates
        self.outdoor_siting_offset = previous.outdoor_siting_offset
        self.day_start, _ = get_day_bounds(day, machine.timezone)
        oldest_time = self.day_start - STEP_RETENTION_DAYS * 86400
        self.recent_steps = (
            *(step for step in previous.recent_steps if step.time >= oldest_time),
            *evidence.steps,
        )

    def diagnose(
        self, reference: outdoor_comparison.ReferenceOffset | None, peer_findings: Sequence[Finding]
    ) -> None:
        """Fill `findings`. `peer_findings` are those screened on machines with the same outdoor sensor."""
        equations = outdoor_comparison.add_reference_measurement(
            self.evidence.normal_equations, reference, self.day_start
        )
        self.findings = [
            *self._find_causes(equations),
            *self._collect_screening_findings(peer_findings),
        ]
        self.findings += list(self._iter_presumed_findings())
        if reference and all(finding.component != OUTDOOR_AIR_TEMP for finding in self.findings):
            self.outdoor_siting_offset = self.outdoor_siting_offset.update_estimate(reference)

    def is_detectable(self, finding: Finding) -> bool:
        """Return whether today counts towards closing the open fault with this latest finding."""
        if finding.fault in OFFSET_FAULTS:
            return not any(
                state.point == finding.component and state.is_corroborated for state in self.offsets.values()
            )
        if finding.fault == UNEXPLAINED_CHANGE.fault:
            return finding.component in self.evidence.assessed_sensors
        if finding.kind == "sensor":
            return finding.component in self.evidence.reporting_sensors
        return self.evidence.data_interval is not None

    def build_state(self) -> SensorState:
        return SensorState(
            reported_sensors=tuple(
                sorted({*self.previous.reported_sensors, *self.evidence.reporting_sensors})
            ),
            offsets=self.offsets,
            recent_estimates=self.recent_estimates,
            recent_steps=self.recent_steps,
            outdoor_siting_offset=self.outdoor_siting_offset,
        )

    def _find_causes(self, equations: NormalEquations) -> list[Finding]:
        machine, previous = self.machine, self.previous
        self.recent_estimates = history = drift.append_daily_estimates(
            previous.recent_estimates, equations, self.day.toordinal()
        )
        estimates = estimate_biases(
            drift.penalize_priors(equations, history), previous.offsets, machine.sensitivity
        )
        estimates = [self._corroborate(estimate, equations) for estimate in estimates]
        causes = arbitrate_causes(machine, self.evidence, estimates, previous, history)
        tested = {hypothesis.name for hypothesis in equations.hypotheses}
        # An untested offset is kept, unless the machine ran and its model no longer has the sensor.
        self.offsets = {
            name: state
            for name, state in previous.offsets.items()
            if name not in tested and (name == OUTDOOR_AIR_TEMP or not self.evidence.assessed_sensors)
        }
        findings = [causes.mechanical] if causes.mechanical else []
        for estimate in causes.offsets:
            open_fault = previous.faults.get(f"sensor {estimate.point}")
            is_reported = estimate.is_observed or (open_fault and self._is_established(open_fault))
            if estimate.is_corroborated and is_reported:
                findings += bias_findings.build_bias_findings(
                    machine, self.evidence, estimate, history, open_fault, causes.rejected_cause
                )
            if state := estimate.to_state():
                self.offsets[estimate.hypothesis.name] = state
        return findings or self._find_unexplained_change(causes.offsets)

    def _corroborate(self, estimate: BiasEstimate, equations: NormalEquations) -> BiasEstimate:
        state = self.previous.offsets.get(estimate.hypothesis.name)
        estimate = corroborate_estimate(
            estimate, (*equations.checks, *self.downstream_checks, *self.recent_steps), state
        )
        if state or estimate.is_corroborated or self.machine.type.select_relations:
            return estimate
        steps = [s for s in self.recent_steps if self.machine.points[s.point].quantity == "temperature"]
        return attribute_to_controlled_sensor(estimate, steps, self.day_start)

    def _find_unexplained_change(self, estimates: Sequence[BiasEstimate]) -> list[Finding]:
        """Return at most one finding for the machine: a process change moves several points at once."""
        lasting = [
            estimate
            for estimate in estimates
            if estimate.is_observed
            and estimate.observed_day_count >= MIN_UNEXPLAINED_DAYS
            and abs(estimate.segments[-1].offset) * self.machine.sensitivity >= MIN_UNEXPLAINED_OFFSET
            and not (estimate.is_corroborated or estimate.is_setpoint_error)
        ]
        open_findings = [fault.finding for fault in self.previous.faults.values()]
        # A mechanical fault moves the process out of the baseline's range, which explains the change.
        if not (lasting and self.evidence.data_interval) or any(
            one.kind == "mechanical" for one in open_findings
        ):
            return []
        open_point = next(
            (one.component for one in open_findings if one.fault == UNEXPLAINED_CHANGE.fault), None
        )
        lasting.sort(key=lambda one: (one.point == open_point, one.log_likelihood_gain), reverse=True)
        if open_point not in (None, lasting[0].point):
            return []
        return [bias_findings.build_unexplained_change(self.machine, self.evidence.data_interval, lasting)]

    def _collect_screening_findings(self, peer_findings: Sequence[Finding]) -> list[Finding]:
        open_findings = [
            fault.finding for fault in self.previous.faults.values() if not fault.undetected_day_count
        ]
        faulty_sensors = {finding.component for finding in open_findings if finding.fault in FEED_SYMPTOMS}
        outages = [finding for finding in (*open_findings, *peer_findings) if finding.ref == NO_TELEMETRY.ref]
        return merge_feed_faults(list(self._iter_screening_findings()), faulty_sensors, outages)

    def _iter_screening_findings(self) -> Iterator[Finding]:
        reported = {*self.previous.reported_sensors, *self.evidence.reporting_sensors}
        for finding in self.evidence.screened:
            open_fault = self.previous.faults.get(get_fault_signature(finding))
            if finding.fault == "dropout" and finding.is_probable and finding.component not in reported:
                why = f"No value of {format_name(finding.component)} has been stored yet."
                yield finding.replace(kind="data", fault="no_data", why=why, action=NO_POINT_DATA.action)
            elif finding.is_probable:
                yield finding
            elif (
                open_fault
                and open_fault.finding.fault == finding.fault
                and open_fault.finding.end >= finding.start - MAX_CONTINUATION_GAP_SECONDS
            ):
                yield finding.replace(confidence=open_fault.finding.confidence)

    def _iter_presumed_findings(self) -> Iterator[Finding]:
        """A sensor stays biased through days that cannot assess it, such as a weekend."""
        signatures = {get_fault_signature(finding) for finding in self.findings}
        for signature, fault in self.previous.faults.items():
            if (
                self.evidence.data_interval
                and fault.finding.fault in OFFSET_FAULTS
                and fault.finding.component in self.evidence.reporting_sensors
                and signature not in signatures
                and not fault.undetected_day_count
                and not self.is_detectable(fault.finding)
                and self._is_established(fault)
            ):
                yield fault.presume(*self.evidence.data_interval)

    def _is_established(self, fault: OpenFault) -> bool:
        """A fault detected on one day stays open, but is not presumed on days that cannot assess it."""
        return fault.detected_day_count > 1 or any(
            state.confirmed_by_step and state.point == fault.finding.component
            for state in self.previous.offsets.values()
        )


def diagnose_sensors(trackers: Mapping[str, SensorTracker]) -> dict[str, str]:
    """Fill each tracker's `findings`. Return, by machine name, the first machine with its outdoor sensor."""
    evidence = {name: tracker.evidence for name, tracker in trackers.items()}
    groups = outdoor_comparison.group_by_shared_sensor(evidence)
    siting_offsets = {name: tracker.outdoor_siting_offset for name, tracker in trackers.items()}
    references = outdoor_comparison.compute_reference_offsets(evidence, groups, siting_offsets)
    screened = {
        name: [f for peer in group for f in evidence[peer].screened] for group in groups for name in group
    }
    boxes = defaultdict(list)
    for tracker in trackers.values():
        boxes[tracker.machine.fed_by].append(tracker.evidence)
    for name, tracker in trackers.items():
        if tracker.evidence.data_interval:
            tracker.downstream_checks = compute_downstream_checks(tracker.evidence, boxes[name])
            tracker.diagnose(references.get(name), screened.get(name, []))
    for group in groups:
        _share_outdoor_sensor_faults([trackers[name] for name in group])
    return {name: group[0] for group in groups for name in group}


def get_sharing_key(machine_name: str, finding: Finding, outdoor_groups: Mapping[str, str]) -> str | int:
    """Return a value that is equal for the machines on which a sensor or data finding is the same fault."""
    if finding.component in (OUTDOOR_AIR_TEMP, "telemetry") and finding.fault in ("no_data", "dropout"):
        return finding.start
    if finding.component == OUTDOOR_AIR_TEMP:
        return outdoor_groups.get(machine_name, machine_name)
    return machine_name


def _share_outdoor_sensor_faults(group: Sequence[SensorTracker]) -> None:
    """Give the machines that read one outdoor sensor the fault that any of them detects in it."""
    for source in group:
        detected = [
            finding
            for finding in source.findings
            if (finding.kind, finding.component) == ("sensor", OUTDOOR_AIR_TEMP) and not finding.presumed
        ]
        for target in group if detected else ():
            if not any(one.component == OUTDOOR_AIR_TEMP and not one.presumed for one in target.findings):
                target.findings = [
                    one for one in target.findings if one.component != OUTDOOR_AIR_TEMP
                ] + detected
                target.offsets |= {
                    name: state for name, state in source.offsets.items() if state.point == OUTDOOR_AIR_TEMP
                }
