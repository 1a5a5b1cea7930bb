"""The equipment types, by the value of `kind` in portfolio.toml."""

from portfolio.analysis.interfaces import EquipmentType, FaultType
from portfolio.analysis.rules.user_rule import USER_RULE, USER_RULE_FAULT
from portfolio.core.findings import FaultRef
from portfolio.equipment.ahu.definition import AHU
from portfolio.equipment.generic.definition import GENERIC
from portfolio.equipment.rtu.definition import RTU
from portfolio.equipment.vav.definition import VAV

EQUIPMENT_TYPES: dict[str, EquipmentType] = {item.name: item for item in (AHU, RTU, VAV, GENERIC)}


def find_fault_type(ref: FaultRef) -> FaultType | None:
    """Find a fault type in any equipment type, for a stored fault whose machine may have been retired."""
    if ref.component == USER_RULE:
        return USER_RULE_FAULT
    matches = filter(None, (item.find_fault_type(ref) for item in EQUIPMENT_TYPES.values()))
    return max(matches, key=lambda fault_type: fault_type.ref == ref, default=None)
