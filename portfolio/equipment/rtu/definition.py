"""`kind = "rtu"`. The coil commands give the fraction of the stages that is on."""

from portfolio.analysis.interfaces import EquipmentType
from portfolio.equipment.components.energy_impact import estimate_supply_bias_impact
from portfolio.equipment.components.expected_values import estimate_from_commands
from portfolio.equipment.components.fan import FAN_SIGNAL_RULE, compute_fan_run_state
from portfolio.equipment.components.faults import AIR_HANDLER_SENSOR_FAULT_TYPES
from portfolio.equipment.components.points import AHU_POINTS
from portfolio.equipment.components.relations import select_air_handler_relations
from portfolio.equipment.components.rules.catalog import OPERATION_RULES
from portfolio.equipment.components.rules.coil_outage import build_coil_rules
from portfolio.equipment.components.rules.supply_setpoint import SUPPLY_SETPOINT_RULE

RTU = EquipmentType(
    name="rtu",
    label="Rooftop unit",
    points=AHU_POINTS,
    compute_run_state=compute_fan_run_state,
    startup_seconds=1800,
    sensor_fault_types=AIR_HANDLER_SENSOR_FAULT_TYPES,
    rules=(FAN_SIGNAL_RULE, SUPPLY_SETPOINT_RULE, *build_coil_rules(has_water=False), *OPERATION_RULES),
    features=("dehumidification", "hot_gas_reheat", "night_purge", "freeze_protection"),
    select_relations=select_air_handler_relations,
    estimate_from_commands=estimate_from_commands,
    estimate_bias_impact=estimate_supply_bias_impact,
)
