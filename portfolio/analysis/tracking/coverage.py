"""A day's status. A day is healthy, or off, only if enough of it was observed."""

from collections.abc import Sequence

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.fault_types import UNEXPLAINED_CHANGE
from portfolio.core.findings import Coverage, Finding, Status
from portfolio.core.formatting import format_duration
from portfolio.core.points import format_name

MAX_UNKNOWN_HOURS = 2.0  # without a run state, in a day that counts as complete
MIN_ASSESSED_HOURS = 4.0
MIN_ASSESSED_RATIO = 1 / 3  # of the running time; enough in a complete day
MAX_FAULTY_HEALTHY_PROBABILITY = 0.1  # the classifier's probability of health


def compute_coverage(evidence: Evidence, findings: Sequence[Finding]) -> Coverage:
    status, reason = _determine_status(evidence, findings)
    return Coverage(
        status=status,
        reason=reason,
        running_hours=round(evidence.running_hours, 2),
        assessed_hours=round(evidence.assessed_hours, 2),
        sensors_assessed=len(evidence.assessed_sensors),
    )


def is_likely_faulty(evidence: Evidence) -> bool:
    """Return whether the classifier all but rules out a healthy day, whatever the cause."""
    diagnosis = evidence.diagnosis
    return diagnosis is not None and diagnosis.healthy_probability <= MAX_FAULTY_HEALTHY_PROBABILITY


def _determine_status(evidence: Evidence, findings: Sequence[Finding]) -> tuple[Status, str]:
    if evidence.failure is not None:
        return "failed", evidence.failure
    if evidence.data_interval is None:
        return "not_assessed", "no data"
    if faults := [
        f"{format_name(finding.component)}: {format_name(finding.fault)}"
        for finding in findings
        if finding.kind not in ("data", "opportunity") and finding.fault != UNEXPLAINED_CHANGE.fault
    ]:
        return "faulty", "; ".join(dict.fromkeys(faults))
    if commands := [format_name(one.component) for one in findings if one.fault == "signal_range"]:
        return "not_assessed", f"the signal range of the {' and the '.join(commands)} looks wrong"
    min_assessed_hours, gap = MIN_ASSESSED_HOURS, ""
    if evidence.unknown_hours <= MAX_UNKNOWN_HOURS:
        min_assessed_hours = min(min_assessed_hours, MIN_ASSESSED_RATIO * evidence.running_hours)
    else:
        gap = f"no data, or no running state, for {format_duration(evidence.unknown_hours * 3600)}"
    reason = "; ".join(filter(None, [evidence.skip_reason, gap]))
    if not evidence.running_hours:
        return "not_assessed" if gap else "off", reason
    if evidence.assessed_hours < min_assessed_hours:
        return "not_assessed", reason or "too little of its running time could be judged"
    if is_likely_faulty(evidence) and not evidence.assessed_sensors:
        return "not_assessed", "its temperatures disagree, and it takes a model to name the sensor"
    return "healthy", reason
