"""Looks up the equipment registry by name. At run time, no other module imports a higher layer.

It lets a machine find its type, so that the analysis never imports an equipment package.
"""

from typing import TYPE_CHECKING

from portfolio.core.findings import FaultRef
lazy from portfolio.analysis.interfaces import EquipmentType, FaultType

if TYPE_CHECKING:  # the import itself would put every equipment package in one cycle for the type checker
    EQUIPMENT_TYPES: dict[str, EquipmentType]

    def find_fault_type(ref: FaultRef) -> FaultType | None: ...

else:
    lazy from portfolio.equipment.registry import EQUIPMENT_TYPES, find_fault_type


def get_equipment_type(kind: str) -> EquipmentType:
    return EQUIPMENT_TYPES[kind]


def find_registered_fault_type(ref: FaultRef) -> FaultType | None:
    return find_fault_type(ref)
