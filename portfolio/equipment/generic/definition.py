"""`kind = "generic"`."""

from dataclasses import replace

from portfolio.analysis.interfaces import EquipmentType
from portfolio.analysis.running import compute_generic_run_state
from portfolio.analysis.sensors.fault_types import COMMON_FAULT_TYPES
from portfolio.equipment.components.points import AHU_POINTS
from portfolio.equipment.generic.setpoint import SETPOINT_RULE

GENERIC = EquipmentType(
    name="generic",
    label="Generic equipment",
    # A standard name keeps its role and quantity, but an air handler's valid range does not apply.
    points={name: replace(spec, valid_range=None) for name, spec in AHU_POINTS.items() if spec.is_reserved},
    compute_run_state=compute_generic_run_state,
    startup_seconds=600,
    sensor_fault_types=COMMON_FAULT_TYPES,
    rules=(SETPOINT_RULE,),
    has_standard_points=False,
    min_bias=0.4,  # refrigerant and water temperatures are controlled more tightly than air
)
