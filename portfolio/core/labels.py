"""A fault, or its absence, that a user knows a machine to have had on a day."""

from dataclasses import dataclass
from datetime import date

from portfolio.core.declarations import find_registered_fault_type
from portfolio.core.findings import FaultRef, Kind

NO_FAULT = "none"


@dataclass(frozen=True)
class Label:
    equipment: str  # "building/name"
    day: date
    component: str | None
    fault: str  # NO_FAULT on a healthy day

    @property
    def kind(self) -> Kind | None:
        """None on a healthy day."""
        if self.fault == NO_FAULT:
            return None
        fault_type = find_registered_fault_type(FaultRef(self.component or "", self.fault))
        return fault_type.kind if fault_type else "control"  # simultaneous heating may name either valve
