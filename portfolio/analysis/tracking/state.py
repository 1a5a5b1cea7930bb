"""The state that stage 2 carries from one day to the next."""

from datetime import date

from portfolio.analysis.interfaces import Statistics
from portfolio.analysis.sensors.accommodation import OFFSET_FAULTS
from portfolio.analysis.sensors.fault_types import UNEXPLAINED_CHANGE
from portfolio.analysis.tracking.sensor_state import SensorState
from portfolio.core.findings import Finding, Record


class OpenFault(Record):
    key: str
    finding: Finding  # the latest
    since: int  # the start of the unbroken interval that contains that finding
    last_detected_date: date
    detected_day_count: int = 1
    presumed_day_count: int = 0  # since it was last detected
    undetected_day_count: int = 0  # days on which it was detectable but not detected
    closed_date: date | None = None

    def presume(self, start: int, end: int) -> Finding:
        """Build the finding for a day that can neither detect nor clear this fault."""
        finding = self.finding
        why = finding.why if finding.presumed else f"Last seen on {self.last_detected_date}: {finding.why}"
        return finding.replace(start=start, end=end, impact=None, why=why, presumed=True)


class EquipmentState(SensorState):
    last_data_date: date | None = None
    faults: dict[str, OpenFault] = {}  # by signature
    closed_faults: dict[str, OpenFault] = {}  # by signature, for as long as they can recur
    rule_statistics: dict[str, Statistics] = {}  # by rule name

    def find_fault(self, signature: str) -> OpenFault | None:
        """Return the fault with `signature` that is open, or that closed recently enough to recur."""
        return self.faults.get(signature) or self.closed_faults.get(signature)


class BuildingState(Record):
    machines: dict[str, EquipmentState] = {}


def get_fault_signature(finding: Finding) -> str:
    """Return what the findings of one fault share. A valve that is stuck or leaking has one signature."""
    is_symptom = finding.kind == "performance" and finding.fault != UNEXPLAINED_CHANGE.fault
    if finding.kind == "mechanical" or is_symptom or finding.fault in OFFSET_FAULTS:
        return f"{finding.kind} {finding.component}"
    return f"{finding.kind} {finding.component} {'signal' if finding.kind == 'sensor' else finding.fault}"
