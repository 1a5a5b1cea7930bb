"""`kind = "vav"`."""

from portfolio.analysis.interfaces import EquipmentType
from portfolio.equipment.vav.airflow import AIRFLOW_RULE
from portfolio.equipment.vav.faults import SENSOR_FAULT_TYPES
from portfolio.equipment.vav.inlet_air import INLET_AIR_RULE
from portfolio.equipment.vav.opportunities import DAMPER_REQUESTS_RULE, MINIMUM_FLOW_RULE
from portfolio.equipment.vav.points import VAV_POINTS
from portfolio.equipment.vav.reheat import REHEAT_RULE
from portfolio.equipment.vav.run_state import compute_box_run_state
from portfolio.equipment.vav.upstream import UPSTREAM_RULE
from portfolio.equipment.vav.zone import ZONE_TEMP_RULE

VAV = EquipmentType(
    name="vav",
    label="VAV box",
    points=VAV_POINTS,
    compute_run_state=compute_box_run_state,
    startup_seconds=1800,
    sensor_fault_types=SENSOR_FAULT_TYPES,
    rules=(
        AIRFLOW_RULE,
        ZONE_TEMP_RULE,
        REHEAT_RULE,
        MINIMUM_FLOW_RULE,
        DAMPER_REQUESTS_RULE,
        INLET_AIR_RULE,
    ),
    system_rules=(UPSTREAM_RULE,),
    is_terminal=True,
    has_sensor_model=False,
)
